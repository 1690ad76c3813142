"""What every design of an emulator comes down to: points to compute, and a linear map from them to a polynomial."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.numerics.surface import Surface

PRIMORDIAL = ("ln10As", "n_s")  # points that differ only in these share one CLASS run


@dataclass(frozen=True, eq=False)
class Design:
    """Where to compute the exact model, and what to do with the values.

    Attributes:
        points: Parameter values, shape (points, parameters).
        cardinal: The weight of each point's value in the emulator: its coefficients have shape (monomials, points).
    """

    points: Array
    cardinal: Surface

    @property
    def degree(self) -> int:
        return self.cardinal.factors.shape[1]

    def covers(self, samples: Array) -> bool:
        """Whether nine samples in ten lie where the polynomial was made to hold."""
        return bool(np.quantile(np.linalg.norm(self.cardinal.coordinates(samples), axis=1), 0.9) <= 1)

    def assemble(self, batches: Iterable[tuple[Array, Array]]) -> Surface:
        """The emulator, from batches of (indices into `points`, their values), of which only one is held at a time."""
        weights = self.cardinal.coefficients
        return self.cardinal.with_coefficients(np.asarray(sum(weights[:, rows] @ values for rows, values in batches)))
