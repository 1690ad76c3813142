"""Tables of numbers, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from hpclss.core import Array
from hpclss.formats.arrays import InputArray, Origin
from hpclss.formats.files import NPY_MAGIC, head_of, read_bytes, read_text

# 1.5D+03, and 1.5-103, which Fortran writes when the exponent has three digits.
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]?\d+$)|(?<=\d)(?=[+-]\d{3}$)")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #DIV/0! is a damaged value, not a comment
_QUOTED = re.compile(r'"[^"]*"')
_UNIT = re.compile(r"\[[^][]*\][^\s,;]*|(?<=\s)\((?:[^()]|\([^()]*\))*\)[^\s,;]*")  # [h/Mpc] or (Mpc/h)^3
_AROUND_LABELS = re.compile(r'^#?\s*\w+:|\(\d+\)|[#,;"]')  # "Columns:", column numbers and separators


def _separator_of(content: str) -> str | None:
    """Return what separates a line's fields, or None for blanks. A semicolon wins, so that a decimal comma is seen."""
    return ";" if ";" in content else "," if "," in content else None


def _cells(line: str) -> list[str]:
    """Return the cells of one line without its comment, the empty ones too."""
    content = _COMMENT.sub("", line)
    separator = _separator_of(_QUOTED.sub("", content))
    if '"' not in content:
        return [cell.strip() for cell in content.split(separator)]
    content = content if separator else content.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([content], delimiter=separator or " ", skipinitialspace=True))]


def split_fields(line: str) -> list[str]:
    """Return the fields of one line up to the last that is filled. A spreadsheet's empty row has none."""
    fields = _cells(line)
    while fields and not fields[-1]:
        fields.pop()
    return fields


def to_number(field: str) -> float | None:
    """Return a field's value, or the real part of a complex one such as 1+2j, or None if it is no number."""
    try:
        if re.search(r"[\dnf]j\)?$", field):
            return complex(field.replace("+-", "-")).real
        return float(_FORTRAN_EXPONENT.sub("e", field) if "." in field or "d" in field.lower() else field)
    except ValueError:
        return None


def _numeric(fields: list[str]) -> list[bool]:
    """Say of each field whether it is a number, even a damaged one."""
    return [bool(re.match(r"\(?[-+−]?\.?\d", field)) or to_number(field) is not None for field in fields]


def _is_data(fields: list[str]) -> bool:
    """Say whether a line before the first row is that row, even a damaged one, and not a title or column names."""
    numeric = _numeric(fields)
    return 2 * sum(numeric) > len(numeric) or (len(fields) == 2 and numeric[0])


def _parse_row(line: str, line_number: int, width: int, wanted: Sequence[int] | None) -> list[float]:
    """Return the numbers in one row of a table that has `width` columns: all, or those at the indices `wanted`."""
    fields = _cells(line)
    if len(fields) < width or any(fields[width:]):
        cause = "; is the file truncated?" if len(fields) < width else ""
        raise ValueError(f"line {line_number} has {len(fields)} columns where the first row has {width}{cause}")
    fields = fields[:width] if wanted is None else [fields[index] for index in wanted]
    with suppress(ValueError):
        return list(map(float, fields))
    row = []
    for field in fields:
        if (number := to_number(field)) is None:
            fix = "; use decimal points, and one kind of separator" if re.search(r"\d[,\s]\S*\d", field) else ""
            raise ValueError(f"line {line_number}: {field[:40]!r} is not a number{fix}")
        row.append(number)
    return row


def first_row(lines: list[str]) -> int:
    """Return the index of the first line of data. A row may be mostly text, if the last row has its text alike."""
    for index, fields in enumerate(map(split_fields, lines)):
        if _is_data(fields):
            return index
        if sum(numeric := _numeric(fields)) >= 2:
            last = next(filter(None, map(split_fields, reversed(lines))))
            if numeric == _numeric(last):
                return index
    raise ValueError("no rows of numbers")


def table_width(lines: list[str], first: int) -> int:
    """Return how many columns the table that starts at `lines[first]` has. An empty last one counts if it is named."""
    width = len(split_fields(lines[first]))
    named = len(split_fields(lines[first - 1])) if first else 0
    return named if width < named <= len(_cells(lines[first])) else width


