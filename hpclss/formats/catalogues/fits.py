"""A FITS table: the first in the file, or the extension named."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpclss.formats.catalogues.columns import StoredColumns, from_arrays


def recognises(head: bytes) -> bool:
    return head.startswith(b"SIMPLE  =")


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    from astropy.io import fits

    # astropy only warns of a truncated file, which is refused below.
    with warnings.catch_warnings(action="ignore"), fits.open(path) as file:
        tables = [unit for unit in file if isinstance(unit, fits.BinTableHDU | fits.TableHDU)]
        table = next((unit for unit in tables if dataset is None or unit.name.upper() == dataset.upper()), None)
        if table is None:
            raise ValueError(f"has no table named '{dataset}'" if dataset else "holds no table; is the file truncated?")
        if path.stat().st_size < table.fileinfo()["datLoc"] + table.size:
            raise ValueError(f"the file is truncated: it is too short for its {table.header['NAXIS2']} rows")
        yield from_arrays({name: np.asarray(table.data[name]) for name in table.columns.names})
