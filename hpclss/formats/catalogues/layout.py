"""What a user may say of how a catalogue is stored, and the names of a box catalogue's columns."""

from typing import Any

from pydantic import PositiveFloat, field_validator

from hpclss.formats.layout import check_column_names
from hpclss.schema import Section

POSITION = ("x", "y", "z")
VELOCITY = ("vx", "vy", "vz")
WEIGHT = "weight"
VECTORS = {"position": POSITION, "velocity": VELOCITY}


class CatalogueLayout(Section):
    """How the points of a periodic box are stored in a file."""

    format: str | None = None
    """text, npy, hdf5 or fits. Left out: recognised from the contents."""
    dataset: str | None = None
    """The HDF5 dataset or group, or the FITS extension, in a file that holds several."""
    columns: tuple[str, ...] | dict[str, str] | None = None
    """The leading columns in order, such as [x, y, z, _, _, vz, weight], or their names in the file, such as
    {position: pos, vz: VZ, weight: w}. Left out: those named x, y, z, vx, vy, vz, weight, or the first six."""
    length_unit: PositiveFloat | None = None
    """The unit of the positions, in Mpc/h: 0.001 for kpc/h, or the value of h for Mpc. Left out: the unit that the file
    states, or else 1."""

    @field_validator("columns")
    @classmethod
    def _name_positions(cls, columns: Any) -> Any:
        if columns is None:
            return None
        known = [*POSITION, *VELOCITY, WEIGHT, *(VECTORS if isinstance(columns, dict) else ())]
        named = check_column_names(columns, known)
        if "position" not in named and not set(POSITION) <= set(named):
            raise ValueError("name the columns x, y and z")
        return columns
