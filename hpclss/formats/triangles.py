"""The bins of a bispectrum's table, each of which has three sides."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hpclss.core import Array
from hpclss.formats.layout import SIDE_COLUMNS, SIDE_EDGE_COLUMNS

_TOLERANCE = 1e-3  # of a shell's width


def _shells_around(sides: Array, bin_width: float | None) -> Array:
    """Return the edges about sides that are evenly spaced centres, or else means in multiples of `bin_width`."""
    steps = np.diff(np.unique(sides))
    steps = steps[steps > 1e-5 * sides.max()]
    width = bin_width or (steps.min() if steps.size else np.nan)
    position = (sides - sides.min()) / width
    if np.abs(position - position.round()).max() < 10 * _TOLERANCE and sides.min() > (0.5 - _TOLERANCE) * width:
        return (sides.min() + width * (position.round()[..., None] + [-0.5, 0.5])).clip(min=0)
    if bin_width is None:
        raise ValueError("k1, k2 and k3 are not evenly spaced bin centres: give bin_width, or the columns of the edges")
    return bin_width * (np.floor(sides / bin_width)[..., None] + [0, 1])


def triangle_bins(columns: Mapping[str, Any], bin_width: float | None, isotropic: bool) -> tuple[Array, Array]:
    """Return the edges of each row's sides, shape (n, 3, 2), and their means, shape (n, 3), with the longest first.

    Args:
        columns: The table by name, with the sides, their edges or both.
        bin_width: The width of a shell, where the edges are not among the columns.
        isotropic: Whether the table has only the monopole, for which the order of the sides does not matter.
    """
    sides = None
    if SIDE_COLUMNS[0] in columns:
        sides = np.array([columns[name] for name in SIDE_COLUMNS], float).T
        if not np.all(np.isfinite(sides) & (sides > 0)):
            raise ValueError("k1, k2 and k3 must be positive in every row; are the columns in order?")
    if SIDE_EDGE_COLUMNS[0] in columns:
        bins = np.array([columns[name] for name in SIDE_EDGE_COLUMNS], float).T.reshape(-1, 3, 2)
    else:
        assert sides is not None
        bins = _shells_around(sides, bin_width)
    centres = bins.mean(axis=2)
    sides = centres if sides is None else sides
    if not np.all(np.abs(sides - centres) < (0.5 + _TOLERANCE) * np.diff(bins)[..., 0]):
        raise ValueError("a side lies outside its bin's edges; are the columns in order?")

    order = np.argsort(-centres.round(9), axis=1, kind="stable")
    if not isotropic and order[:, 0].any():
        raise ValueError(
            f"k1 is not the longest side in row {order[:, 0].astype(bool).argmax() + 1}, and the model's multipoles "
            "are about the longest. If the file's are too, name that column k1"
        )
    bins = np.take_along_axis(bins, order[..., None], axis=1)
    if len(np.unique(bins.round(9), axis=0)) < len(bins):
        raise ValueError("two rows are the same triangle; is bin_width the width of the file's own shells?")
    return bins, np.take_along_axis(sides, order, axis=1)


def matching_triangles(bins: Array, wanted: Array) -> Array:
    """Return the index in `bins` of each bin of `wanted`. The rows may be in any order."""
    from scipy.spatial import KDTree  # slow to import, and `hpclss status` loads this module

    distances, rows = KDTree(bins.reshape(-1, 6)).query(wanted.reshape(-1, 6), p=np.inf)
    if (unmatched := distances > _TOLERANCE * np.diff(wanted).min(axis=(1, 2))).any():
        centres = ", ".join(f"{k:.4g}" for k in wanted[unmatched.argmax()].mean(axis=1))
        raise ValueError(f"has no triangle about ({centres}); its shells are {np.median(np.diff(bins)):.4g} wide")
    return rows
