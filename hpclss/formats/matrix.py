"""Covariance matrices in files."""

from pathlib import Path

import numpy as np

from hpclss.core import Array
from hpclss.formats.files import HDF5_MAGIC, head_of, reading
from hpclss.formats.spectra import lsstypes
from hpclss.formats.table import read_table


def read_covariance(path: Path, multipoles: int, bins: int, block: int | None = None) -> Array:
    """A matrix over `multipoles` times `bins` values: the whole file, or its diagonal `block`, counted from 1."""
    with reading(path):
        matrix = lsstypes.read_matrix(path) if head_of(path).startswith(HDF5_MAGIC) else read_table(path)
        (rows, columns), size = matrix.shape, multipoles * bins
        if rows != columns:
            raise ValueError(f"a covariance must be square, but this has {rows} rows and {columns} columns")
        blocks, remainder = divmod(rows, size)
        if remainder or (block is None and blocks != 1):
            fix = "give 'block' for a joint file, or 'ells' or 'range' where it holds others than the data"
            raise ValueError(
                f"wrong size: the covariance is {rows}×{rows}, but {multipoles} multipoles in {bins} bins need "
                f"{size}×{size}; {fix}"
            )
        if block is not None and block > blocks:
            raise ValueError(f"there is no block {block}: it holds {blocks} of {size}×{size}, counted from 1")
        inside = np.arange(size) + size * ((block or 1) - 1)
        return matrix[np.ix_(inside, inside)]
