"""Real spherical harmonics as polynomials in x, y and z, and spherical Bessel functions."""

from functools import cache
from math import comb, factorial

import numpy as np
from numpy.polynomial.legendre import leg2poly
from numpy.polynomial.polynomial import polyder
from scipy.special import spherical_jn

from hpclss.core import Array


@cache
def solid_harmonics(ell: int) -> Array:
    """The 2ℓ + 1 homogeneous polynomials Y_m for which Σ Y_m(a) Y_m(b) = |a|^ℓ |b|^ℓ L_ℓ(â·b̂).

    Returns:
        The coefficient of x^i y^j z^k at [m, i, j, k]; shape (2ℓ + 1, ℓ + 1, ℓ + 1, ℓ + 1).
    """
    harmonics = np.zeros((2 * ell + 1, ell + 1, ell + 1, ell + 1))
    legendre = leg2poly([0] * ell + [1])
    for m in range(ell + 1):
        norm = np.sqrt((2 if m else 1) * factorial(ell - m) / factorial(ell + m))
        derivative = polyder(legendre, m)
        for half in range((ell - m) // 2 + 1):  # the term z^(ℓ − m − 2 half) r^(2 half) of the Legendre function
            power = ell - m - 2 * half
            for (i, j, k), multiplicity in multinomial_terms(half):
                for n in range(m + 1):  # the term x^(m − n) (iy)^n of (x + iy)^m
                    value = norm * derivative[power] * multiplicity * comb(m, n) * (-1) ** (n // 2)
                    harmonics[-m if n % 2 else m, 2 * i + m - n, 2 * j + n, 2 * k + power] += value
    return harmonics


def multinomial_terms(degree: int) -> list[tuple[tuple[int, int, int], int]]:
    """The exponents and the coefficient of each term of (x + y + z)^`degree`."""
    return [
        ((i, j, degree - i - j), comb(degree, i) * comb(degree - i, j))
        for i in range(degree + 1)
        for j in range(degree + 1 - i)
    ]


def harmonics_at(ell: int, directions: Array) -> Array:
    """The `solid_harmonics` at unit vectors of shape (..., 3), with shape (..., 2ℓ + 1)."""
    exponents = [term for term, _ in multinomial_terms(ell)]
    powers = [np.ones_like(directions)]
    for _ in range(ell):
        powers.append(powers[-1] * directions)
    monomials = np.stack([powers[i][..., 0] * powers[j][..., 1] * powers[k][..., 2] for i, j, k in exponents], axis=-1)
    coefficients = np.array([solid_harmonics(ell)[:, i, j, k] for i, j, k in exponents], directions.dtype)
    return monomials @ coefficients


def spherical_bessels(highest: int, x: Array) -> Array:
    """j_0 to j_`highest` at x ≥ 0, shape (highest + 1, *x.shape): by upward recurrence wherever that is stable."""
    small = x < 1 + highest / 2
    inverse = 1 / np.where(small, 1.0, x)
    bessels = np.empty((highest + 1, *x.shape))
    bessels[0] = np.sin(x) * inverse
    previous = np.cos(x) * inverse
    for ell in range(highest):
        bessels[ell + 1] = (2 * ell + 1) * inverse * bessels[ell] - previous
        previous = bessels[ell]
    bessels[:, small] = spherical_jn(np.arange(highest + 1)[:, None], x[small])
    return bessels


def stored_sign(ell: int) -> int:
    """(−i)^ℓ for even ℓ, and its imaginary part for odd ℓ: the sign with which j_ℓ enters a stored multipole."""
    return (-1) ** ((ell + 1) // 2)
