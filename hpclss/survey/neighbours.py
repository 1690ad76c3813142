"""Finding the points within a distance of another."""

from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.numerics.jit import kernel
from hpclss.survey.points import bounds

_MOST_COLUMNS = 2048  # along an axis

# The sorted coordinates, shape (n, 3); each column's first row; the lowest x and y; the columns' side and their number.
Columns = tuple[Array, Array, float, float, float, int]


@dataclass(frozen=True, eq=False)
class Index:
    """Points sorted into square columns in x and y, and by z in each: `order` lists their original rows."""

    order: Array
    columns: Columns


def index_points(coordinates: Array, reach: float) -> Index:
    """Sort `coordinates`, shape (n, 3), for searches out to `reach`."""
    low, high = bounds(coordinates, np.eye(3))
    span = (high - low)[:2].max()
    side = max(reach, span / _MOST_COLUMNS)
    count = int(span / side) + 2
    keys = _sort_keys(coordinates, low, side, count, 2 * (high[2] - low[2]) + 1)
    order = np.argsort(keys)
    starts = np.concatenate([[0], np.cumsum(np.bincount(keys.astype(np.int64), minlength=count**2))])
    return Index(order, (coordinates.take(order, axis=0), starts, low[0], low[1], side, count))


@kernel
def _sort_keys(coordinates: Array, low: Array, side: float, count: int, height: float) -> Array:
    keys = np.empty(len(coordinates))
    for i in range(len(keys)):
        column = int((coordinates[i, 0] - low[0]) / side) * count + int((coordinates[i, 1] - low[1]) / side)
        keys[i] = column + (coordinates[i, 2] - low[2]) / height
    return keys


@kernel
def find_neighbours(columns: Columns, x: float, y: float, z: float, reach: float, first: int, rows: Array) -> int:
    """Write to `rows` the sorted rows of the points closer than `reach` to (x, y, z), and return how many they are.

    Rows before `first` are left out. `rows` must have room for all the points and one more.
    """
    points, starts, low_x, low_y, side, count = columns
    size = 0
    for i in range(max(0, int((x - reach - low_x) / side)), min(count, int((x + reach - low_x) / side) + 1)):
        gap_x = max(0.0, low_x + i * side - x, x - low_x - (i + 1) * side)
        for j in range(max(0, int((y - reach - low_y) / side)), min(count, int((y + reach - low_y) / side) + 1)):
            gap_y = max(0.0, low_y + j * side - y, y - low_y - (j + 1) * side)
            room = reach**2 - gap_x**2 - gap_y**2
            if room <= 0 or starts[i * count + j + 1] <= first:
                continue
            height = np.sqrt(room)
            row, stop = np.uint64(max(starts[i * count + j], first)), np.uint64(starts[i * count + j + 1])
            length = stop - row
            while length > 1:  # a bisection without branches
                half = length >> np.uint64(1)
                row += half * np.uint64(points[row + half, 2] < z - height)
                length -= half
            while row < stop and points[row, 2] <= z + height:
                rows[np.uint64(size)] = row
                size += (points[row, 0] - x) ** 2 + (points[row, 1] - y) ** 2 + (points[row, 2] - z) ** 2 < reach**2
                row += np.uint64(1)
    return size
