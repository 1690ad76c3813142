"""Text with a line for each point: EZmock's output, AbacusHOD's ECSV, and CSV."""

import codecs
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from hpclss.core import Array
from hpclss.formats.catalogues.columns import SAMPLED_ROWS, StoredColumns, sampled_indices
from hpclss.formats.catalogues.header import read_ecsv, read_labels, split_row
from hpclss.formats.files import is_gzipped, open_binary

MOST_HEADER_LINES = 10_000
MOST_LINE_BYTES = 1 << 16
_BYTES_AT_ONCE = 1 << 18
_ROWS_INSPECTED = 50  # the first rows, which settle the separator and the columns that hold numbers
_COMMENT = re.compile(r'("[^"]*")|#(?!N/A|[A-Z/0]+[!?]).*')  # a spreadsheet's #DIV/0! is a damaged value
_LIKE_A_NUMBER = re.compile(r"\(?[-+−]?(\.?\d[-+\d.,eEdD]*|nan|inf(inity)?)\)?", re.IGNORECASE)


def recognises(head: bytes) -> bool:
    """Whether a file that starts with `head` is text."""
    return b"\0" not in head


@dataclass(frozen=True)
class _Body:
    """The rows of a file.

    Attributes:
        start: The byte at which they start, after any decompression.
        first_line: The number of their first line, from 1.
        rows: About how many there are.
        width: The fields in each.
        separator: What lies between fields. A space stands for any run of spaces and tabs.
        first_rows: The first 64 KiB of them.
    """

    path: Path
    start: int
    first_line: int
    rows: int
    width: int
    separator: str
    first_rows: list[str]


class _CarriageReturnsAsNewlines(io.RawIOBase):
    """A file in which each CR reads as LF. Every byte keeps its place."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        piece = self._file.read(len(buffer))
        buffer[: len(piece)] = piece.replace(b"\r", b"\n")
        return len(piece)


@contextmanager
def _open_lines(path: Path) -> Iterator[IO[bytes]]:
    """Open a file so that its lines end in LF, even if it was saved with CR alone."""
    with open_binary(path) as file:
        has_bare_returns = re.search(rb"\r[^\r\n]", file.read(MOST_LINE_BYTES))
        file.seek(0)
        yield io.BufferedReader(_CarriageReturnsAsNewlines(file)) if has_bare_returns else file


def _decode(line: bytes | bytearray) -> str:
    return line.decode("utf-8-sig", errors="replace")  # only names and comments may be other than ASCII


def _fields(line: str, separator: str) -> list[str]:
    """Return the fields of a line without its comment. A blank line or a spreadsheet's empty row has none."""
    fields = split_row(_COMMENT.sub(r"\1", line), separator)
    return fields if any(fields) else []


def _separator(lines: list[str]) -> str:
    """Return what separates the fields of these rows. A semicolon wins, so that a decimal comma is seen as one."""
    contents = [content for line in lines if (content := _COMMENT.sub("", line).strip("\r\n")).strip()] or [""]
    for mark in ";,|":
        if contents[0].count(mark) >= 2:
            return mark
    # Tabs are blanks like any other, unless they delimit empty fields or text with spaces in it.
    tabs = {content.count("\t") for content in contents}
    if len(tabs) == 1 and min(tabs) >= 2 and not re.search(r"\d +[-+.\d]", contents[0]):
        return "\t"
    return " "


def _is_row(line: str) -> bool:
    """Whether a line is the first row, even a damaged one, and not a title or the columns' names."""
    fields = [field for field in _fields(line, _separator([line])) if field]
    if line.lstrip().startswith(("%", "!", "//")) or "=" in line.partition("#")[0]:
        return False
    kinds = "".join("n" if _LIKE_A_NUMBER.fullmatch(field) else "t" for field in fields)
    return "nnn" in kinds or kinds.count("n") > kinds.count("t")


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    """Read the header and the first rows, which give the columns and an estimate of the number of rows."""
    header: list[str] = []
    with _open_lines(path) as file:
        for first_row in islice(iter(partial(file.readline, MOST_LINE_BYTES), b""), MOST_HEADER_LINES):
            if _is_row(_decode(first_row)):
                break
            header.append(_decode(first_row))
        else:
            raise ValueError("the catalogue is empty: it has no rows of numbers")
        start = file.tell() - len(first_row.removeprefix(codecs.BOM_UTF8))
        beginning = first_row + file.read(MOST_LINE_BYTES) + file.readline(MOST_LINE_BYTES)
    first_rows = _decode(beginning).removesuffix("\n").split("\n")
    compressed = is_gzipped(path)
    stored_bytes = len(zlib.compress(beginning)) if compressed else len(beginning)
    rows = (path.stat().st_size - (0 if compressed else start)) * len(first_rows) // stored_bytes

    separator = _separator(first_rows[:_ROWS_INSPECTED])
    inspected = [_fields(line, separator) for line in first_rows[:_ROWS_INSPECTED]]
    width = len(inspected[0])
    fields_by_column = zip(*(fields for fields in inspected if len(fields) == width), strict=True)
    numeric = [any(map(_LIKE_A_NUMBER.fullmatch, fields)) for fields in fields_by_column]
    if header and header[0].startswith("# %ECSV"):
        columns, header_lines = read_ecsv([line[2:] for line in header[1:] if line.startswith("# ")])
        if len(columns) != width:
            raise ValueError(f"its ECSV header lists {len(columns)} columns, and its first row has {width}")
        columns = [replace(column, numeric=flag) for column, flag in zip(columns, numeric, strict=True)]
        unmatched = None
    else:
        columns, unmatched = read_labels(header, separator, numeric)
        header_lines = [line.strip("#%! \t\r\n") for line in header]
    first_line = len(header) + 1
    if inspected[0] == [str(index) for index in range(width)] and not header:  # pandas's labels for unnamed columns
        start += len(first_row.removeprefix(codecs.BOM_UTF8))
        first_line += 1
    body = _Body(path, start, first_line, rows, width, separator, first_rows)
    read, sample = partial(_read, body), partial(_sample, body)
    yield StoredColumns(columns, rows, header_lines, read, sample, not compressed, unmatched)


