"""Tables of numbers, as people and spreadsheets save them."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hpclss.core import Array
from hpclss.formats.files import head_of

NPY_MAGIC = b"\x93NUMPY"
MOST_TABLE_BYTES = 1 << 30

# 1.5D+03, and 1.5-103, which Fortran writes when the exponent has three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d+$)|(?<=\d)(?=[+-]\d{3}$)")


def split_fields(line: str) -> list[str]:
    """The fields of one line without its comment; none for a blank line or a spreadsheet's empty row."""
    content = line.partition("#")[0].replace('"', "")
    separator = ";" if ";" in content else "," if "," in content else None
    fields = [field.strip() for field in content.split(separator)]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def to_number(field: str) -> float | None:
    """A field's value, or the real part of a complex one; None if it is no number."""
    try:
        return complex(_FORTRAN_EXPONENT.sub("e", field).replace("+-", "-")).real if field.strip("jJ") else None
    except ValueError:
        return None


def is_data(fields: list[str]) -> bool:
    """Whether a line before the first row is that row, even a damaged one, and not a title or column names."""
    numeric = [bool(re.match(r"[-+−]?\.?\d", field)) or to_number(field) is not None for field in fields]
    return 2 * sum(numeric) > len(numeric) or (len(fields) == 2 and numeric[0])


def parse_row(fields: list[str], line_number: int, width: int) -> list[float]:
    """The numbers of one row of a table that has `width` columns."""
    try:
        row = list(map(float, fields))
    except ValueError:
        row = []
        for field in fields:
            if (number := to_number(field)) is None:
                fix = "; write decimals with a point" if re.search(r"\d[,\s]\S*\d", field) else ""
                raise ValueError(f"line {line_number}: {field[:40]!r} is not a number{fix}") from None
            row.append(number)
    if len(row) != width:
        cause = "; is the file truncated?" if len(row) < width else ""
        raise ValueError(f"line {line_number} has {len(row)} columns where the first row has {width}{cause}")
    return row


def parse_rows(lines: Iterable[str]) -> Iterator[list[float]]:
    """The rows of numbers that follow any comments, titles and column names."""
    width = 0
    for line_number, line in enumerate(lines, 1):
        fields = split_fields(line)
        if fields and (width or is_data(fields)):
            width = width or len(fields)
            yield parse_row(fields, line_number, width)


def read_text(path: Path) -> str:
    """The whole of a small text file."""
    if path.stat().st_size > MOST_TABLE_BYTES:
        raise ValueError(f"larger than the limit of {MOST_TABLE_BYTES >> 30} GiB for a spectrum or a covariance")
    return path.read_text(encoding="utf-8-sig")


def read_table(path: Path) -> Array:
    """The numbers in a text table or a plain `.npy` array, shape (rows, columns)."""
    if head_of(path).startswith(NPY_MAGIC):
        table = np.load(path, mmap_mode="r")
        if table.ndim not in (1, 2) or table.dtype.kind not in "fiu" or not 0 < table.nbytes <= MOST_TABLE_BYTES:
            raise ValueError(f"an array of {table.dtype} with shape {table.shape} is not a table of numbers")
        return np.array(table, float).reshape(len(table), -1)
    rows = [np.array(row) for row in parse_rows(read_text(path).split("\n"))]
    if not rows:
        raise ValueError("no rows of numbers")
    return np.array(rows)
