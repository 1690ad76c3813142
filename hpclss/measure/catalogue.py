"""Checks of a box catalogue, and its move to redshift space."""

from dataclasses import replace
from typing import Literal

import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.errors import InputError

Axis = Literal["x", "y", "z"]
_SAME_CONVERSION = 0.02  # between two values of velocity_to_distance, of which one may be rounded
_MARGIN = 0.25  # of the box's side: room for redshift-space displacements that were never wrapped


def axis_index(los: str) -> int:
    """Return the column of the positions that the line of sight `los` names."""
    if los not in ("x", "y", "z"):
        raise InputError(f"the line of sight must be 'x', 'y' or 'z'; got {los!r}")
    return "xyz".index(los)


def check_catalogue(catalogue: Catalogue, box_size: float) -> Catalogue:
    """Return `catalogue` as contiguous floats, or raise InputError with what is wrong with it.

    The box may span [0, box_size) or be centred on the origin. Points up to a quarter of its side outside are accepted,
    and the estimators wrap them.
    """
    if not 0 < box_size < np.inf:
        raise InputError(f"box_size must be positive and finite; got {box_size}")
    positions = _as_floats(catalogue.positions, "positions")
    if positions.size == 0:
        raise InputError("the catalogue is empty")
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise InputError(f"positions must have shape (n, 3); got {positions.shape}")
    low, high = _finite_range(positions, "positions")
    if not any(start - _MARGIN <= low / box_size and high / box_size <= start + 1 + _MARGIN for start in (0, -0.5)):
        raise InputError(
            f"points lie far outside the box: coordinates run from {low:.6g} to {high:.6g}, and box_size is "
            f"{box_size:g} Mpc/h (starting at 0, or centred)"
        )
    velocities = _check_column(catalogue.velocities, "velocities", positions.shape)
    weights = _check_column(catalogue.weights, "weights", positions.shape[:1])
    if weights is not None and not weights.sum(dtype=float) > 0:
        raise InputError("the weights must have a positive sum")
    return replace(catalogue, positions=positions, velocities=velocities, weights=weights)


def velocity_conversion(catalogue: Catalogue, velocity_to_distance: float | None) -> float:
    """Return `velocity_to_distance` or else the catalogue's own, Mpc/h per km/s. If there are both, they must agree."""
    own = catalogue.velocity_to_distance
    conversion = own if velocity_to_distance is None else velocity_to_distance
    if conversion is None:
        raise InputError("redshift space needs velocity_to_distance, (1 + z) / (100 E(z)), and the catalogue has none")
    if not 0 < conversion < np.inf:
        raise InputError(f"velocity_to_distance must be positive and finite; got {conversion}")
    if own is not None and abs(conversion / own - 1) > _SAME_CONVERSION:
        raise InputError(
            f"velocity_to_distance is {conversion:.4g}, and this catalogue's velocities were made with {own:.4g}; "
            "leave it out to use that"
        )
    return conversion


def to_redshift_space(catalogue: Catalogue, los: Axis, velocity_to_distance: float | None = None) -> Catalogue:
    """Displace each point along `los` by its velocity. The result has no velocities, and is not wrapped into the box.

    Args:
        catalogue: Real-space positions, with velocities in km/s.
        los: The axis of the line of sight.
        velocity_to_distance: (1 + z) / (100 E(z)), in Mpc/h per km/s. Left out: the catalogue's own, which a mock has.
    """
    axis = axis_index(los)
    if catalogue.velocities is None:
        raise InputError("redshift space needs velocities, and the catalogue has none")
    conversion = velocity_conversion(catalogue, velocity_to_distance)
    positions = _as_floats(catalogue.positions, "positions").copy()
    velocities = _as_floats(catalogue.velocities, "velocities")
    if positions.shape[1:] != (3,) or velocities.shape != positions.shape:
        raise InputError(f"positions and velocities must have shape (n, 3); got {positions.shape}, {velocities.shape}")
    positions[:, axis] += conversion * velocities[:, axis]
    return replace(catalogue, positions=positions, velocities=None)


def total_weight(catalogue: Catalogue) -> float:
    """Return Σw, which is the number of points where they have no weights."""
    return float(len(catalogue.positions) if catalogue.weights is None else catalogue.weights.sum(dtype=float))


def self_pair_fraction(catalogue: Catalogue) -> float:
    """Return Σw² / (Σw)², the weight of the pairs of a point with itself. Times the volume, it is the shot noise."""
    if catalogue.weights is None:
        return 1 / len(catalogue.positions)
    return float(np.square(catalogue.weights, dtype=float).sum()) / total_weight(catalogue) ** 2


def _as_floats(values: Array, name: str) -> Array:
    """Return `values` as contiguous native floats. Single precision is kept, to spare a large catalogue a copy."""
    values = np.asarray(values)
    if values.dtype.kind not in "fiub":
        raise InputError(f"{name} must be real numbers; got {values.dtype}")
    return np.ascontiguousarray(values, np.float32 if values.dtype.char == "f" else np.float64)


def _check_column(values: Array | None, name: str, shape: tuple[int, ...]) -> Array | None:
    if values is None:
        return None
    values = _as_floats(values, name)
    if values.shape != shape:
        raise InputError(f"{name} must have shape {shape}, to match the positions; got {values.shape}")
    _finite_range(values, name)
    return values


def _finite_range(values: Array, name: str) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        rows = np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))
        raise InputError(f"{name} are NaN or infinite in {rows.size} of {len(values)} rows, first in row {rows[0]}")
    return low, high
