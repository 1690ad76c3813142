"""From the named columns of a file to a Measurement: finding its bins, merging them, and choosing among them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hpclss.config.inputs import VALUE_COLUMNS, bin_columns
from hpclss.core import Array, Measurement

TOLERANCE = 1e-3  # of a bin's width: edges closer than this are one edge, rounded differently


def from_columns(columns: Mapping[str, Any], bin_width: float | None) -> Measurement:
    """A measurement from columns named as in the parameter file, and any `shot_noise`, in bins of `bin_width`."""
    values = {VALUE_COLUMNS[name]: column for name, column in columns.items() if name in VALUE_COLUMNS}
    if not values:
        raise ValueError("holds none of the multipoles 0, 2 and 4")
    (observable, *_), ells = zip(*sorted(values), strict=True)
    poles = np.array([values[observable, ell] for ell in ells], float)
    names = bin_columns(observable)
    scale, lower, upper, modes = (np.array(columns[name], float) if name in columns else None for name in names)

    if lower is not None and upper is not None:
        bins = np.column_stack([lower, upper])
        _check_increasing(lower, names[1])
        if not np.all((upper > lower) & (upper <= np.append(lower[1:], np.inf) + TOLERANCE * (upper - lower))):
            raise ValueError(f"the bins from {names[1]} to {names[2]} are empty or overlap; are the columns in order?")
        scale = bins.mean(axis=1) if scale is None else np.where(np.isfinite(scale), scale, bins.mean(axis=1))
        if np.any(np.abs(scale - bins.mean(axis=1)) > upper - lower):
            raise ValueError(f"{names[0]} lies outside its bin's edges; are the columns in order?")
    else:
        assert scale is not None
        bins = bins_around(scale, bin_width, names[0])
    measurement = Measurement(observable, ells, bins, scale, poles, modes, float(columns.get("shot_noise", 0)))
    return rebin(measurement, bin_width) if bin_width else measurement


def _check_increasing(values: Array, name: str) -> None:
    good = np.isfinite(values) & (values >= 0) & np.append(True, values[1:] > values[:-1])
    if not good.all():
        row = good.argmin()
        raise ValueError(f"{name} must be positive and increase down the rows, but is {values[row]:g} in row {row + 1}")


def bins_around(scale: Array, bin_width: float | None, name: str) -> Array:
    """The bin of each row: edges are multiples of `bin_width`, or of the fraction of it that the rows are apart."""
    _check_increasing(scale, name)
    steps = np.diff(scale)
    if bin_width is None:
        if not steps.size or np.ptp(steps) > TOLERANCE * steps.mean() or scale[0] < (0.5 - TOLERANCE) * steps.mean():
            raise ValueError(f"{name} is not evenly spaced bin centres: give bin_width, or the columns of the edges")
        return scale[:, None] + steps.mean() * np.array([-0.5, 0.5])

    spacing = np.median(steps) if steps.size else bin_width
    width = bin_width / max(1, round(bin_width / spacing))
    position = scale / width
    if np.all(np.abs(position - position.round()) < TOLERANCE):
        raise ValueError(f"every {name} lies on a multiple of {width:g}, so names no bin: give columns of the edges")
    index = np.floor(position)
    if np.any(np.diff(index) == 0) or abs(spacing / width - 1) > 0.25:
        raise ValueError(f"the rows are {spacing:.4g} apart in {name}, which does not fit a bin_width of {bin_width:g}")
    return width * np.column_stack([index, index + 1])


def rebin(measurement: Measurement, bin_width: float) -> Measurement:
    """Merge bins, weighted by their modes or pairs, into as many whole bins of `bin_width` as they fill.

    Edges are multiples of `bin_width` from 0, or from the first edge where the bins do not fit those. A correlation
    function without pair counts is weighted by the volume of each shell.
    """
    lower, upper = measurement.bins.T
    if np.all(np.abs(upper - lower - bin_width) < TOLERANCE * bin_width):
        return measurement
    for origin in (0.0, lower[0]):
        index = np.floor((lower - origin) / bin_width + TOLERANCE).astype(int)
        if np.all((upper - origin) / bin_width < index + 1 + TOLERANCE):
            break
    else:
        raise ValueError(f"bins of {np.median(upper - lower):.4g} cannot be merged into a bin_width of {bin_width:g}")
    if measurement.modes is None and measurement.observable != "xi":
        raise ValueError(f"merging bins of {np.median(upper - lower):.4g} into {bin_width:g} needs a column of modes")

    weights = upper**3 - lower**3 if measurement.modes is None else measurement.modes
    merged, index = np.unique(index, return_inverse=True)
    whole = np.bincount(index, upper - lower) > (1 - TOLERANCE) * bin_width
    if not whole.any():
        raise ValueError(f"the bins do not fill one bin_width of {bin_width:g}")
    total = np.bincount(index, weights)
    bins = origin + bin_width * np.column_stack([merged, merged + 1])

    def average(values: Array) -> Array:
        sums = np.bincount(index, weights * np.where(weights > 0, values, 0))  # an empty bin holds NaN
        return sums / np.where(total > 0, total, np.nan)

    scale = np.where(total > 0, average(measurement.scale), bins.mean(axis=1))
    poles = np.array([average(pole) for pole in measurement.poles])
    modes = None if measurement.modes is None else total
    return take(replace(measurement, bins=bins, scale=scale, poles=poles, modes=modes), measurement.ells, whole)


def take(measurement: Measurement, ells: tuple[int, ...], rows: Array) -> Measurement:
    """Some multipoles in some bins."""
    poles = measurement.poles[[measurement.ells.index(ell) for ell in ells]][:, rows]
    modes = None if measurement.modes is None else measurement.modes[rows]
    bins, scale = measurement.bins[rows], measurement.scale[rows]
    return replace(measurement, ells=ells, bins=bins, scale=scale, poles=poles, modes=modes)


def rows_inside(bins: Array, limits: tuple[float, float]) -> Array:
    """The indices of the bins whose centres lie inside `limits`, ends included."""
    centres, slack = bins.mean(axis=1), TOLERANCE * (bins[:, 1] - bins[:, 0])
    return np.flatnonzero((centres >= limits[0] - slack) & (centres <= limits[1] + slack))


def rows_of(bins: Array, wanted: Array) -> Array:
    """The index in `bins` of each bin of `wanted`."""
    slack = TOLERANCE * (wanted[:, 1] - wanted[:, 0])
    rows = np.searchsorted(bins[:, 0], wanted[:, 0] - slack).clip(max=len(bins) - 1)
    found = np.abs(bins[rows] - wanted).max(axis=1) <= slack
    if not found.all():
        (lower, upper), width = wanted[found.argmin()], np.median(np.diff(bins))
        span = f"{width:.4g} wide, from {bins[0, 0]:.4g} to {bins[-1, 1]:.4g}"
        raise ValueError(f"has no bin from {lower:.4g} to {upper:.4g}; its bins are {span}")
    return rows


def same_bins(one: Measurement, other: Measurement) -> bool:
    """Whether two measurements are of one observable, in the same multipoles and bins."""
    if (one.observable, one.ells, one.bins.shape) != (other.observable, other.ells, other.bins.shape):
        return False
    return bool(np.all(np.abs(one.bins - other.bins) <= TOLERANCE * np.diff(one.bins)))
