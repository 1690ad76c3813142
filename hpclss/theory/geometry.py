"""From true multipoles to observed ones: the Alcock-Paczynski distortion and bin averages."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.numerics.interpolation import lagrange_stencil
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import half_gauss, powers_of_multipoles, projector, shell_nodes

Q0 = (1.0, -1 / 2, 3 / 8)  # P(k, μ = 0) from P0, P2 and P4 (Ivanov et al. 2022)
_MU_NODES = 8
_STENCIL = 6  # nodes through which the true spectrum is interpolated


@dataclass(frozen=True, eq=False)
class Bands:
    """Where the spectrum is observed: in bands of wavenumbers, which a matrix may then mix.

    Attributes:
        k: The wavenumbers over which each band is summed, h/Mpc, shape (bands, points).
        weights: Their weights in that sum, of the same shape.
        matrix: The map from the bands' P0, P2 and P4 to the outputs, shape (ells, outputs, 3, bands). Without one, the
            bands are the outputs.
        offset: What the data hold beside the spectrum, shape (ells, outputs). A `Model` adds it.
    """

    k: Array
    weights: Array
    matrix: Array | None = None
    offset: Array | None = None


def at_points(k: Array) -> Bands:
    """Return the bands that give point values at `k`, in h/Mpc."""
    return Bands(np.ascontiguousarray(k[:, None]), np.ones((len(k), 1)))


def through_matrix(k: Array, matrix: Array) -> Bands:
    """Return the bands that give linear combinations of point values, as a survey window or a Hankel transform does.

    `matrix` maps P0, P2 and P4 at `k` to the outputs, and has shape (ells, outputs, 3, len(k)).
    """
    return replace(at_points(k), matrix=np.ascontiguousarray(matrix))


def in_bins(bins: Array, mean_k: Array | None = None) -> Bands:
    """Return the bands that give the mean over each bin, with the weight k².

    Args:
        bins: Edges in h/Mpc, shape (n, 2).
        mean_k: The mean wavenumber of a box's few modes in each bin, shape (n,). Each bin is moved to match it.
    """
    half_width = np.diff(bins) / 2
    k, weights = shell_nodes(bins, 1 + ceil(half_width.max() / 0.0026))
    if mean_k is not None:
        k = k * (mean_k / (weights * k).sum(axis=1))[:, None]
    return Bands(k, weights)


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
    coefficients = np.atleast_3d(coefficients)
    offset = None if bands.offset is None else np.einsum("clo,lo->co", coefficients, bands.offset)
    return replace(bands, matrix=np.einsum("clo,lomb->comb", coefficients, matrix, order="C"), offset=offset)


@kernel
def _add_band_means(
    along_mu: Array, nodes: Array, k: Array, weights: Array, stretch: Array, blur: Array, stencil: Array, means: Array
) -> None:
    """Average `along_mu`, shape (μ, nodes, terms), over each band's true wavenumbers, into shape (μ, bands, terms).

    At each μ those are `stretch` times the bands' own `k`, and are damped by exp(−blur k²).
    """
    for m in range(len(stretch)):
        for band in range(len(k)):
            for point in range(k.shape[1]):
                true_k = k[band, point] * stretch[m]
                first = np.uint64(lagrange_stencil(nodes, true_k, stencil))
                weight = weights[band, point] * np.exp(-blur[m] * true_k**2) if blur[m] else weights[band, point]
                for term in range(along_mu.shape[2]):
                    value = 0.0
                    for i in range(_STENCIL):
                        value += stencil[i] * along_mu[m, first + np.uint64(i), term]
                    means[m, band, term] += weight * value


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
    """Damp, distort, project and bin the true multipoles (Lai et al. 2024, eqs. 3.5-3.12).

    Args:
        poles: The true multipoles ℓ = 0, 2, … at `k`, shape (terms, multipoles, len(k)).
        shot: A constant for each term, which is added to the distorted monopole.
        k: The true wavenumbers, h/Mpc.
        bands: Where the spectrum is observed.
        ells: The observed multipoles.
        q_par, q_perp: The Alcock-Paczynski factors.
        smearing: Fingers of God multiply the spectrum by exp(−(k μ smearing)²); in Mpc/h.

    Returns:
        The observed terms, shape (terms, len(ells), outputs).
    """
    terms, multipoles, _ = poles.shape
    mu2 = half_gauss(_MU_NODES)[0] ** 2
    stretch = np.sqrt(mu2 * (1 / q_par**2 - 1 / q_perp**2) + 1 / q_perp**2)
    true_mu2 = mu2 / (q_par * stretch) ** 2
    legendre = true_mu2[:, None] ** np.arange(multipoles) @ powers_of_multipoles(multipoles)
    along_mu = (legendre @ poles.transpose(1, 2, 0).reshape(multipoles, -1)).reshape(_MU_NODES, len(k), terms)
    means = np.zeros((_MU_NODES, len(bands.k), terms))
    _add_band_means(along_mu, k, bands.k, bands.weights, stretch, smearing**2 * true_mu2, np.empty(_STENCIL), means)

    rows = [ell // 2 for ell in ells] if bands.matrix is None else [0, 1, 2]
    project = projector(3, _MU_NODES)[rows] / (q_par * q_perp**2)
    observed = (project @ means.reshape(_MU_NODES, -1)).T.reshape(-1, terms, len(rows)).transpose(1, 2, 0).copy()
    if 0 in rows:
        observed[:, rows.index(0)] += shot[:, None]
    if bands.matrix is None:
        return observed
    mixed = observed.reshape(len(observed), -1) @ bands.matrix.reshape(-1, observed[0].size).T
    return mixed.reshape(len(observed), *bands.matrix.shape[:2])
