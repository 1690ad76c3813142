"""Spectra and correlation functions measured elsewhere."""

from pathlib import Path

from hpclss.config.inputs import SKIP
from hpclss.core import Measurement
from hpclss.formats.binning import from_columns
from hpclss.formats.files import reading
from hpclss.formats.table import read_table


def read_measurement(
    path: Path, format: str | None = None, columns: tuple[str, ...] | None = None, bin_width: float | None = None
) -> Measurement:
    """One file's measurement, in bins of `bin_width` if that is given."""
    with reading(path):
        table = read_table(path)
        if columns is None or len(columns) != table.shape[1]:
            raise ValueError(f"has {table.shape[1]} columns: name each in 'columns', or skip it with {SKIP}")
        return from_columns(dict(zip(columns, table.T, strict=True)), bin_width)
