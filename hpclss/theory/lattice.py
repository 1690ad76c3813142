"""Bin averages over the modes of a periodic cube, whose few directions leak each multipole into the others."""

from functools import lru_cache

import numpy as np
from numpy.polynomial.legendre import leg2poly
from numpy.polynomial.polynomial import polymul
from scipy.interpolate import make_interp_spline

from hpclss.core import Array, Measurement
from hpclss.theory.geometry import Bands
from hpclss.theory.limits import K_LIMITS, check_wavenumbers
from hpclss.theory.shapes import nodes_spanning

MOST_FUNDAMENTALS = 1000  # up to the last bin. Counting more takes many seconds, and the modes are a continuum
_ROUNDING = 1e-4  # by which an edge may miss the multiple of the fundamental that it stands for
_FEWEST_BINS = 6  # whose mean wavenumbers can tell one lattice from another


@lru_cache(maxsize=4)
def _sums_by_shell(reach: int) -> Array:
    """Return the sums of μ⁰, μ², …, μ⁸ over the integer vectors n with each n² ≤ reach², shape (5, reach² + 1)."""
    size, squares = reach**2 + 1, np.arange(-reach, reach + 1) ** 2
    in_plane = np.bincount(np.add.outer(squares, squares).ravel())[:size]
    powers = np.arange(5)[:, None]
    sums = np.zeros((5, size))
    sums[0] = in_plane
    for square in squares[reach + 1 :]:
        sums[:, square:] += 2 * float(square) ** powers * in_plane[: size - square]
    sums[:, 0] = 0
    return sums / np.arange(size, dtype=float).clip(min=1) ** powers


def _shells(bins: Array, box_size: float, has_upper_edge: bool = False) -> list[tuple[Array, Array]]:
    """Return for each bin its distinct wavenumbers, and `_sums_by_shell` of them."""
    fundamental = 2 * np.pi / box_size
    edges = bins / fundamental
    if np.allclose(edges, edges.round(), rtol=_ROUNDING, atol=0):
        edges = edges.round()
    sums = _sums_by_shell(int(edges.max()) + 1)
    squares = np.flatnonzero(sums[0])
    ranges = np.searchsorted(squares, edges**2, side="right" if has_upper_edge else "left")
    return [(fundamental * np.sqrt(squares[first:last]), sums[:, squares[first:last]]) for first, last in ranges]


def _mean_wavenumbers(shells: list[tuple[Array, Array]]) -> Array:
    return np.array([k @ sums[0] / sums[0].sum() if k.size else np.inf for k, sums in shells])


def mean_wavenumbers(bins: Array, box_size: float) -> Array:
    """Return the mean k of the modes in each of the (n, 2) `bins` of a cube of side `box_size`; ∞ if it has none."""
    return _mean_wavenumbers(_shells(bins, box_size))


def _shell_means(bins: Array) -> Array:
    return 0.75 * np.diff(bins**4)[:, 0] / np.diff(bins**3)[:, 0]


def _states_its_means(data: Measurement) -> bool:
    """Return whether the data's wavenumbers are the means of their modes, and not centres or means of whole shells."""
    slack = 0.01 * np.diff(data.bins)[:, 0]
    return all(
        np.any(np.abs(data.scale - smooth) > slack) for smooth in (data.bins.mean(axis=1), _shell_means(data.bins))
    )


def _shells_of(data: Measurement, box_size: float) -> list[tuple[Array, Array]]:
    """Return `_shells`. A mode on an edge goes to the bin above, unless the data's mean wavenumbers say otherwise."""
    choices = [
        _shells(data.bins, box_size, upper) for upper in ((False, True) if _states_its_means(data) else (False,))
    ]
    return min(choices, key=lambda shells: np.abs(_mean_wavenumbers(shells) - data.scale).sum())


def _last_digit(values: Array) -> float:
    """Return the power of ten to which `values` were rounded when they were written."""
    return next((10.0**-digits for digits in range(8) if np.allclose(values, values.round(digits), 0, 1e-12)), 0.0)


def contradiction(data: Measurement, box_size: float) -> str | None:
    """Return why `data` cannot have been measured in a cube of side `box_size`, in Mpc/h, if anything shows that."""
    means = _mean_wavenumbers(_shells_of(data, box_size))
    if np.isinf(means).any():
        return "such a box has no mode from k = {:.4g} to {:.4g}".format(*data.bins[np.isinf(means).argmax()])
    if len(means) < _FEWEST_BINS or not _states_its_means(data):
        return None
    # Few modes make the means jitter from bin to bin, in a pattern that belongs to one side alone and falls as 1/k.
    stated, expected = (np.diff((each - _shell_means(data.bins)) * means, 2) for each in (data.scale, means))
    allowed = np.linalg.norm([stated, expected]) / 2 + _last_digit(data.scale[-_FEWEST_BINS:]) * np.linalg.norm(means)
    if np.linalg.norm(stated - expected) > allowed:
        return "the bins' mean wavenumbers are not those of such a box's modes"
    return None


def _legendre_products() -> Array:
    """Return (2ℓ + 1) L_ℓ L_ℓ′ as coefficients of μ⁰, μ², …, μ⁸, shape (3, 3, 5)."""
    polynomials = [leg2poly([0] * ell + [1])[::2] for ell in (0, 2, 4)]
    products = np.zeros((3, 3, 5))
    for a, b in np.ndindex(3, 3):
        products[a, b, : a + b + 1] = (4 * a + 1) * polymul(polynomials[a], polynomials[b])
    return products


def in_box(data: Measurement, box_size: float, nbar: float | None = None) -> Bands:
    """Return the bands that give (2ℓ + 1) times the mean of P(k, μ) L_ℓ(μ) over each bin's modes.

    Args:
        data: Gives the multipoles and the bins, none of which may be empty. The line of sight is along an axis.
        box_size: The side of the cube, Mpc/h.
        nbar: The number density, (h/Mpc)³. It gives the shot noise where the data do not. That was taken off the
            monopole alone, so it still leaks into P4.
    """
    shells = _shells_of(data, box_size)
    span = min(k[0] for k, _ in shells), max(k[-1] for k, _ in shells)
    check_wavenumbers(*span)
    nodes = nodes_spanning(*span).k
    nodes = nodes[(K_LIMITS[0] <= nodes) & (nodes <= K_LIMITS[1])]
    from_nodes = make_interp_spline(nodes, np.eye(len(nodes)), k=min(7, len(nodes) - 1))
    moments = np.array([sums @ from_nodes(k) / sums[0].sum() for k, sums in shells])
    matrix = np.einsum("abp,opn->aobn", _legendre_products()[np.array(data.ells) // 2], moments)
    shot_noise = data.shot_noise or (1 / nbar if nbar else 0.0)
    leaked = shot_noise * matrix[:, :, 0].sum(axis=-1) * (np.array(data.ells)[:, None] == 4)
    return Bands(
        nodes[:, None], np.ones((len(nodes), 1)), np.ascontiguousarray(matrix), leaked if leaked.any() else None
    )
