"""Standardised supernovae, in the layouts in which Union3, Pantheon, Pantheon+ and DES-Y5 are published."""

from dataclasses import dataclass
from math import isqrt
from pathlib import Path

import numpy as np

from hpclss.core import Array
from hpclss.formats.arrays import Origin
from hpclss.formats.files import read_text, reading
from hpclss.formats.table import labels_in, parse_table, read_table

# The columns of the redshift, the heliocentric redshift, the magnitude, and any error that the covariance leaves out.
_LAYOUTS = {
    "Pantheon+": ("zHD", "zHEL", "m_b_corr"),
    "DES-Y5": ("zHD", "zHEL", "MU", "MUERR_FINAL"),
    "Union3 and Pantheon": ("zcmb", "zhel", "mb", "dmb"),
}
_LARGEST_PECULIAR_REDSHIFT = 0.02  # of (1 + z_helio) / (1 + z) − 1
_LARGEST_TYPICAL_ERROR = 3.0  # magnitudes


@dataclass(frozen=True, eq=False)
class HubbleDiagram:
    """Supernovae, or bins of them.

    Attributes:
        z: The cosmological redshifts, shape (n,).
        z_helio: The heliocentric ones, shape (n,).
        magnitude: Distance moduli, up to a constant, shape (n,).
        covariance: Statistical and systematic, shape (n, n).
    """

    z: Array
    z_helio: Array
    magnitude: Array
    covariance: Array

    def beyond(self, z_min: float) -> "HubbleDiagram":
        """Return the rows whose redshift is above `z_min`."""
        keep = self.z > z_min
        return HubbleDiagram(self.z[keep], self.z_helio[keep], self.magnitude[keep], self.covariance[keep][:, keep])


def _columns(path: Path) -> Array:
    """Return the columns of the file's layout, shape (3 or 4, n)."""
    header, _, rows = read_text(path).lstrip().partition("\n")
    labels = [label.lower() for label in labels_in(header)]
    layout = next((names for names in _LAYOUTS.values() if {name.lower() for name in names} <= set(labels)), None)
    if layout is None:
        choices = "; ".join(f"{', '.join(names)} ({survey})" for survey, names in _LAYOUTS.items())
        raise ValueError(f"its first line must name the columns of one of these layouts: {choices}")
    lines = "\n" + rows  # so that an error names the file's own line
    if "mb" in layout and "x1" in labels and parse_table(lines, [labels.index("x1")]).any():
        raise ValueError("it has light-curve stretches x1, as JLA has, so its magnitudes are not yet standardised")
    columns = parse_table(lines, [labels.index(name.lower()) for name in layout]).T
    if not np.isfinite(columns).all():
        raise ValueError(f"its columns {', '.join(layout)} hold NaN or infinity")
    z, z_helio = columns[:2]
    if z.min() <= 0 or z.max() > 10 or np.abs((z_helio - z) / (1 + z)).max() > _LARGEST_PECULIAR_REDSHIFT:
        raise ValueError(f"{layout[0]} must lie between 0 and 10, and {layout[1]} must be close to it")
    return columns


def _matrix(origin: Origin, size: int) -> Array:
    """Return a covariance that is stored as a square, or as its size and then one value a line."""
    table = read_table(origin)
    if table.shape[1] == 1 and table[0, 0] == isqrt(len(table) - 1) and len(table) == 1 + table[0, 0] ** 2:
        table = table[1:].reshape(int(table[0, 0]), -1)
    if table.shape != (size, size):
        raise ValueError(
            f"it has {table.shape[0]} rows and {table.shape[1]} columns. For {size} supernovae it must be a square of "
            f"that size, or the number {size} and then {size**2} values, one a line"
        )
    if np.median(np.diag(table)) > _LARGEST_TYPICAL_ERROR**2:
        raise ValueError(f"its median variance is {np.median(np.diag(table)):.3g} mag²; is it an inverse covariance?")
    return table


def read_supernovae(path: Path, covariance: Origin) -> HubbleDiagram:
    """Read a table of supernovae and its `covariance`, to whose diagonal the table's own errors are added if due."""
    with reading(path):
        z, z_helio, magnitude, *errors = _columns(path)
    with reading(covariance):
        matrix = _matrix(covariance, len(z))
    return HubbleDiagram(z, z_helio, magnitude, matrix + sum(np.diag(error**2) for error in errors))
