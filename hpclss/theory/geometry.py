"""From true multipoles to observed ones: the Alcock-Paczynski distortion and bin averages."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.numerics.interpolation import lagrange_stencil
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import half_gauss, projector

Q0 = (1.0, -1 / 2, 3 / 8)  # P(k, μ = 0) from P0, P2 and P4 (Ivanov et al. 2022)
_MU_NODES = 8


@dataclass(frozen=True, eq=False)
class Bands:
    """Where the spectrum is observed.

    Attributes:
        k, weights: Each band is a weighted sum over wavenumbers, shape (bands, points).
        matrix: From the bands' P0, P2 and P4 to the outputs, shape (ells, outputs, 3, bands). None for no mixing.
    """

    k: Array
    weights: Array
    matrix: Array | None = None


def at_points(k: Array) -> Bands:
    """Point values."""
    return Bands(np.ascontiguousarray(k[:, None]), np.ones((len(k), 1)))


def through_matrix(k: Array, matrix: Array) -> Bands:
    """Linear combinations of point values, such as a survey window or a Hankel transform."""
    return replace(at_points(k), matrix=matrix)


def in_bins(bins: Array, mean_k: Array | None = None) -> Bands:
    """k²-weighted means between the (n, 2) edges `bins`.

    A box has few modes in a bin. Given their `mean_k`, each bin is moved to match it.
    """
    half_width = np.diff(bins) / 2
    nodes, weights = leggauss(1 + ceil(half_width.max() / 0.0026))
    k = bins[:, :1] + half_width * (nodes + 1)
    weights = weights * k**2 / (weights * k**2).sum(axis=1, keepdims=True)
    return Bands(k if mean_k is None else k * (mean_k / (weights * k).sum(axis=1))[:, None], weights)


def combine_multipoles(bands: Bands, coefficients: ArrayLike) -> Bands:
    """Return bands whose outputs are linear combinations of P0, P2 and P4, formed after distortion, bins and window.

    Args:
        bands: Bands without a matrix, or with one whose outputs are all three multipoles.
        coefficients: Those of P0, P2 and P4 in each combination, shape (combinations, 3); `Q0` is one row. They may
            depend on the bin, with shape (combinations, 3, bins). A `Model` needs as many `ells` as combinations.
    """
    matrix = bands.matrix
    if matrix is None:
        matrix = np.eye(3 * len(bands.k)).reshape(3, len(bands.k), 3, len(bands.k))
    if len(matrix) != 3:
        raise InputError(
            f"a combination of multipoles needs a window that gives P0, P2 and P4, not {len(matrix)} of them"
        )
    coefficients = np.array(coefficients, float, ndmin=2)
    if coefficients.shape[1:] not in ((3,), matrix.shape[:2]) or not np.isfinite(coefficients).all():
        raise InputError(
            f"a combination needs a finite coefficient for each of P0, P2 and P4; got shape {coefficients.shape}"
        )
    return replace(bands, matrix=np.einsum("clo,lomb->comb", np.atleast_3d(coefficients), matrix))


@kernel
def _distorted(
    poles: Array,
    nodes: Array,
    k: Array,
    weights: Array,
    q_par: float,
    q_perp: float,
    smearing: float,
    mu: Array,
    project: Array,
) -> Array:
    """From `poles` of shape (nodes, multipoles, terms) to (bands, projections, terms)."""
    _, multipoles, terms = poles.shape
    observed, along_mu = np.zeros((len(k), len(project), terms)), np.empty((len(nodes), terms))
    stencil, legendre = np.empty(6), np.ones(2 * multipoles)
    for m in range(len(mu)):
        stretch = np.sqrt((mu[m] / q_par) ** 2 + (1 - mu[m] ** 2) / q_perp**2)
        legendre[1] = true_mu = mu[m] / (q_par * stretch)
        for n in range(2, len(legendre)):
            legendre[n] = ((2 * n - 1) * true_mu * legendre[n - 1] - (n - 1) * legendre[n - 2]) / n
        along_mu[:] = 0
        for node in range(len(nodes)):
            for source in range(multipoles):
                for term in range(terms):
                    along_mu[node, term] += legendre[2 * source] * poles[node, source, term]
        for band in range(len(k)):
            for point in range(k.shape[1]):
                true_k = k[band, point] * stretch
                first = lagrange_stencil(nodes, true_k, stencil)
                common = weights[band, point] * np.exp(-((true_k * true_mu * smearing) ** 2)) / (q_par * q_perp**2)
                for term in range(terms):
                    value = 0.0
                    for i in range(6):
                        value += stencil[i] * along_mu[first + i, term]
                    for target in range(len(project)):
                        observed[band, target, term] += common * project[target, m] * value
    return observed


def observe(
    poles: Array,
    shot: Array,
    k: Array,
    bands: Bands,
    ells: tuple[int, ...],
    q_par: float,
    q_perp: float,
    smearing: float,
) -> Array:
    """Damp, distort, project and bin (Lai et al. 2024, eqs. 3.5-3.12).

    Args:
        poles: True multipoles ℓ = 0, 2, … at `k`, shape (terms, multipoles, len(k)).
        shot: A constant for each term, added to the distorted monopole.
        smearing: Fingers of God multiply the spectrum by exp(−(k μ smearing)²), Mpc/h.

    Returns:
        Shape (terms, len(ells), outputs).
    """
    rows = [ell // 2 for ell in ells] if bands.matrix is None else [0, 1, 2]
    mu, project = half_gauss(_MU_NODES)[0], projector(3, _MU_NODES)[rows]
    distortion = float(q_par), float(q_perp), float(smearing)
    observed = _distorted(poles.T.copy(), k, bands.k, bands.weights, *distortion, mu, project).T.copy()
    observed[:, np.equal(rows, 0)] += shot[:, None, None]
    return observed if bands.matrix is None else np.tensordot(observed, bands.matrix, axes=((1, 2), (2, 3)))
