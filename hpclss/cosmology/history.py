"""A rough history of expansion and growth, quick enough to compute at every call of the likelihood.

Dark energy, curvature and neutrinos have long curved degeneracies, along which the spectrum is a poor polynomial in the
parameters, but a good one in distances over the sound horizon, growth rate and amplitude. The history need only be
smooth and nearly right: the emulator's polynomial takes up the difference from CLASS.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hpclss.core import Array
from hpclss.cosmology.derived import from_densities
from hpclss.cosmology.linear import NEUTRINO_MASS_PER_DENSITY
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.cosmology.parametrisation import physical_densities
from hpclss.numerics.jit import kernel

_STANDARD = ("h", "omega_b", "omega_cdm", "m_nu", "w0", "wa", "Omega_k", "ln10As")
_NAMES = (*_STANDARD, "H0", "theta_star", "Omega_b", "Omega_m", "f_b", "sigma8")
_COUNT = len(_NAMES)
_FIRST_EPOCH = 2 * _COUNT + 2  # in a table
_START = np.log(1e-3)  # ln a, near last scattering
_LIGHT_NEUTRINO = 0.05  # eV; above it, the free-streaming step moves along ln k with ln m_nu
_SHOTS = 4  # secant steps from theta_star to h
PER_EPOCH, AFTER_EPOCHS = 4, 3  # counts of values in a history

_physical_densities = kernel(physical_densities)


def history_table(
    names: Sequence[str], coordinates: Mapping[str, float], fiducial: CosmologyParameters, redshifts: Sequence[float]
) -> Array:
    """Return what `fill_history` needs to know of a fit whose points have the columns `names`.

    That is the column of each of `_NAMES`, or −1; their fiducial values, or NaN for those that are not `coordinates`;
    the fiducial's h and its ln D_M/r_d at last scattering; and each epoch's ln a.
    """
    epochs = np.sort(-np.log1p(redshifts))
    history = np.empty(PER_EPOCH * len(epochs) + AFTER_EPOCHS)
    _integrate(np.array([from_densities(fiducial)[name] for name in _STANDARD]), epochs, history)
    columns = [names.index(name) if name in names else -1 for name in _NAMES]
    return np.array([*columns, *(coordinates.get(name, np.nan) for name in _NAMES), fiducial.h, history[-3], *epochs])


def history_size(table: Array) -> int:
    """Return how many values `fill_history` gives."""
    return PER_EPOCH * (len(table) - _FIRST_EPOCH) + AFTER_EPOCHS


@kernel
def _background(ln_a: float, matter: float, curvature: float, w0: float, wa: float) -> tuple[float, float, float]:
    """Return a H / H0, Ω_m(a) and 2 + d ln H / d ln a, from today's Ω_m and Ω_k."""
    a = np.exp(ln_a)
    dark_energy = (1 - matter - curvature) * np.exp(-(1 + 3 * (w0 + wa)) * ln_a - 3 * wa * (1 - a))
    total = max(matter / a + curvature + dark_energy, 1e-3)
    return (
        np.sqrt(total),
        matter / (a * total),
        1 - (matter / a + (1 + 3 * (w0 + wa * (1 - a))) * dark_energy) / (2 * total),
    )


@kernel
def _slope(f: float, background: tuple[float, float, float]) -> float:
    """Return df / d ln a, given the values of `_background`."""
    return 1.5 * background[1] - f * (f + background[2])


