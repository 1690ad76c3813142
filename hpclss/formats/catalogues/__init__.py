"""Catalogues of points in a box.

A format is one module, named in `FORMATS`, with two functions. `recognises(head)` judges a file's first bytes.
`open_columns(path, dataset)` is a context manager that gives `StoredColumns`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from hpclss.config.inputs import SKIP
from hpclss.config.suites import POSITION, VECTORS, VELOCITY, CatalogueLayout
from hpclss.core import Catalogue
from hpclss.errors import nearest
from hpclss.formats.catalogues.columns import StoredColumns
from hpclss.formats.files import choose_format, reading

FORMATS = ("npy", "hdf5", "fits", "text")
_USUAL_VECTORS = {POSITION: ("position", "positions", "pos"), VELOCITY: ("velocity", "velocities", "vel")}


def _find(names: list[str], name: str) -> int | None:
    """The column called `name`, in that case or else in any."""
    matches = [index for index, other in enumerate(names) if other.lower() == name.lower()]
    return names.index(name) if name in names else matches[0] if matches else None


def _usual_columns(names: list[str]) -> dict[str, int]:
    if not any(names):
        if len(names) != 3 and len(names) < 6:
            raise ValueError(f"has {len(names)} unnamed columns: say what they are in 'columns', such as [x, y, z, _]")
        return dict(zip(POSITION + VELOCITY, range(len(names)), strict=False))
    found = {}
    for parts, vectors in _USUAL_VECTORS.items():
        for axis, part in enumerate(parts):
            for name in (*(f"{vector}[{axis}]" for vector in vectors), part):
                if (index := _find(names, name)) is not None:
                    found[part] = index
    for name in ("weights", "weight"):
        if (index := _find(names, name)) is not None:
            found["weight"] = index
    if not set(POSITION) <= set(found):
        raise ValueError(f"has no columns x, y and z, only {', '.join(names)}: say which they are in 'columns'")
    return found


def _locate(names: list[str], columns: tuple[str, ...] | dict[str, str] | None) -> dict[str, int]:
    """The index of each of x, y, z, vx, vy, vz and weight that the file holds."""
    if not names:
        raise ValueError("the catalogue is empty: it holds no columns")
    if columns is None:
        return _usual_columns(names)
    if isinstance(columns, tuple):
        if len(columns) > len(names):
            raise ValueError(f"has {len(names)} columns, but 'columns' names {len(columns)}")
        return {role: index for index, role in enumerate(columns) if role != SKIP}
    if not any(names):
        raise ValueError("its columns have no names: give 'columns' as a list in order, such as [x, y, z]")
    found: dict[str, int] = {}
    for role, name in columns.items():
        parts = {part: f"{name}[{axis}]" for axis, part in enumerate(VECTORS.get(role, ()))} or {role: name}
        for part, label in parts.items():
            if (index := _find(names, label)) is None:
                raise ValueError(f"has no column '{label}'; {nearest(label, names)}")
            if index in found.values():
                raise ValueError(f"'columns' names '{label}' twice")
            found[part] = index
    return found


@contextmanager
def _opened(path: Path, layout: CatalogueLayout, los: str | None) -> Iterator[tuple[StoredColumns, dict[str, int]]]:
    with (
        reading(path),
        choose_format(__name__, FORMATS, path, layout.format).open_columns(path, layout.dataset) as file,
    ):
        located = _locate(file.names, layout.columns)
        if los and f"v{los}" not in located:
            raise ValueError(f"has no column v{los}, which 'add_rsd' needs")
        yield file, located


def describe_catalogue(path: Path, layout: CatalogueLayout, los: str | None = None) -> tuple[list[str], int]:
    """Which of x, y, z, vx, vy, vz and weight a file holds, and about how many points, from its header alone."""
    with _opened(path, layout, los) as (file, located):
        return list(located), file.rows


def read_catalogue(
    path: Path, layout: CatalogueLayout, los: str | None = None, precision: DTypeLike = np.float32
) -> Catalogue:
    """A file's positions and any weights. Only the velocity along the axis `los` is read; the others are left 0."""
    with _opened(path, layout, los) as (file, located):
        extras = [f"v{los}"] * bool(los) + ["weight"] * ("weight" in located)
        table = file.read([located[role] for role in (*POSITION, *extras)], precision)
    velocities = None
    if los:
        velocities = np.zeros((len(table), 3), table.dtype)
        velocities[:, POSITION.index(los)] = table[:, 3]
    return Catalogue(table[:, :3], velocities, table[:, -1] if "weight" in located else None)
