"""Three ways to take the acoustic wiggles out of a linear spectrum."""

from functools import cache

import numpy as np
from ducc0 import fft
from scipy.interpolate import CubicSpline

from hpclss.core import Array
from hpclss.cosmology.linear import PIVOT
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.interpolation import interpolate
from hpclss.theory.loops import GRID

_SAMPLES = 2048
_REACH = 512.0  # the highest k r_drag sampled
_PHASES = (np.arange(_SAMPLES) + 0.5) * _REACH / _SAMPLES  # k r_drag
_LN_PHASES = np.log(_PHASES)
_RAMP = (_LN_PHASES - _LN_PHASES[0]) / np.ptp(_LN_PHASES)
_PEAK_START = 0.73  # in units of r_drag
_NEUTRINO_SHARE = 7 / 8 * (4 / 11) ** (4 / 3)  # one species' density over the photons'
_CMB_TEMPERATURE = 2.7255  # K


@cache
def _bridge(peak_end: float) -> tuple[Array, Array, Array]:
    """Return the indices of the peak's harmonics, those of its neighbours, and the spline from the second to the first.

    The indices count the even harmonics alone, or the odd ones alone. The spline is cubic, and is returned as a matrix.
    """
    first, last = (round(r * _REACH / (2 * np.pi)) for r in (_PEAK_START, peak_end))
    inside = np.arange(first, last)
    sides = np.r_[first - 16 : first, last : last + 16]
    return inside, sides, CubicSpline(sides, np.eye(len(sides)))(inside)


def by_sine_transform(power: Array, r_drag: float, peak_end: float = 1.45) -> Array:
    """Return P_nw on `GRID`, by cutting the acoustic peak out of the sine transform of ln P (Hamann et al. 2010).

    `power` is on `GRID` too. The cut runs from 0.73 to `peak_end` times `r_drag`, which is in Mpc/h, so the result is a
    smooth function of cosmology.
    """
    ln_power = interpolate(GRID.ln_k, np.log(power), _LN_PHASES - np.log(r_drag))
    # Without the power law through the ends, the cut cannot depend on the amplitude or the tilt.
    power_law = ln_power[0] + (ln_power[-1] - ln_power[0]) * _RAMP
    harmonics = fft.dst(ln_power - power_law, type=2).reshape(-1, 2)
    inside, sides, bridge = _bridge(peak_end)
    peak = np.zeros_like(harmonics)
    peak[inside] = harmonics[inside] - bridge @ harmonics[sides]
    wiggles = fft.dst(peak.ravel(), type=3, inorm=2)

    phases = GRID.k * r_drag
    wiggles = interpolate(_PHASES, wiggles, np.minimum(phases, _PHASES[-1]))
    return power * np.exp(-wiggles * fade_out(phases, 80.0, 15.0))  # Silk damping has left none beyond


def by_polynomial(power: Array, r_drag: float) -> Array:
    """Return P_nw on `GRID`, by fitting ln P with a polynomial in ln k (Hinton et al. 2017).

    `power` is on `GRID` too. The fit spans k r_drag from 0.05 to 250, with little weight where the wiggles are. Outside
    that range the spectrum is left as it is.
    """
    x = np.log(GRID.k * r_drag)
    first, last = np.log([0.05, 250.0])
    weights = fade_out(x, last, 0.1) * fade_out(-x, -first, 0.1) * (1 - 0.5 * np.exp(-((x - np.log(3.0)) ** 2) / 2))
    fitted = np.polynomial.Chebyshev.fit(x, np.log(power), 13, domain=(first, last), w=weights)
    return np.where((x > first) & (x < last), np.exp(fitted(x.clip(first, last))), power)


def eisenstein_hu(cosmology: CosmologyParameters, k: Array) -> Array:
    """Return the no-wiggle shape of Eisenstein & Hu (1998), eqs. 26-31, with the primordial tilt, at `k` in h/Mpc.

    They assume the standard neutrinos. More radiation delays equality and shrinks the sound horizon.
    """
    radiation = (1 + _NEUTRINO_SHARE * cosmology.N_eff) / (1 + _NEUTRINO_SHARE * 3.046)
    matter = cosmology.omega_b + cosmology.omega_cdm
    baryons = cosmology.omega_b / matter
    k = k * cosmology.h  # 1/Mpc
    horizon = 44.5 * np.log(9.83 / matter) / np.sqrt(1 + 10 * cosmology.omega_b**0.75) * radiation**-0.25
    suppression = 1 - 0.328 * np.log(431 * matter) * baryons + 0.38 * np.log(22.3 * matter) * baryons**2
    shape_parameter = matter * (suppression + (1 - suppression) / (1 + (0.43 * k * horizon) ** 4))
    q = k * (_CMB_TEMPERATURE / 2.7) ** 2 / shape_parameter * np.sqrt(radiation)
    logarithm = np.log(2 * np.e + 1.8 * q)
    return (k / PIVOT) ** cosmology.n_s * (logarithm / (logarithm + (14.2 + 731 / (1 + 62.5 * q)) * q**2)) ** 2
