"""The randoms' density on DESI's mesh of 10 Mpc/h, which gives the normalisation A and the survey's outline."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.measure.plan import require_memory
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel
from hpclss.survey.points import Chunk, bounds, counting_sort, enclosing

CELL = 10.0  # Mpc/h
_PARTS = 16  # of a chunk, each with sums of its own: fixed, so that rounding does not depend on the threads
_SLACK = 4  # nodes added on each side, so that later chunks seldom need a larger mesh


@dataclass(frozen=True, eq=False)
class Density:
    """Weights assigned by cloud-in-cell to nodes at whole multiples of `CELL` from the observer.

    Attributes:
        origin: The index of the first node along each axis, shape (3,).
        nodes: The weight on each node.
        bounds: The lowest and highest coordinates of the points, Mpc/h, shape (2, 3).
        count, weight, squared_weight: The number of points, Σw and Σw².
    """

    origin: Array
    nodes: Array
    bounds: Array
    count: int
    weight: float
    squared_weight: float

    def at(self, positions: Array, threads: int = 1) -> Array:
        """The weighted density at `positions` of shape (n, 3), by cloud-in-cell, in (h/Mpc)³."""
        parts = np.array_split(positions, threads)
        values = thread_map(lambda part: _interpolate(self.nodes, self.origin, part), parts, threads)
        return np.concatenate(values) / CELL**3

    def outline(self) -> Array:
        """The positions of the two ends of each occupied row of nodes, shape (n, 3). Their hull holds every point."""
        occupied = self.nodes != 0
        x, y = np.nonzero(occupied.any(axis=2))
        first = occupied.argmax(axis=2)[x, y]
        last = occupied.shape[2] - 1 - occupied[:, :, ::-1].argmax(axis=2)[x, y]
        ends = np.concatenate([np.column_stack([x, y, first]), np.column_stack([x, y, last])])
        return CELL * (ends + self.origin)


def assign_density(chunks: Iterable[Chunk], threads: int = 1) -> Density:
    """Assign a stream of points, enlarging the mesh whenever a chunk reaches past it."""
    origin = np.zeros(3, int)
    nodes = np.zeros((0, 0, 0), np.float32)
    extent = np.array([[np.inf] * 3, [-np.inf] * 3])
    count = 0
    weight = squared_weight = 0.0
    for chunk in chunks:
        parts = [chunk.take(slice(rows.start, rows.stop)) for rows in split(len(chunk), _PARTS)]
        for part_extent, part_weight, part_squared_weight in thread_map(_summarise, parts, threads):
            extent = enclosing(extent, part_extent)
            weight += part_weight
            squared_weight += part_squared_weight
        origin, nodes = _enlarged(origin, nodes, extent)
        _add_by_planes(chunk, origin, nodes, threads)
        count += len(chunk)
    return Density(origin, nodes, extent, count, float(weight), float(squared_weight))


def _summarise(points: Chunk) -> tuple[Array, float, float]:
    """The bounds of the points, Σw and Σw²."""
    return bounds(points.positions, np.eye(3)), points.weights.sum(), np.einsum("i,i", points.weights, points.weights)


def _enlarged(origin: Array, nodes: Array, extent: Array) -> tuple[Array, Array]:
    """The origin and the nodes of a mesh that holds `extent`, with the weights that are on `nodes` already."""
    low, high = np.floor(extent / CELL).astype(int) + np.array([[-1], [3]])
    if nodes.size and np.all(low >= origin) and np.all(high <= origin + nodes.shape):
        return origin, nodes
    low, high = low - _SLACK, high + _SLACK
    what = f"the normalisation's mesh over {' × '.join(f'{side:.0f}' for side in extent[1] - extent[0])} Mpc/h"
    require_memory(5.0 * np.prod(high - low), what, "measure the survey in parts, and combine them")
    larger = np.zeros(high - low, np.float32)
    if nodes.size:
        larger[tuple(map(slice, origin - low, origin - low + nodes.shape))] = nodes
    return low, larger


def _add_by_planes(chunk: Chunk, origin: Array, nodes: Array, threads: int) -> None:
    """Sort the points by their plane of nodes, which then stays in the cache while they are added."""
    sorted_points = np.empty((len(chunk), 4), np.float32)
    starts = counting_sort(
        len(chunk),
        lambda rows: _count_planes(chunk.positions[rows], origin[0], len(nodes)),
        lambda rows, cursors: _scatter(chunk.positions[rows], chunk.weights[rows], origin, cursors, sorted_points),
        threads,
    )

    def assign(planes: range) -> None:
        for x in planes:
            _assign(sorted_points[starts[x] : starts[x + 1]], nodes[x : x + 2])

    for parity in range(2):  # a point reaches the next plane only
        planes = range(parity, len(nodes) - 1, 2)
        thread_map(assign, [planes[first::threads] for first in range(threads)], threads)


@kernel
def _locate(coordinate: float, origin: int) -> tuple[int, float]:
    """The node below a coordinate, and the share of the node above."""
    below = np.floor(coordinate / CELL)
    return int(below) - origin, coordinate / CELL - below


@kernel
def _count_planes(positions: Array, origin: int, planes: int) -> Array:
    counts = np.zeros(planes, np.int64)
    for i in range(len(positions)):
        counts[_locate(positions[i, 0], origin)[0]] += 1
    return counts


@kernel
def _scatter(positions: Array, weights: Array, origin: Array, cursors: Array, sorted_points: Array) -> None:
    """Write each point's weights on its two planes, and its y and z in cells."""
    for i in range(len(positions)):
        x, up_x = _locate(positions[i, 0], origin[0])
        at = np.uint64(cursors[x])
        cursors[x] += 1
        sorted_points[at, 0] = weights[i] * (1 - up_x)
        sorted_points[at, 1] = weights[i] * up_x
        sorted_points[at, 2] = positions[i, 1] / CELL - origin[1]
        sorted_points[at, 3] = positions[i, 2] / CELL - origin[2]