def parse_table(text: str, wanted: Sequence[int] | None = None) -> Array:
    """Return the rows that follow any comments, titles and column names, shape (rows, columns).

    Given the indices `wanted`, only those columns are returned, and the others may hold text.
    """
    lines = text.split("\n")
    first = first_row(lines)
    try:
        table = np.loadtxt(lines[first:], comments=None, delimiter=_separator_of(lines[first]), ndmin=2)
    except ValueError:  # the rows are not all plain numbers: read what NumPy cannot, or name the line
        width = table_width(lines, first)
        rows = [(number, line) for number, line in enumerate(lines[first:], first + 1) if split_fields(line)]
        return np.array([np.array(_parse_row(line, number, width, wanted)) for number, line in rows])
    return table if wanted is None else table[:, wanted]


def labels_in(line: str) -> list[str]:
    """Return the words of a line of the header that may name columns: all but units and column numbers."""
    labels = _AROUND_LABELS.sub(" ", _UNIT.sub(" ", line)).split()
    unnamed_index = re.match(r'("")?[,;]', line)  # as pandas and R write their column of row numbers
    return ["_", *labels] if unnamed_index else labels


def find_labels(header: Sequence[str], width: int) -> tuple[list[str], list[str]]:
    """Return the names and the units in the last line of `header` that has a different name for `width` columns."""
    for line in reversed(header):
        labels = labels_in(line)
        if len(labels) != width and _separator_of(line):  # a name may then have several words
            labels = ["_".join(labels_in(cell)) or "_" for cell in split_fields(line.lstrip("# "))]
        if len(labels) == len(set(labels)) == width and all(re.fullmatch(r"[^\W\d][^=]*", each) for each in labels):
            return labels, _UNIT.findall(line)
    return [], []


def labelled_columns(text: str) -> dict[str, Array]:
    """Return each column of a table under the name that its header gives it."""
    lines = text.split("\n")
    table = parse_table(text)
    labels, _ = find_labels(lines[: first_row(lines)], table.shape[1])
    return dict(zip(labels, table.T, strict=False))


def header_lines(text: str) -> list[str]:
    """Return the lines above a table's first row, and any comments below it, without their `#` or `%`."""
    lines = text.split("\n")
    first = first_row(lines)
    comments = [line for line in lines[first:] if line.startswith("#")]
    return [line.strip().lstrip("#%").strip() for line in lines[:first] + comments]


def header_numbers(text: str, label: str) -> list[float]:
    """Return the numbers that follow the pattern `label` at the start of a comment, or an empty list."""
    match = re.search(rf"^#\s*{label}(.*)", text, re.MULTILINE | re.IGNORECASE)
    numbers = []
    for word in re.findall(r"[^][\s,;]+", match[1] if match else ""):
        if (number := to_number(word)) is None:
            break
        numbers.append(number)
    return numbers


def header_number(text: str, label: str) -> float | None:
    """Return the first number that follows the pattern `label` at the start of a comment, or None."""
    return next(iter(header_numbers(text, label)), None)


def map_npy(path: Path) -> Array:
    """Return the array in a `.npy` file that holds no Python objects, mapped and not yet read."""
    try:
        return np.load(path, mmap_mode="r")
    except ValueError as error:
        raise ValueError(f"truncated, or not a plain array ({error})") from None


def text_of(origin: Origin) -> str:
    """Return the text of a table, or "" for an array or a `.npy` file."""
    return "" if isinstance(origin, InputArray) or head_of(origin).startswith(NPY_MAGIC) else read_text(origin)


def read_table(origin: Origin) -> Array:
    """Return the numbers in a text table, a plain `.npy` file or an array, shape (rows, columns)."""
    if isinstance(origin, InputArray):
        table = origin.values
    elif text := text_of(origin):
        return parse_table(text)
    else:
        contents = io.BytesIO(read_bytes(origin))
        try:
            table = np.load(contents)
        except ValueError as error:
            raise ValueError(f"truncated, or not a plain array ({error})") from None
    if table.ndim not in (1, 2) or table.dtype.kind not in "fiu" or not table.size:
        raise ValueError(f"an array of {table.dtype} with shape {table.shape} is not a table of numbers")
    return np.array(table, float).reshape(len(table), -1)
