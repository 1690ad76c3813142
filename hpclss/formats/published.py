"""Published BAO and ShapeFit results: rows of redshift, value and quantity, as Cobaya's BAO files have them."""

from pathlib import Path

from hpclss.formats.files import read_text, reading
from hpclss.formats.table import split_fields, to_number


def read_quantities(path: Path) -> tuple[list[tuple[str, float | None]], list[float]]:
    """Each row's (quantity, redshift), and its value. Further columns, and lines above the first row, are ignored."""
    entries: list[tuple[str, float | None]] = []
    values = []
    with reading(path):
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if not (fields := split_fields(line)):
                continue
            z, value = (to_number(field) for field in [*fields, ""][:2])
            if z is None and value is None and not entries:
                continue
            if z is None or value is None or len(fields) < 3:
                raise ValueError(f"line {number} is not a redshift, a value and the name of a quantity")
            entries.append((fields[2].replace("_over_rs", "_over_rd"), z))
            values.append(value)
        if not entries:
            raise ValueError("holds no rows of redshift, value and quantity")
    return entries, values
