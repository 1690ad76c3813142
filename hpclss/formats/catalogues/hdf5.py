"""HDF5: a compound dataset, an array with a row for each point, or a group with a dataset for each column."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hpclss.errors import nearest
from hpclss.formats.catalogues.columns import StoredColumns, from_arrays
from hpclss.formats.files import HDF5_MAGIC


def recognises(head: bytes) -> bool:
    return head.startswith(HDF5_MAGIC)


def _arrays(item: Any) -> dict[str, Any]:
    """The datasets of the one catalogue in `item`. Scalars, and groups of attributes alone, are headers."""
    import h5py

    if isinstance(item, h5py.Dataset):
        return {"": item}
    members = {name: each for name, each in item.items() if (len(each) if isinstance(each, h5py.Group) else each.shape)}
    if len(members) == 1:
        return _arrays(*members.values())
    columns = {name: each for name, each in members.items() if isinstance(each, h5py.Dataset) and not each.dtype.names}
    if members and len(columns) < 2:
        raise ValueError(f"holds {', '.join(members)}: choose one with 'dataset'")
    return columns


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        if dataset and dataset not in file:
            raise ValueError(f"has no dataset or group '{dataset}'; {nearest(dataset, list(file))}")
        yield from_arrays(_arrays(file[dataset or "/"]))
