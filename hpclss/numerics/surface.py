"""Array-valued polynomials of a few parameters: what an emulator is made of."""

from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

import numpy as np

from hpclss.core import Array
from hpclss.numerics.chart import NO_CHART, added_size, extend_rows


def monomial_factors(dimensions: int, degree: int) -> Array:
    """Every monomial up to `degree`, as rows of indices into (1, u₁, u₂, …). The constant comes first."""
    return np.array(list(combinations_with_replacement(range(dimensions + 1), degree)))


@dataclass(frozen=True, eq=False)
class Surface:
    """A polynomial in the coordinates u = scaling (x − centre). It was made to hold for |u| ≤ 1.

    Attributes:
        centre: Shape (n,), where x is a point followed by any coordinates that `chart` adds.
        scaling: Shape (coordinates, n).
        factors: See `monomial_factors`, shape (monomials, degree).
        coefficients: Shape (monomials, *the shape of a value).
    """

    centre: Array
    scaling: Array
    factors: Array
    coefficients: Array
    chart: Array = field(default_factory=NO_CHART.copy)

    @property
    def inputs(self) -> int:
        """The length of a point."""
        return len(self.centre) - (added_size(self.chart) if self.chart.size else 0)

    def coordinates(self, points: Array) -> Array:
        """u at each row of `points`."""
        extended = extend_rows(np.ascontiguousarray(points), self.chart) if self.chart.size else points
        return (extended - self.centre) @ self.scaling.T

    def monomials(self, points: Array) -> Array:
        """Shape (len(points), monomials)."""
        return np.column_stack([np.ones(len(points)), self.coordinates(points)])[:, self.factors].prod(axis=-1)

    def __call__(self, points: Array) -> Array:
        return np.tensordot(self.monomials(points), self.coefficients, axes=1)

    def with_coefficients(self, coefficients: Array) -> "Surface":
        return replace(self, coefficients=coefficients)


def constant_surface(value: Array) -> Surface:
    """The polynomial of no parameters that is always `value`."""
    return Surface(np.zeros(0), np.zeros((0, 0)), monomial_factors(0, 1), value[None])
