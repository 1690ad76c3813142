"""Catalogues of points.

A format is one module, named in `FORMATS`, with two functions. `recognises(head)` judges a file's first bytes.
`open_columns(path, dataset)` is a context manager that gives `StoredColumns`. Those know nothing of what the columns
mean; `box.py` reads them as the points of a periodic box.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpclss.formats.catalogues.columns import StoredColumns
from hpclss.formats.files import choose_format, reading

FORMATS = ("npy", "hdf5", "fits", "text")


@contextmanager
def open_catalogue(path: Path, format: str | None = None, dataset: str | None = None) -> Iterator[StoredColumns]:
    """Open a table in any of `FORMATS`. A ValueError within the block becomes an InputError that names the file.

    Columns are read by name with `file.read([file.index("RA"), file.index("DEC")], np.float64)`.

    Args:
        path: The file, which may be gzipped.
        format: One of `FORMATS`. By default it is recognised from the contents.
        dataset: The HDF5 dataset or group, or the FITS extension, in a file that holds several.
    """
    with reading(path), choose_format(__name__, FORMATS, path, format).open_columns(path, dataset) as file:
        yield file
