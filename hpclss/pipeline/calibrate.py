"""The calibration stage: each tracer's theoretical error at one cosmology."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.inference.calibration import Calibration, calibrate
from hpclss.likelihood.block import Block
from hpclss.likelihood.dataset import flatten
from hpclss.likelihood.theory_error import smooth_curve
from hpclss.numerics.surface import constant_surface
from hpclss.pipeline.exact import exact_terms, linear_theories
from hpclss.pipeline.likelihoods import TheoryError, error_settings, iterated_tracers
from hpclss.pipeline.problems import Problem
from hpclss.pipeline.stored_error import read_stored
from hpclss.pipeline.workspace import Task, Workspace
from hpclss.store.keys import key_of
from hpclss.theory import envelopes


def mock_block(problem: Problem, name: str, terms: Array) -> Block:
    given = problem.tracers[name]
    return problem.block(name, flatten(given.calibration or given.data, given.covariance), constant_surface(terms))


def calibrate_at(problem: Problem, name: str, terms: Array, k_fid: float | None) -> Calibration:
    given = problem.tracers[name]
    assert given.calibration_covariance is not None
    return calibrate(mock_block(problem, name, terms), given.calibration_covariance, given.covariance_mocks, k_fid)


def as_error(problem: Problem, name: str, found: Calibration, point: Array) -> TheoryError:
    curve = smooth_curve(flatten(problem.tracers[name].data, np.zeros(0)), found.amplitudes)
    given = problem.tracers[name]
    on_data = error_settings(problem).envelope == "calibrated" and (given.calibration_overlap or not given.calibration)
    named = dict(zip(problem.exact.names, point.tolist(), strict=True))
    return TheoryError(
        found.k_fid, found.amplitudes, {"calibrated": curve}, named, on_data, name in iterated_tracers(problem), found
    )


def starting_point(problem: Problem) -> Array:
    exact, given = problem.exact, error_settings(problem).cosmology
    return np.array([given.get(name, value) for name, value in zip(exact.names, exact.centre, strict=True)])


def calibration_keys(problem: Problem) -> dict[str, str]:
    """What each tracer's calibration at the starting point depends on; nothing where there is none to do."""
    if not (settings := problem.analysis.theory_error) or settings.file or not problem.power_spectra:
        return {}
    common = key_of(problem.exact.identity, starting_point(problem))
    return {
        name: key_of(
            common,
            name,
            problem.exact.parts[name].nuisance,
            settings.k_fid_of(name),
            replace(given, data=given.calibration or given.data, cautions=()),
        )
        for name, given in problem.power_spectra.items()
    }


def with_estimates(problem: Problem, workspace: Workspace, errors: Mapping[str, TheoryError]) -> dict[str, TheoryError]:
    """Add the envelopes of perturbation theory, which take their biases from the calibration. Collective."""
    (theory,) = linear_theories(workspace, [problem.exact.base], problem.exact.redshifts)
    completed = dict(errors)
    for name, error in errors.items():
        assert error.calibration
        measured, z = problem.tracers[name].data, problem.analysis.tracers[name].z
        data, b1 = flatten(measured, np.zeros(0)), error.calibration.nuisance.get(f"{name}.b1")
        b1 = problem.exact.parts[name].model.fixed.get("b1", 1.0) if b1 is None else b1  # type: ignore[attr-defined]
        tree = envelopes.tree_level(measured.observable, data.ell, data.centre, theory.spectrum(z), b1)
        estimates = {
            "tree": tree,
            "envelope1": envelopes.envelope1(data.centre, tree, theory.growth_factor[problem.exact.redshifts.index(z)]),
            "envelope2": envelopes.envelope2(data.ell, data.centre, tree, error.calibration.model),
        }
        completed[name] = replace(error, curves=error.curves | estimates)
    return completed


def calibrate_tracers(problem: Problem, workspace: Workspace) -> dict[str, TheoryError]:
    """Each tracer's theoretical error at the starting cosmology, from the exact model. Collective."""
    if not (settings := problem.analysis.theory_error) or not problem.power_spectra:
        return {}
    if settings.file:
        return workspace.once(
            lambda: {
                name: read_stored(problem.analysis, name, given.data) for name, given in problem.power_spectra.items()
            }
        )
    point, keys = starting_point(problem), calibration_keys(problem)
    terms = exact_terms(problem.exact, workspace, point[None])

    def compute(name: str) -> Record:
        return vars(calibrate_at(problem, name, terms[name][0], settings.k_fid_of(name)))

    shelf = workspace.complete(
        "calibrate", [Task(key, f"calibration of {name}", partial(compute, name)) for name, key in keys.items()]
    )
    errors = {name: as_error(problem, name, Calibration(**shelf[key]), point) for name, key in keys.items()}
    return with_estimates(problem, workspace, errors)
