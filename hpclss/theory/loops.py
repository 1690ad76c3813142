"""The loop engine: eleven bias-free integrals of the linear spectrum, by FFTLog (Simonović et al. 2018).

    I(m,n) = ∫ d³q/(2π)³ (q/k)²ᵐ (|k−q|/k)²ⁿ P(q) P(|k−q|),  less its limit at k = 0
    alpha  = P(k) k²/4π² ∫ dq α(q/k) P(q),  and beta likewise

Every one-loop spectrum is a sum of these times biases, f and μ²; `one_loop` is that sum. The single integrals are
analytic continuations: their infrared divergences are dropped, and cancel in the sum.
"""

import json
from fractions import Fraction
from functools import cache
from importlib.resources import files

import numpy as np
from ducc0 import fft
from scipy.special import loggamma

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.numerics.fftlog import LogGrid, fade_out
from hpclss.numerics.interpolation import interpolate
from hpclss.numerics.polynomial import Polynomial

GRID = LogGrid(start=1e-4, period=1e8, size=768)
_BIAS = -1.6
_PADDED = 3 * GRID.size // 2  # keeps products of modes from aliasing onto those that are kept
_SCALE_22 = GRID.k ** (3 + 2 * _BIAS)
_SCALE_13 = GRID.k ** (3 + _BIAS)

_POWERS = np.array([(2, -2), (1, -1), (0, 0), (1, -2), (0, -1), (0, -2), (-1, -1), (-1, -2), (-2, -2)])
# The two legs of each integral, and then L L″ and L′², where L is the leg of I(-2,-2) and ′ is d/d ln k.
_FIRST_LEG, _SECOND_LEG = np.array([*(_POWERS + 2), (0, 6), (5, 5)]).T
_WITH_CONSTANT = slice(0, 3)  # m + n = 0
INTEGRALS = (*(f"I({m},{n})" for m, n in _POWERS), "alpha", "beta")


@cache
def one_loop() -> Polynomial:
    """Return P22 + P13 as a polynomial in `INTEGRALS`, f, mu2 and the biases b1 to b4 of Perko et al. (2016)."""
    table = json.loads(files("hpclss.theory").joinpath("kernels.json").read_text())
    return Polynomial(
        {
            tuple(sorted([*product.split(), integral])): float(Fraction(coefficient))
            for product, integrals in table.items()
            for integral, coefficient in integrals.items()
        }
    )


def on_log_grid(k: Array, power: Array) -> Array:
    """Return the spectrum `power`, which is tabulated at `k` in h/Mpc, on `GRID`.

    It is continued as a power law below the table, and as ln²k / k³ above it.
    """
    if k[0] > 2e-3 or k[-1] < 0.99:
        raise InputError(f"the linear spectrum must span k = 0.002 to 1 h/Mpc, not just {k[0]:.3g} to {k[-1]:.3g}")
    ln_k = np.log(k)
    ln_power = np.log(power)
    baseline = 0.3  # in ln k; long enough to average out wiggles and noise
    inner = interpolate(ln_k, ln_power, np.array([ln_k[0] + baseline, ln_k[-1] - baseline]))
    first, last = np.searchsorted(GRID.ln_k, ln_k[[0, -1]])
    below = GRID.ln_k[:first] - ln_k[0]
    above = GRID.ln_k[last:] - ln_k[-1]

    # √(k³P) is linear in ln k far inside the horizon at equality. A table that falls faster goes on as a power law.
    rise = (ln_power[-1] - inner[1]) / baseline + 3
    tail = 2 * np.log1p(-np.expm1(-rise * baseline / 2) * above / baseline) if rise > 0 else rise * above
    return np.exp(
        np.concatenate(
            [
                ln_power[0] + (inner[0] - ln_power[0]) / baseline * below,
                interpolate(ln_k, ln_power, GRID.ln_k[first:last]),
                ln_power[-1] - 3 * above + tail,
            ]
        )
    )


