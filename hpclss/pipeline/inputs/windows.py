"""A tracer's survey window, read and cut to the fitted bins."""

from dataclasses import replace

import numpy as np

from hpclss.config.inputs import WindowSource
from hpclss.core import Array, Measurement
from hpclss.errors import InputError
from hpclss.formats.binning import rows_of
from hpclss.formats.files import reading
from hpclss.formats.rows import Rows, locate, total_size, with_indices
from hpclss.formats.table import read_table
from hpclss.formats.window import StoredWindow, read_window_matrix
from hpclss.pipeline.inputs.sources import Cut, matrix_rows
from hpclss.theory.geometry import Bands, through_matrix
from hpclss.theory.model import K_LIMITS
from hpclss.theory.window import LARGEST_SEPARATION, windowed_bins

_MONOPOLE_RESPONSE = (0.7, 1.4)  # to a constant spectrum: 1, but for what the window moves out of the theory's range
_MULTIPOLE_RESPONSE = (0.55, 1.8)  # the window's own multipoles add to these
_NEGLIGIBLE = 1e-3


def _from_multipoles(source: WindowSource, data: Measurement) -> Bands:
    assert source.multipoles
    with reading(source.multipoles):
        table = np.asarray_chkfinite(read_table(source.multipoles)).T
        r = np.geomspace(*source.r_span, table.shape[1]) if source.r_span else table[0]
        window = (table if source.r_span else table[1:])[:5]  # those above W8 mix no multipoles up to ℓ = 4
        if not (len(window) and r[0] >= 0 and np.all(np.diff(r) > 0) and 100 <= r[-1] <= LARGEST_SEPARATION):
            raise ValueError(
                f"expected increasing separations that end between 100 and {LARGEST_SEPARATION:g} Mpc/h, "
                "then W0, W2, …; give 'r_span' for a file without separations"
            )
        nearby = np.interp([10, 5, 2], r, window[0])  # a patchy footprint's W0 has fallen by 10 Mpc/h
        if nearby[0] > _MONOPOLE_RESPONSE[1] or nearby[0] < 0.5 or nearby.max() < _MONOPOLE_RESPONSE[0]:
            raise ValueError(f"W0 is {nearby[0]:.3g} at 10 Mpc/h; normalised as the data are, it is near 1 there")
    return windowed_bins(data.bins, data.ells, r, window)


