"""Calibrate theoretical error on mocks (Chudaykin, Ivanov & Simonović 2021, section 2, steps 1-4)."""

from dataclasses import dataclass, replace

import numpy as np

from hpclss.core import Array
from hpclss.inference.optimiser import best_fit
from hpclss.inference.target import Target
from hpclss.likelihood.block import Block
from hpclss.likelihood.dataset import DataSet, allow_for_mocks
from hpclss.likelihood.gaussian import Likelihood
from hpclss.likelihood.theory_error import MARGIN, smooth_residual, two_loop_scale

_CUT_SPACING = 0.02  # h/Mpc
_FEWEST_DOF = 8  # in the lowest cut of the profile
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Calibration:
    """One tracer's theoretical error.

    Attributes:
        k_fid: Where the nuisance fit ended, h/Mpc.
        curve: The mean of the error, which is also its envelope; one value for each entry of the data.
        cuts, chi2, dof: The profile: the best χ² of the mocks' mean up to each cut, at the fiducial cosmology.
    """

    k_fid: float
    curve: Array
    cuts: Array
    chi2: Array
    dof: Array


def entries_below(data: DataSet, cut: float) -> Array:
    """Which entries a fit up to `cut` keeps."""
    return data.centre <= cut + _ROUNDING


def profile_cuts(data: DataSet, parameters: int) -> Array:
    """The cuts at which χ² is profiled: multiples of 0.02 h/Mpc that each add bins and leave degrees of freedom."""
    cuts = np.round(_CUT_SPACING * np.arange(1, np.ceil(data.centre.max() / _CUT_SPACING - _ROUNDING) + 1), 6)
    sizes, first = np.unique([entries_below(data, cut).sum() for cut in cuts], return_index=True)
    return cuts[first[sizes >= parameters + _FEWEST_DOF]]


def _fit_nuisance(block: Block, cut: float, mocks: int | None) -> tuple[dict[str, float], float]:
    """The best nuisance parameters and their data χ², from the entries below `cut`."""
    keep = entries_below(block.data, cut)
    data = allow_for_mocks(block.data.subset(keep), mocks, len(block.priors))
    terms = block.terms.with_coefficients(block.terms.coefficients[..., keep])
    likelihood = Likelihood([replace(block, data=data, terms=terms)], {})
    target = Target(likelihood.profile, likelihood.priors)

    # Quadratic bias can fit in two ways, so start from the best of each of several separate draws.
    draws = target.points(target.draw_prior(2048, np.random.default_rng(0)))
    groups = zip(np.split(draws, 8), np.split(likelihood.profile(draws), 8), strict=True)
    best = best_fit(target, np.array([group[np.argmax(fit)] for group, fit in groups]), target.table[2] / 100)
    values = {name: float(column[0]) for name, column in likelihood.complete(best[None]).items()}
    return values, likelihood.chi2(values)[block.tracer]


def calibrate(block: Block, covariance_of_mean: Array, mocks: int | None, k_fid: float | None) -> Calibration:
    """Find k_fid unless it is given, fit the nuisance parameters there, and smooth what is left.

    Args:
        block: The mocks' mean with the fitted data's covariance, and the exact terms of the fiducial cosmology.
        covariance_of_mean: The mean's own covariance. Only with it does the profile show where the model fails.
        mocks: How many mocks the covariances were estimated from, if any.
    """
    of_mean = replace(block, data=replace(block.data, covariance=covariance_of_mean))
    cuts = profile_cuts(block.data, len(block.priors))
    chi2 = np.array([_fit_nuisance(of_mean, cut, mocks)[1] for cut in cuts])
    dof = np.array([entries_below(block.data, cut).sum() - len(block.priors) for cut in cuts])
    if k_fid is None:
        k_fid = round(float(max((two_loop_scale(cuts, chi2, dof) or cuts[-1]) - MARGIN, cuts[0])), 6)
    values, _ = _fit_nuisance(block, k_fid, mocks)
    return Calibration(k_fid, smooth_residual(block.data, block.model(values)), cuts, chi2, dof)
