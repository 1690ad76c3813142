"""The covariance of a smooth error, and the curve that sets its size (Chudaykin, Ivanov & Simonović 2021, sec. 2)."""

import numpy as np
from scipy.special import chdtrc

from hpclss.core import Array
from hpclss.data import DataVector

MARGIN = 0.04  # k_2-loop − k_fid in h/Mpc, eq. A.4
_POWERS = np.array([2, 4, 6])
_UNLIKELY = 0.003  # three standard deviations
_LOWEST_PLATEAU = 0.05  # for noiseless data, whose χ² is all systematic


def smooth_covariance(data: DataVector, envelope: Array, delta_k: float, delta_ell: float) -> Array:
    """Return the covariance of a curve of size `envelope`, coherent over `delta_k` and `delta_ell` (eq. 2.17)."""
    distance2 = (np.subtract.outer(data.centre, data.centre) / delta_k) ** 2
    distance2 += (np.subtract.outer(data.ell, data.ell) / delta_ell) ** 2
    return np.outer(envelope, envelope) * np.exp(-distance2 / 2)


def smooth_residual(data: DataVector, model: Array) -> Array:
    """Fit data less `model` (eq. 2.12) with k², k⁴ and k⁶, weighted by the errors; rows are ℓ = 0, 2, 4.

    There is no constant: a curve that does not vanish as k → 0 takes the mocks' sample variance for theory.
    """
    amplitudes, error = np.zeros((3, len(_POWERS))), np.sqrt(np.diag(data.covariance))
    for ell in np.unique(data.ell):
        rows = data.ell == ell
        design = data.centre[rows, None] ** _POWERS / error[rows, None]
        amplitudes[ell // 2] = np.linalg.lstsq(design, ((data.values - model) / error)[rows])[0]
    return amplitudes


def smooth_curve(data: DataVector, amplitudes: Array) -> Array:
    """The curve of `smooth_residual` at the entries of any data set."""
    return np.sum(amplitudes[data.ell // 2] * data.centre[:, None] ** _POWERS, axis=1)


def two_loop_scale(cuts: Array, chi2: Array, dof: Array) -> float | None:
    """The first cut from which χ² stays 3σ above its plateau, or None if it ends on the plateau.

    The plateau is χ²/dof = 1, unless the lowest cut rules that out: then the covariance is not that of the data, and
    the plateau is the lowest cut's value.
    """
    lowest = chdtrc(dof[0], chi2[0])
    plateau = 1.0 if _UNLIKELY < lowest < 1 - _UNLIKELY else max(chi2[0] / dof[0], _LOWEST_PLATEAU)
    last_good = np.flatnonzero(chdtrc(dof, chi2 / plateau) > _UNLIKELY)[-1]
    return float(cuts[last_good + 1]) if last_good + 1 < len(cuts) else None
