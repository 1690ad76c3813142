"""From points to Fourier modes, without ever holding the mesh.

Points are sorted by x, so that only eight planes of the mesh are in progress at a time. They are held as a ring of
shape (y, z, 8), plane x in lane x mod 8, where one aligned vector instruction adds a point to all of them. A plane is
transformed in y and z as soon as it is complete, and only the modes that will be binned are kept. The transform in x is
left to `shells`, which bins its result at once.
"""

from dataclasses import dataclass

import ducc0
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hpclss.core import Array, Catalogue
from hpclss.measure.assignment import FRACTION_BITS, LANES, tabulate
from hpclss.measure.catalogue import total_weight
from hpclss.measure.plan import MeshPlan, batch_size
from hpclss.measure.simd import add_product, aligned_zeros, to_registers
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel

_FRACTION = (1 << FRACTION_BITS) - 1
_COORDINATE_BITS = 26  # a cell index and a fraction
_COORDINATE = (1 << _COORDINATE_BITS) - 1
_STRIP_BITS = 3  # points are sorted into strips of 8 rows along z
_STRIP = 1 << _STRIP_BITS
_CROWDED = 1 << 14  # points in a strip beyond which single-precision sums could lose 0.01%
_CHUNK = 1 << 11  # points of a crowded strip between its moves to double precision
_Grid = tuple[int, int, float, float]  # nodes along an axis, strips in a plane, 1 / box size, shift / box size


@dataclass(frozen=True, eq=False)
class _SortedPoints:
    """Points in order of x plane, then of y strip.

    Attributes:
        packed: For each point, the fraction of x, then y and z in fixed point; shape (n,).
        weights: Shape (n,), with a mean of one; or None.
        starts: Index of the first point of each strip of each plane, and of the next plane; shape (mesh, strips + 1).
    """

    packed: Array
    weights: Array | None
    starts: Array


def mode_starts(highest: int) -> Array:
    """Return where each n_y from -`highest` up starts among a plane's kept modes: n_z ≥ 0 with |n| < `highest` + 1."""
    n_y = np.arange(-highest, highest + 1)
    return np.concatenate([[0], np.cumsum(np.ceil(np.sqrt((highest + 1) ** 2 - n_y**2)), dtype=int)])


def transform_planes(catalogue: Catalogue, plan: MeshPlan, shift: float = 0.0) -> Array:
    """Assign the points, moved by `shift` cells along each axis, and transform the mesh in y and z.

    Returns:
        For each x, the modes of `mode_starts`. Weights are scaled to a mean of one. Every mode carries a phase that
        depends on the kernel alone, and cancels in a spectrum.
    """
    mesh = plan.mesh
    count = len(catalogue.positions)
    modes = np.zeros((mesh, mode_starts(plan.highest_mode)[-1]), np.complex64)
    weight_scale = count / total_weight(catalogue)
    for start in range(0, count, batch_size(mesh)):
        batch = slice(start, start + batch_size(mesh))
        weights = None if catalogue.weights is None else catalogue.weights[batch]
        _add_planes(_sort(catalogue.positions[batch], weights, weight_scale, plan, shift), plan, modes)
    return modes


