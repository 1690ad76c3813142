"""Pair counts in a periodic box, with moments of μ.

Points are sorted into columns along the line of sight, called z here. A point's neighbours in another column are then
one run of memory, cut to the chord that the search sphere makes through that column. The runs' separations are gathered
in batches. A table of equal steps in s² gives each its bin, and so no square root is taken.
"""

import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.columns import sort_into_columns
from hpclss.measure.simd import DISTANCES, MOMENTS, PAIRS, add_moments, aligned_zeros, put_distances, put_products
from hpclss.measure.threads import thread_map
from hpclss.numerics.jit import kernel

_STEPS = 8192  # of the table, where the bins' edges fall anywhere within them
_MOST_STEPS = 60_000  # of a table in which every edge starts a step; a step's number has 16 bits
_BATCH = 1024  # pairs binned at a time, within the first-level cache
_TALLIED = 64  # pairs in a typical entry of the tally before it moves to double precision, so that rounding stays small
_MOST_FILLED = 256  # bins that are taken to share those pairs, since a clump may put them all in one
_SINGLE_LENGTHS = (1e-9, 1e15)  # of the largest separation; beyond these its square needs double precision
_ROW = _BATCH + DISTANCES  # a run is rounded up to whole vectors, and the next one overwrites its surplus
_ALONG_Z, _WEIGHT = _ROW, 2 * _ROW  # where these follow s² in a flat batch
_BIN = MOMENTS * PAIRS  # numbers in the tally of one bin
_Search = tuple[float, int, float]  # the box's side, a column's layers within it, and the largest separation


def count_pairs(catalogue: Catalogue, box_size: float, edges: Array, axis: int, precision: type, threads: int) -> Array:
    """Sum w_i w_j (1, μ², μ⁴) over the ordered pairs i ≠ j in each bin [lo, hi) of separation, with shape (3, bins).

    Separations are floats of that `precision`, if it can hold their squares. The last edge is under half the box, and
    weights are scaled to a mean of one.
    """
    if not _SINGLE_LENGTHS[0] < edges[-1] < _SINGLE_LENGTHS[1]:
        precision = np.float64
    columns = sort_into_columns(catalogue, box_size, axis, edges[-1], precision)
    search = (float(box_size), columns.layers, float(edges[-1]))
    bins, per_step, edges_squared = _tabulate_bins(edges, precision)
    table = (_BIN * bins).astype(np.uint32)
    longest = np.diff(columns.starts[..., [0, -1]]).max()

    def count_slab(x_column: int) -> Array:
        sums = np.zeros((len(edges) + 2, PAIRS, MOMENTS))
        _count_slab(
            columns.points,
            columns.weights,
            columns.starts,
            x_column,
            search,
            table,
            per_step,
            edges_squared,
            chords=np.empty((2, longest), np.uint32),
            runs=np.empty((longest, 3), np.int64),
            batch=aligned_zeros((3 * _ROW,), precision),
            steps=aligned_zeros((_BATCH,), np.uint16),
            tally=aligned_zeros(sums.shape, precision),
            sums=sums,
        )
        return sums.sum(axis=1)

    slabs = thread_map(count_slab, range(len(columns.starts)), threads)
    second, fourth, zeroth, _ = 2 * np.sum(slabs, axis=0)[1:-2].T
    return np.array([zeroth, second, fourth])


def _tabulate_bins(edges: Array, precision: type) -> tuple[Array, float, Array | None]:
    """Return the bin of each step in s², the steps in a unit of s², and the edges' squares if any step holds an edge.

    Before the bins is one for closer pairs. After them is one for wider pairs, and one for the steps that hold an edge.
    Where the edges are multiples of one length, steps of its square hold none.
    """
    for unit in np.diff(edges).min() / np.array([1, 2]):
        multiples = np.round(edges / unit)
        if np.allclose(edges / unit, multiples, rtol=1e-13, atol=0) and multiples[-1] ** 2 <= _MOST_STEPS:
            bins = np.searchsorted(multiples**2, np.arange(multiples[-1] ** 2 + 1), side="right")
            upwards = 1 + 2 * float(np.finfo(precision).eps)  # a pair on an edge goes up, whatever the rounding
            return bins, precision((multiples[-1] / edges[-1]) ** 2 * upwards), None
    per_step = precision(_STEPS / edges[-1] ** 2)
    edges_squared: Array = (edges**2).astype(precision)
    edge_steps = (edges_squared * per_step).astype(int)
    bins = np.searchsorted(edge_steps, np.arange(_STEPS + 2))
    bins[edge_steps] = len(edges) + 1
    return bins, per_step, edges_squared


