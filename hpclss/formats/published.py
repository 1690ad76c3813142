"""Published results: rows of redshift, value and quantity, as in Cobaya's BAO files, or means and their covariance."""

from pathlib import Path

from hpclss.core import Array
from hpclss.formats.files import read_text, reading
from hpclss.formats.table import read_table, split_fields, to_number


def standard_name(quantity: str) -> str:
    """Return our name for a quantity. Cobaya's files call the sound horizon rs."""
    return quantity.replace("_over_rs", "_over_rd")


def read_quantities(path: Path) -> tuple[list[tuple[str, float | None]], list[float]]:
    """Return each row's (quantity, redshift), and its value. Further columns and any header are ignored."""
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
            entries.append((standard_name(fields[2]), z))
            values.append(value)
        if not entries:
            raise ValueError("holds no rows of redshift, value and quantity")
    return entries, values


def read_mean_and_covariance(path: Path, size: int) -> tuple[Array, Array]:
    """Return the first row of a table of `size` columns, and the square matrix below it."""
    with reading(path):
        table = read_table(path)
        if table.shape != (size + 1, size):
            raise ValueError(
                f"for {size} quantities it must hold a row of their means and {size} rows of covariance, but it has "
                f"{table.shape[0]} rows and {table.shape[1]} columns"
            )
    return table[0], table[1:]
