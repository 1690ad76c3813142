"""What every catalogue format offers: its columns' names and units, its header, and a way to read some columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hpclss.core import Array
from hpclss.errors import nearest

MOST_COLUMNS = 1000
SAMPLED_ROWS = 4096
_ROWS_AT_ONCE = 1 << 15  # a slab of rows stays in cache while each column is picked from it


@dataclass(frozen=True)
class Column:
    """One column of a file.

    Attributes:
        name: It is "" where the file gives none, and `pos[0]`, `pos[1]`... for the parts of a vector.
        unit: The unit as the file spells it, or "".
        numeric: Whether it holds numbers.
    """

    name: str = ""
    unit: str = ""
    numeric: bool = True


@dataclass(frozen=True)
class StoredColumns:
    """The columns of an open file.

    Attributes:
        columns: All of them, in the file's order.
        rows: How many there are. For text it is an estimate.
        header: The lines of the file's header. Keywords and attributes are given as `key = value`.
        read: Takes indices into `columns` and a type of float, and returns those columns, shape (rows, len(indices)).
        sample: Takes indices, and returns up to `SAMPLED_ROWS` rows of those columns at a cost that is bounded.
        sample_is_fair: Whether that sample is drawn from the whole file. That of a compressed file is its first rows.
        unmatched_labels: A line of a text header that seems to name the columns, but does not match the rows.
    """

    columns: list[Column]
    rows: int
    header: list[str]
    read: Callable[[Sequence[int], DTypeLike], Array]
    sample: Callable[[Sequence[int]], Array]
    sample_is_fair: bool
    unmatched_labels: str | None = None

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        return [column.name for column in self.columns]

    def index(self, name: str) -> int:
        """Return the index of the column called `name`, in that letter case or else in any."""
        if name in self.names:
            return self.names.index(name)
        lowered = [other.lower() for other in self.names]
        if name.lower() not in lowered:
            raise ValueError(f"has no column '{name}'; {nearest(name, self.names)}")
        return lowered.index(name.lower())


def sampled_indices(length: int) -> Array:
    """Return up to `SAMPLED_ROWS` different indices below `length`, in order: random, but the same at each call."""
    return np.sort(np.random.default_rng(0).choice(length, min(length, SAMPLED_ROWS), replace=False))


@dataclass(frozen=True)
class _Place:
    """Where a column lies: in which array, in which of its fields, and in which part of a vector."""

    array: str
    field: str | None
    part: int | None

    def pick(self, rows: Array) -> Array:
        values = rows[self.field] if self.field else rows
        return values if self.part is None else values[:, self.part]


def _list_columns(arrays: Mapping[str, Any], units: Mapping[str, str]) -> dict[_Place, Column]:
    columns = {}
    for name, array in arrays.items():
        for field in array.dtype.names or [None]:
            dtype = array.dtype[field] if field else array.dtype
            label = field or name
            shape = array.shape + dtype.shape
            unit = units.get(label, "")
            numeric = dtype.base.kind in "fiu"
            if len(shape) == 1:
                columns[_Place(name, field, None)] = Column(label, unit, numeric)
            elif len(shape) == 2:
                if shape[1] > MOST_COLUMNS:
                    raise ValueError(f"an array has shape {shape}, where a row for each point is needed")
                for part in range(shape[1]):
                    columns[_Place(name, field, part)] = Column(label and f"{label}[{part}]", unit, numeric)
    return columns


def from_arrays(
    arrays: Mapping[str, Any], units: Mapping[str, str] | None = None, header: Sequence[str] = ()
) -> StoredColumns:
    """Return the columns of some arrays or HDF5 datasets.

    Args:
        arrays: By name. Each has shape (rows,) or (rows, parts), or has named fields.
        units: By the name of an array or of a field.
        header: As in `StoredColumns`.
    """
    columns = _list_columns(arrays, units or {})
    places = list(columns)
    compressed = any(getattr(array, "compression", None) for array in arrays.values())

    def common_length(wanted: list[_Place]) -> int:
        lengths = {len(arrays[place.array]) for place in wanted}
        if len(lengths) > 1:
            raise ValueError(f"its columns differ in length: {sorted(lengths)}")
        if not all(columns[place].numeric for place in wanted):
            raise ValueError(
                f"the columns {', '.join(columns[place].name for place in wanted)} do not all hold numbers"
            )
        return lengths.pop()

    def fill(table: Array, wanted: list[_Place], rows: slice | Array) -> None:
        slabs = {name: arrays[name][rows] for name in {place.array for place in wanted}}
        for index, place in enumerate(wanted):
            table[:, index] = place.pick(slabs[place.array])

    def read(indices: Sequence[int], precision: DTypeLike) -> Array:
        wanted = [places[index] for index in indices]
        table = np.empty((common_length(wanted), len(wanted)), precision)
        step = max(_ROWS_AT_ONCE, *((getattr(arrays[place.array], "chunks", None) or [0])[0] for place in wanted))
        for start in range(0, len(table), step):
            fill(table[start : start + step], wanted, slice(start, start + step))
        return table

    def sample(indices: Sequence[int]) -> Array:
        wanted = [places[index] for index in indices]
        length = common_length(wanted)
        table = np.empty((min(length, SAMPLED_ROWS), len(wanted)))
        fill(table, wanted, slice(SAMPLED_ROWS) if compressed or length <= SAMPLED_ROWS else sampled_indices(length))
        return table

    rows = max((len(arrays[place.array]) for place in places), default=0)
    return StoredColumns(list(columns.values()), rows, list(header), read, sample, not compressed)
