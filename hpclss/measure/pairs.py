"""Exact pair counts in a periodic box, with moments of μ.

Points are sorted into columns along the line of sight, called z here. A point's neighbours in another column are then
one run of memory, cut to the chord that the search sphere makes through that column.
"""

from math import ceil

import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.catalogue import total_weight
from hpclss.measure.simd import DISTANCES, add_product, aligned_zeros, put_distances
from hpclss.measure.threads import thread_map
from hpclss.numerics.jit import kernel

_RUN = 32  # neighbours in a typical run: longer ones waste distances, shorter ones the loop's start
_LAYERS = 64  # cuts of a column within the largest separation, at most
_BATCH = 512  # pairs binned at a time, within the first-level cache
_LOOKUP = 8192  # steps in s² of the table that finds a pair's bin
_COPIES = 8  # of the sums, so that successive pairs in one bin do not wait for each other
_ROW = _BATCH + DISTANCES  # a run is rounded up to whole vectors, and the next one overwrites its surplus
_MU2, _WEIGHT = _ROW, 2 * _ROW  # where these follow s² in a flat batch; constant offsets let its loops vectorise
_BIN = 4 * _COPIES  # numbers in the sums of one bin


def count_pairs(catalogue: Catalogue, box_size: float, edges: Array, axis: int, threads: int) -> Array:
    """Sum w_i w_j (1, μ², μ⁴) over the ordered pairs i ≠ j in each bin [lo, hi) of separation, with shape (3, bins).

    Separations are in double precision, the last edge is under half the box, and weights are scaled to a mean of one.
    """
    count = len(catalogue.positions)
    s_max = edges[-1]
    column_width = np.sqrt(_RUN * box_size**3 / count / s_max)
    columns = ceil(box_size / column_width)
    layers = ceil(min(_LAYERS * box_size / s_max, max(2 * count / columns**2, 2)))  # cuts of a column, within the box
    points, weights, starts = _sort_into_columns(catalogue, box_size, axis, s_max, columns, layers)

    # The table has offsets into the sums. Before the bins is one for closer pairs, and after them one for wider pairs
    # and one for the steps that hold an edge.
    edges_squared = edges**2
    edge_steps = (edges_squared * (_LOOKUP / edges_squared[-1])).astype(int)
    lookup = (_BIN * np.searchsorted(edge_steps, np.arange(_LOOKUP + 2))).astype(np.uint32)
    lookup[edge_steps] = _BIN * (len(edges) + 1)
    longest = np.diff(starts[..., [0, -1]]).max()

    def count_slab(x_column: int) -> Array:
        sums = aligned_zeros((len(edges) + 2, _COPIES, 4), np.float64)
        batch = aligned_zeros((3 * _ROW,), np.float64)
        scratch = batch, np.empty(_BATCH, np.uint32), np.empty(longest, np.uint32), np.empty(longest, np.uint32)
        _count_slab(points, weights, starts, x_column, box_size, layers, edges_squared, lookup, *scratch, sums)
        return sums.sum(axis=1)

    return 2 * np.sum(thread_map(count_slab, range(columns), threads), axis=0)[1:-2, :3].T


def _sort_into_columns(
    catalogue: Catalogue, box_size: float, axis: int, s_max: float, columns: int, layers: int
) -> tuple[Array, Array | None, Array]:
    """Sort by column and layer, with copies of the points that lie within `s_max` of either end of a column.

    Returns:
        Coordinates of shape (3, n), their weights, and the index at which each (x column, y column, layer) starts.
        The layers of copies come first and last, in equal numbers.
    """
    wrapped = np.ascontiguousarray(np.roll(catalogue.positions.T, 2 - axis, axis=0), float)
    wrapped -= box_size * np.floor(wrapped / box_size)
    x, y, z = (
        (coordinate * (cells / box_size)).astype(int).clip(0, cells - 1)
        for coordinate, cells in zip(wrapped, (columns, columns, layers), strict=True)
    )
    margin = int(s_max / box_size * layers) + 1
    depth = layers + 2 * margin + 1  # one empty layer more, whose start is the column's end
    cells = (x * columns + y) * depth + z + margin
    low, high = np.flatnonzero(z < margin), np.flatnonzero(z >= layers - margin)
    source = np.concatenate([np.arange(len(cells)), low, high])
    image = np.repeat([0, 1, -1], [len(cells), len(low), len(high)])
    cells = cells[source] + layers * image
    counts = np.bincount(cells, minlength=columns**2 * depth)
    starts = np.cumsum(counts) - counts
    order = np.zeros(len(cells) + DISTANCES, int)  # with room for the surplus of the last run
    _sort_by_counting(cells, starts.copy(), order)
    source = source[order]
    points = wrapped.take(source, axis=1)
    points[2] += box_size * image[order]
    starts = starts.reshape(columns, columns, depth)
    if catalogue.weights is None:
        return points, None, starts
    return points, catalogue.weights[source].astype(float) * (len(x) / total_weight(catalogue)), starts


