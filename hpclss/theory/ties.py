"""Rewrite a sum of terms from a basis's own parameters into those that carry the priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hpclss.core import Array
from hpclss.numerics.polynomial import Monomial, Polynomial
from hpclss.theory.scales import base_and_power, is_scale


@dataclass(frozen=True, eq=False)
class Ties:
    """A linear map between two sets of terms, whose matrix is a sum of products of powers of the scales.

    Attributes:
        rules: Each tied parameter, as a polynomial in the free ones and the symbols of `scales`.
        own_monomials, monomials: What multiplies each term before the map, and after it.
        scales: The names of the scales that it needs.
        cells, coefficients: Each product's flat index into the matrix, and its coefficient, shape (products,).
        powers: Shape (products, scales).
    """

    rules: Mapping[str, Polynomial]
    own_monomials: tuple[Monomial, ...]
    monomials: tuple[Monomial, ...]
    scales: tuple[str, ...]
    cells: Array
    coefficients: Array
    powers: Array

    @property
    def identity(self) -> object:
        """Everything that `apply` depends on besides its arguments."""
        return self.own_monomials, self.monomials, self.scales, self.cells, self.coefficients, self.powers

    def apply(self, own_terms: Array, scales: Mapping[str, float]) -> Array:
        """Return what multiplies each of `monomials`, from what multiplies each of `own_monomials`."""
        rows, columns = len(self.monomials), len(self.own_monomials)
        products = self.coefficients * np.prod(np.array([scales[name] for name in self.scales]) ** self.powers, axis=1)
        matrix = np.bincount(self.cells, products, rows * columns).reshape(rows, columns)
        return matrix @ own_terms.reshape(columns, -1)


def evaluate(rule: Polynomial, values: Mapping[str, Any]) -> Any:
    """Return a rule's value, from those of the parameters and the scales. They may be numbers or arrays."""

    def value_of(symbol: str) -> Any:
        name, power = base_and_power(symbol) if is_scale(symbol) else (symbol, 1)
        return values[name] ** power

    return sum(coefficient * prod(map(value_of, monomial)) for monomial, coefficient in rule.terms.items())


def tie(own_monomials: Sequence[Monomial], rules: Mapping[str, Polynomial]) -> Ties:
    """Return the map that puts `rules` into a sum of terms with these monomials."""
    products = [
        (tuple(name for name in factors if not is_scale(name)), column, coefficient, [*filter(is_scale, factors)])
        for column, monomial in enumerate(own_monomials)
        for factors, coefficient in Polynomial({tuple(sorted(monomial)): 1.0}).substitute(rules).terms.items()
    ]
    monomials = sorted({monomial for monomial, *_ in products})
    symbols = {name for rule in rules.values() for name in rule.variables if is_scale(name)}
    scales = sorted({base_and_power(symbol)[0] for symbol in symbols})
    powers = np.zeros((len(products), len(scales)))
    for row, (*_, factors) in zip(powers, products, strict=True):
        for name, power in map(base_and_power, factors):
            row[scales.index(name)] += power
    return Ties(
        rules=dict(rules),
        own_monomials=tuple(own_monomials),
        monomials=tuple(monomials),
        scales=tuple(scales),
        cells=np.array([monomials.index(monomial) * len(own_monomials) + column for monomial, column, *_ in products]),
        coefficients=np.array([coefficient for _, _, coefficient, _ in products]),
        powers=powers,
    )
