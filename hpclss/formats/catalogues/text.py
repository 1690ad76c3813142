"""Text with a line for each point: EZmock's output, AbacusHOD's ECSV, and CSV."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from hpclss.core import Array
from hpclss.formats.catalogues.columns import StoredColumns
from hpclss.formats.table import column_labels, is_data, parse_row, separator_of, split_fields

MOST_HEADER_LINES = 10_000
MOST_LINE_BYTES = 1 << 16
_BYTES_AT_ONCE = 1 << 18


def recognises(head: bytes) -> bool:
    return b"\0" not in head


@dataclass(frozen=True)
class _Body:
    """The rows of a file: the byte and line at which they start, about how many there are, and their form."""

    path: Path
    start: int
    first_line: int
    rows: int
    width: int
    separator: str


@contextmanager
def open_columns(path: Path, dataset: str | None) -> Iterator[StoredColumns]:
    header: list[str] = []
    with path.open("rb") as file:
        for raw in islice(iter(partial(file.readline, MOST_LINE_BYTES), b""), MOST_HEADER_LINES):
            line = raw.decode("utf-8-sig")
            if is_data(fields := split_fields(line)):
                break
            header.append(line)
        else:
            raise ValueError("the catalogue is empty: it has no rows of numbers")
        start = file.tell() - len(raw.removeprefix(codecs.BOM_UTF8))
        sample = raw + file.read(MOST_LINE_BYTES)
    rows = (path.stat().st_size - start) * sample.count(b"\n") // len(sample)
    names = column_labels([*header, line]) or [""] * len(fields)
    separator = separator_of(line.partition("#")[0]) or " "
    yield StoredColumns(names, rows, partial(_read, _Body(path, start, len(header) + 1, rows, len(fields), separator)))


def _whole_lines(body: _Body, buffer: bytearray) -> Iterator[int]:
    """Fill `buffer` with each piece of the file in turn, and give where its last line ends."""
    with body.path.open("rb") as file:
        file.seek(body.start)
        while size := file.readinto(memoryview(buffer)[:_BYTES_AT_ONCE]):
            rest = file.readline(MOST_LINE_BYTES)
            end = size + len(rest)
            buffer[size:end] = rest
            if buffer[end - 1] != ord("\n"):
                if file.read(1):
                    raise ValueError(f"a line is longer than the limit of {MOST_LINE_BYTES} bytes")
                raise ValueError("the file is truncated: its last line has no end (each must end in LF or CRLF)")
            yield end


def _read(body: _Body, wanted: Sequence[int], precision: DTypeLike) -> Array:
    """The scanner takes all plain rows. Any other line goes to the general parser, which reads or explains it."""
    from hpclss.formats.catalogues.scanner import scan_rows

    destinations = np.full(body.width, -1)
    destinations[list(wanted)] = range(len(wanted))
    buffer = bytearray(_BYTES_AT_ONCE + MOST_LINE_BYTES + 8)
    most_in_buffer = len(buffer) // body.width
    table = np.empty((int(1.1 * body.rows) + most_in_buffer, len(wanted)), precision)
    filled, line_number = 0, body.first_line
    for end in _whole_lines(body, buffer):
        if filled + most_in_buffer > len(table):
            table = np.concatenate([table, np.empty_like(table)])
        position = 0
        while position < end:
            position, count = scan_rows(buffer, position, end, body.separator, destinations, table[filled:])
            filled, line_number = filled + count, line_number + count
            if position < end:
                line = buffer[position : buffer.index(b"\n", position) + 1]
                if fields := split_fields(line.decode()):
                    table[filled] = parse_row(fields, line_number, body.width, wanted)
                    filled += 1
                position, line_number = position + len(line), line_number + 1
    return table[:filled]
