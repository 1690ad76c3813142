"""Theoretical error without mocks: calibrated on the fitted data, at the cosmology that is their own best fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.emulator.polynomial import Emulator
from hpclss.likelihood.block import Block
from hpclss.likelihood.optimiser import best_fit
from hpclss.likelihood.posterior import Posterior
from hpclss.problem import Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.theory_error.calibration import Calibration, calibrate, fit_nuisance, fixed_point, recalibrate
from hpclss.theory_error.error import Errors, calibrated_among, with_theory_errors
from hpclss.theory_error.estimate import calibration_block, error_of, starting_point, with_estimates

Cuts = tuple[float | None, ...]  # the k_fid of each self-calibrated observable, or None to find it


@dataclass(frozen=True, eq=False)
class _Iteration:
    """The two steps that alternate, for the observables `names`. `errors` are everyone's at the starting point."""

    problem: Problem
    emulator: Emulator
    errors: Errors
    names: list[str]

    @cached_property
    def widths(self) -> Array:
        return np.array([each.traits.width for each in self.problem.exact.inputs])

    def _blocks(self, names: list[str], point: Array) -> dict[str, Block]:
        terms = self.problem.exact.split(self.emulator(point[None])[0])
        return {name: calibration_block(self.problem, name, terms[name]) for name in names}

    @cached_property
    def _first_nuisance(self) -> dict[str, float]:
        """Where each search for the best fit starts. Not every observable has a calibration to ask."""
        calibrated = calibrated_among(self.errors)
        values: dict[str, float] = {}
        for error in calibrated.values():
            values |= error.calibration.nuisance if error.calibration else {}
        others = [
            name
            for name, observable in self.problem.exact.observables.items()
            if observable.nuisance and name not in calibrated
        ]
        for block in self._blocks(others, starting_point(self.problem)).values():
            values = fit_nuisance(block, np.inf)[0] | values
        return values

    def calibrations(self, point: Array, cuts: Cuts) -> dict[str, Calibration]:
        """Calibrate each observable at `point`."""
        return {
            name: calibrate(block, self.problem.theory_errors[name].covariance_of_mean, k_fid)
            for (name, block), k_fid in zip(self._blocks(self.names, point).items(), cuts, strict=True)
        }

    def best_fit_given(self, earlier: Mapping[str, Calibration], point: Array) -> Array:
        """Return the best fit of the emulator's inputs, with the `earlier` calibrations moved to `point`."""
        errors = dict(self.errors)
        for name, block in self._blocks(self.names, point).items():
            moved = error_of(self.problem, name, recalibrate(block, earlier[name]), point)
            errors[name] = replace(moved, curves=errors[name].curves | moved.curves)
        problem = replace(self.problem, marginalise=True)
        likelihood = problem.emulated_likelihood(with_theory_errors(problem, errors), self.emulator)
        posterior = Posterior(likelihood.profile, likelihood.priors)
        start = np.array([[*point, *(self._first_nuisance[name] for name in likelihood.names[len(point) :])]])
        scales = np.append(self.widths / 3, posterior.table[2, len(point) :] / 100)
        return best_fit(posterior, start, scales)[: len(point)]


def _iterate(iteration: _Iteration) -> Record:
    chosen = tuple(iteration.problem.theory_errors[name].k_fid for name in iteration.names)
    # k_fid starts a third of the way up the range, so that the end cannot depend on the starting cosmology.
    errors = calibrated_among(iteration.errors)
    profiles = [calibration.cuts for name in iteration.names if (calibration := errors[name].calibration)]
    cuts = tuple(k_fid or float(each[len(each) // 3]) for k_fid, each in zip(chosen, profiles, strict=True))
    point = starting_point(iteration.problem)
    fixed_points: dict[tuple[float, ...], Array] = {}
    while cuts not in fixed_points:
        refit = partial(iteration.best_fit_given, iteration.calibrations(point, cuts))
        point = fixed_points[cuts] = fixed_point(refit, point, iteration.widths)
        cuts = tuple(calibration.k_fid for calibration in iteration.calibrations(point, chosen).values())
    visited = list(fixed_points)
    cuts = min(visited[visited.index(cuts) :])  # of a cycle, the most cautious
    final = iteration.calibrations(fixed_points[cuts], cuts)
    return {"point": fixed_points[cuts], "calibrations": {name: vars(each) for name, each in final.items()}}


def self_calibrate(problem: Problem, runner: Runner, emulator: Emulator, errors: Errors) -> Errors:
    """Alternate between calibrating the errors that have no mocks and refitting, until the best fit stops moving.

    `errors` are those at the starting point. The others are returned as they are.
    """
    names = [name for name, recipe in problem.theory_errors.items() if recipe.follows_best_fit]
    if not names:
        return dict(errors)
    priors = problem.exact.priors, [problem.nuisance(block) for block in problem.blocks()]
    key = key_of(emulator, errors, problem.data, problem.theory_errors, priors)
    outcome = runner.compute("self_calibration", key, partial(_iterate, _Iteration(problem, emulator, errors, names)))
    moved = {
        name: error_of(problem, name, Calibration(**record), outcome["point"])
        for name, record in outcome["calibrations"].items()
    }
    return {**errors, **with_estimates(problem, runner, moved)}
