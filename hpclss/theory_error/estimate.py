"""Find each observable's theoretical error at one cosmology."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Array, LinearSpectrum, Record
from hpclss.data import DataVector, join
from hpclss.emulator.evaluation import exact_terms, linear_theories, theory_at
from hpclss.emulator.polynomial import constant_emulator
from hpclss.likelihood.block import Block
from hpclss.observables.bispectrum import TreeLevel
from hpclss.observables.power import OneLoop
from hpclss.observables.shapefit import ShapeFit
from hpclss.problem import ErrorRecipe, Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.model import Model
from hpclss.theory.truncation import observed_covariance, true_wavenumbers
from hpclss.theory_error import envelopes
from hpclss.theory_error.calibration import Calibration, calibrate, fit_nuisance
from hpclss.theory_error.covariance import MARGIN, smooth_curve, smooth_residual
from hpclss.theory_error.error import Errors, TheoryError
from hpclss.theory_error.inferred import inference_keys, inferred_errors
from hpclss.theory_error.stored import from_record
from hpclss.theory_error.triangles import MARGIN as TRIANGLE_MARGIN
from hpclss.theory_error.triangles import smooth_triangle_residual


def _calibration_data(problem: Problem, names: Sequence[str]) -> DataVector:
    """Return what calibrates the observables `names`, which is any mocks' mean, with the data's covariance."""
    parts = [vector.of(*names) for vector in problem.data if set(names) & set(vector.names)]
    data = parts[0] if len(parts) == 1 else join([replace(part, mocks=None) for part in parts])
    values = data.values.copy()
    for name in names:
        if (recipe := problem.theory_errors.get(name)) and recipe.mock_mean is not None:
            values[data.observable == name] = recipe.mock_mean
    return replace(data, values=values)


def calibration_block(problem: Problem, name: str, terms: Array) -> Block:
    """Return what calibrates the observable `name`, with the data's covariance and the `terms` of one cosmology."""
    return problem.block(_calibration_data(problem, [name]), constant_emulator(terms))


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
    """Return the key of each calibration at the starting point. A stored or an inferred error has none.

    Nor has a combination that follows its tracer's multipoles.
    """
    recipes = {
        name: recipe
        for name, recipe in problem.theory_errors.items()
        if not recipe.stored and not recipe.follows and name not in problem.inferred
    }
    common = key_of(problem.exact.identity, starting_point(problem)) if recipes else None
    return {
        name: key_of(common, problem.nuisance([name]), recipe, problem.data_of(name))
        for name, recipe in recipes.items()
    }


def _of_bispectrum(problem: Problem, runner: Runner, name: str, error: TheoryError) -> TheoryError:
    """Return a bispectrum's error with its curves, which follow the tree level. It has only one estimate."""
    observable, recipe = problem.exact.observables[name], problem.theory_errors[name]
    assert isinstance(observable, TreeLevel) and error.calibration and recipe.sides is not None
    theory, nuisance = theory_at(problem.exact, runner, starting_point(problem)), error.calibration.nuisance
    tree = problem.exact.on_fitted(name, observable.tree_monopole(theory, nuisance))
    estimate = problem.exact.on_fitted(name, observable.envelope(theory, nuisance))
    amplitudes, curve = smooth_triangle_residual(
        _calibration_data(problem, [name]), error.calibration.model, recipe.sides, tree
    )
    curves = {"calibrated": curve, "tree": tree, "envelope1": estimate, "envelope2": estimate}
    return replace(error, amplitudes=amplitudes, curves=curves)


def _through_bands(
    problem: Problem, name: str, model: Model, fraction: Array, linear: LinearSpectrum, b1: float
) -> Array:
    """Return the covariance, as `model` observes it, of an error that is a `fraction` of the true tree level."""
    data, recipe, k = problem.data_of(name), problem.theory_errors[name], true_wavenumbers(model.bands)
    tree = [envelopes.tree_level(model.observable, np.full(len(k), ell), k, linear, b1) for ell in (0, 2, 4)]
    envelope = envelopes.on_true_wavenumbers(data.ell, data.centre, fraction, k) * tree
    if model.observable in REAL_SPACE:
        envelope[1:] = 0
    covariance = observed_covariance(envelope, model.bands, model.ells, recipe.delta_k, recipe.delta_ell)
    return problem.exact.on_fitted(name, problem.exact.on_fitted(name, covariance).T)


