"""A data vector with the covariance that the likelihood uses."""

from dataclasses import dataclass, replace

import numpy as np

from hpclss.core import Array, Measurement
from hpclss.likelihood.mixture import Mixture


@dataclass(frozen=True, eq=False)
class DataSet:
    """One tracer's data, flattened multipole by multipole.

    Attributes:
        ell, centre: The multipole and the bin centre of each entry, shape (n,).
        values: Shape (n,).
        covariance: Shape (n, n).
        mixture: Where the likelihood of a model without nuisance parameters is not Gaussian, its density.
    """

    ell: Array
    centre: Array
    values: Array
    covariance: Array
    mixture: Mixture | None = None

    def subset(self, keep: Array) -> "DataSet":
        """The entries where `keep` is true."""
        return DataSet(self.ell[keep], self.centre[keep], self.values[keep], self.covariance[np.ix_(keep, keep)])


def flatten(measurement: Measurement, covariance: Array) -> DataSet:
    """A measurement and its covariance as a data set."""
    ell, centre = np.meshgrid(measurement.ells, measurement.bins.mean(axis=1), indexing="ij")
    return DataSet(ell.ravel(), centre.ravel(), measurement.poles.ravel(), covariance)


def of_quantities(values: Array, covariance: Array, mixture: Mixture | None = None) -> DataSet:
    """Numbers that are not multipoles as a data set."""
    return DataSet(np.zeros(len(values), int), np.arange(len(values), dtype=float), values, covariance, mixture)


def hartlap_factor(mocks: int, size: int) -> float:
    """What unbiases the inverse of a sample covariance (Hartlap, Simon & Schneider 2007)."""
    return (mocks - size - 2) / (mocks - 1)


def percival_factor(mocks: int, size: int, parameters: int) -> float:
    """m1, by which noise in the covariance widens the parameters' variances (Percival et al. 2014)."""
    denominator = (mocks - size - 1) * (mocks - size - 4)
    a, b = 2 / denominator, (mocks - size - 2) / denominator
    return (1 + b * (size - parameters)) / (1 + a + b * (parameters + 1))


def apply_hartlap_percival(data: DataSet, mocks: int | None, parameters: int) -> DataSet:
    """Multiply a covariance estimated from `mocks` mocks by m1 over the Hartlap factor. None means an exact one."""
    if mocks is None:
        return data
    size = len(data.values)
    factor = percival_factor(mocks, size, parameters) / hartlap_factor(mocks, size)
    return replace(data, covariance=data.covariance * factor)
