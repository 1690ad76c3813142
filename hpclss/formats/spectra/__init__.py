"""Spectra and correlation functions measured elsewhere.

A format is one module, named in `FORMATS`, with two functions. `recognises(head)` judges a file's first bytes.
`read(path)` returns `PairCounts`, or the file's columns under the names that parameter files use. Beside them it
puts what the file says of the `shot_noise` taken off P0, the number of `mocks`, the box's `volume` and `z`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hpclss.core import Measurement, Record, Statistic
from hpclss.errors import InputError
from hpclss.formats.arrays import InputArray, Origin
from hpclss.formats.binning import from_columns, take
from hpclss.formats.exported import read_mock_columns_header
from hpclss.formats.files import choose_format, head_of, is_hdf5, reading
from hpclss.formats.layout import ERROR_COLUMNS, HAVE_MULTIPOLES, VALUE_COLUMNS, Layout
from hpclss.formats.pair_counts import PairCounts, multipole_columns
from hpclss.formats.spectra import lsstypes, table
from hpclss.formats.table import parse_table, read_table, text_of

FORMATS = ("pycorr", "pypower", "powspec", "nbodykit", "lsstypes", "table")


def _measurement(columns: Mapping[str, Any] | PairCounts, layout: Layout) -> Measurement:
    if isinstance(columns, PairCounts):
        columns = multipole_columns(columns, layout.bin_width)
    measurement = from_columns(columns, layout.bin_width)
    if layout.poisson is not None:
        if measurement.observable != "bispectrum":
            raise ValueError("'poisson' is for a bispectrum. A power spectrum must be free of shot noise")
        if measurement.poisson not in (None, layout.poisson):
            raise ValueError(f"its header says poisson = {measurement.poisson:d}, but 'poisson' is the opposite")
        measurement = replace(measurement, poisson=layout.poisson)
    if measurement.observable == "bispectrum" and measurement.poisson is None:
        raise ValueError("say whether it still holds its Poisson noise, by 'poisson: true' or 'poisson: false'")
    if layout.observable in (None, measurement.observable):
        return measurement
    if layout.observable == "bao":
        raise ValueError("holds no BAO parameters; in a table, name them in 'columns', such as [qpar, qper]")
    if measurement.observable != "multipoles" or 0 not in measurement.ells or layout.observable in HAVE_MULTIPOLES:
        raise ValueError(f"holds no monopole of a power spectrum to take as {layout.observable}")
    monopole = take(measurement, (0,), np.arange(len(measurement.bins)))
    return replace(monopole, observable=cast(Statistic, layout.observable))


def read_measurement(origin: Origin, layout: Layout) -> Measurement:
    """Read the measurement in one file or array. Naming its `columns` makes a file a plain table, whoever wrote it."""
    with reading(origin):
        if layout.columns or isinstance(origin, InputArray):
            return _measurement(table.read(origin, layout.columns), layout)
        if layout.observable == "bao" and is_hdf5(head_of(origin)):
            return _measurement(lsstypes.read_bao(origin), layout)
        return _measurement(choose_format(__name__, FORMATS, origin, layout.format).read(origin), layout)


def read_mock_array(array: InputArray, layout: Layout) -> list[Measurement]:
    """Return the measurements in an array of shape (mocks, bins, columns)."""
    with reading(array):
        if array.values.ndim != 3:
            raise ValueError("a suite's array needs the shape (mocks, bins, columns)")
        return [_measurement(table.array_columns(mock, array.names, layout.columns), layout) for mock in array.values]


def read_mock_columns(origins: Mapping[str, Origin], layout: Layout) -> list[Measurement]:
    """Read measurements from one table a quantity (k, P0, ...), with a row for each bin and a column for each mock."""
    tables = {}
    stated: Record = {}
    for name, origin in origins.items():
        with reading(origin):
            text = text_of(origin)
            if (held := read_mock_columns_header(text)) not in (None, name):
                raise ValueError(f"its header says that it holds {held}, not {name}")
            tables[name] = parse_table(text) if text else read_table(origin)
            if text and name in VALUE_COLUMNS:
                read = table.with_header({name: tables[name]}, text)
                tables[name] = read[name]
                stated = {key: read[key] for key in ("z", "shot_noise") if read[key] is not None} | stated
    widest = max(tables, key=lambda name: tables[name].shape[1])
    bins, mocks = tables[widest].shape
    for name, values in tables.items():
        if values.shape != (bins, mocks) and (values.shape != (bins, 1) or name in VALUE_COLUMNS):
            shape = "{} rows and {} columns".format(*values.shape)
            raise InputError(f"{origins[name]}: has {shape}, where {origins[widest]} has {bins} bins of {mocks} mocks")
        tables[name] = np.broadcast_to(values, (bins, mocks))
    of_bins = (origin for name, origin in origins.items() if name not in (*VALUE_COLUMNS, *ERROR_COLUMNS))
    with reading(next(of_bins, origins[widest])):
        return [
            _measurement({name: tables[name][:, mock] for name in tables} | stated, layout) for mock in range(mocks)
        ]
