"""Find each observable's theoretical error at one cosmology."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.emulator.evaluation import exact_terms, linear_theories
from hpclss.emulator.polynomial import constant_emulator
from hpclss.likelihood.block import Block
from hpclss.observables.power import OneLoop
from hpclss.observables.shapefit import ShapeFit
from hpclss.problem import Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task
from hpclss.theory_error import envelopes
from hpclss.theory_error.calibration import Calibration, calibrate
from hpclss.theory_error.covariance import smooth_curve
from hpclss.theory_error.error import Errors, TheoryError
from hpclss.theory_error.inferred import inference_keys, inferred_errors
from hpclss.theory_error.stored import from_record


def calibration_block(problem: Problem, name: str, terms: Array) -> Block:
    """Return what calibrates the observable `name`, with the data's covariance and the `terms` of one cosmology."""
    data, recipe = problem.data_of(name), problem.theory_errors.get(name)
    if recipe and recipe.mock_mean is not None:
        data = replace(data, values=recipe.mock_mean)
    return problem.block(data, constant_emulator(terms))


def error_of(problem: Problem, name: str, calibration: Calibration, point: Array) -> TheoryError:
    """Return the error that a calibration at `point` gives the observable `name`."""
    recipe = problem.theory_errors[name]
    return TheoryError(
        k_fid=calibration.k_fid,
        amplitudes=calibration.amplitudes,
        curves={"calibrated": smooth_curve(problem.data_of(name), calibration.amplitudes)},
        point=dict(zip(problem.exact.names, point.tolist(), strict=True)),
        on_fitted_data=recipe.envelope == "calibrated" and (recipe.mocks_include_data or recipe.mock_mean is None),
        self_calibrated=recipe.follows_best_fit,
        calibration=calibration,
    )


def starting_point(problem: Problem) -> Array:
    """Return the emulator's inputs at which the errors are first calibrated."""
    return np.array([problem.calibration_point.get(each.name, each.fiducial) for each in problem.exact.inputs])


def calibration_keys(problem: Problem) -> dict[str, str]:
    """Return the key of each calibration at the starting point. A stored or an inferred error has none."""
    recipes = {
        name: recipe
        for name, recipe in problem.theory_errors.items()
        if not recipe.stored and name not in problem.inferred
    }
    common = key_of(problem.exact.identity, starting_point(problem)) if recipes else None
    return {
        name: key_of(common, problem.nuisance([name]), recipe, problem.data_of(name))
        for name, recipe in recipes.items()
    }


def with_estimates(problem: Problem, runner: Runner, errors: Mapping[str, TheoryError]) -> dict[str, TheoryError]:
    """Add the envelopes of perturbation theory to calibrated `errors`, from whose biases they are made."""
    exact = problem.exact
    (theory,) = linear_theories(runner, [exact.cosmology.fiducial], exact.redshifts).values()
    completed = {}
    for name, error in errors.items():
        observable, data = exact.observables[name], problem.data_of(name)
        clustering = observable.clustering if isinstance(observable, ShapeFit) else observable
        assert error.calibration and isinstance(clustering, OneLoop)
        linear = theory.spectrum(clustering.z)
        b1 = clustering.linear_bias(error.calibration.nuisance, linear)
        tree = envelopes.tree_level(clustering.model.observable, data.ell, data.centre, linear, b1)
        growth_factor = theory.growth_factor[exact.redshifts.index(clustering.z)]
        estimates = {
            "tree": tree,
            "envelope1": envelopes.envelope1(data.centre, tree, growth_factor),
            "envelope2": envelopes.envelope2(data.ell, data.centre, tree, error.calibration.model),
        }
        completed[name] = replace(error, curves=error.curves | estimates)
    return completed


def _calibration_record(block: Block, covariance_of_mean: Array, k_fid: float | None) -> Record:
    return vars(calibrate(block, covariance_of_mean, k_fid))


def starting_keys(problem: Problem) -> list[str]:
    """Return the keys of the tasks of `starting_errors`."""
    return [*calibration_keys(problem).values(), *inference_keys(problem, starting_point(problem)).values()]


def starting_errors(problem: Problem, runner: Runner) -> Errors:
    """Return each observable's theoretical error: as stored, or worked out exactly at the starting point."""
    errors: Errors = {
        **_calibrated_errors(problem, runner),
        **inferred_errors(problem, runner, starting_point(problem)),
    }
    return {name: errors[name] for name in problem.theory_errors}


def _calibrated_errors(problem: Problem, runner: Runner) -> dict[str, TheoryError]:
    recipes, keys = problem.theory_errors, calibration_keys(problem)
    stored = {name: from_record(each.stored, problem.data_of(name)) for name, each in recipes.items() if each.stored}
    if not keys:
        return stored
    point = starting_point(problem)
    terms = exact_terms(problem.exact, runner, point[None])
    tasks = []
    for name, key in keys.items():
        block = calibration_block(problem, name, terms[name][0])
        compute = partial(_calibration_record, block, recipes[name].covariance_of_mean, recipes[name].k_fid)
        tasks.append(Task(key, f"calibration of {name}", compute))
    records = zip(keys, runner.map("calibrate", tasks), strict=True)
    errors = {name: error_of(problem, name, Calibration(**record), point) for name, record in records}
    return stored | with_estimates(problem, runner, errors)