def _gamma_ratio(nu: Array) -> Array:
    """Return the g(ν) with which ∫ d³q q^a |k−q|^b = π^(3/2) k^(3+a+b) g(a) g(b) / g(3+a+b)."""
    return np.exp(loggamma((3 + nu) / 2) - loggamma(-nu / 2))


@cache
def _mellin_factors() -> tuple[Array, Array, Array, Array]:
    """Return the weight that multiplies the input spectrum, and three sets of factors for its Fourier modes.

    They are those of each leg of I(m,n), of the product of two legs, and of alpha and beta. The last two hold the
    normalisations of the transforms.
    """
    nu = GRID.exponents(_BIAS)
    weight = fade_out(GRID.ln_k, np.log(2e3), 0.5) * GRID.k**-_BIAS / GRID.size
    legs = _gamma_ratio(nu + 2 * np.arange(-2, 3)[:, None])
    legs = np.array([*legs, 1j * nu.imag * legs[0], -(nu.imag**2) * legs[0]])
    product = 1 / (8 * np.pi**1.5 * _PADDED * _gamma_ratio(3 + _BIAS + nu + 2 * _POWERS.sum(axis=1)[:, None]))
    product[-1] /= 1 + nu.imag**2
    # From ∫ dr r^(s−1) ln|(1+r)/(1−r)| = π tan(πs/2) / s; the polynomial parts of α and β integrate to zero.
    common = np.tan(np.pi * nu / 2) / (4 * np.pi * nu * (nu + 2) * (nu + 4) * (nu + 6))
    return weight, legs, product, np.array([-36 / 7 * common, 64 / 7 * common / (nu - 2)])


def _sum_modes(modes: Array, size: int) -> Array:
    """Return the real Fourier series with these `modes`, along the last axis, at `size` points."""
    return fft.c2r(modes, axes=(modes.ndim - 1,), lastsize=size, forward=False)


def loop_integrals(power: Array, change: Array | None = None) -> Array:
    """Return `INTEGRALS` on `GRID` in (Mpc/h)³, from the linear `power` on it; shape (1, 11, GRID.size).

    Given a `change` to the spectrum, of either sign, a second row has the change in the integrals to first order.
    """
    weight, leg_factors, product_factors, propagator_factors = _mellin_factors()
    spectra = np.array([power] if change is None else [power, change])
    weighted = spectra * weight
    modes = fft.r2c(weighted, axes=(1,))[:, None]
    modes[..., -1] = 0
    count = modes.shape[-1]

    # A pair of power laws enters I(m,n) through a factor for each and one for the sum of their exponents, so the
    # double sum is a convolution of modes: a product of two legs on the grid.
    padded = np.zeros((len(spectra), len(leg_factors), _PADDED // 2 + 1), complex)
    np.multiply(modes, leg_factors, out=padded[..., :count])
    legs = _sum_modes(padded, _PADDED)
    pairs = _bilinear(legs.take(_FIRST_LEG, axis=1), legs.take(_SECOND_LEG, axis=1))
    # The factors of I(-2,-2) magnify rounding errors by 10¹². So L² − (L²)″ is transformed, and they undo that.
    pairs[:, -3] -= 2 * (pairs[:, -2] + pairs[:, -1])
    loops_22 = _sum_modes(fft.r2c(pairs[:, :-2], axes=(2,))[..., :count] * product_factors, GRID.size)
    loops_22 *= _SCALE_22

    squared = _bilinear(weighted, weighted) @ _SCALE_22 * GRID.size * np.log(GRID.period) / (2 * np.pi**2)
    images = 1 / (1 - GRID.period ** (3 + 2 * _BIAS))  # the grid is periodic
    loops_22[:, _WITH_CONSTANT] -= images * squared[:, None, None]  # ∫ d³q/(2π)³ P²

    loops_13 = _bilinear(_sum_modes(modes * propagator_factors, GRID.size), spectra[:, None] * _SCALE_13)
    return np.concatenate([loops_22, loops_13], axis=1)


def _bilinear(first: Array, second: Array) -> Array:
    """Return the product of two arrays. A second row of each is a small change, and so is that of the result."""
    product = first[0] * second
    if len(first) > 1:
        product[1] += first[1] * second[0]
    return product
