"""What the two estimators share: their bins, and Legendre multipoles from moments of μ."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.legendre import leg2poly
from numpy.typing import ArrayLike
from scipy.special import sici, spherical_jn

from hpclss.core import Array
from hpclss.errors import InputError


def check_edges(edges: ArrayLike) -> Array:
    """Return the bin edges as an array, or raise InputError unless they increase from 0 or above."""
    edges = np.asarray(edges, float)
    if edges.ndim != 1 or edges.size < 2:
        raise InputError(f"edges must be a list of two or more bin edges; got shape {edges.shape}")
    if not (edges[0] >= 0 and np.all(edges[1:] > edges[:-1]) and np.isfinite(edges[-1])):
        raise InputError("edges must be finite, not negative, and strictly increasing")
    return edges


def check_ells(ells: Sequence[int]) -> tuple[int, ...]:
    """Return the multipoles' orders as a tuple, or raise InputError unless each is 0, 2 or 4."""
    if np.ndim(ells) != 1 or len(ells) == 0 or not set(ells) <= {0, 2, 4}:
        raise InputError(f"ells must be a list drawn from 0, 2 and 4; got {ells}")
    return tuple(int(ell) for ell in ells)


def project_moments(moments: Array, ells: tuple[int, ...]) -> Array:
    """Return (2ℓ + 1) Σ w L_ℓ(μ), shape (len(ells), n), from the sums Σw, Σw μ² and Σw μ⁴, shape (3, n)."""
    coefficients = [leg2poly([0] * ell + [2 * ell + 1])[::2, None] for ell in ells]
    return np.array([(powers * moments[: len(powers)]).sum(axis=0) for powers in coefficients])


def bin_bounds(edges: Array) -> Array:
    """Return each bin's lower and upper edge, shape (n, 2)."""
    return np.column_stack([edges[:-1], edges[1:]])


def shell_volumes(bins: Array) -> Array:
    """Return the volume between each bin's two radii, shape (n,)."""
    return 4 * np.pi / 3 * (bins[:, 1] ** 3 - bins[:, 0] ** 3)


def shell_bessels(ells: Sequence[int], bins: Array, k: Array) -> Array:
    """Return i^ℓ j_ℓ(ks) averaged over the volume of each bin in s, shape (len(ells), bins, k)."""
    x = bins[..., None] * k
    j1 = spherical_jn(1, x)
    sine = np.sin(x)
    sine_integral = sici(x)[0]
    integrals = {  # of i^ℓ x² j_ℓ(x) from 0
        0: x**2 * j1,
        2: x**2 * j1 - 3 * (sine_integral - sine),
        4: x**2 * j1 + 10 * sine + 7.5 * sine_integral - 52.5 * j1,
    }
    return np.array([3 * np.diff(integrals[ell], axis=1)[:, 0] / np.diff(x**3, axis=1)[:, 0] for ell in ells])
