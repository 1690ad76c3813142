"""Legendre polynomials, projections on them, and Gauss-Legendre rules."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.polynomial.legendre import leg2poly, leggauss, legval, legvander

from hpclss.core import Array

_unit_gauss = cache(leggauss)


def gauss_nodes(lower: float, upper: float, count: int) -> tuple[Array, Array]:
    """Return the `count` nodes and weights of the Gauss-Legendre rule for an integral from `lower` to `upper`."""
    nodes, weights = _unit_gauss(count)
    half_length = (upper - lower) / 2
    return lower + half_length * (nodes + 1), half_length * weights


def shell_nodes(bins: Array, count: int) -> tuple[Array, Array]:
    """Return radii and weights, each of shape (n, count), that average over the volume of each spherical shell.

    `bins` has each shell's inner and outer radius, shape (n, 2). The two may coincide.
    """
    nodes, weights = _unit_gauss(count)
    radii = bins[:, :1] + np.diff(bins) / 2 * (nodes + 1)
    volumes = weights * radii**2
    return radii, volumes / volumes.sum(axis=1, keepdims=True)


@cache
def half_gauss(count: int) -> tuple[Array, Array]:
    """Return `count` nodes in (0, 1), and weights that average an even function of μ exactly to degree 4 count − 2."""
    nodes, weights = leggauss(2 * count)
    return nodes[count:], weights[count:]


def legendre(ells: Sequence[int], mu: Array) -> Array:
    """Return L_ℓ(μ) for each of `ells`, shape (len(ells), *mu.shape)."""
    return np.array([legval(mu, [0] * ell + [1]) for ell in ells])


def even_legendre(mu: Array, count: int) -> Array:
    """Return the first `count` even polynomials L0, L2, … at `mu`, shape (count, *mu.shape)."""
    return np.ascontiguousarray(np.moveaxis(legvander(mu, 2 * count - 2)[..., ::2], -1, 0))


@cache
def projector(multipoles: int, nodes: int) -> Array:
    """Return the matrix from values at the `half_gauss` nodes to ℓ = 0, 2, …, shape (multipoles, nodes)."""
    mu, weights = half_gauss(nodes)
    return (4 * np.arange(multipoles) + 1)[:, None] * even_legendre(mu, multipoles) * weights


@cache
def powers_of_multipoles(count: int) -> Array:
    """Return the inverse of `multipoles_of_powers`, whose columns are the coefficients of L0, L2, … in powers of μ²."""
    return np.column_stack([np.pad(leg2poly([0] * 2 * n + [1])[::2], (0, count - 1 - n)) for n in range(count)])


@cache
def multipoles_of_powers(count: int) -> Array:
    """Return the matrix from the coefficients of μ⁰, μ², … to the multipoles ℓ = 0, 2, …, shape (count, count)."""
    mu, _ = half_gauss(count)
    return np.triu(projector(count, count) @ mu[:, None] ** (2 * np.arange(count)))
