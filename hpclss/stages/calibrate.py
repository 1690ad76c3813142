"""The calibration stage, and the data sets that the likelihood sees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpclss.config.base import check_choice
from hpclss.config.fitting import TheoryErrorSettings
from hpclss.core import Array, Record
from hpclss.emulator.design import by_kind
from hpclss.emulator.regression import FIRST_WIDTHS
from hpclss.errors import InputError
from hpclss.inference.calibration import Calibration, calibrate, fixed_point, profile_cuts, recalibrate
from hpclss.inference.optimiser import best_fit
from hpclss.inference.target import Target
from hpclss.likelihood.block import Block
from hpclss.likelihood.dataset import DataSet, allow_for_mocks, flatten
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.theory_error import smooth_curve, with_theory_error
from hpclss.numerics.surface import Surface, constant_surface
from hpclss.stages.exact import exact_terms, linear_theories
from hpclss.stages.problems import Problem
from hpclss.stages.stored_error import read_stored
from hpclss.stages.workspace import Task, Workspace
from hpclss.store.keys import key_of
from hpclss.theory import envelopes
from hpclss.theory.model import DAMPING


@dataclass(frozen=True, eq=False)
class TheoryError:
    """One tracer's theoretical error.

    Attributes:
        point: The varied parameters at which it was calibrated.
        curves: Each kind of envelope on the entries of the data; only `calibrated`, if it was read from a file.
    """

    k_fid: float
    amplitudes: Array
    curves: dict[str, Array]
    point: dict[str, float]
    calibration: Calibration | None = None


def _settings(problem: Problem) -> TheoryErrorSettings:
    assert problem.analysis.theory_error
    return problem.analysis.theory_error


def check_calibration(problem: Problem) -> None:
    """Refuse settings of theoretical error that cannot work."""
    if not (settings := problem.analysis.theory_error) or not problem.tracers:
        return
    for name in settings.k_fid if isinstance(settings.k_fid, dict) else ():
        check_choice("theory_error.k_fid", name, problem.analysis.tracers)
    for name in settings.cosmology:
        check_choice("theory_error.cosmology", name, problem.exact.names)
        if not problem.exact.priors[name].span[0] <= settings.cosmology[name] <= problem.exact.priors[name].span[1]:
            raise InputError(f"theory_error.cosmology.{name}: {settings.cosmology[name]} is outside the prior")
    for name, given in problem.tracers.items():
        if given.data.observable == "xi" or f"{name}.{DAMPING}" in problem.exact.names:
            raise InputError(f"theory_error: {name} must be a power spectrum, with no varying {DAMPING}")
        if settings.file:
            read_stored(problem.analysis, name, given.data)
            continue
        cuts = profile_cuts(flatten(given.data, given.covariance), len(problem.exact.parts[name].nuisance))
        if not cuts.size:
            raise InputError(
                f"tracers.{name}.range: {given.data.poles.size} values are too few to calibrate theory_error"
            )
        if (k_fid := settings.k_fid_of(name)) and not cuts[0] <= k_fid <= cuts[-1]:
            raise InputError(f"theory_error.k_fid: {k_fid} must lie between {cuts[0]} and {cuts[-1]} for {name}")


def iterated_tracers(problem: Problem) -> list[str]:
    """The tracers whose calibration follows the best fit, because they have no mocks."""
    settings = problem.analysis.theory_error
    if not settings or settings.file or settings.envelope != "calibrated":
        return []
    return [name for name, given in problem.tracers.items() if not given.calibration]


def fitted_data(problem: Problem, errors: Mapping[str, TheoryError]) -> dict[str, DataSet]:
    """The data sets with the Hartlap and Percival factors, and after those the theoretical error."""
    datasets, iterated = {}, iterated_tracers(problem)
    for name, given in problem.tracers.items():
        inputs = sum(key.rpartition(".")[0] in ("", name) for key in problem.exact.names)
        parameters = inputs + len(problem.exact.parts[name].nuisance)
        datasets[name] = data = allow_for_mocks(
            flatten(given.data, given.covariance), given.covariance_mocks, parameters
        )
        if name in errors:
            settings = _settings(problem)
            envelope = errors[name].curves[settings.envelope]
            mean = envelope * (settings.envelope == "calibrated")
            datasets[name] = with_theory_error(data, mean, envelope, settings.delta_k, settings.delta_ell)
        if name in iterated:
            # The best fit absorbs some of the error, which shrinks the calibrated envelope, which lets it absorb more:
            # left alone, that ends as a sharp cut at the highest k. Perturbation theory's envelope cannot shrink.
            floor = errors[name].curves["envelope1"]
            datasets[name] = with_theory_error(datasets[name], 0 * floor, floor, settings.delta_k, settings.delta_ell)
    return datasets | dict(problem.gaussians)


def emulated_likelihood(
    problem: Problem, emulator: Surface, errors: Mapping[str, TheoryError], marginalise: bool | None = None
) -> Likelihood:
    """The likelihood. Whether it marginalises is the settings' choice unless given."""
    terms, model = problem.exact.split(emulator.coefficients), problem.analysis.model
    blocks = [
        problem.block(
            name,
            data,
            emulator.with_coefficients(terms[name]),
            model.marginalise if marginalise is None else marginalise,
        )
        for name, data in fitted_data(problem, errors).items()
    ]
    return Likelihood(blocks, problem.exact.priors, model.jeffreys)


def _mock_block(problem: Problem, name: str, terms: Array) -> Block:
    given = problem.tracers[name]
    return problem.block(name, flatten(given.calibration or given.data, given.covariance), constant_surface(terms))


