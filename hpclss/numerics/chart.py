"""Extra coordinates for an emulator of dark energy, curvature or neutrinos: a rough expansion and growth history.

These parameters have long curved degeneracies, along which the spectrum is a poor polynomial in them but a good one in
distances over the sound horizon, growth rate and amplitude. The history need only be smooth and nearly right: the
polynomial takes up the difference from CLASS.

A chart of one number instead adds A_s alone, in which the terms are nearly quadratic however widely it varies.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hpclss.core import Array
from hpclss.numerics.jit import kernel

PARAMETERS = ("h", "omega_b", "omega_cdm", "m_nu", "w0", "wa", "Omega_k", "ln10As")
NO_CHART = np.zeros(0)
_START = np.log(1e-3)  # ln a, near last scattering
_PER_EPOCH = 4
AFTER_EPOCHS = 3
_LIGHT_NEUTRINO = 0.05  # eV; above it, the free-streaming step moves along ln k with ln m_nu


def make_chart(names: Sequence[str], fixed: Mapping[str, float], redshifts: Sequence[float]) -> Array:
    """For `extend`: the index in a point of each of `PARAMETERS` or −1, their `fixed` values, and each epoch's ln a."""
    indices = [names.index(name) if name in names else -1 for name in PARAMETERS]
    return np.array([*indices, *(fixed[name] for name in PARAMETERS), *np.sort(-np.log1p(redshifts))])


def amplitude_chart(names: Sequence[str]) -> Array:
    """The chart that adds exp(ln10As)."""
    return np.array([names.index("ln10As")], float)


def typical_changes(chart: Array) -> Array:
    """For each added coordinate, a change that a galaxy survey can just detect."""
    return np.array([*[0.05, 0.01, 0.015, 0.04] * (len(chart) - 2 * len(PARAMETERS)), 0.02, 0.005, 0.1])


def early_equation_of_state(points: Array, chart: Array) -> Array:
    """w0 + wa at each row."""
    slots = [PARAMETERS.index(name) for name in ("w0", "wa")]
    columns = [
        points[:, int(chart[i])] if chart[i] >= 0 else np.full(len(points), chart[len(PARAMETERS) + i]) for i in slots
    ]
    return columns[0] + columns[1]


@kernel
def added_size(chart: Array) -> int:
    return _PER_EPOCH * (len(chart) - 2 * len(PARAMETERS)) + AFTER_EPOCHS if len(chart) > 1 else len(chart)


@kernel
def _background(ln_a: float, matter: float, curvature: float, w0: float, wa: float) -> tuple[float, float, float]:
    """a H / H0, Ω_m(a) and 2 + d ln H / d ln a."""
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
    """df / d ln a."""
    return 1.5 * background[1] - f * (f + background[2])


@kernel
def extend(point: Array, chart: Array, added: Array) -> None:
    """Fill in ln amplitude, ln D_M/r_d, ln H r_d and f at each epoch.

    Then come ln D_M/r_d and Ω_de at last scattering, and a logarithm of the neutrino mass.
    """
    n = len(PARAMETERS)
    h, omega_b, omega_cdm, m_nu, w0, wa, curvature, ln10As = [
        point[int(chart[i])] if chart[i] >= 0 else chart[n + i] for i in range(n)
    ]
    omega_m = abs(omega_b + omega_cdm + m_nu / 93.14)
    matter, wa = omega_m / h**2, min(wa, 0.1 - w0)
    sound_horizon = h * abs(omega_b) ** -0.13 * omega_m**-0.23

    here = _background(_START, matter, curvature, w0, wa)
    added[-2] = 1 - here[1] - curvature / here[0] ** 2
    added[-1] = np.log1p(abs(m_nu) / _LIGHT_NEUTRINO)
    ln_a, f, ln_growth, conformal_time = _START, here[1] ** 0.6, 0.0, 0.0
    epochs = len(chart) - 2 * n
    for epoch in range(epochs + 1):  # Runge-Kutta steps, to each epoch and then to today
        end = chart[2 * n + epoch] if epoch < epochs else 0.0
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
            ln_a, here = ln_a + step, there
        if epoch < epochs:
            added[_PER_EPOCH * epoch] = ln10As + 2 * ln_growth
            added[_PER_EPOCH * epoch + 1] = conformal_time
            added[_PER_EPOCH * epoch + 2] = np.log(here[0] * sound_horizon)
            added[_PER_EPOCH * epoch + 3] = f

    added[-3] = 0.0
    for epoch in range(epochs + 1):
        slot = _PER_EPOCH * epoch + 1 if epoch < epochs else len(added) - 3
        distance = conformal_time - added[slot] + 1e-9
        added[slot] = np.log(distance / sound_horizon) + curvature * distance**2 / 6


@kernel
def extend_rows(points: Array, chart: Array) -> Array:
    """Each row, followed by its added coordinates."""
    extended = np.empty((len(points), points.shape[1] + added_size(chart)))
    for row in range(len(points)):
        for column in range(points.shape[1]):
            extended[row, column] = points[row, column]
        if len(chart) == 1:
            extended[row, -1] = np.exp(points[row, int(chart[0])])
        elif len(chart):
            extend(points[row], chart, extended[row, points.shape[1] :])
    return extended