@kernel
def _integrate(standard: Array, ln_a_of_epochs: Array, history: Array) -> float:
    """Fill in the history of the parameters `_STANDARD`, and return ln of the growth from `_START` to today."""
    h, omega_b, omega_cdm, m_nu, w0, wa, curvature, ln10As = standard
    omega_m = abs(omega_b + omega_cdm + m_nu / NEUTRINO_MASS_PER_DENSITY)
    matter = omega_m / h**2
    wa = min(wa, 0.1 - w0)
    sound_horizon = h * abs(omega_b) ** -0.13 * omega_m**-0.23

    here = _background(_START, matter, curvature, w0, wa)
    history[-2] = 1 - here[1] - curvature / here[0] ** 2
    history[-1] = np.log1p(abs(m_nu) / _LIGHT_NEUTRINO)
    ln_a = _START
    f = here[1] ** 0.6
    ln_growth = 0.0
    conformal_time = 0.0
    epochs = len(ln_a_of_epochs)
    for epoch in range(epochs + 1):  # Runge-Kutta steps, to each epoch and then to today
        end = ln_a_of_epochs[epoch] if epoch < epochs else 0.0
        steps = 1 + int((end - ln_a) / 0.3)
        step = (end - ln_a) / steps
        for _ in range(steps):
            middle = _background(ln_a + step / 2, matter, curvature, w0, wa)
            there = _background(ln_a + step, matter, curvature, w0, wa)
            f1 = f + step / 2 * _slope(f, here)
            f2 = f + step / 2 * _slope(f1, middle)
            f3 = f + step * _slope(f2, middle)
            ln_growth += step * (f + 2 * f1 + 2 * f2 + f3) / 6
            f += step * (_slope(f, here) + 2 * _slope(f1, middle) + 2 * _slope(f2, middle) + _slope(f3, there)) / 6
            conformal_time += step * (1 / here[0] + 4 / middle[0] + 1 / there[0]) / 6
            ln_a += step
            here = there
        if epoch < epochs:
            history[PER_EPOCH * epoch] = ln10As + 2 * ln_growth
            history[PER_EPOCH * epoch + 1] = conformal_time
            history[PER_EPOCH * epoch + 2] = np.log(here[0] * sound_horizon)
            history[PER_EPOCH * epoch + 3] = f

    history[-3] = 0.0
    for epoch in range(epochs + 1):
        slot = PER_EPOCH * epoch + 1 if epoch < epochs else len(history) - 3
        distance = conformal_time - history[slot] + 1e-9
        history[slot] = np.log(distance / sound_horizon) + curvature * distance**2 / 6
    return ln_growth


@kernel
def fill_history(point: Array, table: Array, history: Array) -> None:
    """Fill in ln amplitude, ln D_M/r_d, ln H r_d and f at each epoch, for a table from `history_table`.

    Then come ln D_M/r_d and Ω_de at last scattering, and a logarithm of the neutrino mass.
    """
    values = np.empty(_COUNT)
    for i in range(_COUNT):
        values[i] = point[int(table[i])] if table[i] >= 0 else table[_COUNT + i]
    h, omega_b, omega_cdm, m_nu, _, _, _, _, H0, theta_star, Omega_b, Omega_m, f_b, sigma8 = values
    standard = values[: len(_STANDARD)]
    epochs = table[_FIRST_EPOCH:]
    if not np.isnan(sigma8):
        standard[-1] = 2 * np.log(abs(sigma8))
    if np.isnan(h):
        h = table[_FIRST_EPOCH - 2] if np.isnan(H0) else H0 / 100

    wanted_distance = table[_FIRST_EPOCH - 1] + np.log(table[_COUNT + len(_STANDARD) + 1] / theta_star)
    slope = -0.3  # of ln D_M/r_d against ln h
    step = 0.0
    last_miss = 0.0
    ln_growth = 0.0
    for _ in range(1 if np.isnan(theta_star) else 1 + _SHOTS):
        h *= np.exp(step)
        standard[0] = h
        standard[1], standard[2] = _physical_densities(h, omega_b, omega_cdm, Omega_b, Omega_m, f_b, m_nu)
        ln_growth = _integrate(standard, epochs, history)
        miss = history[-3] - wanted_distance
        if abs(step) > 1e-9:
            slope = min((miss - last_miss) / step, -0.02)
        step = max(-0.4, min(-miss / slope, 0.4))
        last_miss = miss

    if not np.isnan(sigma8):  # the amplitude is then given today, not at the start
        for epoch in range(len(epochs)):
            history[PER_EPOCH * epoch] -= 2 * ln_growth
