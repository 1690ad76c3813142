"""Tables of numbers, as people and spreadsheets save them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from hpclss.core import Array
from hpclss.formats.files import NPY_MAGIC, check_size, head_of, read_text

# 1.5D+03, and 1.5-103, which Fortran writes when the exponent has three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d+$)|(?<=\d)(?=[+-]\d{3}$)")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #DIV/0! is a damaged value, not a comment
_AROUND_LABELS = re.compile(r'^#?\s*\w+:|\[[^][]*\]|\(\d+\)|[#,;"]')  # "Columns:", units and column numbers


def separator_of(content: str) -> str | None:
    """What separates the fields of a line; None for spaces and tabs. A semicolon wins, so a decimal comma is seen."""
    return ";" if ";" in content else "," if "," in content else None


def split_fields(line: str) -> list[str]:
    """The fields of one line without its comment; none for a blank line or a spreadsheet's empty row."""
    content = _COMMENT.sub("", line).replace('"', "")
    fields = [field.strip() for field in content.split(separator_of(content))]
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


def parse_row(fields: list[str], line_number: int, width: int, wanted: Sequence[int] | None = None) -> list[float]:
    """The numbers in one row of a table that has `width` columns: all, or those at the indices `wanted`."""
    if len(fields) != width:
        cause = "; is the file truncated?" if len(fields) < width else ""
        raise ValueError(f"line {line_number} has {len(fields)} columns where the first row has {width}{cause}")
    fields = fields if wanted is None else [fields[index] for index in wanted]
    with suppress(ValueError):
        return list(map(float, fields))
    row = []
    for field in fields:
        if (number := to_number(field)) is None:
            fix = "; use decimal points, and one kind of separator" if re.search(r"\d[,\s]\S*\d", field) else ""
            raise ValueError(f"line {line_number}: {field[:40]!r} is not a number{fix}")
        row.append(number)
    return row


def parse_table(text: str) -> Array:
    """The rows of numbers that follow any comments, titles and column names, shape (rows, columns)."""
    lines = text.split("\n")
    first = next((index for index, line in enumerate(lines) if is_data(split_fields(line))), None)
    if first is None:
        raise ValueError("no rows of numbers")
    try:
        return np.loadtxt(lines[first:], comments=None, delimiter=separator_of(lines[first]), ndmin=2)
    except ValueError:  # the rows are not all plain numbers: read what NumPy cannot, or name the line
        width, rows = len(split_fields(lines[first])), enumerate(map(split_fields, lines[first:]), first + 1)
        return np.array([np.array(parse_row(fields, number, width)) for number, fields in rows if fields])


def column_labels(lines: Iterable[str]) -> list[str]:
    """The columns' names: the last line of the header, commented out or not, that has a different name for each."""
    above: list[list[str]] = []
    for line in lines:
        if is_data(fields := split_fields(line)):
            return next((labels for labels in reversed(above) if len(labels) == len(set(labels)) == len(fields)), [])
        labels = _AROUND_LABELS.sub(" ", line).split()
        if all(re.fullmatch(r"[^\W\d][^=]*", label) for label in labels):
            above.append(labels)
    return []


def header_number(text: str, label: str) -> float:
    """The number after the pattern `label` in a comment, or 0."""
    match = re.search(rf"^#\s*{label}\s*(\S+)", text, re.MULTILINE)
    return (match and to_number(match[1])) or 0.0


def map_npy(path: Path) -> Array:
    """The array in a `.npy` file that holds no Python objects, mapped and not yet read."""
    try:
        return np.load(path, mmap_mode="r")
    except ValueError as error:
        raise ValueError(f"truncated, or not a plain array ({error})") from None


def read_table(path: Path) -> Array:
    """The numbers in a text table or a plain `.npy` array, shape (rows, columns)."""
    if not head_of(path).startswith(NPY_MAGIC):
        return parse_table(read_text(path))
    check_size(path)
    table = map_npy(path)
    if table.ndim not in (1, 2) or table.dtype.kind not in "fiu" or not table.size:
        raise ValueError(f"an array of {table.dtype} with shape {table.shape} is not a table of numbers")
    return np.array(table, float).reshape(len(table), -1)
