"""The Gaussian covariance of the bispectrum's multipoles (Scoccimarro et al. 2004; Rizzo et al. 2023)."""

from collections.abc import Callable, Sequence

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.covariance.gaussian import diagonal_blocks
from hpclss.errors import InputError
from hpclss.numerics.interpolation import log_interpolate
from hpclss.numerics.legendre import half_gauss, legendre
from hpclss.numerics.triangles import Triangles, line_of_sight_parts

_MU_NODES = 6  # with the azimuths, exact for two L₄ and three Kaiser spectra
_AZIMUTHS = 7


def kaiser_power(linear: LinearSpectrum, b1: float, shot_noise: float) -> Callable[[Array, Array], Array]:
    """Return the function (b1 + f μ²)² P(k) + `shot_noise` of k and μ, in (Mpc/h)³."""

    def power(k: Array, mu: Array) -> Array:
        return (b1 + linear.f * mu**2) ** 2 * log_interpolate(linear.k, linear.p, k) + shot_noise

    return power


def bispectrum_covariance(
    ells: Sequence[int],
    triangles: Triangles,
    power: Callable[[Array, Array], Array],
    volume: float,
    counts: Array | None = None,
) -> Array:
    """Return (2ℓ + 1)(2ℓ′ + 1) V/N Σ_σ ⟨L_ℓ(μ₁) L_ℓ′(μ_σ(1)) P(1) P(2) P(3)⟩, ell-major, in (Mpc/h)¹².

    σ runs over the 6, 2 or 1 permutations that leave a bin as it is. Different bins are independent. The terms beyond
    this order matter most for squeezed triangles.

    Args:
        ells: The multipoles whose covariance is wanted.
        triangles: Bins that do not overlap, from `in_triangle_bins`.
        power: The spectrum with its shot noise as a function of k and μ, such as `kaiser_power`.
        volume: V, in (Mpc/h)³.
        counts: N, the ordered triangles that a box has in each bin. By default it is V² V₁₂₃ / (2π)⁶.
    """
    if triangles.bins is None or triangles.volumes is None:
        raise InputError("a Gaussian covariance of the bispectrum needs the triangles' bins, and not point values")
    if not 0 < volume < np.inf:
        raise InputError(f"volume must be positive and finite; got {volume}")
    if counts is None:
        counts = float(volume) ** 2 * triangles.volumes / (2 * np.pi) ** 6
    k = triangles.sides[:, None, None]
    mu = line_of_sight_parts(triangles.sides, _MU_NODES, _AZIMUTHS) / k
    weighted = power(k, mu).prod(axis=-1) * half_gauss(_MU_NODES)[1][:, None] / _AZIMUTHS
    projections = np.einsum("l,l...->l...", 2 * np.array(ells) + 1, legendre(ells, mu))
    by_side = triangles.mean(np.einsum("tma,itma,jtmas->tijs", weighted, projections[..., 0], projections))

    # Each side in the shell of k₁ can take its place: in two ways if the other two sides then share a shell.
    same_shell = np.isclose(triangles.bins[:, :, None], triangles.bins[:, None], rtol=1e-6, atol=0).all(axis=-1)
    permutations = same_shell[:, 0] * (1 + same_shell[:, 1, 2, None])
    blocks = np.einsum("nijs,ns->ijn", by_side, permutations) * volume / counts
    return diagonal_blocks((blocks + blocks.swapaxes(0, 1)) / 2)
