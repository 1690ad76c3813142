"""The emulator itself: an array-valued polynomial of a few parameters."""

from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

import numpy as np

from hpclss.core import Array
from hpclss.emulator.features import NO_FEATURES, feature_count, with_features

RIM = 1.25  # in the emulator's coordinates; just outside the region in which it was trained


def monomial_factors(dimensions: int, degree: int) -> Array:
    """Return every monomial up to `degree`, as rows of indices into (1, u₁, u₂, …). The constant comes first."""
    return np.array(list(combinations_with_replacement(range(dimensions + 1), degree)))


@dataclass(frozen=True, eq=False)
class Emulator:
    """A polynomial in the coordinates u = scaling (x − centre), trained to hold for |u| ≤ 1.

    Attributes:
        centre: Shape (n,), where x is a point followed by its features.
        scaling: Shape (coordinates, n).
        factors: See `monomial_factors`, shape (monomials, degree).
        coefficients: Shape (monomials, *the shape of a value).
        features: The table of one of `emulator.features`.
    """

    centre: Array
    scaling: Array
    factors: Array
    coefficients: Array
    features: Array = field(default_factory=NO_FEATURES.copy)

    @property
    def inputs(self) -> int:
        """The length of a point."""
        return len(self.centre) - (feature_count(self.features) if self.features.size else 0)

    @property
    def degree(self) -> int:
        return self.factors.shape[1]

    def coordinates(self, points: Array) -> Array:
        """Return u at each row of `points`."""
        extended = with_features(np.ascontiguousarray(points), self.features) if self.features.size else points
        return (extended - self.centre) @ self.scaling.T

    def radii(self, points: Array) -> Array:
        """Return |u| at each row of `points`."""
        return np.linalg.norm(self.coordinates(points), axis=1)

    def covers(self, samples: Array, margin: float = 0.0) -> bool:
        """Return whether nine in ten of the equally weighted `samples` lie in the training region, or on its rim."""
        return bool(np.quantile(self.radii(samples), 0.9) <= RIM - margin)

    def monomials(self, points: Array) -> Array:
        """Return their values, shape (len(points), monomials)."""
        return np.column_stack([np.ones(len(points)), self.coordinates(points)])[:, self.factors].prod(axis=-1)

    def __call__(self, points: Array) -> Array:
        """Return the value at each row of `points`."""
        return np.tensordot(self.monomials(points), self.coefficients, axes=1)

    def with_coefficients(self, coefficients: Array) -> "Emulator":
        """Return another polynomial in the same coordinates."""
        return replace(self, coefficients=coefficients)


def constant_emulator(value: Array) -> Emulator:
    """Return the polynomial of no parameters that is always `value`."""
    return Emulator(np.zeros(0), np.zeros((0, 0)), monomial_factors(0, 1), value[None])
