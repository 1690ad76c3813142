"""The theoretical errors under one emulator. Those without mocks follow its best fit, and so forget the fiducial."""

from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Record
from hpclss.emulator.anchors import Anchors
from hpclss.emulator.polynomial import Emulator
from hpclss.inference.region import profiled_posterior
from hpclss.likelihood.optimiser import best_fit
from hpclss.problem import Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.theory_error.calibration import best_nuisance
from hpclss.theory_error.error import Errors, with_theory_errors
from hpclss.theory_error.estimate import starting_errors
from hpclss.theory_error.inferred import inferred_errors
from hpclss.theory_error.self_calibration import self_calibrate


def _best_inputs(problem: Problem, emulator: Emulator, errors: Errors) -> Record:
    """Return the best fit of the emulator's inputs with `errors`, searching from its centre."""
    problem = replace(problem, marginalise=True)
    exact, data = problem.exact, with_theory_errors(problem, errors)
    centre = emulator.centre[: emulator.inputs]
    start = dict(zip(exact.names, centre.tolist(), strict=True))
    for block in problem.constant_blocks(data, exact.split(emulator(centre[None])[0])):
        start |= best_nuisance(block)[0] if block.priors else {}
    likelihood = problem.emulated_likelihood(data, emulator)
    posterior = profiled_posterior(likelihood, exact, emulator)
    scales = np.append([each.traits.width / 3 for each in exact.inputs], posterior.table[2, emulator.inputs :] / 100)
    best = best_fit(posterior, np.array([[start[name] for name in likelihood.names]]), scales)
    return {"point": best[: emulator.inputs]}


def errors_under(problem: Problem, runner: Runner, emulator: Emulator, anchors: Anchors | None) -> Errors:
    """Return each observable's theoretical error.

    The shapes of the inferred ones are moved to the best fit, since the resummation's has the phase of the BAO. The
    `anchors` are those of the emulator's training set.
    """
    errors = self_calibrate(problem, runner, emulator, starting_errors(problem, runner))
    if not problem.inferred or not emulator.inputs:
        return errors
    key = key_of(
        emulator,
        errors,
        problem.corrected_data(),
        problem.sampled,
        [problem.nuisance(each) for each in problem.blocks()],
    )
    best = runner.compute("error_point", key, partial(_best_inputs, problem, emulator, errors))
    return {**errors, **inferred_errors(problem, runner, best["point"], anchors)}