def _parse_row(fields: list[str], body: _Body, wanted: Sequence[int]) -> list[float]:
    """Return the numbers at the indices `wanted`, or raise ValueError with what is wrong with the row."""
    width = body.width
    if len(fields) < width or any(fields[width:]):
        cause = "; is the file truncated?" if len(fields) < width else ""
        raise ValueError(f"it has {len(fields)} columns where the first row has {width}{cause}")
    numbers = []
    for index in wanted:
        try:
            numbers.append(float(fields[index].lower().replace("d", "e")))
        except ValueError:
            fix = "; use decimal points, and one kind of separator" if re.search(r"\d[,\s]\S*\d", fields[index]) else ""
            raise ValueError(f"{fields[index][:40]!r} is not a number{fix}") from None
    return numbers


def _sample(body: _Body, wanted: Sequence[int]) -> Array:
    """Read the lines that follow random bytes, or the first lines of a compressed file. Bad rows are left out."""
    lines = body.first_rows[:SAMPLED_ROWS]
    if not is_gzipped(body.path) and body.rows > len(body.first_rows):
        by_end = {}
        with _open_lines(body.path) as file:
            for offset in sampled_indices(body.path.stat().st_size - body.start).tolist():
                file.seek(body.start + offset)
                file.readline(MOST_LINE_BYTES)
                by_end[file.tell()] = _decode(file.readline(MOST_LINE_BYTES))
        lines = list(by_end.values())
    rows = []
    for line in lines:
        try:
            rows.append(_parse_row(_fields(line, body.separator), body, wanted))
        except ValueError:
            continue
    return np.reshape(rows, (-1, len(wanted)))


def _check_last_line(line: str, body: _Body) -> None:
    """Refuse a last line with no end if its last number is shorter than a fixed format would have made it."""

    def decimals(row: str) -> set[int]:
        return {len(field.partition(".")[2]) for field in _fields(row, body.separator)[-1:]}

    usual = set().union(*map(decimals, body.first_rows[:-1][:_ROWS_INSPECTED]))
    if len(body.first_rows) > _ROWS_INSPECTED and len(usual) == 1 and min(decimals(line) | usual) < min(usual):
        raise ValueError("the file is truncated: it ends in the middle of a number")


def _whole_lines(body: _Body, buffer: bytearray) -> Iterator[int]:
    """Fill `buffer` with each piece of the file in turn, and yield where its last line ends."""
    with _open_lines(body.path) as file:
        file.seek(body.start)
        while piece := file.read(_BYTES_AT_ONCE):
            piece += file.readline(MOST_LINE_BYTES)
            if not piece.endswith(b"\n"):
                if file.read(1):
                    raise ValueError(f"a line is longer than the limit of {MOST_LINE_BYTES} bytes")
                _check_last_line(_decode(piece.rpartition(b"\n")[2]), body)
                piece += b"\n"
            buffer[: len(piece)] = piece
            yield len(piece)


def _read(body: _Body, wanted: Sequence[int], precision: DTypeLike) -> Array:
    """Read the columns `wanted`. The scanner takes all plain rows, and `_parse_row` reads or explains any other."""
    from hpclss.formats.catalogues.scanner import scan_rows

    destinations = np.full(body.width, -1)
    destinations[list(wanted)] = range(len(wanted))
    buffer = bytearray(_BYTES_AT_ONCE + MOST_LINE_BYTES + 16)
    most_in_buffer = len(buffer) // body.width
    table = np.empty((int(1.1 * body.rows) + most_in_buffer, len(wanted)), precision)
    filled = 0
    line_number = body.first_line
    for end in _whole_lines(body, buffer):
        if filled + most_in_buffer > len(table):
            table = np.concatenate([table, np.empty_like(table)])
        position = 0
        while position < end:
            position, count = scan_rows(buffer, position, end, body.separator, destinations, table[filled:])
            filled += count
            line_number += count
            if position < end:
                line = buffer[position : buffer.index(b"\n", position) + 1]
                try:
                    if fields := _fields(_decode(line), body.separator):
                        table[filled] = _parse_row(fields, body, wanted)
                        filled += 1
                except ValueError as error:
                    raise ValueError(f"line {line_number}: {error}") from None
                position += len(line)
                line_number += 1
    return table[:filled]