def with_estimates(problem: Problem, runner: Runner, errors: Mapping[str, TheoryError]) -> dict[str, TheoryError]:
    """Add the envelopes of perturbation theory to calibrated `errors`, from whose biases they are made."""
    exact = problem.exact
    (theory,) = linear_theories(runner, [exact.cosmology.fiducial], exact.redshifts).values()
    completed = {}
    for name, error in errors.items():
        observable, data = exact.observables[name], problem.data_of(name)
        if isinstance(observable, TreeLevel):
            completed[name] = _of_bispectrum(problem, runner, name, error)
            continue
        clustering = observable.clustering if isinstance(observable, ShapeFit) else observable
        assert error.calibration and isinstance(clustering, OneLoop)
        linear = theory.spectrum(clustering.z)
        b1 = clustering.linear_bias(error.calibration.nuisance, linear)
        tree_level = partial(envelopes.tree_level, clustering.model.observable, k=data.centre, linear=linear, b1=b1)
        tree = tree_level(data.ell)
        if combine := problem.theory_errors[name].conditions.get("combine"):
            multipoles = [tree_level(np.full_like(data.ell, ell)) for ell in (0, 2, 4)]
            tree = np.sum(np.array(combine)[data.ell // 2].T * multipoles, axis=0)
        growth_factor = theory.growth_factor[exact.redshifts.index(clustering.z)]
        estimates = {
            "tree": tree,
            "envelope1": envelopes.envelope1(data.centre, tree, growth_factor),
            "envelope2": envelopes.envelope2(data.ell, data.centre, tree, error.calibration.model),
        }
        completed[name] = replace(error, curves=error.curves | estimates)
        kind = problem.theory_errors[name].envelope
        if kind != "calibrated" and not combine and clustering.model.bands.matrix is not None:
            covariance = _through_bands(problem, name, clustering.model, estimates[kind] / tree, linear, b1)
            curves = completed[name].curves | {kind: np.sqrt(np.diag(covariance))}
            completed[name] = replace(error, curves=curves, covariance=covariance)
    return completed


def _calibration_record(block: Block, recipe: ErrorRecipe) -> Record:
    margin = MARGIN if recipe.sides is None else TRIANGLE_MARGIN
    return vars(calibrate(block, recipe.covariance_of_mean, recipe.k_fid, margin))


def _joint_record(block: Block, k_fid: Mapping[str, float]) -> Record:
    return {"nuisance": fit_nuisance(block, np.array([k_fid[name] for name in block.data.observable]))[0]}


def _calibrated_together(
    problem: Problem, runner: Runner, terms: Mapping[str, Array], alone: Mapping[str, Calibration]
) -> dict[str, Calibration]:
    """Refit the nuisance parameters that observables share on all of them, each up to the k_fid that it has `alone`.

    Their errors are then the residuals of one model. Otherwise no values of those parameters need fit them all.
    """
    calibrations = dict(alone)
    for name, recipe in problem.theory_errors.items():
        if recipe.follows:
            calibrations[name] = replace(alone[recipe.follows], k_fid=recipe.k_fid or alone[recipe.follows].k_fid)
    vectors = [_calibration_data(problem, names) for names in problem.calibrated_together()]
    blocks = [problem.block(data, constant_emulator(problem.joint_terms(data.names, terms))) for data in vectors]
    tasks = []
    for block in blocks:
        names = block.data.names
        k_fid = {name: calibrations[name].k_fid for name in names}
        key = key_of(problem.exact.identity, starting_point(problem), block.priors, block.data, k_fid)
        tasks.append(Task(key, f"calibration of {', '.join(names)}", partial(_joint_record, block, k_fid)))
    for block, record in zip(blocks, runner.map("calibrate", tasks), strict=True):
        for name in block.data.names:
            model = block.model(record["nuisance"])[block.data.observable == name]
            amplitudes = smooth_residual(block.data.of(name), model)
            calibrations[name] = replace(
                calibrations[name], amplitudes=amplitudes, nuisance=record["nuisance"], model=model
            )
    return calibrations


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
    stored = {
        name: from_record(each.stored, problem.data_of(name), each.sides)
        for name, each in recipes.items()
        if each.stored
    }
    if not keys:
        return stored
    point = starting_point(problem)
    terms = {name: each[0] for name, each in exact_terms(problem.exact, runner, point[None]).items()}
    tasks = []
    for name, key in keys.items():
        compute = partial(_calibration_record, calibration_block(problem, name, terms[name]), recipes[name])
        tasks.append(Task(key, f"calibration of {name}", compute))
    records = zip(keys, runner.map("calibrate", tasks), strict=True)
    calibrations = _calibrated_together(problem, runner, terms, {name: Calibration(**each) for name, each in records})
    errors = {name: error_of(problem, name, calibration, point) for name, calibration in calibrations.items()}
    return stored | with_estimates(problem, runner, errors)
