"""One tracer's part of the likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from hpclss.core import Array
from hpclss.likelihood.dataset import DataSet
from hpclss.numerics.polynomial import Monomial
from hpclss.numerics.surface import Surface
from hpclss.parameters import Prior


def marginalisable(monomials: Sequence[Monomial], priors: Mapping[str, Prior]) -> tuple[str, ...]:
    """The parameters with a normal or flat prior in which, taken together, the model is linear."""
    chosen: list[str] = []
    for name in reversed([name for name, prior in priors.items() if not prior.uniform]):
        if all(sum(factor in (name, *chosen) for factor in product) <= 1 for product in monomials):
            chosen.insert(0, name)
    return tuple(chosen)


@dataclass(frozen=True, eq=False)
class Block:
    """A data set, and its model: a sum of terms, each times a product of nuisance parameters.

    Attributes:
        tracer: Prefixes the names of the nuisance parameters, as in `LRG.b1`.
        terms: A polynomial in the parameters `inputs`, whose value has shape (len(monomials), len(data.values)).
        monomials: The nuisance parameters that multiply each term.
        priors: The prior of each nuisance parameter.
        linear: The ones to marginalise; see `marginalisable`.
    """

    tracer: str
    data: DataSet
    inputs: tuple[str, ...]
    terms: Surface
    monomials: tuple[Monomial, ...]
    priors: Mapping[str, Prior]
    linear: tuple[str, ...]

    def full_name(self, parameter: str) -> str:
        return f"{self.tracer}.{parameter}"

    def model(self, values: Mapping[str, float], terms: Array | None = None) -> Array:
        """The model vector at `values` (by full name), from the block's own terms unless others are given."""
        if terms is None:
            terms = self.terms(np.array([[values[name] for name in self.inputs]]))[0]
        return np.array([prod(values[self.full_name(name)] for name in product) for product in self.monomials]) @ terms

    def chi2(self, difference: Array) -> float:
        """The χ² of a difference between two vectors."""
        return float(difference @ np.linalg.solve(self.data.covariance, difference))
