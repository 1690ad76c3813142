"""Covariance matrices in files, with what each file says of its matrix."""

from dataclasses import dataclass

from hpclss.core import Array
from hpclss.formats.arrays import InputArray, Origin
from hpclss.formats.exported import read_covariance_header
from hpclss.formats.files import head_of, is_hdf5, reading
from hpclss.formats.rows import Rows, total_size
from hpclss.formats.spectra import lsstypes
from hpclss.formats.table import parse_table, read_table, text_of


@dataclass(frozen=True, eq=False)
class StoredCovariance:
    """The whole of a file's covariance.

    Attributes:
        matrix: Shape (n, n).
        rows: What the n rows are. Empty where the file does not say.
        mocks: How many mocks it was estimated from, where the file says.
        exact: Whether the file says that it has no sampling noise.
        volume: That of the one box whose covariance it is, (Mpc/h)³, where the file says.
        z: The redshift, where the file says.
        remark: A line of the header that speaks of mocks, whether or not it gives their number.
    """

    matrix: Array
    rows: tuple[Rows, ...] = ()
    mocks: int | None = None
    exact: bool = False
    volume: float | None = None
    z: float | None = None
    remark: str | None = None


def read_covariance(origin: Origin) -> StoredCovariance:
    """Read a square matrix from text, a `.npy` file, lsstypes HDF5 or an array."""
    with reading(origin):
        if not isinstance(origin, InputArray) and is_hdf5(head_of(origin)):
            stored = StoredCovariance(**lsstypes.read_covariance(origin))
        elif text := text_of(origin):
            stored = StoredCovariance(parse_table(text), **read_covariance_header(text))
        else:
            stored = StoredCovariance(read_table(origin))
        height, width = stored.matrix.shape
        if height != width:
            raise ValueError(f"a covariance must be square, but this has {height} rows and {width} columns")
        if stored.rows and total_size(stored.rows) != height:
            raise ValueError(f"it describes {total_size(stored.rows)} rows, but its matrix is {height}×{width}")
    return stored