@kernel
def _sort_by_counting(cells: Array, cursors: Array, order: Array) -> None:
    """Fill in the `order` that sorts `cells`, given where each cell starts in it."""
    for index in range(len(cells)):
        order[cursors[cells[index]]] = index
        cursors[cells[index]] += 1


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
    batch: Array,
    steps: Array,
    lowest: Array,
    highest: Array,
    sums: Array,
) -> None:
    """Add the pairs between the columns at `x_column` and half of their neighbours, so that each is met once.

    `batch` and `steps` are working space for pairs, and `lowest` and `highest` for the points of one column.
    """
    columns = len(starts)
    last_layer = starts.shape[2] - 1
    margin = (last_layer - layers) // 2
    width = box_size / columns
    per_layer = layers / box_size
    reach_squared = edges_squared[-1] * (1 + 1e-9)  # so that rounding loses no pair at the last edge
    span = int(np.sqrt(reach_squared) / width) + 1
    count = points.shape[1]
    filled = 0
    for y_column in range(columns):
        own = starts[x_column, y_column, margin]
        members = starts[x_column, y_column, margin + layers] - own
        for dx in range(span + 1):
            x_image, x_other = divmod(x_column + dx, columns)
            for dy in range(-span if dx else 0, span + 1):
                y_image, y_other = divmod(y_column + dy, columns)
                other = starts[x_other, y_other]
                for member in range(members):  # the layers that each point's chord spans
                    i = np.uint64(own + member)
                    gap_x = max(abs(points[0, i] - (x_column + dx + 0.5) * width) - width / 2, 0.0)
                    gap_y = max(abs(points[1, i] - (y_column + dy + 0.5) * width) - width / 2, 0.0)
                    chord_squared = reach_squared - gap_x**2 - gap_y**2
                    chord = np.sqrt(max(chord_squared, 0.0))
                    top = np.int32(min((points[2, i] + chord) * per_layer + margin + 1, last_layer))
                    lowest[member] = np.int32((points[2, i] - chord) * per_layer + margin)
                    highest[member] = top if chord_squared >= 0 else 0
                for member in range(members):
                    i = np.uint64(own + member)
                    centre = points[0, i] - x_image * box_size, points[1, i] - y_image * box_size, points[2, i]
                    first = other[lowest[member]] if dx or dy else own + member + 1
                    stop = other[highest[member]]
                    while first < stop:
                        length = min(stop - first, _BATCH - filled)
                        for j in range(first, first + length, DISTANCES):
                            slot = filled + j - first
                            put_distances(batch, (_MU2 + slot, slot), points, (j, count + j, 2 * count + j), centre)
                        if weights is not None:
                            for step in range(length):
                                product = weights[i] * weights[np.uint64(first + step)]
                                batch[np.uint64(_WEIGHT + filled + step)] = product
                        first += length
                        filled += length
                        if filled == _BATCH:
                            _bin_batch(batch, weights, edges_squared, lookup, steps, sums)
                            filled = 0
    for slot in range(filled, _BATCH):
        batch[slot] = 2 * reach_squared  # into the bin that is thrown away
    _bin_batch(batch, weights, edges_squared, lookup, steps, sums)


@kernel
def _bin_batch(
    batch: Array, weights: Array | None, edges_squared: Array, lookup: Array, steps: Array, sums: Array
) -> None:
    """Add a full batch of s², their parts along z, and any weights to `sums`."""
    per_step = _LOOKUP / edges_squared[-1]
    for pair in range(_BATCH):  # vectorised, which the additions below cannot be
        steps[pair] = np.int32(min(batch[pair] * per_step, _LOOKUP + 1.0))
        batch[_MU2 + pair] /= batch[pair] + 1e-300  # μ², taken as 0 for coincident points
    on_edge = _BIN * (len(edges_squared) + 1)
    for group in range(_BATCH // _COPIES):
        highest = 0
        for copy in range(_COPIES):  # without a branch, so that it is unrolled
            pair = group * _COPIES + copy
            offset = int(lookup[steps[pair]])
            highest = max(highest, offset)
            _add_pair(batch, weights, pair, offset + 4 * copy, sums)
        if highest == on_edge:
            for pair in range(group * _COPIES, (group + 1) * _COPIES):
                if lookup[steps[pair]] == on_edge:
                    _add_pair(batch, weights, pair, _BIN * _edges_reached(batch[pair], edges_squared), sums)


@kernel
def _add_pair(batch: Array, weights: Array | None, pair: int, offset: int, sums: Array) -> None:
    mu2 = batch[np.uint64(_MU2 + pair)]
    weight = 1.0 if weights is None else batch[np.uint64(_WEIGHT + pair)]
    add_product(sums, offset, (1.0, mu2, mu2**2, 0.0), (weight,))


@kernel
def _edges_reached(square: float, edges_squared: Array) -> int:
    """Count the edges up to `square`, by bisection."""
    lower, upper = 0, len(edges_squared)
    while lower < upper:
        middle = (lower + upper) // 2
        lower, upper = (middle + 1, upper) if edges_squared[middle] <= square else (lower, middle)
    return lower
