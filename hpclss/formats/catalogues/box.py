"""A catalogue's columns as the points of a periodic box, in Mpc/h and km/s."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from hpclss.core import Array, Catalogue
from hpclss.formats.catalogues import open_catalogue
from hpclss.formats.catalogues.columns import StoredColumns
from hpclss.formats.catalogues.layout import POSITION, VELOCITY, WEIGHT, CatalogueLayout
from hpclss.formats.catalogues.roles import Roles, assign_roles, is_in_redshift_space, velocity_columns
from hpclss.formats.catalogues.statements import position_scale, velocity_scale


@dataclass(frozen=True)
class BoxFile:
    """An open catalogue whose columns are understood.

    Attributes:
        stored: Its columns and its header.
        roles: The index of each of x, y, z, vx, vy, vz and weight that it holds.
        position_scale: The unit of its positions, Mpc/h.
    """

    stored: StoredColumns
    roles: Roles
    position_scale: float

    @property
    def redshift_space_axes(self) -> list[str]:
        """The axes whose columns are named as being in redshift space."""
        return [axis for axis in POSITION if is_in_redshift_space(self.stored.names[self.roles[axis]])]

    def velocity_labels(self) -> list[str]:
        """Return the name, or else the number, of each column that may be a velocity."""
        return [
            self.stored.names[index] or f"column {index + 1}" for index in velocity_columns(self.stored, self.roles)
        ]

    def read(self, los: str | None = None, precision: DTypeLike = np.float32) -> Catalogue:
        """Read the positions and any weights. Only the velocity along the axis `los` is read; the others are 0."""
        return self._to_catalogue(lambda indices: self.stored.read(indices, precision), los)

    def sample(self, los: str | None = None) -> Catalogue:
        """Read as `read` does, but only the rows of `StoredColumns.sample`."""
        return self._to_catalogue(self.stored.sample, los)

    def read_other_columns(self) -> tuple[Array | None, bool]:
        """Read what may tell apart points at one position: their velocities, or else all other columns of numbers.

        Returns:
            The columns, shape (rows, n), or None if there are none; and whether they are velocities.
        """
        velocities = velocity_columns(self.stored, self.roles)
        positions = [self.roles[axis] for axis in POSITION]
        others = [
            index for index, column in enumerate(self.stored.columns) if column.numeric and index not in positions
        ]
        try:
            table = self.stored.read(positions[:1] + (velocities or others), np.float64)[:, 1:]
        except ValueError:  # columns that are not measured may be damaged, or of other lengths
            return None, False
        return (table if table.size else None), bool(velocities)

    def _to_catalogue(self, read: Callable[[Sequence[int]], Array], los: str | None) -> Catalogue:
        wanted = list(POSITION)
        if los:
            if f"v{los}" not in self.roles:
                unnamed = not any(self.stored.names) and len(self.stored.columns) >= len(POSITION + VELOCITY)
                reason = "; a column whose values all have one sign is no velocity" if unnamed else ""
                raise ValueError(f"has no column v{los}, which 'add_rsd' needs: say which it is in 'columns'{reason}")
            wanted.append(f"v{los}")
        if WEIGHT in self.roles:
            wanted.append(WEIGHT)
        table = read([self.roles[role] for role in wanted])
        positions = table[:, :3]
        if self.position_scale != 1:
            positions *= self.position_scale
        velocities = None
        if los:
            columns = {role: self.stored.columns[self.roles[role]] for role in VELOCITY if role in self.roles}
            scale = velocity_scale(columns[f"v{los}"], list(columns.values()), self.stored.header)
            velocities = np.zeros((len(table), 3), table.dtype)
            velocities[:, POSITION.index(los)] = scale * table[:, 3]
        return Catalogue(positions, velocities, table[:, -1] if WEIGHT in self.roles else None)


@contextmanager
def open_box(path: Path, layout: CatalogueLayout) -> Iterator[BoxFile]:
    """Open the catalogue of a box. A ValueError within the block becomes an InputError that names the file."""
    with open_catalogue(path, layout.format, layout.dataset) as stored:
        roles = assign_roles(stored, layout.columns)
        positions = [stored.columns[roles[axis]] for axis in POSITION]
        yield BoxFile(stored, roles, position_scale(positions, stored.header, layout.length_unit))


def read_catalogue(
    path: Path, layout: CatalogueLayout, los: str | None = None, precision: DTypeLike = np.float32
) -> Catalogue:
    """Open a file with `open_box`, and return what `BoxFile.read` does."""
    with open_box(path, layout) as file:
        return file.read(los, precision)