def _theory_columns(stored: StoredWindow, k: Array | None) -> tuple[Rows, ...]:
    """Return what a window's columns are: what its file says, or else P0, P2 and P4 at the wavenumbers `k`."""
    if stored.theory:
        own = stored.theory[0].scale
        if k is not None and own is not None and (k.shape != own.shape or not np.allclose(k, own, rtol=1e-3)):
            raise ValueError("has its own wavenumbers for the theory, and those of 'k' differ; remove 'k'")
        return stored.theory
    if k is None:
        raise ValueError("give 'k', the file of the wavenumbers at which the matrix takes the theory")
    count = max(1, stored.matrix.shape[1] // len(k))
    return tuple(Rows(len(k), "multipoles", ell, scale=k) for ell in (0, 2, 4)[:count])


def _on_fitted_values(window: StoredWindow, data: Measurement, needed: Array) -> tuple[Array, Array]:
    """Return the theory's wavenumbers, and the matrix with shape (data's multipoles, bins, 3, wavenumbers)."""
    if any(rows.block > 1 for rows in (*window.observed, *window.theory)):
        raise ValueError("spans several spectra; save the window of the one to fit in a file of its own")
    fitted = np.asarray_chkfinite(window.matrix[locate(window.observed, data, needed=needed)])
    fitted[~needed] = 0
    k = next((columns.scale for columns in window.theory if columns.observable), None)
    if k is None or not (k.min() >= 0 and k.max() <= K_LIMITS[1]):
        raise ValueError(f"the theory's wavenumbers must lie between 0 and {K_LIMITS[1]} h/Mpc")
    matrix = np.zeros((*data.poles.shape, 3, len(k)))
    unused = {0, 2, 4}
    for columns, indices in with_indices(window.theory):
        if columns.observable is None:
            is_template = all(rows.label != columns.label for rows in window.observed)  # the covariance takes those
            if not is_template and fitted[..., indices].any():
                raise ValueError(f"mixes {columns.label} into the power spectrum")
        elif (
            columns.observable == "multipoles"
            and columns.ell in unused
            and np.array_equal(k, np.asarray(columns.scale))
        ):
            matrix[:, :, columns.ell // 2] = fitted[..., indices]
            unused.remove(columns.ell)
        else:
            raise ValueError("the theory must be P0, P2 and P4 on one set of wavenumbers")
    return k, matrix


def _looks_transposed(window: StoredWindow) -> bool:
    """Say whether a square matrix behaves as a window's transpose does.

    Multipole ℓ of the data takes 2ℓ + 1 times as much from the true P0 as P0 takes from it. Where they do not mix,
    a window still keeps a constant spectrum constant, so its rows have equal sums, and its columns in general do not.
    """
    rows = {each.ell: indices for each, indices in with_indices(window.observed)}
    columns = {each.ell: indices for each, indices in with_indices(window.theory)}
    if 0 not in rows or list(rows) != list(columns) or any(len(rows[ell]) != len(columns[ell]) for ell in rows):
        return False

    def part(observed: int, true: int) -> Array:
        return np.nan_to_num(window.matrix[np.ix_(rows[observed], columns[true])])

    monopole = part(0, 0)
    floor = _NEGLIGIBLE * np.abs(monopole).sum()
    out_of_monopole = sum(np.abs(part(ell, 0)).sum() for ell in rows if ell)
    into_monopole = sum(np.abs(part(0, ell)).sum() for ell in rows if ell)
    if max(into_monopole, out_of_monopole) > 2 * min(into_monopole, out_of_monopole) + floor:
        return into_monopole > out_of_monopole
    complete = slice(max(2, 3 * len(monopole) // 4))  # the last rows lose what lies beyond the theory's range
    row_sums = monopole.sum(axis=1)[complete]
    column_sums = monopole.sum(axis=0)[complete]
    return bool(np.std(row_sums) > 5 * np.std(column_sums) + _NEGLIGIBLE * np.abs(row_sums).mean())


def _check_response(k: Array, matrix: Array, data: Measurement, needed: Array) -> None:
    """Require each fitted multipole to be a weighted mean of the true one, taken about each bin's own wavenumber."""
    order = np.argsort(k)
    for ell, rows, wanted in zip(data.ells, matrix, needed, strict=True):
        bins = data.bins[wanted]
        centres = bins.mean(axis=1)
        weights = rows[wanted][:, ell // 2, order]
        response = np.median(weights.sum(axis=1))
        lowest, highest = _MULTIPOLE_RESPONSE if ell else _MONOPOLE_RESPONSE
        if not lowest < response < highest:
            raise ValueError(
                f"turns a constant P{ell} into {response:.3g} times itself, where a window leaves it nearly as it is. "
                "Is it normalised as the data are, with the steps in k included, and its columns P0, then P2, then P4?"
            )
        cumulative = np.abs(weights).cumsum(axis=1)
        lower, middle, upper = (
            k[order][(cumulative >= share * cumulative[:, -1:]).argmax(axis=1)] for share in (0.25, 0.5, 0.75)
        )
        step = np.interp(centres, k[order][1:], np.diff(k[order])) if len(k) > 1 else 0
        allowed = 0.75 * np.maximum(np.diff(bins).ravel(), step) + (upper - lower) / 4
        if (misplaced := np.abs(middle - centres) > allowed).mean() > 0.5:
            row = np.flatnonzero(misplaced)[-1]
            raise ValueError(
                f"its row for P{ell} at k = {centres[row]:.4g} takes the theory near k = {middle[row]:.4g}. Are its "
                "rows the data's bins, and the theory's wavenumbers its own, in h/Mpc?"
            )


def _from_matrix(source: WindowSource, whole: Measurement, data: Measurement, wanted: Array) -> Bands:
    assert source.matrix
    k = None
    if source.k:
        with reading(source.k):
            table = read_table(source.k)
        k = table[0] if len(table) == 1 else table[:, 0]
    stored = read_window_matrix(source.matrix)
    with reading(source.matrix):
        window = StoredWindow(stored.matrix, matrix_rows(stored.observed, source, whole), _theory_columns(stored, k))
        height, width = window.matrix.shape
        needed = total_size(window.observed), total_size(window.theory)
        if (height, width) != needed:
            hint = "; is it transposed?" if width == needed[0] else ""
            raise ValueError(
                f"wrong size: the matrix is {height}×{width}, but the data need {needed[0]} rows, and each multipole "
                f"of the theory {window.theory[0].size} columns{hint}"
            )
        if not stored.observed and _looks_transposed(window):
            raise ValueError(
                "looks transposed: it needs a row for each observed value and a column for each of the theory's "
                "(pypower's `value` is the other way round)"
            )
        k, matrix = _on_fitted_values(window, data, wanted)
        _check_response(k, matrix, data, wanted)
    return through_matrix(k.clip(min=K_LIMITS[0]), matrix)


def read_window(source: WindowSource, whole: Measurement, data: Measurement, needed: Array | None = None) -> Bands:
    """Return how the true spectrum appears in `data`, a part of `whole`. A matrix must have its `needed` rows."""
    if source.multipoles:
        return _from_multipoles(source, data)
    return _from_matrix(source, whole, data, np.ones(data.poles.shape, bool) if needed is None else needed)


def _from_suite(bands: Bands, whole: Measurement, data: Measurement) -> Bands:
    """Return the part for `data` of a measured window, which has all the multipoles and bins of `whole`."""
    assert bands.matrix is not None
    if bands.k.max() > K_LIMITS[1]:
        raise InputError(f"the window takes the theory beyond {K_LIMITS[1]} h/Mpc; lower the suite's k_max")
    rows = np.ix_([whole.ells.index(ell) for ell in data.ells], rows_of(whole.bins, data.bins))
    return replace(bands, matrix=bands.matrix[rows])


def fitted_window(source: WindowSource | Bands, cut: Cut) -> Bands:
    """Return how the true spectrum appears in the fitted bins: in their multipoles, or if combined in all three."""
    if cut.like.observable not in ("multipoles", "combination"):
        raise ValueError("a window applies to power-spectrum multipoles alone")
    data, needed, _ = cut.ingredients()
    whole = cut.whole if cut.whole.observable == "multipoles" else replace(data, bins=cut.whole.bins)
    bands = _from_suite(source, whole, data) if isinstance(source, Bands) else read_window(source, whole, data, needed)
    if not cut.combine:
        return bands
    assert bands.matrix is not None
    matrix = np.zeros((3, *bands.matrix.shape[1:]))
    matrix[np.array(data.ells) // 2] = bands.matrix
    return replace(bands, matrix=matrix)
