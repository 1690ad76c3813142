"""A tracer's survey window, read and cut to the fitted bins."""

import numpy as np

from hpclss.config.inputs import WindowSource
from hpclss.core import Array, Measurement
from hpclss.formats.binning import rows_inside
from hpclss.formats.files import HDF5_MAGIC, head_of, reading
from hpclss.formats.table import read_table
from hpclss.formats.window import Axis, read_lsstypes_window
from hpclss.theory.geometry import Bands, through_matrix
from hpclss.theory.model import K_LIMITS
from hpclss.theory.window import LARGEST_SEPARATION, windowed_bins


def _from_multipoles(source: WindowSource, data: Measurement) -> Bands:
    assert source.multipoles
    with reading(source.multipoles):
        table = np.asarray_chkfinite(read_table(source.multipoles)).T
        r, window = (np.geomspace(*source.r_span, table.shape[1]), table) if source.r_span else (table[0], table[1:])
        if not (1 <= len(window) <= 5 and r[0] >= 0 and np.all(np.diff(r) > 0) and 100 <= r[-1] <= LARGEST_SEPARATION):
            raise ValueError(
                f"expected increasing separations that end between 100 and {LARGEST_SEPARATION:g} Mpc/h, "
                "then W0, W2, …; give 'r_span' for a file without separations"
            )
        if not 0.5 < (origin := np.interp(10, r, window[0])) < 2:
            raise ValueError(f"W0 is {origin:.3g} at 10 Mpc/h; normalised as the data are, it is near 1 there")
    return windowed_bins(data.bins, data.ells, r, window)


def _fitted_rows(axis: Axis, data: Measurement) -> Array:
    """For each fitted value, the one row whose multipole is its own and whose wavenumber lies in its bin."""
    ell, k = np.concatenate([np.full(len(k), ell) for ell, k in axis]), np.concatenate([k for _, k in axis])
    inside = (k >= data.bins[:, :1]) & (k < data.bins[:, 1:])
    matches = (np.array(data.ells)[:, None, None] == ell) & inside
    if (wrong := np.argwhere(matches.sum(axis=-1) != 1)).size:
        multipole, row = wrong[0]
        raise ValueError(
            f"has no single row for P{data.ells[multipole]} from {data.bins[row, 0]:.4g} to {data.bins[row, 1]:.4g}"
        )
    return matches.argmax(axis=-1)


def _from_matrix(source: WindowSource, whole: Measurement, data: Measurement) -> Bands:
    assert source.matrix
    k = None
    if source.k:
        with reading(source.k):
            table = read_table(source.k)
        k = table[0] if len(table) == 1 else table[:, 0]
    with reading(source.matrix):
        if head_of(source.matrix).startswith(HDF5_MAGIC):
            matrix, rows, columns = read_lsstypes_window(source.matrix)
        elif k is None:
            raise ValueError("give 'k', the file of the wavenumbers at which the matrix takes the theory")
        else:
            bins = whole.bins[rows_inside(whole.bins, source.range)] if source.range else whole.bins
            matrix, rows = read_table(source.matrix), [(ell, bins.mean(axis=1)) for ell in source.ells or whole.ells]
            columns = [(ell, k) for ell in (0, 2, 4)[: max(1, matrix.shape[1] // len(k))]]
        if matrix.shape != (expected := tuple(sum(len(k) for _, k in axis) for axis in (rows, columns))):
            raise ValueError(
                f"wrong size: the matrix is {matrix.shape[0]}×{matrix.shape[1]}, but the data's rows and the theory's "
                f"columns need {expected[0]}×{expected[1]}"
            )
        k = columns[0][1]
        if any(ell not in (0, 2, 4) or not np.array_equal(k, own) for ell, own in columns):
            raise ValueError("the theory must be P0, P2 and P4 on one set of wavenumbers")
        if not (k.min() >= 0 and k.max() <= K_LIMITS[1]):
            raise ValueError(f"the theory's wavenumbers must lie between 0 and {K_LIMITS[1]} h/Mpc")
        cut = np.zeros((*data.poles.shape, 3, len(k)))
        fitted = np.asarray_chkfinite(matrix[_fitted_rows(rows, data)])
        cut[:, :, [ell // 2 for ell, _ in columns]] = fitted.reshape(*data.poles.shape, len(columns), len(k))
    return through_matrix(k.clip(min=K_LIMITS[0]), cut)


def read_window(source: WindowSource, whole: Measurement, data: Measurement) -> Bands:
    """How the true spectrum appears in `data`, the fitted part of `whole`."""
    if data.observable != "multipoles":
        raise ValueError("a window applies to power-spectrum multipoles alone")
    return _from_multipoles(source, data) if source.multipoles else _from_matrix(source, whole, data)
