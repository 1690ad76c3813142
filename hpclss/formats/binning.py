"""From the named columns of a file to a Measurement: finding its bins, merging them, and choosing among them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hpclss.core import Array, Measurement
from hpclss.formats.layout import VALUE_COLUMNS, bin_columns
from hpclss.formats.triangles import matching_triangles, triangle_bins

NOMINAL_BIN = np.array([[0.0, 1.0]])  # of values that have no scale, as BAO parameters have none
TOLERANCE = 1e-3  # of a bin's width: edges closer than this are one edge, rounded differently
_SMALLEST_OFFSET = 0.02  # of a bin's width: the least shift of the edges that mode-averaged wavenumbers reveal
_LATTICE_OFFSET = 0.6  # over n, the most by which a box's few modes move the mean of its nth bin, in widths


def from_columns(columns: Mapping[str, Any], bin_width: float | None) -> Measurement:
    """Make a measurement in bins of `bin_width`, or in the file's own.

    `columns` has the names that parameter files use, and any of `shot_noise`, `mocks`, `volume`, `z` and `poisson`.
    """
    value_names = [name for name in VALUE_COLUMNS if name in columns]
    if not value_names:
        raise ValueError("holds none of the multipoles 0, 2 and 4")
    observable = VALUE_COLUMNS[value_names[0]][0]
    if observable == "bao":  # these have no usual order, so a covariance follows that of the columns
        value_names = [name for name in columns if name in value_names]
    ells = tuple(VALUE_COLUMNS[name][1] for name in value_names)
    poles = np.array([columns[name] for name in value_names], float)
    errors = None
    if any(f"sigma_{name}" in columns for name in value_names):
        unknown = np.full(poles.shape[1], np.nan)
        errors = np.array([columns.get(f"sigma_{name}", unknown) for name in value_names], float)

    shot_noise = float(columns.get("shot_noise") or 0)
    facts = {name: columns.get(name) for name in ("mocks", "volume", "z", "poisson")}
    if observable == "bao":
        if poles.shape[1] != 1:
            raise ValueError(f"has {poles.shape[1]} rows, but must have one value for each of {', '.join(value_names)}")
        return Measurement(observable, ells, NOMINAL_BIN, NOMINAL_BIN.mean(axis=1), poles, None, 0.0, errors, **facts)
    if observable == "bispectrum":
        bins, sides = triangle_bins(columns, bin_width, isotropic=ells == (0,))
        counts = np.array(columns["triangles"], float) if "triangles" in columns else None
        return Measurement(observable, ells, bins, sides, poles, counts, shot_noise, errors, **facts)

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

    measurement = Measurement(observable, ells, bins, scale, poles, modes, shot_noise, errors, **facts)
    return rebin(measurement, bin_width) if bin_width else measurement


def _check_increasing(values: Array, name: str) -> None:
    good = np.isfinite(values) & (values >= 0) & np.append(True, values[1:] > values[:-1])
    if not good.all():
        row = good.argmin()
        raise ValueError(f"{name} must be positive and increase down the rows, but is {values[row]:g} in row {row + 1}")


def bins_of_midpoints(midpoints: Array, name: str) -> Array:
    """Return the evenly or logarithmically spaced bins, shape (n, 2), whose edges have the means `midpoints`."""
    _check_increasing(midpoints, name)
    if len(midpoints) > 2 and midpoints[0] > 0:
        ratios = midpoints[1:] / midpoints[:-1]
        if np.ptp(ratios) < 1e-6 * (ratios.mean() - 1):
            return 2 * midpoints[:, None] / (1 + ratios.mean()) * np.array([1, ratios.mean()])
    return bins_around(midpoints, None, name)


def bins_around(scale: Array, bin_width: float | None, name: str) -> Array:
    """Return the bin of each row of a table that has no edges, shape (n, 2).

    Evenly spaced values are the bins' centres. Any others are means over bins whose edges are multiples of
    `bin_width`, or of the fraction of it by which the rows are apart.
    """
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

    from_centre = position - index - 0.5
    from_mean = position - 0.75 * ((index + 1) ** 4 - index**4) / ((index + 1) ** 3 - index**3)  # of a shell
    evenly_spaced = steps.size and np.ptp(from_centre) < 2 * TOLERANCE
    if evenly_spaced and min(np.abs(from_centre).max(), np.abs(from_mean).max()) > 2 * TOLERANCE:
        if position[0] < 0.5:
            raise ValueError(f"the bin about {name} = {scale[0]:g} would start below 0: give columns of the edges")
        return scale[:, None] + width * np.array([-0.5, 0.5])

    last = slice(len(scale) // 2, None)  # these bins have the most modes
    offset = np.median(from_mean[last])
    scatter = np.std(np.diff(from_mean[last])) / np.sqrt(len(scale) / 2) if len(scale) > 4 else np.inf
    if abs(offset) > _SMALLEST_OFFSET + _LATTICE_OFFSET / np.median(position[last]) + 2 * scatter:
        raise ValueError(
            f"{name} lies {offset * width:+.2g} from the means of bins whose edges are multiples of {width:g}. Is "
            "bin_width exact? If the bins start elsewhere, give the columns of their edges"
        )
    return width * np.column_stack([index, index + 1])


def merge_bins(bins: Array, bin_width: float) -> tuple[Array, Callable[[Array], Array]]:
    """Return the whole bins of `bin_width` that `bins` fill, and a function that adds values up into them.

    Edges are multiples of `bin_width` from 0, or from the first edge where the bins do not fit those.
    """
    lower, upper = bins.T
    for origin in (0.0, lower[0]):
        index = np.floor((lower - origin) / bin_width + TOLERANCE).astype(int)
        if np.all((upper - origin) / bin_width < index + 1 + TOLERANCE):
            break
    else:
        raise ValueError(f"bins of {np.median(upper - lower):.4g} cannot be merged into a bin_width of {bin_width:g}")
    multiples, index = np.unique(index, return_inverse=True)
    whole = np.bincount(index, upper - lower) > (1 - TOLERANCE) * bin_width
    if not whole.any():
        raise ValueError(f"the bins do not fill one bin_width of {bin_width:g}")
    merged = origin + bin_width * np.column_stack([multiples, multiples + 1])
    return merged[whole], lambda values: np.bincount(index, values)[whole]


def rebin(measurement: Measurement, bin_width: float) -> Measurement:
    """Merge bins, weighted by their modes or pairs, into as many whole bins of `bin_width` as they fill.

    A correlation function without pair counts is weighted by the volume of each shell. Errors add in quadrature.
    """
    lower, upper = measurement.bins.T
    if np.all(np.abs(upper - lower - bin_width) < TOLERANCE * bin_width):
        return measurement
    bins, add_up = merge_bins(measurement.bins, bin_width)
    if measurement.modes is None and measurement.observable != "xi":
        raise ValueError(f"merging bins of {np.median(upper - lower):.4g} into {bin_width:g} needs a column of modes")
    weights = upper**3 - lower**3 if measurement.modes is None else measurement.modes
    total = add_up(weights)
    divisor = np.where(total > 0, total, np.nan)

    def weighted(values: Array) -> Array:
        return weights * np.where(weights > 0, values, 0)  # an empty bin holds NaN

    scale = np.where(total > 0, add_up(weighted(measurement.scale)) / divisor, bins.mean(axis=1))
    poles = np.array([add_up(weighted(pole)) / divisor for pole in measurement.poles])
    modes = None if measurement.modes is None else total
    errors = None
    if measurement.errors is not None:
        errors = np.array([np.sqrt(add_up(weighted(sigma) ** 2)) / divisor for sigma in measurement.errors])
    return replace(measurement, bins=bins, scale=scale, poles=poles, modes=modes, errors=errors)


def take(measurement: Measurement, ells: tuple[int, ...], rows: Array) -> Measurement:
    """Return the multipoles `ells` of a measurement in its bins `rows`."""
    multipoles = [measurement.ells.index(ell) for ell in ells]
    return replace(
        measurement,
        ells=ells,
        bins=measurement.bins[rows],
        scale=measurement.scale[rows],
        poles=measurement.poles[multipoles][:, rows],
        modes=None if measurement.modes is None else measurement.modes[rows],
        errors=None if measurement.errors is None else measurement.errors[multipoles][:, rows],
    )


def rows_inside(bins: Array, limits: tuple[float, float]) -> Array:
    """Return the indices of the bins whose centres lie inside `limits`, ends included; for triangles, all three."""
    centres = bins.mean(axis=-1)
    slack = TOLERANCE * (bins[..., 1] - bins[..., 0])
    inside = (centres >= limits[0] - slack) & (centres <= limits[1] + slack)
    return np.flatnonzero(inside.reshape(len(bins), -1).all(axis=1))


def rows_of(bins: Array, wanted: Array) -> Array:
    """Return the index in `bins` of each bin of `wanted`."""
    if wanted.ndim == 3:
        return matching_triangles(bins, wanted)
    slack = TOLERANCE * (wanted[:, 1] - wanted[:, 0])
    rows = np.searchsorted(bins[:, 0], wanted[:, 0] - slack).clip(max=len(bins) - 1)
    matched = np.abs(bins[rows] - wanted).max(axis=1) <= slack
    if not matched.all():
        lower, upper = wanted[matched.argmin()]
        span = f"{np.median(np.diff(bins)):.4g} wide, from {bins[0, 0]:.4g} to {bins[-1, 1]:.4g}"
        raise ValueError(f"has no bin from {lower:.4g} to {upper:.4g}; its bins are {span}")
    return rows


def same_bins(one: Measurement, other: Measurement) -> bool:
    """Say whether two measurements are of one observable, in the same multipoles and bins."""
    if (one.observable, one.ells, one.bins.shape) != (other.observable, other.ells, other.bins.shape):
        return False
    return bool(np.all(np.abs(one.bins - other.bins) <= TOLERANCE * np.diff(one.bins)))
