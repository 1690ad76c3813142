"""From points to Fourier modes, without ever holding the mesh.

Points are sorted into tiles, and pass through three levels of the processor's cache:

1. One vector instruction adds a point to a row of nodes along z. The nodes of a tile fit in the first level.
2. A row of tiles along z is gathered in a *pencil*, which is used again for every row and so stays in the second. Each
   cache line of it serves 8 cells and holds 16 nodes, so that no addition straddles two lines.
3. The pencil is emptied into a *ring* of the few planes that are in progress. A plane is transformed in y and z as soon
   as it is complete, and only the modes that will be binned are kept.

The transform in x is left to `shells`, which bins its result at once.
"""

from dataclasses import dataclass

import ducc0
import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.assignment import FRACTION_BITS, LANES, tabulate
from hpclss.measure.catalogue import total_weight
from hpclss.measure.plan import RING, TILE, MeshPlan, batch_size, tile_counts
from hpclss.measure.simd import add_product, aligned_zeros, to_registers
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel

_FRACTION = (1 << FRACTION_BITS) - 1
_COORDINATE_BITS = 25  # a cell index and a fraction
_COORDINATE = (1 << _COORDINATE_BITS) - 1
_TILE_X, _TILE_Y, _TILE_Z = TILE
_CROWDED = 1 << 14  # points in a tile beyond which single-precision sums could lose 0.01%
_CHUNK = 1 << 11  # points of a crowded tile between its moves to double precision
_LINE = 16  # nodes in a cache line
_Grid = tuple[int, int, int, float, float]  # nodes along an axis, tiles along y and z, 1 / box size, shift / box size


@dataclass(frozen=True, eq=False)
class _SortedPoints:
    """Points in order of their tiles, by x, then y, then z.

    Attributes:
        packed: For each point, x within its tile, then y and z, in fixed point; shape (n,).
        weights: Shape (n,), with a mean of one; or None.
        starts: The index of the first point of each tile, and then n.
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
    layers, tiles_y, tiles_z = tile_counts(mesh)
    starts = mode_starts(plan.highest_mode)
    table = aligned_zeros(assignment.table.shape, np.float32)
    table[:] = assignment.table
    stencil = tuple(range(assignment.width))
    beyond = np.zeros_like(modes[:LANES])  # the planes past the last, which wrap around to the first

    def transform_slab(slab: range) -> None:
        lines = tiles_z * _TILE_Z // LANES + 1
        # Odd numbers of rows and of lines spread a tile's nodes over the cache.
        pencil = aligned_zeros((_TILE_X + assignment.width - 1, RING + 1, lines * _LINE), np.float32)
        ring = aligned_zeros((RING, tiles_y * _TILE_Y, lines * LANES), np.float32)
        rows = np.empty((mesh, mesh // 2 + 1), np.complex64)
        kept = rows[:, : plan.highest_mode + 1]
        for layer in range(max(slab.start - 1, 0), slab.stop):  # points reach into the next layer
            _assign_layer(points, layer, tiles_y, tiles_z, table, stencil, pencil, ring)
            if layer < slab.start:
                continue
            complete = (layer + 1) * _TILE_X if layer + 1 < layers else mesh + assignment.width - 1
            for x in range(layer * _TILE_X, complete):
                plane = ring[x % RING]
                _wrap(plane, mesh)
                ducc0.fft.r2c(plane[:mesh, :mesh], axes=(1,), out=rows)
                ducc0.fft.c2c(kept, axes=(0,), out=kept)
                _keep(rows.view(np.float32), starts, (modes[x] if x < mesh else beyond[x - mesh]).view(np.float32))

    thread_map(transform_slab, split(layers, plan.threads), plan.threads)
    modes[:LANES] += beyond


def _assign_layer(
    points: _SortedPoints,
    layer: int,
    tiles_y: int,
    tiles_z: int,
    table: Array,
    stencil: tuple[int, ...],
    pencil: Array,
    ring: Array,
) -> None:
    """Add one layer of tiles across x to `ring`. The points of a crowded tile are summed in double precision."""
    starts = points.starts[layer * tiles_y * tiles_z :][: tiles_y * tiles_z + 1]
    shared = points.packed, points.weights, table, stencil, pencil
    done = 0
    for tile in np.flatnonzero(np.diff(starts) >= _CROWDED).tolist():
        _assign_tiles(*shared, ring, starts, done, tile, tiles_z, layer)
        done = tile
        nodes = pencil[..., tile % tiles_z * 2 * _TILE_Z :][..., : 2 * _TILE_Z]
        total = np.zeros(nodes.shape)
        for first in range(starts[tile], starts[tile + 1], _CHUNK):
            total += nodes
            nodes[:] = 0
            _assign(*shared, first, min(first + _CHUNK, starts[tile + 1]))
        nodes += total
    _assign_tiles(*shared, ring, starts, done, len(starts) - 1, tiles_z, layer)


def _sort(positions: Array, weights: Array | None, weight_scale: float, plan: MeshPlan, shift: float) -> _SortedPoints:
    """Sort the points by counting. The sort is stable, so the order is the same for any number of threads."""
    count = len(positions)
    layers, tiles_y, tiles_z = tile_counts(plan.mesh)
    grid = (plan.mesh, tiles_y, tiles_z, 1 / plan.box_size, shift / plan.mesh)
    chunks = [slice(chunk.start, chunk.stop) for chunk in split(count, plan.threads)]

    counts = np.zeros((len(chunks), layers * tiles_y * tiles_z), np.int64)
    thread_map(lambda index: _count(positions[chunks[index]], grid, counts[index]), range(len(chunks)), plan.threads)
    totals = counts.sum(axis=0)
    starts = np.concatenate([[0], np.cumsum(totals)])
    cursors = starts[:-1] + np.cumsum(counts, axis=0) - counts

    packed = np.empty(count, np.int64)
    sorted_weights = None if weights is None else np.empty(count, np.float32)

    def scatter(index: int) -> None:
        chunk_weights = None if weights is None else weights[chunks[index]]
        _scatter(positions[chunks[index]], chunk_weights, weight_scale, grid, cursors[index], packed, sorted_weights)

    thread_map(scatter, range(len(chunks)), plan.threads)
    return _SortedPoints(packed, sorted_weights, starts)


@kernel
def _fixed_point(coordinate: float, grid: _Grid) -> np.int64:
    """Wrap a coordinate into the box, and return it in units of 1/1024 of a cell."""
    mesh, _, _, inverse_box, shift = grid
    turns = np.int64((coordinate * inverse_box + (shift + 1.0)) * 2.0**32) & (2**32 - 1)
    return (turns * mesh) >> (32 - FRACTION_BITS)


@kernel
def _tile(x: int, y: int, z: int, grid: _Grid) -> np.uint64:
    across = x // (_TILE_X << FRACTION_BITS) * grid[1] + y // (_TILE_Y << FRACTION_BITS)
    return np.uint64(across * grid[2] + z // (_TILE_Z << FRACTION_BITS))


@kernel
def _count(positions: Array, grid: _Grid, counts: Array) -> None:
    for i in range(len(positions)):
        x = _fixed_point(positions[i, 0], grid)
        y = _fixed_point(positions[i, 1], grid)
        z = _fixed_point(positions[i, 2], grid)
        counts[_tile(x, y, z, grid)] += 1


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
        tile = _tile(x, y, z, grid)
        place = np.uint64(cursors[tile])
        cursors[tile] += 1
        packed[place] = (x % (_TILE_X << FRACTION_BITS) << 2 * _COORDINATE_BITS) | (y << _COORDINATE_BITS) | z
        if weights is not None:
            sorted_weights[place] = weights[i] * weight_scale


@kernel
def _assign_tiles(
    packed: Array,
    weights: Array | None,
    table: Array,
    stencil: tuple[int, ...],
    pencil: Array,
    ring: Array,
    starts: Array,
    first: int,
    stop: int,
    tiles_z: int,
    layer: int,
) -> None:
    """Add a layer's tiles from `first` to `stop`, but for crowded ones, and empty `pencil` after each row of them."""
    for tile in range(first, stop):
        if starts[tile + 1] - starts[tile] < _CROWDED:
            _assign(packed, weights, table, stencil, pencil, starts[tile], starts[tile + 1])
        if (tile + 1) % tiles_z == 0:
            top = tile // tiles_z * _TILE_Y
            for x in range(len(pencil)):
                is_new = x >= len(stencil) - 1  # beyond the reach of the last layer
                for y in range(top, top + _TILE_Y):
                    _fold(pencil[x, y % RING], is_new, ring[(layer * _TILE_X + x) % RING, y])


