"""Coordinates in which a curved posterior is straight. They keep volumes, as Metropolis steps need."""

from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.inference.proposal import least_squares, regressor_count, regressors_at

_WORTH_CURVING = 0.85  # of the variance that a straight line leaves; a smaller gain would be mostly noise


@dataclass(frozen=True, eq=False)
class TriangularMap:
    """Each parameter, in standard deviations, less its regression on the shared parameters that come before it.

    Attributes:
        shared: The columns of those, in order. Every other parameter comes after them all.
        slopes: Shape (regressors, parameters).
    """

    mean: Array
    std: Array
    shared: Array
    slopes: Array

    def residuals(self, z: Array) -> Array:
        """Return the straightened coordinates at each row of `z`."""
        standard = (z - self.mean) / self.std
        return standard - regressors_at(standard.take(self.shared, axis=1)) @ self.slopes

    def restore(self, residuals: Array) -> Array:
        """Return z at each row of `residuals`, of which this is the inverse."""
        known = np.empty((len(residuals), len(self.shared)), order="F")
        table = np.ones((len(residuals), len(self.slopes)), order="F")
        for place, column in enumerate(self.shared):
            first, last = regressor_count(place), regressor_count(place + 1)
            known[:, place] = residuals[:, column] + table[:, :first] @ self.slopes[:first, column]
            table[:, first:last] = regressors_at(known[:, : place + 1], first)
        return self.mean + self.std * (residuals + table @ self.slopes)


def fit_triangular_map(z: Array, shared: Array) -> TriangularMap:
    """Return the map that straightens the equally weighted samples `z`, whose `shared` columns are in order."""
    mean, std = z.mean(axis=0), z.std(axis=0)
    standard = (z - mean) / std
    table = regressors_at(standard.take(shared, axis=1))
    slopes = np.zeros((table.shape[1], z.shape[1]))
    for place, columns in enumerate([*shared[:, None], np.setdiff1d(np.arange(z.shape[1]), shared)]):
        linear_regressors = [regressor_count(earlier) for earlier in range(place)]
        all_regressors = list(range(regressor_count(place)))
        fits = np.zeros((2, len(slopes), len(columns)))
        for fit, used in zip(fits, (linear_regressors, all_regressors), strict=True):
            fit[used] = least_squares(table[:, used], standard[:, columns])
        straight, curved = np.var(standard[:, columns] - table @ fits, axis=1)
        slopes[:, columns] = np.where(curved < _WORTH_CURVING * straight, fits[1], fits[0])
    return TriangularMap(mean, std, shared, slopes)
