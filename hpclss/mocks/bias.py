"""Lagrangian bias: the density of galaxies before they are displaced."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx, ndtr

from hpclss.core import LinearSpectrum
from hpclss.errors import InputError
from hpclss.mocks.recipe import Recipe

_HIGHEST_THRESHOLD = 4.0  # in units of the field's rms; above 4, a handful of cells would hold every galaxy
_K_JUDGED = 0.05  # h/Mpc, where linear bias should hold
_MOST_EXCESS = 0.05  # of b1² P there


def solve_bias(b1: float, variance: float) -> tuple[float, float]:
    """Return the intercept a and slope b for which max(0, a + b δ) has mean 1 and linear bias b1 - 1.

    For a Gaussian δ of rms σ, the linear bias of any F(δ) is ⟨F'⟩ / ⟨F⟩ (Matsubara 2008, arXiv:0807.1733). With the
    threshold at ν σ that is 1 / (σ (φ(ν) / Q(ν) - ν)), φ being the normal density and Q its upper tail.
    """
    sigma = variance**0.5
    strength = abs(b1 - 1) * sigma
    if strength < 0.1:  # the threshold lies beyond 10σ
        return 1.0, b1 - 1

    def excess(threshold: float) -> float:
        """Return the mean of δ/σ - ν above the threshold."""
        return float(np.sqrt(2 / np.pi) / erfcx(threshold / np.sqrt(2)) - threshold)

    if strength * excess(_HIGHEST_THRESHOLD) > 1:
        limit = 1 + 1 / (sigma * excess(_HIGHEST_THRESHOLD))
        raise InputError(f"b1 = {b1:g} is beyond the {limit:.3g} that this spectrum and cell_size can give")
    threshold = brentq(lambda nu: strength * excess(nu) - 1, -11, _HIGHEST_THRESHOLD)
    slope = (b1 - 1) / float(ndtr(-threshold))
    return -threshold * sigma * abs(slope), slope


def excess_power(linear: LinearSpectrum, b1: float, spacing: float) -> float:
    """Estimate the white noise that clipping at zero adds to the galaxies' spectrum on large scales, (Mpc/h)³.

    The part of F = max(0, a + b δ) that is not linear in δ has the variance ⟨F²⟩ - 1 - (b1 - 1)² σ² at a node. Its
    leading term is δ², whose power at k = 0 is its variance times ∫P² / (∫P)², with integrals over d³k / (2π)³.

    Args:
        linear: The spectrum at the mock's redshift.
        b1: Linear Eulerian bias.
        spacing: That of the lattice, Mpc/h.
    """
    k = np.linspace(0, np.pi / spacing, 513)[1:]
    modes = k**2 * k[0] / (2 * np.pi**2)
    power = np.interp(k, linear.k, linear.p) * np.exp((k * spacing) ** 2 / 12)  # with a cell's window divided out
    variance = float(modes @ power)
    intercept, slope = solve_bias(b1, variance)
    if intercept == 1:  # nothing is clipped
        return 0.0
    # Stein's lemma gives ⟨F²⟩ = a ⟨F⟩ + b ⟨F δ⟩ = a + b (b1 - 1) σ².
    nonlinear_variance = intercept - 1 + (slope - (b1 - 1)) * (b1 - 1) * variance
    return nonlinear_variance * float(modes @ power**2) / variance**2


def check_bias(linear: LinearSpectrum, recipe: Recipe) -> None:
    """Refuse a bias so strong that the galaxies crowd into a few cells, and their spectrum is no longer b1² P."""
    spacing = recipe.box_size / recipe.lattice
    power = float(np.interp(_K_JUDGED, linear.k, linear.p))

    def is_reached(b1: float) -> bool:
        try:
            return excess_power(linear, b1, spacing) <= _MOST_EXCESS * b1**2 * power
        except InputError:
            return False

    if not is_reached(recipe.b1):
        limit = next(b1 for b1 in np.linspace(recipe.b1, 1, 300) if is_reached(b1))
        raise InputError(
            f"b1 = {recipe.b1:g} is beyond the {limit:.2g} that the generator can give at this redshift: the spectrum "
            f"would be over {_MOST_EXCESS:.0%} above b1² P at k = {_K_JUDGED} h/Mpc. A larger cell_size reaches further"
        )
