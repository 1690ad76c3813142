"""Text with a line for each point: EZmock's output, AbacusHOD's ECSV, and CSV."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
_BYTES_AT_ONCE = 1 << 20


def recognises(head: bytes) -> bool:
    return b"\0" not in head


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
    names = column_labels([*header, line]) or [""] * len(fields)
    separator = separator_of(line.partition("#")[0]) or " "
    yield StoredColumns(
        names,
        (path.stat().st_size - start) // len(raw),
        partial(_read, path, start, len(header), len(fields), separator),
    )


def _whole_lines(path: Path, start: int) -> Iterator[bytes]:
    """The file from `start`, in pieces that each end with a line."""
    with path.open("rb") as file:
        file.seek(start)
        while piece := file.read(_BYTES_AT_ONCE) + file.readline(MOST_LINE_BYTES):
            if not piece.endswith(b"\n"):
                if file.read(1):
                    raise ValueError(f"a line is longer than the limit of {MOST_LINE_BYTES} bytes")
                raise ValueError("the file is truncated: its last line has no end (if it is whole, add a newline)")
            yield piece


def _read(
    path: Path, start: int, lines_read: int, width: int, separator: str, wanted: Sequence[int], precision: DTypeLike
) -> Array:
    """The scanner takes all plain rows. Any other line goes to the general parser, which reads or explains it."""
    from hpclss.formats.catalogues.scanner import scan_rows

    destinations = np.full(width, -1)
    destinations[list(wanted)] = range(len(wanted))
    rows = np.empty(((_BYTES_AT_ONCE + MOST_LINE_BYTES) // width + 1, len(wanted)), precision)
    pieces = []
    for piece in _whole_lines(path, start):
        text, position, filled = np.frombuffer(piece, np.uint8), 0, 0
        while True:
            position, count = scan_rows(text, position, ord(separator), destinations, rows[filled:])
            filled, lines_read = filled + count, lines_read + count + (position < len(piece))
            if position == len(piece):
                break
            end = piece.index(b"\n", position) + 1
            if fields := split_fields(piece[position:end].decode()):
                rows[filled] = parse_row(fields, lines_read, width, wanted)
                filled += 1
            position = end
        pieces.append(rows[:filled].copy())
    return np.concatenate(pieces)
