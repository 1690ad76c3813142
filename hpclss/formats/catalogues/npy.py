"""NumPy's `.npy`: an array with a row for each point, or one with named fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpclss.formats.catalogues.columns import StoredColumns, from_arrays
from hpclss.formats.files import NPY_MAGIC, is_gzipped, open_binary
from hpclss.formats.table import map_npy


def recognises(head: bytes) -> bool:
    """Whether a file that starts with `head` is a `.npy` array."""
    return head.startswith(NPY_MAGIC)


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    """Map the array, or read it whole if it is gzipped. It has no units and no header."""
    with open_binary(path) as file:
        yield from_arrays({"": np.load(file) if is_gzipped(path) else map_npy(path)})
