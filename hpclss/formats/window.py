"""Window matrices in files, with what each file says of its rows and columns."""

from dataclasses import dataclass

from hpclss.core import Array
from hpclss.formats.arrays import InputArray, Origin
from hpclss.formats.files import head_of, is_hdf5, reading
from hpclss.formats.pickled import is_pickled
from hpclss.formats.rows import Rows
from hpclss.formats.spectra import lsstypes, pypower
from hpclss.formats.table import read_table


@dataclass(frozen=True, eq=False)
class StoredWindow:
    """The whole of a file's window matrix: observed = matrix @ theory.

    Attributes:
        matrix: Shape (observed, theory).
        observed: What its rows are. Empty where the file does not say.
        theory: What its columns are. Empty where the file does not say.
    """

    matrix: Array
    observed: tuple[Rows, ...] = ()
    theory: tuple[Rows, ...] = ()


def read_window_matrix(origin: Origin) -> StoredWindow:
    """Read a window matrix from text, a plain or pypower's `.npy` file, lsstypes HDF5 or an array."""
    with reading(origin):
        if not isinstance(origin, InputArray):
            head = head_of(origin)
            if is_hdf5(head):
                return StoredWindow(*lsstypes.read_window(origin))
            if is_pickled(head):
                return StoredWindow(*pypower.read_window(origin))
        return StoredWindow(read_table(origin))
