"""A plain table with a row for each bin, whose columns the parameter file or its own header names."""

import re
from collections.abc import Sequence

from hpclss.core import Array, Record
from hpclss.formats.arrays import InputArray, Origin
from hpclss.formats.exported import read_measurement_header
from hpclss.formats.layout import COLUMNS, ERROR_COLUMNS, SKIP, VALUE_COLUMNS, describe_one_measurement
from hpclss.formats.statements import says_noise_is_left_in
from hpclss.formats.table import (
    find_labels,
    first_row,
    header_lines,
    labels_in,
    parse_table,
    read_table,
    table_width,
    text_of,
)

_MONOPOLES = {"P0", "Pmm", "Pgm", "Pgg"}  # other codes call a real-space spectrum P0
_NOISY = ("P0", "Pgg")


def _spelling(label: str) -> str:
    """Reduce a label such as `P_0(k)` to `p0`."""
    return re.sub(r"\(.*|[_$\\{}]", "", label).lower()


_MEANINGS = {
    **{_spelling(name): name for name in COLUMNS},
    **{f"{scale}{mean}": scale for scale in "ks" for mean in ("avg", "eff", "mean")},
    **dict.fromkeys(("nmodes", "nmod"), "modes"),
    **{
        _spelling(pattern.format(value)): name
        for name, value in ERROR_COLUMNS.items()
        for pattern in ("{}err", "{}error", "{}std", "err{}", "std{}")
    },
}


def recognises(head: bytes) -> bool:
    return True


def _column_names(labels: Sequence[str], names: Sequence[str] | None, width: int) -> Sequence[str]:
    """Return the names of the leading columns: `names` if the header's `labels` agree, or else the labels' own."""
    meanings = [_MEANINGS.get(_spelling(label), SKIP) for label in labels]
    if names is None:
        if {"P0", "Q0"} <= set(meanings):  # the combinations can be formed again from the multipoles
            meanings = [SKIP if "Q" in meaning else meaning for meaning in meanings]
        try:
            return describe_one_measurement(meanings)
        except ValueError:
            raise ValueError(f"name its {width} columns in 'columns', such as [k, P0, P2]; {SKIP} skips one") from None
    if len(names) > width:
        raise ValueError(f"has {width} columns, but 'columns' names {len(names)}")
    for name, meaning in zip(names, meanings, strict=False):
        if name in (meaning, SKIP):
            continue
        elsewhere = name in meanings and (name in VALUE_COLUMNS or name in labels or meaning != SKIP)
        values = {name, meaning} & {*VALUE_COLUMNS, *ERROR_COLUMNS}
        another_value = meaning != SKIP and values and not {name, meaning} <= _MONOPOLES
        if elsewhere or another_value:
            raise ValueError(f"its header names the columns {', '.join(labels)}, not {', '.join(names)}")
    return names


def _refuse_shorter_header(header: Sequence[str], width: int) -> None:
    """Refuse a line of names that is shorter than the rows, since it is then unknown which columns it leaves out."""
    for labels in map(labels_in, header):
        if 1 < len(labels) < width and all(_spelling(label) in _MEANINGS for label in labels):
            raise ValueError(f"its header names {len(labels)} columns, but it has {width}; name them all in 'columns'")


def _are_bao(names: Sequence[str] | None) -> bool:
    """Say whether `names` are BAO parameters, whose few values may stand in a row or in a column."""
    return any(VALUE_COLUMNS[name][0] == "bao" for name in names or () if name in VALUE_COLUMNS)


def array_columns(table: Array, labels: Sequence[str], names: Sequence[str] | None) -> Record:
    """Return the named columns of an array of shape (bins, columns), whose own `labels` may be empty."""
    if _are_bao(names) and table.shape[1] == 1:
        table = table.T
    height, width = table.shape
    if names and height == len(names) < width and (table[0, 1:] > table[0, :-1]).all():
        raise ValueError(f"has {height} rows of {width} values, but needs a row for each bin; is it transposed?")
    names = _column_names(labels, names, width)
    return {name: column for name, column in zip(names, table.T, strict=False) if name != SKIP}


def with_header(columns: Record, text: str) -> Record:
    """Return `columns` with what the header of `text` states, and without any shot noise that it says is left in."""
    stated = read_measurement_header(text)
    monopole = next((name for name in _NOISY if name in columns), None)
    if monopole is None or not says_noise_is_left_in(header_lines(text)):
        return columns | stated
    if stated["shot_noise"] is None:
        raise ValueError(
            f"its header says that {monopole} holds its shot noise: take that off, or add a line '# shot_noise = VALUE'"
        )
    return columns | stated | {monopole: columns[monopole] - stated["shot_noise"]}


def read(path: Origin, names: Sequence[str] | None = None) -> Record:
    if not (text := text_of(path)):
        return array_columns(read_table(path), path.names if isinstance(path, InputArray) else (), names)
    lines = text.split("\n")
    first = first_row(lines)
    width = table_width(lines, first)
    if _are_bao(names) and width == 1:
        return array_columns(parse_table(text), (), names) | read_measurement_header(text)
    labels, units = find_labels(lines[:first], width)
    if names and len(names) < width and not labels:
        _refuse_shorter_header(lines[:first], width)
    for unit in units:
        if "mpc" in unit.lower() and "h" not in unit.lower():
            raise ValueError(f"its header gives the unit {unit}; convert it to h/Mpc, Mpc/h and (Mpc/h)³")
    indices = {name: index for index, name in enumerate(_column_names(labels, names, width)) if name != SKIP}
    table = parse_table(text, list(indices.values()))
    return with_header(dict(zip(indices, table.T, strict=True)), text)
