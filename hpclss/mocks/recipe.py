"""What a suite of mocks has in common."""

from dataclasses import dataclass
from math import ceil

import ducc0
import numpy as np

from hpclss.errors import InputError


@dataclass(frozen=True)
class Recipe:
    """A tracer in a periodic box.

    Attributes:
        box_size: Mpc/h.
        nbar: Mean number density, (h/Mpc)³.
        b1: Linear Eulerian bias.
        sigma_v: Finger-of-God dispersion along each axis, km/s.
        velocity_to_distance: (1 + z) / (100 E(z)) in Mpc/h per km/s. Left out: that of the linear spectrum, or
            the value at z = 0 for a spectrum that was made by hand and states none.
        cell_size: Largest spacing of the Lagrangian lattice, Mpc/h. Initial modes reach k = π / spacing.
    """

    box_size: float
    nbar: float
    b1: float
    sigma_v: float = 150.0
    velocity_to_distance: float | None = None
    cell_size: float = 8.0

    def __post_init__(self) -> None:
        for name in ("box_size", "nbar", "b1", "velocity_to_distance", "cell_size"):
            value = getattr(self, name)
            if value is not None and not 0 < value < np.inf:
                raise InputError(f"{name} must be positive and finite; got {value}")
        if not 0 <= self.sigma_v < np.inf:
            raise InputError(f"sigma_v must be finite and not negative; got {self.sigma_v}")
        if self.box_size < 8 * self.cell_size:
            raise InputError(f"box_size ({self.box_size:g}) must be at least 8 times cell_size ({self.cell_size:g})")
        if self.box_size > min(1e5 * self.cell_size, 1e6):
            raise InputError(f"box_size ({self.box_size:g}) must be at most 10⁶, and 10⁵ times cell_size")
        if self.points < 100:
            raise InputError(f"nbar × box_size³ gives {self.points:.3g} points, and a mock needs at least 100")
        if self.points > 1e12:
            raise InputError(f"nbar × box_size³ gives {self.points:.3g} points, which is too large for memory")

    @property
    def points(self) -> float:
        """The expected size of a catalogue."""
        return self.nbar * self.box_size**3

    @property
    def lattice(self) -> int:
        """The number of lattice nodes along each axis."""
        return int(2 * ducc0.fft.good_size(ceil(self.box_size / self.cell_size / 2), True))

    @property
    def memory(self) -> int:
        """The bytes that making one mock needs at its peak."""
        return int(56 * self.lattice**3 + 48 * self.points)