@kernel
def _count_slab(
    points: Array,
    weights: Array | None,
    starts: Array,
    x_column: int,
    search: _Search,
    table: Array,
    per_step: float,
    edges_squared: Array | None,
    chords: Array,
    runs: Array,
    batch: Array,
    steps: Array,
    tally: Array,
    sums: Array,
) -> None:
    """Add to `sums` the pairs between the columns at `x_column` and half of their neighbours, so that each is met once.

    `chords` and `runs` are working space for the points of one column, and `batch`, `steps` and `tally` for pairs.
    """
    box_size, _, s_max = search
    columns = len(starts)
    margin = (starts.shape[2] - 1 - search[1]) // 2
    width = box_size / columns
    span = int(s_max / width) + 1
    count = points.shape[1]
    filled = 0
    tallied = 0
    for y_column in range(columns):
        own = starts[x_column, y_column, margin]
        members = starts[x_column, y_column, -1 - margin] - own
        for dx in range(span + 1):
            x_image, x_other = divmod(x_column + dx, columns)
            x_shift = points.dtype.type(x_image * box_size)
            for dy in range(-span if dx else 0, span + 1):
                y_image, y_other = divmod(y_column + dy, columns)
                y_shift = points.dtype.type(y_image * box_size)
                other = starts[x_other, y_other]
                middle = (x_column + dx + 0.5) * width, (y_column + dy + 0.5) * width
                _find_chords(points, own, members, middle, width, search, margin, chords)
                unfinished = np.uint64(0)
                for member in range(members):
                    first = other[chords[0, member]] if dx or dy else own + member + 1
                    stop = other[chords[1, member]]
                    unfinished = _queue(runs, unfinished, own + member, first, stop)
                while unfinished:  # a vector from each run in turn, so that no branch depends on a run's length
                    queued, unfinished = unfinished, np.uint64(0)
                    for run in range(queued):
                        i, j, stop = np.uint64(runs[run, 0]), runs[run, 1], runs[run, 2]
                        centre = points[0, i] - x_shift, points[1, i] - y_shift, points[2, i]
                        put_distances(batch, (_ALONG_Z + filled, filled), points, (j, count + j, 2 * count + j), centre)
                        if weights is not None:
                            put_products(batch, _WEIGHT + filled, weights, j, weights[i])
                        length = min(stop - j, _BATCH - filled, DISTANCES)
                        unfinished = _queue(runs, unfinished, i, j + length, stop)
                        filled += length
                        if filled == _BATCH:
                            _bin_batch(batch, weights, table, per_step, edges_squared, steps, tally)
                            filled = 0
                            tallied += _BATCH
                            if tallied >= _TALLIED * PAIRS * min(len(tally), _MOST_FILLED):
                                _empty_tally(tally.reshape(-1), sums.reshape(-1))
                                tallied = 0
    for slot in range(filled, _BATCH):
        batch[slot] = 2 * s_max**2  # into the bin that is thrown away
    _bin_batch(batch, weights, table, per_step, edges_squared, steps, tally)
    _empty_tally(tally.reshape(-1), sums.reshape(-1))


@kernel
def _queue(runs: Array, queued: np.uint64, point: int, first: int, stop: int) -> np.uint64:
    """Put a point's run of neighbours after those `queued`, and return their number, not counting an empty one."""
    runs[queued, 0] = point
    runs[queued, 1] = first
    runs[queued, 2] = stop
    return queued + np.uint64(first < stop)


@kernel
def _find_chords(
    points: Array,
    own: int,
    members: int,
    middle: tuple[float, float],
    width: float,
    search: _Search,
    margin: int,
    chords: Array,
) -> None:
    """Write the first layer and the one past the last that each member's sphere cuts in the column about `middle`."""
    box_size, layers, s_max = search
    per_layer = layers / box_size
    reach_squared = s_max**2 * (1 + 1e-9)  # so that rounding loses no pair at the last edge
    for member in range(members):
        i = np.uint64(own + member)
        gap_x = max(abs(points[0, i] - middle[0]) - width / 2, 0.0)
        gap_y = max(abs(points[1, i] - middle[1]) - width / 2, 0.0)
        chord_squared = reach_squared - gap_x**2 - gap_y**2
        chord = np.sqrt(max(chord_squared, 0.0))
        top = np.int32(min((points[2, i] + chord) * per_layer + margin + 1, layers + 2 * margin))
        chords[0, member] = np.int32((points[2, i] - chord) * per_layer + margin)
        chords[1, member] = top if chord_squared >= 0 else 0


@kernel
def _bin_batch(
    batch: Array,
    weights: Array | None,
    table: Array,
    per_step: float,
    edges_squared: Array | None,
    steps: Array,
    tally: Array,
) -> None:
    """Add a full batch of s², their parts along z, and any weights to the `tally`."""
    last_step = batch.dtype.type(len(table) - 1)
    for pair in range(_BATCH):
        steps[pair] = np.int32(min(batch[pair] * per_step, last_step))
    for first in range(0, _BATCH, PAIRS):
        if weights is None:
            highest = add_moments(tally, table, steps, batch, (first, _ALONG_Z + first))
        else:
            highest = add_moments(tally, table, steps, batch, (first, _ALONG_Z + first, _WEIGHT + first))
        if edges_squared is not None and highest == _BIN * (len(tally) - 1):
            for lane in range(PAIRS):  # move each pair whose step holds an edge to its own bin
                if table[steps[first + lane]] == highest:
                    own_bin = _edges_reached(batch[first + lane], edges_squared)
                    for moment in range(MOMENTS):
                        tally[own_bin, lane, moment] += tally[-1, lane, moment]
                        tally[-1, lane, moment] = 0


@kernel
def _empty_tally(tally: Array, sums: Array) -> None:
    for index in range(len(tally)):
        sums[index] += tally[index]
        tally[index] = 0


@kernel
def _edges_reached(square: float, edges_squared: Array) -> int:
    """Count the edges up to `square`, by bisection."""
    lower, upper = 0, len(edges_squared)
    while lower < upper:
        middle = (lower + upper) // 2
        lower, upper = (middle + 1, upper) if edges_squared[middle] <= square else (lower, middle)
    return lower
