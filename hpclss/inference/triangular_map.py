"""Coordinates in which a curved cloud of particles is straight. They keep volumes, as Metropolis steps need."""

from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.inference.proposal import regressor_count, regressors_at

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
        standard = (z - self.mean) / self.std
        return standard - regressors_at(standard.take(self.shared, axis=1)) @ self.slopes

    def restore(self, residuals: Array) -> Array:
        """The inverse of `residuals`."""
        known = np.zeros((len(residuals), len(self.shared)))
        for place, column in enumerate(self.shared):
            known[:, place] = residuals[:, column] + regressors_at(known) @ self.slopes[:, column]
        return self.mean + self.std * (residuals + regressors_at(known) @ self.slopes)


def fit_triangular_map(z: Array, shared: Array) -> TriangularMap:
    mean, std = z.mean(axis=0), z.std(axis=0)
    standard = (z - mean) / std
    table = regressors_at(standard.take(shared, axis=1))
    slopes = np.zeros((table.shape[1], z.shape[1]))
    for place, columns in enumerate([*shared[:, None], np.setdiff1d(np.arange(z.shape[1]), shared)]):
        fits = np.zeros((2, len(slopes), len(columns)))
        for fit, used in zip(fits, ([*map(regressor_count, range(place))], range(regressor_count(place))), strict=True):
            fit[used] = np.linalg.lstsq(table[:, used], standard[:, columns])[0]
        straight, curved = np.var(standard[:, columns] - table @ fits, axis=1)
        slopes[:, columns] = np.where(curved < _WORTH_CURVING * straight, fits[1], fits[0])
    return TriangularMap(mean, std, shared, slopes)
