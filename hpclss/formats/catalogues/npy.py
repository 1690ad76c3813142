"""NumPy's `.npy`: an array with a row for each point, or one with named fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpclss.formats.catalogues.columns import StoredColumns, from_arrays
from hpclss.formats.files import NPY_MAGIC
from hpclss.formats.table import map_npy


def recognises(head: bytes) -> bool:
    return head.startswith(NPY_MAGIC)


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    yield from_arrays({"": map_npy(path)})
