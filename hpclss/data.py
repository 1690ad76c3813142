"""Data as the likelihood takes them: one vector over any observables, with its covariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.csgraph import connected_components

from hpclss.core import Array, Measurement
from hpclss.numerics.mixture import Mixture


@dataclass(frozen=True, eq=False)
class DataVector:
    """The values of one or more observables, each in one stretch and flattened multipole by multipole.

    Attributes:
        observable: The name of each entry's observable, shape (n,).
        ell, centre: The multipole and the bin centre of each entry, shape (n,).
        values: Shape (n,).
        covariance: Shape (n, n).
        mocks: How many mocks the covariance was estimated from. None if it is exact, or already corrected for that.
        mixture: Where the likelihood of a model without nuisance parameters is not Gaussian, its density.
        scaled: Further covariances of unknown size, each by the name of a parameter log10 λ. They enter times λ².
    """

    observable: Array
    ell: Array
    centre: Array
    values: Array
    covariance: Array
    mocks: int | None = None
    mixture: Mixture | None = None
    scaled: Mapping[str, Array] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        """Its observables, in order."""
        return tuple(dict.fromkeys(self.observable.tolist()))

    def select(self, keep: Array) -> "DataVector":
        """Return the entries where `keep` is true."""
        if keep.all():
            return self
        pairs = np.ix_(keep, keep)
        columns = self.observable[keep], self.ell[keep], self.centre[keep], self.values[keep]
        scaled = {name: part[pairs] for name, part in self.scaled.items() if part[pairs].any()}
        return DataVector(*columns, self.covariance[pairs], self.mocks, scaled=scaled)

    def at_sizes(self, values: Mapping[str, float]) -> "DataVector":
        """Return it with one covariance, in which the `scaled` ones have the sizes among `values`."""
        if not self.scaled:
            return self
        added = sum(100 ** values[name] * part for name, part in self.scaled.items())
        return replace(self, covariance=self.covariance + added, scaled={})

    def of(self, *names: str) -> "DataVector":
        """Return the entries of some observables."""
        return self.select(np.isin(self.observable, names))

    def chi2(self, difference: Array) -> float:
        """Return the χ² of a difference between two vectors."""
        return float(difference @ np.linalg.solve(self.covariance, difference))

    def independent_parts(self) -> list["DataVector"]:
        """Split it into the smallest sets of whole observables that have no covariance with each other."""
        if len(self.names) == 1:
            return [self]
        membership = (self.observable[:, None] == self.names).astype(float)
        count, labels = connected_components(membership.T @ (self.covariance != 0) @ membership)
        return [self.of(*np.array(self.names)[labels == label]) for label in range(count)]


def join(vectors: Sequence[DataVector]) -> DataVector:
    """Return independent `vectors` as one. Any correction for their mocks must have been made."""
    if len(vectors) == 1:
        return vectors[0]
    assert not any(vector.mocks or vector.mixture for vector in vectors)
    observable, ell, centre, values = (
        np.concatenate([getattr(vector, column) for vector in vectors])
        for column in ("observable", "ell", "centre", "values")
    )
    scaled = {
        name: block_diag(*(vector.scaled.get(name, np.zeros_like(vector.covariance)) for vector in vectors))
        for each in vectors
        for name in each.scaled
    }
    covariance = block_diag(*(vector.covariance for vector in vectors))
    return DataVector(observable, ell, centre, values, covariance, scaled=scaled)


def of_measurement(
    name: str, measurement: Measurement, covariance: Array, mocks: int | None = None, fitted: Array | None = None
) -> DataVector:
    """Return the data vector of the observable `name` from its binned multipoles, or from the `fitted` ones of them."""
    ell, centre = np.meshgrid(measurement.ells, measurement.centres, indexing="ij")
    fitted = np.ones(ell.shape, bool) if fitted is None else fitted
    values = measurement.poles[fitted]
    return DataVector(np.full(len(values), name), ell[fitted], centre[fitted], values, covariance, mocks)


def of_quantities(name: str, values: Array, covariance: Array, mixture: Mixture | None = None) -> DataVector:
    """Return the data vector of the observable `name` from numbers that are not multipoles."""
    size = len(values)
    return DataVector(
        np.full(size, name), np.zeros(size, int), np.arange(size, dtype=float), values, covariance, mixture=mixture
    )


def hartlap_factor(mocks: int, size: int) -> float:
    """Return what unbiases the inverse of a sample covariance (Hartlap, Simon & Schneider 2007)."""
    return (mocks - size - 2) / (mocks - 1)


def percival_factor(mocks: int, size: int, parameters: int) -> float:
    """Return m1, by which noise in the covariance widens the parameters' variances (Percival et al. 2014)."""
    denominator = (mocks - size - 1) * (mocks - size - 4)
    a, b = 2 / denominator, (mocks - size - 2) / denominator
    return (1 + b * (size - parameters)) / (1 + a + b * (parameters + 1))


def apply_hartlap_percival(data: DataVector, parameters: int | None) -> DataVector:
    """Divide a covariance from mocks by the Hartlap factor, and multiply it by m1 for any count of `parameters`."""
    if data.mocks is None:
        return data
    size = len(data.values)
    widening = 1.0 if parameters is None else percival_factor(data.mocks, size, parameters)
    factor = widening / hartlap_factor(data.mocks, size)
    return replace(data, covariance=data.covariance * factor, mocks=None)
