"""The text files that hpclss writes for users, and what their headers say when they are read back."""

import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpclss.core import Array, Measurement, Record
from hpclss.formats.files import head_of, reading
from hpclss.formats.layout import TRIANGLE_COLUMNS, VALUE_COLUMNS, bin_columns, value_name
from hpclss.formats.rows import Rows
from hpclss.formats.statements import (
    mocks_in_covariance,
    mocks_in_mean,
    remark_on_mocks,
    stated_redshift,
    stated_shot_noise,
)
from hpclss.formats.table import header_lines, header_number, header_numbers

_EXACT = "taken as exact"
_MOCK_COLUMNS = "a row for each bin of mean.txt, and a column for each mock"
_NAME = "|".join(VALUE_COLUMNS)


def value_names(measurement: Measurement) -> list[str]:
    """Return the column name of each of a measurement's multipoles."""
    return [value_name(measurement.observable, ell) for ell in measurement.ells]


def _text(table: Array, header: Sequence[str]) -> bytes:
    buffer = io.BytesIO()
    np.savetxt(buffer, table, fmt="%.17g", header="\n".join(header), encoding="utf-8")
    return buffer.getvalue()


def _known(**numbers: float | None) -> list[str]:
    """Return a header line for each number that is known."""
    return [f"{name} = {float(number)!r}" for name, number in numbers.items() if number is not None]


def _bin_table(measurement: Measurement) -> dict[str, Array]:
    """Return the columns that describe the bins, by name."""
    if measurement.observable == "bao":
        return {}
    count = len(measurement.bins)
    columns = [*measurement.scale.reshape(count, -1).T, *measurement.bins.reshape(count, -1).T]
    if measurement.modes is not None:
        columns.append(measurement.modes)
    names = TRIANGLE_COLUMNS if measurement.observable == "bispectrum" else bin_columns(measurement.observable)
    return dict(zip(names, columns, strict=False))


def measurement_text(measurement: Measurement, **cosmologies: Record | None) -> bytes:
    """Return a measurement as a table that `file:` reads back whole, with no further settings.

    `cosmologies` are header lines for `stated_cosmology`: the `cosmology` of boxes, or that of the `distances` alone.
    """
    about_bins = _bin_table(measurement)
    names = [*about_bins, *value_names(measurement)]
    columns = [*about_bins.values(), *measurement.poles]
    if measurement.errors is not None:
        names += [f"sigma_{name}" for name in value_names(measurement)]
        columns += list(measurement.errors)
    title = f"mean of {measurement.mocks} mocks" if measurement.mocks else "the fitted data"
    facts = _known(shot_noise=measurement.shot_noise, box_volume=measurement.volume, redshift=measurement.z)
    facts += [f"{label} = {json.dumps(values)}" for label, values in cosmologies.items() if values]
    if measurement.poisson is not None:
        facts.append(f"poisson = {measurement.poisson:d}")
    return _text(np.column_stack(columns), [title, *facts, " ".join(names)])


def read_measurement_header(text: str) -> Record:
    """Return the `shot_noise`, `mocks`, `volume`, `z` and `poisson` in a table's header, or None for each missing."""
    header = header_lines(text)
    poisson = header_number(text, r"poisson\s*=")
    return {
        "poisson": None if poisson is None else bool(poisson),
        "shot_noise": stated_shot_noise(header),
        "mocks": mocks_in_mean(header),
        "volume": header_number(text, r"box_volume\s*="),
        "z": stated_redshift(header),
    }


def stated_cosmology(path: Path, label: str) -> Record | None:
    """Return the parameters that the header of a table of ours gives under `label`, or None if it gives none."""
    with reading(path):
        match = re.search(rb"^# %b = (\{.*\})" % label.encode(), head_of(path), re.MULTILINE)
        return json.loads(match[1]) if match else None


def mock_columns_text(mocks: Sequence[Measurement], name: str) -> bytes:
    """Return the multipole `name` of `mocks` as a table with a row for each bin and a column for each mock."""
    row = value_names(mocks[0]).index(name)
    return _text(np.column_stack([mock.poles[row] for mock in mocks]), [f"{name}: {_MOCK_COLUMNS}"])


def read_mock_columns_header(text: str) -> str | None:
    """Return the multipole that a table from `mock_columns_text` says it holds, or None."""
    match = re.match(rf"# ({_NAME}): {_MOCK_COLUMNS}", text)
    return match[1] if match else None


def _origin(mocks: int | None) -> str:
    return f"mocks = {mocks}, with no Hartlap factor" if mocks else _EXACT


def covariance_text(matrix: Array, like: Measurement, mocks: int | None, volume: float | None = None) -> bytes:
    """Return a covariance as text, under a header that says what its rows are.

    Args:
        matrix: Every bin of the first multipole, then of the next, shape (n, n).
        like: A measurement with the matrix's observable, multipoles, bins and redshift.
        mocks: How many mocks it was estimated from, or None if it is exact.
        volume: That of the one box whose covariance it is, (Mpc/h)³, where known.
    """
    facts = [_origin(mocks), *_known(box_volume=volume, redshift=like.z)]
    names = ", then of ".join(value_names(like))
    if like.observable in ("bispectrum", "bao"):
        return _text(matrix, [f"every row of the data's table of {names}", *facts])
    _, lower, upper, _ = bin_columns(like.observable)
    header = [
        f"{len(like.bins)} bins of {names}",
        *facts,
        f"{lower} = {' '.join(map(repr, like.bins[:, 0].tolist()))}",
        f"{upper} = {' '.join(map(repr, like.bins[:, 1].tolist()))}",
    ]
    return _text(matrix, header)


def joint_covariance_text(matrix: Array, order: Sequence[str], mocks: int | None) -> bytes:
    """Return the covariance of the observables `order` as text, under a header that names them."""
    return _text(matrix, [f"order: [{', '.join(order)}]", _origin(mocks)])


def read_covariance_header(text: str) -> Record:
    """Return what a covariance's header says, as fields of `StoredCovariance`. Version 0.1 wrote no edges."""
    header = "\n".join(line for line in text.split("\n") if line.startswith("#"))
    statements = header_lines(text)
    rows = []
    if order := re.search(rf"^#\s*(\d+) bins of ((?:{_NAME})(?:, then of (?:{_NAME}))*)\s*$", header, re.MULTILINE):
        count = int(order[1])
        for name in order[2].split(", then of "):
            observable, ell = VALUE_COLUMNS[name]
            lower, upper = (header_numbers(header, rf"{edge}\s*=") for edge in bin_columns(observable)[1:3])
            if (lower or upper) and not len(lower) == len(upper) == count:
                raise ValueError(f"its header announces {count} bins, but does not give the edges of as many")
            rows.append(Rows(count, observable, ell, np.column_stack([lower, upper]) if lower else None))
    return {
        "rows": tuple(rows),
        "mocks": mocks_in_covariance(statements),
        "remark": remark_on_mocks(statements),
        "exact": f"# {_EXACT}" in header,
        "volume": header_number(header, r"box_volume\s*="),
        "z": stated_redshift(statements),
    }