@kernel
def _assign(points: Array, planes: Array) -> None:
    one = np.uint32(1)
    for i in range(len(points)):
        y, z = np.uint32(points[i, 2]), np.uint32(points[i, 3])
        up_y, up_z = points[i, 2] - np.float32(y), points[i, 3] - np.float32(z)
        for plane in range(2):
            upper = points[i, plane] * up_y
            lower = points[i, plane] - upper
            planes[plane, y, z] += lower - lower * up_z
            planes[plane, y, z + one] += lower * up_z
            planes[plane, y + one, z] += upper - upper * up_z
            planes[plane, y + one, z + one] += upper * up_z


@kernel
def _interpolate(nodes: Array, origin: Array, positions: Array) -> Array:
    values = np.zeros(len(positions))
    for i in range(len(positions)):
        x, up_x = _locate(positions[i, 0], origin[0])
        y, up_y = _locate(positions[i, 1], origin[1])
        z, up_z = _locate(positions[i, 2], origin[2])
        if 0 <= x < nodes.shape[0] - 1 and 0 <= y < nodes.shape[1] - 1 and 0 <= z < nodes.shape[2] - 1:
            for plane in range(2):
                for row in range(2):
                    share = (up_x if plane else 1 - up_x) * (up_y if row else 1 - up_y)
                    line = nodes[x + plane, y + row]
                    values[i] += share * ((1 - up_z) * line[z] + up_z * line[z + 1])
    return values


def squared_window(points: Chunk, others: Chunk) -> Chunk:
    """`points` weighted by the density of `others` around them, so that they sample W², in (h/Mpc)³ times weights.

    The two must be disjoint samples of the randoms, or each point would add its own weight to its density.
    """
    return Chunk(points.positions, points.weights * assign_density([others]).at(points.positions))