@kernel
def _assign(
    packed: Array, weights: Array | None, table: Array, stencil: tuple[int, ...], pencil: Array, start: int, stop: int
) -> None:
    """Add points to `pencil`. The length of `stencil` is the kernel's width, a constant that unrolls the loops."""
    _, rows, columns = pencil.shape
    for index in range(start, stop):
        i = np.uint64(index)
        x = packed[i] >> 2 * _COORDINATE_BITS
        y = packed[i] >> _COORDINATE_BITS & _COORDINATE
        z = packed[i] & _COORDINATE
        along_x = to_registers(table[x & _FRACTION], LANES)
        along_z = to_registers(table[z & _FRACTION], LANES)
        line, lane = divmod(z >> FRACTION_BITS, LANES)
        corner = (x >> FRACTION_BITS) * rows * columns + line * _LINE + lane
        for row in range(len(stencil)):
            share = table[y & _FRACTION, row] if weights is None else table[y & _FRACTION, row] * weights[i]
            first = corner + ((y >> FRACTION_BITS) + row) % RING * columns
            for plane in range(len(stencil)):
                add_product(pencil, first + plane * rows * columns, along_z, (share, along_x[plane]))


@kernel
def _fold(lines: Array, is_new: bool, row: Array) -> None:
    """Move the overlapping `lines` of a pencil's row onto the ring's `row`, over what that holds if it `is_new`."""
    if is_new:
        for z in range(len(row)):
            row[z] = 0
    one = (np.float32(1),)
    add_product(row, 0, to_registers(lines, LANES), one)
    for line in range(1, len(row) // LANES):
        overlap = to_registers(lines[np.uint64(line * _LINE - LANES) :], LANES)
        own = to_registers(lines[np.uint64(line * _LINE) :], LANES)
        add_product(row, line * LANES, overlap, one)
        add_product(row, line * LANES, own, one)
    for z in range(len(lines)):
        lines[z] = 0


@kernel
def _wrap(plane: Array, mesh: int) -> None:
    """Add what lies beyond the mesh to its first rows and columns."""
    for y in range(LANES):
        for z in range(plane.shape[1]):
            plane[y, z] += plane[mesh + y, z]
    for y in range(mesh):
        for z in range(LANES):
            plane[y, z] += plane[y, mesh + z]


@kernel
def _keep(rows: Array, starts: Array, modes: Array) -> None:
    """Add a transformed plane's modes within the sphere to `modes`, as `mode_starts` has them, in real pairs."""
    highest = len(starts) // 2 - 1
    for row in range(len(starts) - 1):
        source = rows[row - highest]
        target = modes[2 * starts[row] : 2 * starts[row + 1]]
        for i in range(len(target)):
            target[i] += source[i]
