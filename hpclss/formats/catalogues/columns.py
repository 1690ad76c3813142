"""What every catalogue format offers: the names of its columns, and a way to read some of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hpclss.core import Array

MOST_COLUMNS = 1000
_ROWS_AT_ONCE = 1 << 15  # a slab of rows stays in cache while each column is picked from it


@dataclass(frozen=True)
class StoredColumns:
    """The columns of an open file.

    Attributes:
        names: One for each column: "" where it has none, and `pos[0]`, `pos[1]`... for the parts of a vector.
        rows: How many there are; an estimate, for text.
        read: From indices into `names` and a type of float to those columns, shape (rows, len(indices)).
    """

    names: list[str]
    rows: int
    read: Callable[[Sequence[int], DTypeLike], Array]


def from_arrays(arrays: Mapping[str, Any]) -> StoredColumns:
    """The columns of some arrays or datasets by name: each of shape (rows,) or (rows, parts), or with named fields."""
    columns: list[tuple[str, str, str | None, int | None]] = []  # label, array, field and part
    for name, array in arrays.items():
        for field in array.dtype.names or [None]:
            dtype = array.dtype[field] if field else array.dtype
            label, shape = field or name, array.shape + dtype.shape
            if len(shape) == 1:
                columns.append((label, name, field, None))
            elif len(shape) == 2:
                if shape[1] > MOST_COLUMNS:
                    raise ValueError(f"an array has shape {shape}, where a row for each point is needed")
                columns += [(label and f"{label}[{part}]", name, field, part) for part in range(shape[1])]

    def read(indices: Sequence[int], precision: DTypeLike) -> Array:
        wanted = [columns[index] for index in indices]
        sources = {name: arrays[name] for _, name, _, _ in wanted}
        lengths = {len(source) for source in sources.values()}
        if len(lengths) > 1:
            raise ValueError(f"its columns differ in length: {sorted(lengths)}")
        dtypes = [(sources[name].dtype[field] if field else sources[name].dtype).base for _, name, field, _ in wanted]
        if any(dtype.kind not in "fiu" for dtype in dtypes):
            raise ValueError(f"the columns {', '.join(label for label, *_ in wanted)} do not all hold numbers")
        table = np.empty((lengths.pop(), len(wanted)), precision)
        step = max(_ROWS_AT_ONCE, *((getattr(source, "chunks", None) or [0])[0] for source in sources.values()))
        for start in range(0, len(table), step):
            slabs = {name: source[start : start + step] for name, source in sources.items()}
            for index, (_, name, field, part) in enumerate(wanted):
                values = slabs[name][field] if field else slabs[name]
                table[start : start + step, index] = values if part is None else values[:, part]
        return table

    return StoredColumns(
        [label for label, *_ in columns], max((len(arrays[name]) for _, name, *_ in columns), default=0), read
    )
