"""A FITS table: the first in the file, or the extension named."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpclss.formats.catalogues.columns import StoredColumns, from_arrays
from hpclss.formats.files import is_gzipped, open_binary


def recognises(head: bytes) -> bool:
    """Whether a file that starts with `head` is in FITS."""
    return head.startswith(b"SIMPLE  =")


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    """Open the table, with the units of its TUNIT cards, and its own header and the primary one."""
    from astropy.io import fits

    source: Path | io.BytesIO = path
    size = path.stat().st_size
    if is_gzipped(path):
        with open_binary(path) as compressed:
            source = io.BytesIO(compressed.read())
            size = compressed.tell()
    # Astropy only warns of a truncated file, which is refused below.
    with warnings.catch_warnings(action="ignore"), fits.open(source) as file:
        tables = [unit for unit in file if isinstance(unit, fits.BinTableHDU | fits.TableHDU)]
        table = next((unit for unit in tables if dataset is None or unit.name.upper() == dataset.upper()), None)
        if table is None:
            raise ValueError(f"has no table named '{dataset}'" if dataset else "holds no table; is the file truncated?")
        if size < table.fileinfo()["datLoc"] + table.size:
            raise ValueError(f"the file is truncated: it is too short for its {table.header['NAXIS2']} rows")
        arrays = {name: np.asarray(table.data[name]) for name in table.columns.names}
        units = {column.name: column.unit or "" for column in table.columns}
        header = [f"{key} = {value}" for unit in (table, file[0]) for key, value in unit.header.items()]
        yield from_arrays(arrays, units, header)
