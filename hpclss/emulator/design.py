"""What every design of an emulator comes down to: points to compute, and a linear map from them to a polynomial."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.numerics.surface import Surface
from hpclss.parameters import own_name


def needs_class(names: Sequence[str]) -> Array:
    """Which inputs change the transfer functions. Points that differ only in the others share one CLASS run."""
    return np.isin(names, ["h", "omega_b", "omega_cdm", "m_nu", "w0", "wa", "Omega_k"])


def by_kind(table: Mapping[str, float], names: Sequence[str]) -> Array:
    """The entry of each name, without any tracer in front."""
    return np.array([table[own_name(name)] for name in names])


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

    def radii(self, samples: Array) -> Array:
        """How far out each sample lies; 1 is the edge of the region where the polynomial was made to hold."""
        return np.linalg.norm(self.cardinal.coordinates(samples), axis=1)

    def covers(self, samples: Array) -> bool:
        """Whether nine samples in ten lie within that region, or only just outside."""
        return bool(np.quantile(self.radii(samples), 0.9) <= 1.25)

    def assemble(self, batches: Iterable[tuple[Array, Array]]) -> Surface:
        """The emulator, from batches of (indices into `points`, their values), of which only one is held at a time."""
        weights = self.cardinal.coefficients
        return self.cardinal.with_coefficients(np.asarray(sum(weights[:, rows] @ values for rows, values in batches)))