def _calibrate(problem: Problem, name: str, terms: Array, k_fid: float | None) -> Calibration:
    given = problem.tracers[name]
    assert given.calibration_covariance is not None
    return calibrate(_mock_block(problem, name, terms), given.calibration_covariance, given.covariance_mocks, k_fid)


def _as_error(problem: Problem, name: str, found: Calibration, point: Array) -> TheoryError:
    curve = smooth_curve(flatten(problem.tracers[name].data, np.zeros(0)), found.amplitudes)
    named = dict(zip(problem.exact.names, point.tolist(), strict=True))
    return TheoryError(found.k_fid, found.amplitudes, {"calibrated": curve}, named, found)


def _starting_point(problem: Problem) -> Array:
    exact, given = problem.exact, _settings(problem).cosmology
    return np.array([given.get(name, value) for name, value in zip(exact.names, exact.centre, strict=True)])


def calibration_keys(problem: Problem) -> dict[str, str]:
    """What each tracer's calibration at the starting point depends on; nothing where there is none to do."""
    if not (settings := problem.analysis.theory_error) or settings.file or not problem.tracers:
        return {}
    common = key_of(problem.exact.identity, _starting_point(problem))
    return {
        name: key_of(
            common,
            name,
            problem.exact.parts[name].nuisance,
            settings.k_fid_of(name),
            replace(given, data=given.calibration or given.data),
        )
        for name, given in problem.tracers.items()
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
    if not (settings := problem.analysis.theory_error) or not problem.tracers:
        return {}
    if settings.file:
        stored = workspace.once(
            lambda: {name: read_stored(problem.analysis, name, given.data) for name, given in problem.tracers.items()}
        )
        return {
            name: TheoryError(
                k_fid,
                amplitudes,
                {"calibrated": smooth_curve(flatten(problem.tracers[name].data, np.zeros(0)), amplitudes)},
                {},
            )
            for name, (k_fid, amplitudes) in stored.items()
        }
    point, keys = _starting_point(problem), calibration_keys(problem)
    terms = exact_terms(problem.exact, workspace, point[None])

    def compute(name: str) -> Record:
        return vars(_calibrate(problem, name, terms[name][0], settings.k_fid_of(name)))

    shelf = workspace.complete(
        "calibrate", [Task(key, f"calibration of {name}", partial(compute, name)) for name, key in keys.items()]
    )
    errors = {name: _as_error(problem, name, Calibration(**shelf[key]), point) for name, key in keys.items()}
    return with_estimates(problem, workspace, errors)


def _settle(problem: Problem, emulator: Surface, errors: Mapping[str, TheoryError]) -> Record:
    names, settings, exact = iterated_tracers(problem), _settings(problem), problem.exact
    nuisance = {
        key: value
        for error in errors.values()
        if error.calibration
        for key, value in error.calibration.nuisance.items()
    }
    widths = by_kind(FIRST_WIDTHS, exact.names)

    def terms_at(point: Array) -> dict[str, Array]:
        return exact.split(emulator(point[None])[0])

    def best_given(found: Mapping[str, Calibration], point: Array) -> Array:
        terms, moved = terms_at(point), dict(errors)
        for name in names:
            block, mocks = _mock_block(problem, name, terms[name]), problem.tracers[name].covariance_mocks
            error = _as_error(problem, name, recalibrate(block, mocks, found[name]), point)
            moved[name] = replace(error, curves=errors[name].curves | error.curves)
        likelihood = emulated_likelihood(problem, emulator, moved, marginalise=True)
        target = Target(likelihood.profile, likelihood.priors)
        start = np.array([[*point, *(nuisance[key] for key in likelihood.names[len(point) :])]])
        return best_fit(target, start, np.append(widths / 3, target.table[2, len(point) :] / 100))[: len(point)]

    def calibrations(point: Array, k_fids: tuple[float | None, ...]) -> dict[str, Calibration]:
        return {
            name: _calibrate(problem, name, terms_at(point)[name], k_fid)
            for name, k_fid in zip(names, k_fids, strict=True)
        }

    # k_fid starts in the middle of the range, whatever the starting cosmology, so that the end cannot depend on that.
    given, point = tuple(settings.k_fid_of(name) for name in names), _starting_point(problem)
    middles = [found.cuts[len(found.cuts) // 3] for name in names if (found := errors[name].calibration)]
    k_fids, settled = tuple(k_fid or float(middle) for k_fid, middle in zip(given, middles, strict=True)), {}
    while k_fids not in settled:
        settled[k_fids] = point = fixed_point(partial(best_given, calibrations(point, k_fids)), point, widths)
        k_fids = tuple(found.k_fid for found in calibrations(point, given).values())
    k_fids = min(list(settled)[list(settled).index(k_fids) :])  # of a cycle, the most cautious
    final = calibrations(settled[k_fids], k_fids)
    return {"point": settled[k_fids], "tracers": {name: vars(final[name]) for name in names}}


def settle(
    problem: Problem, workspace: Workspace, emulator: Surface, errors: Mapping[str, TheoryError]
) -> dict[str, TheoryError]:
    """Move the calibration of the tracers without mocks to the cosmology that is its own best fit. Collective."""
    if not iterated_tracers(problem):
        return dict(errors)
    key = key_of(emulator, errors, problem.tracers, problem.gaussians, problem.exact.priors, _settings(problem))
    found = workspace.compute("settle", key, partial(_settle, problem, emulator, errors))
    moved = {
        name: _as_error(problem, name, Calibration(**record), found["point"])
        for name, record in found["tracers"].items()
    }
    return {**errors, **with_estimates(problem, workspace, moved)}
