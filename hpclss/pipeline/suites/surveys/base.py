"""What the tasks of a suite on the sky ask of it, whether its catalogues are read or cut from boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from hpclss.cosmology.boltzmann import solve
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.survey.points import Points, PointSource
from hpclss.survey.sky import Distances, tabulate_distances
from hpclss.survey.window import Constraint


@dataclass(frozen=True)
class Mock:
    """One realisation: its `number` from 1, what messages call it, and the `files` that it alone reads."""

    number: int
    name: str
    files: tuple[Path, ...] = ()


class Survey(Protocol):
    """A suite's catalogues. It is small, since it travels with every task."""

    @property
    def key(self) -> str:
        """A hash of all that a measurement depends on, besides its mock."""

    @property
    def caps(self) -> Sequence[str]:
        """The names of the patches of sky."""

    @property
    def constraint(self) -> Constraint:
        """The integral constraint that its randoms bring."""

    @property
    def theta_cut(self) -> float | None:
        """The angle below which pairs are left out, in degrees."""

    def randoms(self, cap: int) -> PointSource:
        """Return the randoms that set a cap's box and window, and that serve every mock without its own."""

    def catalogues(self, mock: Mock, cap: int) -> tuple[Points, PointSource | None]:
        """Return a mock's galaxies in a cap, and its own randoms if it has any."""


@dataclass(frozen=True, eq=False)
class Outline:
    """What planning finds of a suite.

    Attributes:
        mocks: In order.
        shared_files: The files of randoms that the window reads.
        samples: Some points of each cap, which show how large its mesh will be.
        memory: The bytes that getting one catalogue needs.
    """

    survey: Survey
    mocks: Sequence[Mock]
    shared_files: tuple[Path, ...]
    samples: Sequence[Points]
    memory: int


@lru_cache(maxsize=4)
def distances_of(cosmology: CosmologyParameters) -> Distances:
    """Return the table that turns redshifts into distances, from CLASS's expansion rate."""
    if cosmology.Omega_k:
        raise ValueError("redshifts are turned into distances in a flat cosmology; give the suite one as 'cosmology'")
    return tabulate_distances(lambda z: solve(cosmology, z.tolist(), spectra=False).expansion_rate)
