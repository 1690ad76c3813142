"""Functions of a point that an emulator's polynomial takes besides the point itself.

Each kind is known to the kernels by a table of numbers. The table is empty where there are no features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.cosmology.history import AFTER_EPOCHS, PER_EPOCH, fill_history, history_size, history_table
from hpclss.cosmology.parametrisation import Parametrisation
from hpclss.numerics.jit import kernel

NO_FEATURES = np.zeros(0)
_AMPLITUDE_TABLE = 2  # its length, by which the kernels tell it from a history's
_AMPLITUDES = ("ln10As", "sigma8")
_OPENS_DEGENERACIES = {"w0", "wa", "Omega_k", "m_nu"}


@dataclass(frozen=True)
class Amplitude:
    """A_s or σ8² in place of the parameter in `column`. The terms are nearly quadratic in it, however far it varies."""

    column: int
    is_logarithm: bool

    @property
    def table(self) -> Array:
        return np.array([self.column, self.is_logarithm], float)


def amplitude_of(names: Sequence[str]) -> Amplitude | None:
    """Return the amplitude of points with the columns `names`, if it varies."""
    return next((Amplitude(names.index(name), name == "ln10As") for name in _AMPLITUDES if name in names), None)


@dataclass(frozen=True, eq=False)
class ExpansionHistory:
    """Distances, growth rate and amplitude at each redshift; see `cosmology.history`."""

    table: Array

    @property
    def detectable_changes(self) -> Array:
        """For each feature, a change that a galaxy survey can just detect."""
        epochs = (history_size(self.table) - AFTER_EPOCHS) // PER_EPOCH
        return np.append(np.tile([0.05, 0.01, 0.015, 0.04], epochs), [0.02, 0.005, 0.1])


def history_of(names: Sequence[str], cosmology: Parametrisation, redshifts: Sequence[float]) -> ExpansionHistory | None:
    """Return the history for points with the columns `names`, if dark energy, curvature or the neutrino mass varies."""
    if not _OPENS_DEGENERACIES & set(names):
        return None
    epochs = [z for z in redshifts if z > 0] or [1.0]
    return ExpansionHistory(history_table(names, cosmology.values({}), cosmology.fiducial, epochs))


def feature_count(table: Array) -> int:
    """Return how many features a table adds to a point."""
    return history_size(table) if len(table) > _AMPLITUDE_TABLE else len(table) // _AMPLITUDE_TABLE


@kernel
def _fill_with_amplitude(points: Array, table: Array, extended: Array) -> None:
    for row in range(len(points)):
        for column in range(points.shape[1]):
            extended[row, column] = points[row, column]
        amplitude = points[row, np.int64(table[0])]
        extended[row, -1] = np.exp(amplitude) if table[1] else amplitude * amplitude


@kernel
def _fill_with_history(points: Array, table: Array, extended: Array) -> None:
    for row in range(len(points)):
        for column in range(points.shape[1]):
            extended[row, column] = points[row, column]
        fill_history(points[row], table, extended[row, points.shape[1] :])


def with_features(points: Array, table: Array) -> Array:
    """Return each row of `points` followed by its features. Only a history's table has its kernels compiled."""
    rows, columns = points.shape
    if len(table) == _AMPLITUDE_TABLE:
        extended = np.empty((rows, columns + 1))
        _fill_with_amplitude(points, table, extended)
    elif len(table):
        extended = np.empty((rows, columns + history_size(table)))
        _fill_with_history(points, table, extended)
    else:
        return points
    return extended
