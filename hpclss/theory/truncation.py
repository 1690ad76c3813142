"""The shapes of what the one-loop spectrum lacks, as covariances of whatever `Bands` observe."""

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.interpolation import log_interpolate
from hpclss.numerics.legendre import half_gauss, projector
from hpclss.theory.geometry import Bands, observe
from hpclss.theory.shapes import nodes_spanning

K_NONLINEAR = 0.45  # h/Mpc
_MU_NODES = 6


def coherence(separations: Array, length: float) -> Array:
    """Return the correlation of a smooth curve between each pair of `separations`, exp(−Δ²/2 length²)."""
    return np.exp(-((np.subtract.outer(separations, separations) / length) ** 2) / 2)


def true_wavenumbers(bands: Bands) -> Array:
    """Return wavenumbers in h/Mpc from which all that `bands` observe can be interpolated."""
    return nodes_spanning(bands.k.min(), bands.k.max()).k


def _levelled(k: Array, sharpness: int) -> Array:
    """Return what is k/K_NONLINEAR on large scales and 1 on small ones."""
    return (1 + (K_NONLINEAR / k) ** sharpness) ** (-1 / sharpness)


def two_loop_envelopes(k: Array, linear: LinearSpectrum, biases: tuple[float, float], f: float) -> tuple[Array, Array]:
    """Return P0, P2 and P4 of the isotropic envelope and of the one along the line of sight, each of shape (3, len(k)).

    They are the tree level of two fields with the linear `biases`, times (k/0.45)^3.3 (Baldauf et al. 2016) and times
    (kμ/0.45)⁴. Both powers level off at 1, where the expansion ends, since a Hankel transform reaches far beyond. The
    first does so gradually: two loops go as (k³ P)², whose slope is 3.3 only near k = 0.1 h/Mpc.
    """
    mu2 = half_gauss(_MU_NODES)[0][:, None] ** 2
    tree = (biases[0] + f * mu2) * (biases[1] + f * mu2) * log_interpolate(linear.k, linear.p, k)
    isotropic = _levelled(k, sharpness=2) ** 3.3
    along = _levelled(k, sharpness=6) ** 4 * mu2**2
    project = projector(3, _MU_NODES)
    return project @ (tree * isotropic), project @ (tree * along)


def observed_covariance(
    envelope: Array, bands: Bands, ells: tuple[int, ...], delta_k: float, delta_ell: float
) -> Array:
    """Return the covariance of what `bands` make of a smooth error in the true multipoles, ell-major.

    Args:
        envelope: The error's size in P0, P2 and P4 at `true_wavenumbers(bands)`, shape (3, wavenumbers).
        delta_k, delta_ell: Its coherence lengths (Chudaykin, Ivanov & Simonović 2021, eq. 2.17).
    """
    k = true_wavenumbers(bands)
    curves = np.einsum("al,bk->ablk", _roots(coherence(np.array([0, 2, 4]), delta_ell)), _roots(coherence(k, delta_k)))
    curves = curves.reshape(-1, *envelope.shape) * envelope
    observed = observe(curves, np.zeros(len(curves)), k, bands, ells, 1.0, 1.0, 0.0).reshape(len(curves), -1)
    return observed.T @ observed


def _roots(correlation: Array) -> Array:
    """Return the independent curves, one a row, whose outer products add up to `correlation`."""
    variances, curves = np.linalg.eigh(correlation)
    keep = variances > 1e-13 * variances[-1]
    return (curves[:, keep] * np.sqrt(variances[keep])).T
