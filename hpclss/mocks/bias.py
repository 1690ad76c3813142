"""Lagrangian bias: the density of galaxies before they are displaced."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx, ndtr

from hpclss.errors import InputError

_HIGHEST_THRESHOLD = 4.0  # in units of the field's rms; above 4, a handful of cells would hold every galaxy


def solve_bias(b1: float, variance: float) -> tuple[float, float]:
    """The intercept a and slope b for which max(0, a + b δ) has mean 1 and linear bias b1 - 1.

    For a Gaussian δ of rms σ, the linear bias of any F(δ) is ⟨F'⟩ / ⟨F⟩ (Matsubara 2008, arXiv:0807.1733). With the
    threshold at ν σ that is 1 / (σ (φ(ν) / Q(ν) - ν)), φ being the normal density and Q its upper tail.
    """
    sigma = variance**0.5
    strength = abs(b1 - 1) * sigma
    if strength < 0.1:  # the threshold lies beyond 10σ
        return 1.0, b1 - 1

    def excess(threshold: float) -> float:
        """The mean of δ/σ - ν above the threshold."""
        return float(np.sqrt(2 / np.pi) / erfcx(threshold / np.sqrt(2)) - threshold)

    if strength * excess(_HIGHEST_THRESHOLD) > 1:
        limit = 1 + 1 / (sigma * excess(_HIGHEST_THRESHOLD))
        raise InputError(f"b1 = {b1:g} is beyond the {limit:.3g} that this spectrum and cell_size can give")
    threshold = brentq(lambda nu: strength * excess(nu) - 1, -11, _HIGHEST_THRESHOLD)
    slope = (b1 - 1) / float(ndtr(-threshold))
    return -threshold * sigma * abs(slope), slope
