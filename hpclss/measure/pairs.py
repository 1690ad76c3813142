"""Exact pair counts in a periodic box, with moments of μ.

Points are sorted into columns along the line of sight, called z here. A point's neighbours in another column are then
one run of memory, cut to the chord that the search sphere makes through that column.
"""

from math import ceil

import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.catalogue import total_weight
from hpclss.measure.simd import add_product, aligned_zeros, to_registers
from hpclss.measure.threads import thread_map
from hpclss.numerics.jit import kernel

_RUN = 64  # neighbours in a typical run: longer ones waste distances, shorter ones the loop's start
_BATCH = 512  # pairs binned at a time, within the first-level cache
_LOOKUP = 8192  # steps in s² of the table that finds a pair's bin
_COPIES = 8  # of the sums, so that successive pairs in one bin do not wait for each other


def count_pairs(catalogue: Catalogue, box_size: float, edges: Array, axis: int, threads: int) -> Array:
    """Sum w_i w_j (1, μ², μ⁴) over the ordered pairs i ≠ j in each bin [lo, hi) of separation, with shape (3, bins).

    Separations are in double precision, the last edge is under half the box, and weights are scaled to a mean of one.
    """
    count = len(catalogue.positions)
    s_max = edges[-1]
    column_width = np.sqrt(_RUN * box_size**3 / count / s_max)
    columns = ceil(box_size / column_width)
    layers = ceil(min(16 * box_size / s_max, max(count / columns**2, 2)))  # cuts of a column, within the box
    points, weights, starts = _sort_into_columns(catalogue, box_size, axis, s_max, columns, layers)

    # Bin 0 is below the first edge and the last bin beyond the last; -1 marks a step that holds an edge.
    edges_squared = edges**2
    edge_steps = (edges_squared * (_LOOKUP / edges_squared[-1])).astype(int)
    lookup = np.searchsorted(edge_steps, np.arange(_LOOKUP + 2)).astype(np.int32)
    lookup[edge_steps] = -1

    def count_slab(x_column: int) -> Array:
        sums = aligned_zeros((len(edges) + 1, _COPIES, 4), np.float64)
        _count_slab(points, weights, starts, x_column, box_size, layers, edges_squared, lookup, sums)
        return sums.sum(axis=1)

    return 2 * np.sum(thread_map(count_slab, range(columns), threads), axis=0)[1:-1, :3].T


def _sort_into_columns(
    catalogue: Catalogue, box_size: float, axis: int, s_max: float, columns: int, layers: int
) -> tuple[Array, Array | None, Array]:
    """Sort by column and layer, with copies of the points that lie within `s_max` of either end of a column.

    Returns:
        Coordinates of shape (3, n), their weights, and the index at which each (x column, y column, layer) starts.
        The layers of copies come first and last, in equal numbers.
    """
    wrapped = np.mod(np.roll(catalogue.positions.T, 2 - axis, axis=0), box_size, dtype=float, order="C")
    x, y, z = (
        np.minimum((coordinate * (cells / box_size)).astype(int), cells - 1)
        for coordinate, cells in zip(wrapped, (columns, columns, layers), strict=True)
    )
    margin = int(s_max / box_size * layers) + 1
    depth = layers + 2 * margin + 1  # one empty layer more, whose start is the column's end
    cells = (x * columns + y) * depth + z + margin
    low, high = np.flatnonzero(z < margin), np.flatnonzero(z >= layers - margin)
    source = np.concatenate([np.arange(len(cells)), low, high])
    image = np.repeat([0, 1, -1], [len(cells), len(low), len(high)])
    cells = cells[source] + layers * image
    order = np.argsort(cells)
    source = source[order]
    points = wrapped.take(source, axis=1)
    points[2] += box_size * image[order]
    counts = np.bincount(cells, minlength=columns**2 * depth)
    starts = (np.cumsum(counts) - counts).reshape(columns, columns, depth)
    if catalogue.weights is None:
        return points, None, starts
    return points, catalogue.weights[source].astype(float) * (len(x) / total_weight(catalogue)), starts


