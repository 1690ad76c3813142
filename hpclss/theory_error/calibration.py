"""Calibrate theoretical error on mocks (Chudaykin, Ivanov & Simonović 2021, section 2, steps 1-4)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpclss.core import Array
from hpclss.data import DataVector, apply_hartlap_percival
from hpclss.errors import InputError
from hpclss.likelihood.block import Block
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.optimiser import best_fit
from hpclss.likelihood.posterior import Posterior
from hpclss.theory_error.covariance import MARGIN, smooth_residual, two_loop_scale

_CUT_SPACING = 0.02  # h/Mpc
_FEWEST_DOF = 8  # in the lowest cut of the profile
_ROUNDING = 1e-9
_MOST_STEPS = 40


@dataclass(frozen=True, eq=False)
class Calibration:
    """One tracer's theoretical error.

    Attributes:
        k_fid: Where the nuisance fit ended, h/Mpc.
        amplitudes: The smooth curve that is the error's mean and its envelope; see `smooth_residual`.
        nuisance: The best nuisance parameters up to k_fid, by full name.
        model: Their model, on all of the data's entries.
        cuts, chi2, dof: The profile: the best χ² of the mocks' mean up to each cut.
    """

    k_fid: float
    amplitudes: Array
    nuisance: dict[str, float]
    model: Array
    cuts: Array
    chi2: Array
    dof: Array


def entries_below(data: DataVector, cut: float | Array) -> Array:
    """Return which entries a fit up to `cut` keeps. Each entry may have its own."""
    return data.centre <= cut + _ROUNDING


def profile_cuts(data: DataVector, parameters: int) -> Array:
    """Return the cuts of the χ² profile: multiples of 0.02 h/Mpc that each add bins and leave degrees of freedom."""
    cuts = np.round(_CUT_SPACING * np.arange(1, np.ceil(data.centre.max() / _CUT_SPACING - _ROUNDING) + 1), 6)
    sizes, first = np.unique([entries_below(data, cut).sum() for cut in cuts], return_index=True)
    return cuts[first[sizes >= parameters + _FEWEST_DOF]]


def fit_nuisance(
    block: Block, cut: float | Array, near: Mapping[str, float] | None = None
) -> tuple[dict[str, float], float]:
    """Return `best_nuisance` of the entries below `cut`."""
    keep = entries_below(block.data, cut)
    data = apply_hartlap_percival(block.data.select(keep), len(block.priors))
    terms = block.terms.with_coefficients(block.terms.coefficients[..., keep])
    return best_nuisance(replace(block, data=data, terms=terms), near)


def best_nuisance(block: Block, near: Mapping[str, float] | None = None) -> tuple[dict[str, float], float]:
    """Return the best nuisance parameters and their data χ², searching widely unless they are `near`."""
    likelihood = Likelihood([block], {})
    posterior = Posterior(likelihood.profile, likelihood.priors)
    if near is None:  # quadratic bias can fit in two ways, so start from the best of each of several separate draws
        draws = posterior.points(posterior.draw_prior(2048, np.random.default_rng(0)))
        groups = zip(np.split(draws, 8), np.split(likelihood.profile(draws), 8), strict=True)
        starts = np.array([group[np.argmax(fit)] for group, fit in groups])
    else:
        starts = np.array([[near[name] for name in likelihood.names]])
    best = best_fit(posterior, starts, posterior.table[2] / 100)
    values = {name: float(column[0]) for name, column in likelihood.complete(best[None]).items()}
    return values, likelihood.chi2(values)


def calibrate(block: Block, covariance_of_mean: Array, k_fid: float | None, margin: float = MARGIN) -> Calibration:
    """Find k_fid unless it is given, fit the nuisance parameters there, and smooth what is left.

    Args:
        block: The mocks' mean with the fitted data's covariance, and the terms of one cosmology.
        covariance_of_mean: The mean's own covariance. Only with it does the profile show where the model fails.
        margin: How far below that k_fid lies, h/Mpc.
    """
    of_mean = replace(block, data=replace(block.data, covariance=covariance_of_mean))
    cuts = profile_cuts(block.data, len(block.priors))
    chi2 = np.array([fit_nuisance(of_mean, cut)[1] for cut in cuts])
    dof = np.array([entries_below(block.data, cut).sum() - len(block.priors) for cut in cuts])
    if k_fid is None:
        k_fid = round(float(max((two_loop_scale(cuts, chi2, dof) or cuts[-1]) - margin, cuts[0])), 6)
    nuisance, _ = fit_nuisance(block, k_fid)
    model = block.model(nuisance)
    return Calibration(k_fid, smooth_residual(block.data, model), nuisance, model, cuts, chi2, dof)


def recalibrate(block: Block, earlier: Calibration) -> Calibration:
    """Calibrate at a nearby cosmology quickly, keeping the `earlier` profile and k_fid."""
    nuisance, _ = fit_nuisance(block, earlier.k_fid, earlier.nuisance)
    model = block.model(nuisance)
    return replace(earlier, amplitudes=smooth_residual(block.data, model), nuisance=nuisance, model=model)


def fixed_point(function: Callable[[Array], Array], start: Array, scales: Array) -> Array:
    """Return the point that `function` maps to itself, to a small fraction of `scales`.

    Plain iteration creeps along the directions that a smooth curve can mimic, so the steps are Newton's.
    """
    point, steps = start, 0.05 * np.diag(scales)
    for _ in range(_MOST_STEPS):
        image = function(point)
        slopes = np.array([function(point + step) - image for step in steps]).T / np.diag(steps)
        move = np.linalg.solve(np.eye(len(point)) - slopes, image - point)
        if (size := np.abs(move / scales).max(initial=0)) < 0.005:
            return point + move
        point = point + move / max(size, 1)
    raise InputError("theory_error: calibrating on the fitted data does not settle; give 'k_fid', or calibration mocks")
