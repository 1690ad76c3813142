"""Theoretical error without mocks: calibrated on the fitted data, at the cosmology that is their own best fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.emulator.design import by_kind
from hpclss.emulator.regression import FIRST_WIDTHS
from hpclss.inference.calibration import Calibration, fit_nuisance, fixed_point, recalibrate
from hpclss.inference.optimiser import best_fit
from hpclss.inference.target import Target
from hpclss.numerics.surface import Surface
from hpclss.pipeline.calibrate import as_error, calibrate_at, mock_block, starting_point, with_estimates
from hpclss.pipeline.likelihoods import TheoryError, emulated_likelihood, error_settings, iterated_tracers
from hpclss.pipeline.problems import Problem
from hpclss.pipeline.workspace import Workspace
from hpclss.store.keys import key_of


def _settle(problem: Problem, emulator: Surface, errors: Mapping[str, TheoryError]) -> Record:
    names, settings, exact = iterated_tracers(problem), error_settings(problem), problem.exact
    nuisance = {
        key: value
        for error in errors.values()
        if error.calibration
        for key, value in error.calibration.nuisance.items()
    }
    widths = by_kind(FIRST_WIDTHS, exact.names)

    def terms_at(point: Array) -> dict[str, Array]:
        return exact.split(emulator(point[None])[0])

    for name in problem.tracers.keys() - errors.keys():  # a correlation function has no calibration to start from
        block = mock_block(problem, name, terms_at(starting_point(problem))[name])
        nuisance |= fit_nuisance(block, np.inf, problem.tracers[name].covariance_mocks)[0]

    def best_given(found: Mapping[str, Calibration], point: Array) -> Array:
        terms, moved = terms_at(point), dict(errors)
        for name in names:
            block, mocks = mock_block(problem, name, terms[name]), problem.tracers[name].covariance_mocks
            error = as_error(problem, name, recalibrate(block, mocks, found[name]), point)
            moved[name] = replace(error, curves=errors[name].curves | error.curves)
        likelihood = emulated_likelihood(problem, emulator, moved, marginalise=True)
        target = Target(likelihood.profile, likelihood.priors)
        start = np.array([[*point, *(nuisance[key] for key in likelihood.names[len(point) :])]])
        return best_fit(target, start, np.append(widths / 3, target.table[2, len(point) :] / 100))[: len(point)]

    def calibrations(point: Array, k_fids: tuple[float | None, ...]) -> dict[str, Calibration]:
        return {
            name: calibrate_at(problem, name, terms_at(point)[name], k_fid)
            for name, k_fid in zip(names, k_fids, strict=True)
        }

    # k_fid starts a third of the way up the range, so that the end cannot depend on the starting cosmology.
    given, point = tuple(settings.k_fid_of(name) for name in names), starting_point(problem)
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
    key = key_of(emulator, errors, problem.tracers, problem.gaussians, problem.exact.priors, error_settings(problem))
    found = workspace.compute("settle", key, partial(_settle, problem, emulator, errors))
    moved = {
        name: as_error(problem, name, Calibration(**record), found["point"])
        for name, record in found["tracers"].items()
    }
    return {**errors, **with_estimates(problem, workspace, moved)}
