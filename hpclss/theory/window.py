"""A survey's window from its configuration-space multipoles (Wilson et al. 2017), as a matrix on the spectrum."""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import spherical_jn

from hpclss.core import Array
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.interpolation import interpolation_matrix
from hpclss.numerics.legendre import even_legendre, half_gauss, projector
from hpclss.theory.geometry import Bands, in_bins, through_matrix
from hpclss.theory.shapes import nodes_spanning

LARGEST_SEPARATION = 5000.0  # Mpc/h
_BEYOND = 0.25  # h/Mpc past the last bin, from which the window still brings power in


def windowed_bins(bins: Array, ells: Sequence[int], r: Array, window: Array) -> Bands:
    """Return the bands that give bin averages of the spectrum of ξ(r, μ) W(r, μ).

    Args:
        bins: Edges in h/Mpc, shape (n, 2).
        ells: The observed multipoles.
        r: Separations, Mpc/h. A window that has not reached zero by the last is faded out over the next 50%.
        window: W0, W2, W4, … at `r`, shape (multipoles, len(r)).
    """
    k_end = bins.max() + _BEYOND
    r_end = 1.5 * r[-1]
    r_step = 1.5 / k_end
    k_step = min(1.5 / r_end, 0.001)
    separations = np.arange(r_step / 2, r_end, r_step)
    k = np.arange(k_step / 2, k_end, k_step)

    values = PchipInterpolator(r, window, axis=1)(separations.clip(r[0], r[-1]))
    values *= fade_out(separations, 1.25 * r[-1], 0.09 * r[-1]) * separations**2 * r_step
    mu = half_gauss(8)[0]
    mixing = np.einsum(
        "am,bm,cm,cr->abr", projector(3, 8), even_legendre(mu, 3), even_legendre(mu, len(window)), values
    )

    nodes = nodes_spanning(2e-3, k_end).k
    bands = in_bins(bins)
    measure = 2 / np.pi * k**2 * k_step * fade_out(k, k_end - 0.1, 0.035)
    from_nodes = measure[:, None] * interpolation_matrix(nodes, k, width=6)
    to_xi = [(-1) ** n * spherical_jn(2 * n, separations[:, None] * k) @ from_nodes for n in range(3)]
    matrix = np.empty((len(ells), len(bins), 3, len(nodes)))
    for rows, ell in zip(matrix, ells, strict=True):
        bessels = spherical_jn(ell, bands.k[..., None] * separations)
        to_bins = (-1) ** (ell // 2) * np.einsum("bp,bpr->br", bands.weights, bessels)
        for n in range(3):
            rows[:, n] = to_bins * mixing[ell // 2, n] @ to_xi[n]
    return through_matrix(nodes, matrix)
