"""Linear theory from fitting formulas, good to about 10%: enough to tell a mistake, and never used in a fit."""

from typing import TYPE_CHECKING

import numpy as np

from hpclss.core import Array, LinearSpectrum, Measurement
from hpclss.cosmology.linear import HUBBLE_DISTANCE, PIVOT
from hpclss.measure.multipoles import shell_bessels
from hpclss.theory.no_wiggle import eisenstein_hu

if TYPE_CHECKING:
    from hpclss.cosmology.parameters import CosmologyParameters

_NEUTRINO_MASS = 93.14  # eV, for Ω_ν h² = 1
_K = np.geomspace(1e-4, 2, 600)  # h/Mpc
_SMOOTHING = 2.0  # Mpc/h, which makes the Hankel transform converge


def _matter_density(cosmology: "CosmologyParameters") -> float:
    return (cosmology.omega_b + cosmology.omega_cdm + cosmology.m_nu / _NEUTRINO_MASS) / cosmology.h**2


def _expansion_rate(cosmology: "CosmologyParameters", a: Array) -> Array:
    """H / H0 at the scale factors `a`, without radiation."""
    matter = _matter_density(cosmology)
    evolution = a ** (-3 * (1 + cosmology.w0 + cosmology.wa)) * np.exp(-3 * cosmology.wa * (1 - a))
    squared = matter / a**3 + cosmology.Omega_k / a**2 + (1 - matter - cosmology.Omega_k) * evolution
    return np.sqrt(squared.clip(min=1e-6))


def distances(cosmology: "CosmologyParameters", z: float) -> Array:
    """Return D_H and D_M / z at the redshift `z`, in units of c / H0."""
    inverse_rate = 1 / _expansion_rate(cosmology, 1 / (1 + np.linspace(0, z, 65)))
    radial = np.trapezoid(inverse_rate, dx=1 / 64)
    curvature = np.sinc(np.sqrt(complex(-cosmology.Omega_k)) * radial * z / np.pi).real
    return np.array([inverse_rate[-1], radial * curvature])


def _growth(cosmology: "CosmologyParameters", z: float) -> tuple[float, float]:
    """Return D, which is a early on, and f = Ω_m(a)^0.55 (Linder 2005)."""
    ln_a = np.linspace(np.log(1e-3), -np.log1p(z), 100)
    a = np.exp(ln_a)
    rate = (_matter_density(cosmology) / (a**3 * _expansion_rate(cosmology, a) ** 2)) ** 0.55
    return float(a[0] * np.exp(np.trapezoid(rate, ln_a))), float(rate[-1])


def rough_spectrum(cosmology: "CosmologyParameters", z: float) -> LinearSpectrum:
    """Return the linear spectrum at the redshift `z`, without running CLASS.

    It is the smooth spectrum of Eisenstein & Hu (1998) times the damped sine of Blake & Glazebrook (2003, eq. 3), with
    the sound horizon of Brieden, Gil-Marín & Verde (2023, eq. 3.4).
    """
    omega_m = cosmology.omega_b + cosmology.omega_cdm
    growth, rate = _growth(cosmology, z)
    primordial = 2 * np.pi**2 * 1e-10 * np.exp(cosmology.ln10As) * PIVOT / cosmology.h
    poisson = 0.4 * HUBBLE_DISTANCE**2 * growth / _matter_density(cosmology)
    horizon = 147.05 * (omega_m / 0.1432) ** -0.23 * (cosmology.omega_b / 0.02236) ** -0.13 * cosmology.h
    phase = _K * horizon
    wiggles = 0.125 * cosmology.omega_b / omega_m * phase * np.exp(-((phase / 10) ** 1.4)) * np.sin(phase)
    return LinearSpectrum(_K, primordial * poisson**2 * eisenstein_hu(cosmology, _K) * (1 + wiggles), rate)


def power_at(linear: LinearSpectrum, k: Array) -> Array:
    """Return the linear power at wavenumbers `k` of any shape."""
    return np.interp(k, linear.k, linear.p)


def hankel_weights(linear: LinearSpectrum, largest_separation: float) -> tuple[Array, Array]:
    """Return wavenumbers k and weights w for which ξ_ℓ(s) = Σ w i^ℓ j_ℓ(ks), on scales above 20 Mpc/h."""
    step = 0.7 / largest_separation
    k = np.arange(step / 2, 2.5 / _SMOOTHING, step)
    return k, power_at(linear, k) * np.exp(-((k * _SMOOTHING) ** 2)) * k**2 * step / (2 * np.pi**2)


def templates(linear: LinearSpectrum, like: Measurement) -> Array:
    """Return what the Kaiser factors multiply in each multipole and bin of `like`, shape (ells, bins)."""
    if like.observable != "xi":
        return np.tile(power_at(linear, like.k), (len(like.ells), 1))
    k, weights = hankel_weights(linear, like.bins.max())
    return shell_bessels(like.ells, like.bins, k) @ weights


def bias_from_monopole(boost: float, f: float) -> float:
    """Return the b1 for which b1² + 2 b1 f / 3 + f² / 5 is `boost`."""
    return float(np.sqrt(max(0, boost - 4 / 45 * f**2)) - f / 3)
