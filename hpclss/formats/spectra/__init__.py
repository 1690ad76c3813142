"""Spectra and correlation functions measured elsewhere.

A format is one module, named in `FORMATS`, with two functions. `recognises(head)` judges a file's first bytes.
`read(path)` returns its columns under the names that parameter files use, with the `shot_noise` taken off P0.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpclss.config.inputs import VALUE_COLUMNS, Layout
from hpclss.core import Measurement
from hpclss.errors import InputError
from hpclss.formats.binning import from_columns, take
from hpclss.formats.files import choose_format, reading
from hpclss.formats.spectra import table
from hpclss.formats.table import read_table

FORMATS = ("pycorr", "pypower", "powspec", "nbodykit", "lsstypes", "table")


def _measurement(columns: Mapping[str, Any], layout: Layout) -> Measurement:
    measurement = from_columns(columns, layout.bin_width)
    if layout.observable in (None, measurement.observable):
        return measurement
    if measurement.observable != "multipoles" or 0 not in measurement.ells:
        raise ValueError(f"holds no monopole of a power spectrum to take as {layout.observable}")
    return replace(take(measurement, (0,), np.arange(len(measurement.bins))), observable=layout.observable)


def read_measurement(path: Path, layout: Layout) -> Measurement:
    """The measurement in one file. Naming its `columns` makes it a plain table, whoever wrote it."""
    with reading(path):
        if layout.columns:
            return _measurement(table.read(path, layout.columns), layout)
        return _measurement(choose_format(__name__, FORMATS, path, layout.format).read(path), layout)


def read_mock_columns(paths: Mapping[str, Path], layout: Layout) -> list[Measurement]:
    """Measurements from one table a quantity (k, P0, ...), with a row for each bin and a column for each mock."""
    tables = {}
    for name, path in paths.items():
        with reading(path):
            tables[name] = read_table(path)
    widest = max(tables, key=lambda name: tables[name].shape[1])
    bins, mocks = tables[widest].shape
    for name, values in tables.items():
        if values.shape != (bins, mocks) and (values.shape != (bins, 1) or name in VALUE_COLUMNS):
            found = "{} rows and {} columns".format(*values.shape)
            raise InputError(f"{paths[name]}: has {found}, where {paths[widest]} has {bins} bins of {mocks} mocks")
        tables[name] = np.broadcast_to(values, (bins, mocks))
    with reading(next(path for name, path in paths.items() if name not in VALUE_COLUMNS)):
        return [_measurement({name: tables[name][:, mock] for name in tables}, layout) for mock in range(mocks)]
