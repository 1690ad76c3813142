"""From true multipoles to observed ones: the Alcock-Paczynski distortion and bin averages, as one matrix."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.polynomial.legendre import leggauss

from hpclss.core import Array
from hpclss.numerics.interpolation import lagrange_stencil
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import half_gauss, projector

_MU_NODES = 8


@dataclass(frozen=True, eq=False)
class Bands:
    """Each output is a weighted sum over wavenumbers; `k` and `weights` have shape (outputs, points)."""

    k: Array
    weights: Array


def at_points(k: Array) -> Bands:
    """Point values."""
    return Bands(np.ascontiguousarray(k[:, None]), np.ones((len(k), 1)))


def in_bins(bins: Array) -> Bands:
    """k²-weighted means between the (n, 2) edges `bins`."""
    half_width = np.diff(bins) / 2
    nodes, weights = leggauss(1 + ceil(half_width.max() / 0.0026))
    k = bins[:, :1] + half_width * (nodes + 1)
    weights = weights * k**2
    return Bands(k, weights / weights.sum(axis=1, keepdims=True))


@kernel
def _observation_matrix(
    nodes: Array, multipoles: int, k: Array, weights: Array, q_par: float, q_perp: float, mu: Array, project: Array
) -> Array:
    matrix = np.zeros((len(project), len(k), multipoles, len(nodes)))
    stencil, legendre = np.empty(6), np.ones(2 * multipoles)
    for m in range(len(mu)):
        stretch = np.sqrt((mu[m] / q_par) ** 2 + (1 - mu[m] ** 2) / q_perp**2)
        legendre[1] = true_mu = mu[m] / (q_par * stretch)
        for n in range(2, len(legendre)):
            legendre[n] = ((2 * n - 1) * true_mu * legendre[n - 1] - (n - 1) * legendre[n - 2]) / n
        for band in range(len(k)):
            for point in range(k.shape[1]):
                first = lagrange_stencil(nodes, k[band, point] * stretch, stencil)
                for target in range(len(project)):
                    for source in range(multipoles):
                        weight = weights[band, point] * project[target, m] * legendre[2 * source] / (q_par * q_perp**2)
                        for i in range(6):
                            matrix[target, band, source, first + i] += weight * stencil[i]
    return matrix


def observe(poles: Array, k: Array, bands: Bands, ells: tuple[int, ...], q_par: float, q_perp: float) -> Array:
    """Distort, project and bin (Lai et al. 2024, eqs. 3.5-3.12).

    Args:
        poles: True multipoles ℓ = 0, 2, … at `k`, shape (terms, multipoles, len(k)).

    Returns:
        Shape (terms, len(ells), bands).
    """
    terms, multipoles, _ = poles.shape
    mu, project = half_gauss(_MU_NODES)[0], projector(3, _MU_NODES)[[ell // 2 for ell in ells]]
    matrix = _observation_matrix(k, multipoles, bands.k, bands.weights, float(q_par), float(q_perp), mu, project)
    return (poles.reshape(terms, -1) @ matrix.reshape(-1, multipoles * len(k)).T).reshape(terms, len(ells), -1)
