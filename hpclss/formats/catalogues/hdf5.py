"""HDF5: a compound dataset, an array with a row for each point, or a group with a dataset for each column."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.errors import nearest
from hpclss.formats.catalogues.columns import StoredColumns, from_arrays
from hpclss.formats.catalogues.header import read_ecsv
from hpclss.formats.files import is_hdf5, open_hdf5

_ASTROPY_META = ".__table_column_meta__"  # ends the name of the dataset in which Astropy keeps a table's ECSV header


def recognises(head: bytes) -> bool:
    """Whether a file that starts with `head` is in HDF5."""
    return is_hdf5(head)


def _is_group(item: Any) -> bool:
    return hasattr(item, "keys")


def _is_header(item: Any) -> bool:
    """Whether `item` describes the points and holds none: a scalar, or a group of attributes and scalars."""
    if _is_group(item):
        return all(not _is_group(member) and _is_header(member) for member in item.values())
    return not item.shape or item.name.endswith(_ASTROPY_META)


def _datasets(item: Any) -> dict[str, Any]:
    """Return the datasets of the one catalogue in `item`, by name."""
    if not _is_group(item):
        return {"": item}
    members = {name: member for name, member in item.items() if not _is_header(member)}
    if len(members) == 1:
        return _datasets(*members.values())
    columns = {name: member for name, member in members.items() if not _is_group(member) and not member.dtype.names}
    if members and len(columns) < 2:
        raise ValueError(f"holds {', '.join(members)}: choose one with 'dataset'")
    return columns


def _as_text(value: Any) -> str:
    """Spell an attribute's value. A list of equal values, such as the three sides of a box, gives that value."""
    values = dict.fromkeys(np.ravel(value)[:10].tolist())
    return ", ".join(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values)


def _header(dataset: Any) -> list[str]:
    """Return the attributes and scalars of a dataset, of the groups that hold it, and of their header groups."""
    holders = [dataset]
    while holders[-1].name != "/":
        holders.append(holders[-1].parent)
    members = [member for group in holders[1:] for member in group.values() if member and _is_header(member)]
    members += [scalar for group in members if _is_group(group) for scalar in group.values()]
    entries = [entry for item in holders + members for entry in item.attrs.items()]
    entries += [(item.name.rpartition("/")[2], item[()]) for item in members if getattr(item, "shape", None) == ()]
    return [f"{key} = {_as_text(value)}" for key, value in entries]


def _unit(dataset: Any) -> str:
    return next((_as_text(value) for key, value in dataset.attrs.items() if key.lower() in ("unit", "units")), "")


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    """Open the catalogue, with the units and the header that its attributes give."""
    with open_hdf5(path) as file:
        if dataset and dataset not in file:
            raise ValueError(f"has no dataset or group '{dataset}'; {nearest(dataset, list(file))}")
        datasets = _datasets(file[dataset or "/"])
        units = {name: _unit(each) for name, each in datasets.items()}
        header = []
        if first := next(iter(datasets.values()), None):
            header = _header(first)
            if meta := file.get(first.name + _ASTROPY_META):
                columns, entries = read_ecsv([line.decode() for line in meta[()]])
                units |= {column.name: column.unit for column in columns}
                header += entries
        yield from_arrays(datasets, units, header)