def _add_planes(points: _SortedPoints, plan: MeshPlan, modes: Array) -> None:
    assignment = tabulate(plan.assignment)
    mesh = plan.mesh
    width = assignment.width
    starts = mode_starts(plan.highest_mode)
    tables = np.array([np.roll(assignment.table, lane, axis=1) for lane in range(LANES)], np.float32)
    stencil = tuple(range(width))

    def transform_slab(slab: range) -> None:
        ring = aligned_zeros((mesh + _STRIP + width, mesh + width, LANES), np.float32)
        plane = np.empty(ring.shape[:2], np.float32)
        rows = np.empty((mesh, mesh // 2 + 1), np.complex64)
        kept = rows[:, : plan.highest_mode + 1]
        for x in range(slab.start - width + 1, slab.stop):  # points reach the next width - 1 planes
            _finish_plane(points.packed, points.weights, points.starts[x], tables, stencil, x % LANES, ring, plane)
            if x >= slab.start:
                _wrap(plane, mesh)
                ducc0.fft.r2c(plane[:mesh, :mesh], axes=(1,), out=rows)
                ducc0.fft.c2c(kept, axes=(0,), out=kept)
                _keep(rows, starts, modes[x])

    thread_map(transform_slab, split(mesh, plan.threads), plan.threads)


def _sort(positions: Array, weights: Array | None, weight_scale: float, plan: MeshPlan, shift: float) -> _SortedPoints:
    """Sort the points by counting. The sort is stable, so the order is the same for any number of threads."""
    count = len(positions)
    strips = ((plan.mesh - 1) >> _STRIP_BITS) + 1
    grid = (plan.mesh, strips, 1 / plan.box_size, shift / plan.mesh)
    chunks = [slice(chunk.start, chunk.stop) for chunk in split(count, plan.threads)]

    counts = np.array(thread_map(lambda chunk: _count_strips(positions[chunk], grid), chunks, plan.threads))
    totals = counts.sum(axis=0)
    starts = np.concatenate([[0], np.cumsum(totals)])
    cursors = starts[:-1] + np.cumsum(counts, axis=0) - counts

    packed = np.empty(count, np.int64)
    sorted_weights = None if weights is None else np.empty(count, np.float32)

    def scatter(index: int) -> None:
        chunk_weights = None if weights is None else weights[chunks[index]]
        _scatter(positions[chunks[index]], chunk_weights, weight_scale, grid, cursors[index], packed, sorted_weights)

    thread_map(scatter, range(len(chunks)), plan.threads)
    return _SortedPoints(packed, sorted_weights, sliding_window_view(starts, strips + 1)[::strips].copy())


@kernel
def _fixed_point(coordinate: float, grid: _Grid) -> np.int64:
    """Wrap a coordinate into the box, and return it in units of 1/1024 of a cell."""
    mesh, _, inverse_box, shift = grid
    turns = np.int64((coordinate * inverse_box + (shift + 1.0)) * 2.0**32) & (2**32 - 1)
    return (turns * mesh) >> (32 - FRACTION_BITS)


@kernel
def _strip(x: int, y: int, strips: int) -> np.uint64:
    return np.uint64((x >> FRACTION_BITS) * strips + (y >> (FRACTION_BITS + _STRIP_BITS)))


@kernel
def _count_strips(positions: Array, grid: _Grid) -> Array:
    counts = np.zeros(grid[0] * grid[1], np.int64)
    for i in range(len(positions)):
        counts[_strip(_fixed_point(positions[i, 0], grid), _fixed_point(positions[i, 1], grid), grid[1])] += 1
    return counts


@kernel
def _scatter(
    positions: Array,
    weights: Array | None,
    weight_scale: float,
    grid: _Grid,
    cursors: Array,
    packed: Array,
    sorted_weights: Array,
) -> None:
    for i in range(len(positions)):
        x = _fixed_point(positions[i, 0], grid)
        y = _fixed_point(positions[i, 1], grid)
        z = _fixed_point(positions[i, 2], grid)
        strip = _strip(x, y, grid[1])
        place = np.uint64(cursors[strip])
        cursors[strip] += 1
        packed[place] = (x << 2 * _COORDINATE_BITS) | (y << _COORDINATE_BITS) | z
        if weights is not None:
            sorted_weights[place] = weights[i] * weight_scale


@kernel
def _finish_plane(
    packed: Array,
    weights: Array | None,
    starts: Array,
    tables: Array,
    stencil: tuple[int, ...],
    lane: int,
    ring: Array,
    plane: Array,
) -> None:
    """Add one plane's points to `ring`, and move its `lane` to `plane` strip by strip, while that is in the cache."""
    strips = len(starts) - 1
    for strip in range(strips):
        start, stop = starts[strip], starts[strip + 1]
        top = strip * _STRIP
        rows = ring[top : top + _STRIP + len(stencil)]
        if stop - start < _CROWDED:
            _assign(packed, weights, start, stop, tables[lane], tables[0], stencil, rows)
        else:
            total = np.zeros(rows.size)
            for first in range(start, stop, _CHUNK):
                _assign(packed, weights, first, min(first + _CHUNK, stop), tables[lane], tables[0], stencil, rows)
                _drain(rows.reshape(-1), total)
            _drain(total, rows.reshape(-1))
        _take_lane(rows.reshape(-1), lane, plane[top : top + _STRIP].reshape(-1))
    _take_lane(ring[strips * _STRIP :].reshape(-1), lane, plane[strips * _STRIP :].reshape(-1))


@kernel
def _assign(
    packed: Array,
    weights: Array | None,
    start: int,
    stop: int,
    x_table: Array,
    table: Array,
    stencil: tuple[int, ...],
    rows: Array,
) -> None:
    """Add one strip's points to its `rows`. The length of `stencil` is the width, a constant that unrolls the loops."""
    for i in range(start, stop):
        x, y, z = packed[i] >> 2 * _COORDINATE_BITS, packed[i] >> _COORDINATE_BITS, packed[i] & _COORDINATE
        along_x = to_registers(x_table[x & _FRACTION], LANES)
        along_z = to_registers(table[z & _FRACTION], LANES)
        corner = (y >> FRACTION_BITS) % _STRIP * rows.shape[1] + (z >> FRACTION_BITS)
        for row in range(len(stencil)):
            share = table[y & _FRACTION, row] if weights is None else table[y & _FRACTION, row] * weights[i]
            for column in range(len(stencil)):
                add_product(rows, (corner + row * rows.shape[1] + column) * LANES, along_x, (along_z[column], share))


@kernel
def _add(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[i] += source[i]


@kernel
def _drain(source: Array, target: Array) -> None:
    _add(source, target)
    source[:] = 0


@kernel
def _take_lane(nodes: Array, lane: int, taken: Array) -> None:
    for node in range(len(taken)):
        at = np.uint64(node * LANES + lane)
        taken[node] = nodes[at]
        nodes[at] = 0


@kernel
def _wrap(plane: Array, mesh: int) -> None:
    """Add what lies beyond the mesh to its first rows and columns."""
    for y in range(mesh, len(plane)):
        _add(plane[y], plane[y - mesh])
    for row in plane[:mesh]:
        _add(row[mesh:], row[:-mesh])


@kernel
def _keep(rows: Array, starts: Array, modes: Array) -> None:
    """Add a transformed plane's modes within the sphere to `modes`, in the order of `mode_starts`."""
    highest = len(starts) // 2 - 1
    for row in range(len(starts) - 1):
        _add(rows[row - highest].view(np.float32), modes[starts[row] : starts[row + 1]].view(np.float32))
