"""One independent factor of the likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from hpclss.core import Array
from hpclss.data import DataVector
from hpclss.emulator.polynomial import Emulator
from hpclss.numerics.polynomial import Monomial
from hpclss.parameters import Prior


def marginalisable(monomials: Sequence[Monomial], priors: Mapping[str, Prior]) -> tuple[str, ...]:
    """Return the parameters with a normal or flat prior in which, taken together, the model is linear."""
    chosen: list[str] = []
    for name in reversed([name for name, prior in priors.items() if not prior.uniform]):
        if all(sum(factor in (name, *chosen) for factor in product) <= 1 for product in monomials):
            chosen.insert(0, name)
    return tuple(chosen)


def sum_of_terms(monomials: Sequence[Monomial], values: Mapping[str, float], terms: Array) -> Array:
    """Return the model vector from `terms` of shape (len(monomials), size), and the nuisance parameters' `values`."""
    return np.array([prod(values[name] for name in product) for product in monomials]) @ terms


@dataclass(frozen=True, eq=False)
class Block:
    """Data that share no covariance and no nuisance parameter with any others, and their model.

    Attributes:
        terms: A polynomial in the parameters `inputs`, whose value has shape (len(monomials), len(data.values)).
        monomials: The nuisance parameters that multiply each term.
        priors: The prior of each nuisance parameter, and of the size of each of `data.scaled`.
        linear: The ones to marginalise; see `marginalisable`.
    """

    data: DataVector
    inputs: tuple[str, ...]
    terms: Emulator
    monomials: tuple[Monomial, ...]
    priors: Mapping[str, Prior]
    linear: tuple[str, ...]

    def model(self, values: Mapping[str, float]) -> Array:
        """Return the model vector at the `values` of all parameters."""
        terms = self.terms(np.array([[values[name] for name in self.inputs]]))[0]
        return sum_of_terms(self.monomials, values, terms)
