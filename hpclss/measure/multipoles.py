"""What the two estimators share: their bins, and Legendre multipoles from moments of μ."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.legendre import leg2poly
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.errors import InputError


def check_edges(edges: ArrayLike) -> Array:
    """Bin edges as an array, or InputError."""
    edges = np.asarray(edges, float)
    if edges.ndim != 1 or edges.size < 2:
        raise InputError(f"edges must be a list of two or more bin edges; got shape {edges.shape}")
    if not (edges[0] >= 0 and np.all(edges[1:] > edges[:-1]) and np.isfinite(edges[-1])):
        raise InputError("edges must be finite, not negative, and strictly increasing")
    return edges


def check_ells(ells: Sequence[int]) -> tuple[int, ...]:
    """Multipole orders as a tuple, or InputError."""
    if np.ndim(ells) != 1 or len(ells) == 0 or not set(ells) <= {0, 2, 4}:
        raise InputError(f"ells must be a list drawn from 0, 2 and 4; got {ells}")
    return tuple(int(ell) for ell in ells)


def project_moments(moments: Array, ells: tuple[int, ...]) -> Array:
    """(2ℓ + 1) Σ w L_ℓ(μ), shape (len(ells), n), from the sums Σw, Σw μ² and Σw μ⁴, shape (3, n)."""
    coefficients = [leg2poly([0] * ell + [2 * ell + 1])[::2, None] for ell in ells]
    return np.array([(powers * moments[: len(powers)]).sum(axis=0) for powers in coefficients])


def bin_bounds(edges: Array) -> Array:
    """Each bin's lower and upper edge, shape (n, 2)."""
    return np.column_stack([edges[:-1], edges[1:]])
