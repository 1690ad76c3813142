"""The points of a periodic box, sorted into columns along the line of sight, which is called z here."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.catalogue import total_weight
from hpclss.measure.simd import DISTANCES
from hpclss.numerics.jit import kernel

_RUN = 32  # neighbours in a typical run: longer ones waste distances, shorter ones the loop's start
_LAYERS = 64  # cuts of a column within the largest separation, at most
_Grid = tuple[float, int, int, int, int]  # the box's side, the axis of z, columns along a side, layers, their margin


@dataclass(frozen=True, eq=False)
class Columns:
    """Points in order of x column, y column and layer. Those near one end of a column are copied past the other.

    Attributes:
        points: Mpc/h, shape (3, n), with room at the end for a vector that overshoots the last point.
        weights: Shape (n,), with a mean of one; or None.
        starts: The index at which each (x column, y column, layer) starts. The layers of copies come first and last,
            in equal numbers, and are followed by an empty one, whose start is the column's end.
        layers: How many of a column's layers lie within the box.
    """

    points: Array
    weights: Array | None
    starts: Array
    layers: int


def sort_into_columns(catalogue: Catalogue, box_size: float, axis: int, s_max: float, precision: type) -> Columns:
    """Sort the points by counting, for a search out to `s_max` in Mpc/h, into floats of that `precision`."""
    count = len(catalogue.positions)
    column_width = np.sqrt(_RUN * box_size**3 / count / s_max)
    columns = ceil(box_size / column_width)
    layers = ceil(min(_LAYERS * box_size / s_max, max(2 * count / columns**2, 2)))
    margin = int(s_max / box_size * layers) + 1
    grid = (float(box_size), axis, columns, layers, margin)

    counts = np.zeros((columns, columns, layers + 2 * margin + 1), np.int64)
    _count(catalogue.positions, grid, counts)
    counts[..., :margin] = counts[..., layers : layers + margin]
    counts[..., layers + margin : -1] = counts[..., margin : 2 * margin]
    cursors = np.cumsum(counts).reshape(counts.shape)
    points: Array = np.zeros((3, cursors[-1, -1, -1] + DISTANCES), precision)
    sources = np.zeros(points.shape[1], np.int64)
    _scatter(catalogue.positions, grid, cursors, points, sources)
    if catalogue.weights is None:
        return Columns(points, None, cursors, layers)
    weights = catalogue.weights[sources] * np.float64(count / total_weight(catalogue))
    return Columns(points, weights.astype(precision), cursors, layers)


@kernel
def _wrapped(coordinate: float, box_size: float, cells: int) -> tuple[float, int]:
    """Return a coordinate within the box, and which of so many `cells` along a side holds it."""
    inside = coordinate - box_size * np.floor(coordinate / box_size)
    return inside, min(max(int(inside * cells / box_size), 0), cells - 1)


@kernel
def _count(positions: Array, grid: _Grid, counts: Array) -> None:
    box_size, axis, columns, layers, margin = grid
    for i in range(len(positions)):
        x_column = _wrapped(positions[i, axis - 2], box_size, columns)[1]
        y_column = _wrapped(positions[i, axis - 1], box_size, columns)[1]
        layer = _wrapped(positions[i, axis], box_size, layers)[1]
        counts[x_column, y_column, margin + layer] += 1


@kernel
def _scatter(positions: Array, grid: _Grid, cursors: Array, points: Array, sources: Array) -> None:
    """Put each point and its copies in place. The `cursors` run back from the layers' ends to their starts."""
    box_size, axis, columns, layers, margin = grid
    for i in range(len(positions)):
        x, x_column = _wrapped(positions[i, axis - 2], box_size, columns)
        y, y_column = _wrapped(positions[i, axis - 1], box_size, columns)
        z, layer = _wrapped(positions[i, axis], box_size, layers)
        for image in (-1, 0, 1):
            copy_layer = margin + layer + image * layers
            if 0 <= copy_layer < layers + 2 * margin:
                cursors[x_column, y_column, copy_layer] -= 1
                place = cursors[x_column, y_column, copy_layer]
                points[0, place] = x
                points[1, place] = y
                points[2, place] = z + image * box_size
                sources[place] = i
