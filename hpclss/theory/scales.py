"""The functions of cosmology by which priors are scaled, and the symbols that stand for them in a rule."""

from fractions import Fraction
from functools import lru_cache
from typing import Literal, get_args

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.polynomial import Polynomial, variable
from hpclss.parameters import own_name

Scale = Literal["sigma8", "sigma8_AP", "A_AP", "f", "P_squared"]
SCALES: tuple[Scale, ...] = get_args(Scale)


def scale(name: Scale, power: float = 1) -> Polynomial:
    """Return the symbol for a power of one of `SCALES`."""
    return variable(f"{name}^{Fraction(power).limit_denominator(1000)}")


def is_scale(symbol: str) -> bool:
    """Return whether a variable, with or without a tracer's prefix, is such a symbol and not a parameter."""
    return "^" in own_name(symbol)


def base_and_power(symbol: str) -> tuple[str, float]:
    """Return the scale that a symbol names, with any tracer's prefix, and its power."""
    name, _, power = symbol.rpartition("^")
    return name, float(Fraction(power))


@lru_cache(maxsize=128)
def _mode_weights(wavenumbers: bytes, radius: float) -> Array:
    """Return the trapezoid rule's weights for ∫ d³k/(2π)³ W², with W a top hat of `radius` in Mpc/h, which may be 0."""
    k = np.frombuffer(wavenumbers)
    if not radius:
        return np.convolve(np.diff(np.log(k)), [0.5, 0.5]) * k**3 / (2 * np.pi**2)
    x = radius * k
    return _mode_weights(wavenumbers, 0.0) * (3 * (np.sin(x) - x * np.cos(x)) / (x * x * x)) ** 2


def scale_values(linear: LinearSpectrum, q_par: float = 1.0, q_perp: float = 1.0) -> dict[str, float]:
    """Return each of `SCALES` for a tracer's linear spectrum and Alcock-Paczynski factors.

    A_AP = 1/(q∥ q⊥²) multiplies the observed spectrum. sigma8 is the rms of `linear` in spheres of 8 Mpc/h, and
    sigma8_AP that in spheres which the observer takes for 8 Mpc/h. P_squared is ∫ d³q/(2π)³ P², in (Mpc/h)³.
    """
    amplitude = 1 / (q_par * q_perp**2)
    wavenumbers = linear.k.tobytes()
    true = float(_mode_weights(wavenumbers, 8.0) @ linear.p)
    observed = float(_mode_weights(wavenumbers, 8 / amplitude ** (1 / 3)) @ linear.p)
    squared = float(_mode_weights(wavenumbers, 0.0) @ linear.p**2)
    return {"sigma8": true**0.5, "sigma8_AP": observed**0.5, "A_AP": amplitude, "f": linear.f, "P_squared": squared}