@kernel
def _count_slab(
    points: Array,
    weights: Array | None,
    starts: Array,
    x_column: int,
    box_size: float,
    layers: int,
    edges_squared: Array,
    lookup: Array,
    sums: Array,
) -> None:
    """Add the pairs between the columns at `x_column` and half of their neighbours, so that each is met once."""
    columns = len(starts)
    last_layer = starts.shape[2] - 1
    margin = (last_layer - layers) // 2
    width = box_size / columns
    per_layer = layers / box_size
    reach_squared = edges_squared[-1] * (1 + 1e-9)  # so that rounding loses no pair at the last edge
    span = int(np.sqrt(reach_squared) / width) + 1
    batch = np.empty((3, _BATCH))
    steps = np.empty(_BATCH, np.uint32)
    filled = 0
    for y_column in range(columns):
        own = starts[x_column, y_column]
        for dx in range(span + 1):
            x_image, x_other = divmod(x_column + dx, columns)
            for dy in range(-span if dx else 0, span + 1):
                y_image, y_other = divmod(y_column + dy, columns)
                for i in range(own[margin], own[margin + layers]):
                    x, y, z = points[0, i] - x_image * box_size, points[1, i] - y_image * box_size, points[2, i]
                    gap_x = max(abs(x - (x_other + 0.5) * width) - width / 2, 0.0)
                    gap_y = max(abs(y - (y_other + 0.5) * width) - width / 2, 0.0)
                    if gap_x**2 + gap_y**2 > reach_squared:
                        continue
                    chord = np.sqrt(reach_squared - gap_x**2 - gap_y**2)
                    first = starts[x_other, y_other, int((z - chord) * per_layer + margin)] if dx or dy else i + 1
                    stop = starts[x_other, y_other, min(int((z + chord) * per_layer + margin) + 1, last_layer)]
                    while first < stop:
                        length = min(stop - first, _BATCH - filled)
                        _separate(points, weights, i, (x, y, z), first, length, batch, filled)
                        first += length
                        filled += length
                        if filled == _BATCH:
                            _bin_batch(batch, weights, filled, edges_squared, lookup, steps, sums)
                            filled = 0
    _bin_batch(batch, weights, filled, edges_squared, lookup, steps, sums)


@kernel
def _separate(
    points: Array,
    weights: Array | None,
    i: int,
    centre: tuple[float, float, float],
    first: int,
    length: int,
    batch: Array,
    filled: int,
) -> None:
    """Append s², its part along z, and the weight of the pairs of point `i` with a run of neighbours."""
    for step in range(length):
        j = np.uint64(first + step)
        slot = np.uint64(filled + step)
        x, y, z = (points[0, j] - centre[0]) ** 2, (points[1, j] - centre[1]) ** 2, (points[2, j] - centre[2]) ** 2
        batch[0, slot] = x + y + z
        batch[1, slot] = z
        if weights is not None:
            batch[2, slot] = weights[i] * weights[j]


@kernel
def _bin_batch(
    batch: Array, weights: Array | None, filled: int, edges_squared: Array, lookup: Array, steps: Array, sums: Array
) -> None:
    per_step = _LOOKUP / edges_squared[-1]
    for pair in range(filled):  # vectorised, which the additions below cannot be
        steps[pair] = np.int32(min(batch[0, pair] * per_step, _LOOKUP + 1.0))
        batch[1, pair] /= batch[0, pair] + 1e-300  # μ², taken as 0 for coincident points
    for pair in range(filled):  # from steps to bins
        index = lookup[steps[pair]]
        steps[pair] = np.searchsorted(edges_squared, batch[0, pair], side="right") if index < 0 else index
    steps[filled:] = 0  # the rest of the last group goes to the bin that is thrown away
    for group in range(0, filled, _COPIES):
        bins = to_registers(steps[np.uint64(group) :], _COPIES)  # read first, so that no load waits on a store
        for copy in range(_COPIES):
            slot = np.uint64(group + copy)
            mu_squared = batch[1, slot]
            weight = 1.0 if weights is None else batch[2, slot]
            add_product(sums, (bins[copy] * _COPIES + copy) * 4, (1.0, mu_squared, mu_squared**2, 0.0), (weight,))
