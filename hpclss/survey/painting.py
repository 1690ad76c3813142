"""From points to a field on the nodes of a mesh, which can be multiplied by functions of position.

The field covers the survey and a margin, and does not wrap: a function of position need not be periodic. Points are
painted once, with the Kaiser-Bessel kernel. That kernel is wide, so a function taken at the nodes is not the function
at the points; `sharpen` makes the two agree, by flattening the kernel's transform over the modes that are kept.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from hpclss.core import Array
from hpclss.measure.assignment import FRACTION_BITS, tabulate
from hpclss.measure.simd import add_product, aligned_zeros, to_registers
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel
from hpclss.survey.lattice import Mesh
from hpclss.survey.points import Chunk, bounds, counting_sort, enclosing, project

_WIDTH = 7  # nodes that the kernel touches along an axis
_TAPS = 8  # nodes on each side in the sharpening filter
_FRACTION = (1 << FRACTION_BITS) - 1
_SIDE_BITS = 3  # points are sorted into tiles of 8 × 16 × 8 cells, which are painted in the fastest cache
_LENGTH_BITS = 4
_SIDE = 1 << _SIDE_BITS
_LENGTH = 1 << _LENGTH_BITS
_TILE_PLANES = _SIDE + _WIDTH - 1
_TILE_ROWS = _LENGTH + _WIDTH - 1
_TILE_COLUMNS = 2 * _SIDE  # a row is one cache line, and is always written whole
_BATCH = 1024  # points in a tile between its moves to the field, so that single precision loses no small weights


@dataclass(frozen=True, eq=False)
class Field:
    """Single-precision `values` on a block of the nodes of `mesh`, of which the first has the index `origin`."""

    mesh: Mesh
    origin: Array
    values: Array

    def coordinates(self) -> list[Array]:
        """The nodes' coordinates along each of the box's axes, Mpc/h."""
        return [(self.origin[axis] + np.arange(self.values.shape[axis])) * self.mesh.cell[axis] for axis in range(3)]


def blank_field(mesh: Mesh, positions: Array) -> Field:
    """Zeros, with room to paint and sharpen any points within the bounds of `positions`."""
    low, high = _block(mesh, positions)
    return Field(mesh, low, np.zeros(high - low, np.float32))


def scaled_field(field: Field, factor: float, positions: Array, threads: int) -> Field:
    """`factor` times `field`, on a block that has room for `positions` too."""
    low, high = enclosing(_block(field.mesh, positions), np.array([field.origin, field.origin + field.values.shape]))
    values = np.zeros(high - low, np.float32)
    inside = tuple(map(slice, field.origin - low, field.origin - low + field.values.shape))
    slabs = zip(np.array_split(field.values, threads), np.array_split(values[inside], threads), strict=True)
    thread_map(lambda slab: np.multiply(slab[0], np.float32(factor), out=slab[1]), slabs, threads)
    return Field(field.mesh, low, values)


def _block(mesh: Mesh, positions: Array) -> Array:
    margin = _WIDTH // 2 + _TAPS + 2
    return np.floor(bounds(positions, mesh.to_cells)).astype(int) + np.array([[-margin], [margin + 1]])


def paint(points: Chunk, field: Field, scale: float, threads: int) -> None:
    """Add the weights of `points`, times `scale`, to `field`. The result does not depend on the number of threads."""
    tiles = -(-np.array(field.values.shape) // (_SIDE, _LENGTH, _SIDE))
    placing = (field.mesh.to_cells, field.origin + _WIDTH / 2 - 1, tiles)
    packed = np.empty((len(points), 3), np.uint32)
    starts = counting_sort(
        len(points),
        lambda rows: _count_tiles(points.positions[rows], *placing),
        lambda rows, cursors: _scatter(points.positions[rows], points.weights[rows], scale, *placing, cursors, packed),
        threads,
    )
    table = _padded_table()

    def paint_slab(slab: int) -> None:
        tile = aligned_zeros((_TILE_PLANES, _TILE_ROWS, _TILE_COLUMNS), np.float32)
        _paint_slab(packed, starts, tiles, slab, table, tile, field.values)

    for parity in range(2):  # a slab of tiles spills into the next one only
        thread_map(paint_slab, range(parity, tiles[0], 2), threads)


@cache
def _padded_table() -> Array:
    return np.pad(tabulate("kaiser_bessel").table.astype(np.float32), ((0, 0), (_SIDE, _SIDE)))


def sharpen(field: Field, threads: int) -> Field:
    """Filter a painted field along each axis, so that its `response` is flat. `field` itself is overwritten."""
    source = field.values.reshape(-1)
    target = np.empty_like(source)
    for axis in range(3):
        # The margins hold zeros, so a step along any axis is a step along the flattened array.
        stride = field.values.strides[axis] // field.values.itemsize
        taps = tuple(_filter_taps(field.mesh.k_max * field.mesh.cell[axis]).astype(np.float32))
        _filter_in_parts(source, taps, stride, target, threads)
        source, target = target, source
    return Field(field.mesh, field.origin, source.reshape(field.values.shape))


def response(mesh: Mesh, axis: int, k: Array) -> Array:
    """The factor by which painting and sharpening multiply a mode with the component `k` along `axis`."""
    phase = k * mesh.cell[axis]
    taps = _filter_taps(mesh.k_max * mesh.cell[axis])
    return _filtered_kernel(phase) @ taps


def _filtered_kernel(phase: Array) -> Array:
    """The transform of the kernel after each single pair of taps, shape (len(phase), taps)."""
    waves = np.cos(np.outer(phase, np.arange(_TAPS + 1)))
    waves[:, 1:] *= 2
    return tabulate("kaiser_bessel").window(phase)[:, None] * waves


@cache
def _filter_taps(highest_phase: float) -> Array:
    """The symmetric filter that best flattens the kernel's transform up to `highest_phase` = k × cell."""
    phase = np.linspace(0, max(highest_phase, 0.65 * np.pi), 64)  # a fine mesh leaves room for a flatter response
    weights = (1 + phase) ** -2  # a ripple at low k is shared by all the modes of a bin, and does not average away
    return np.linalg.lstsq(weights[:, None] * _filtered_kernel(phase), weights)[0]


def _filter_in_parts(source: Array, taps: tuple[float, ...], stride: int, target: Array, threads: int) -> None:
    thread_map(
        lambda part: _filter(source, taps, stride, part.start, part.stop, target), split(len(source), 16), threads
    )


@kernel
def _filter(source: Array, taps: tuple[float, ...], stride: int, start: int, stop: int, target: Array) -> None:
    for first in range(start, stop, 2048):
        last = min(first + 2048, stop)
        target[first:last] = 0
        for tap in range(-_TAPS, _TAPS + 1):
            shift = tap * stride
            low, high = max(first, -shift), min(last, len(source) - shift)
            if high > low:
                _add_scaled(source[low + shift : high + shift], taps[abs(tap)], target[low:high])


@kernel
def _add_scaled(source: Array, factor: float, target: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@kernel
def _place(
    positions: Array, i: int, to_cells: Array, corner: Array, tiles: Array
) -> tuple[int, np.int64, np.int64, np.int64]:
    """The tile of point `i`, and its coordinates in 1/1024 of a cell. Beyond the field it is one past the last tile."""
    along = project(positions, i, to_cells)
    x = np.int64((along[0] - corner[0]) * (1 << FRACTION_BITS))
    y = np.int64((along[1] - corner[1]) * (1 << FRACTION_BITS))
    z = np.int64((along[2] - corner[2]) * (1 << FRACTION_BITS))
    slab = x >> (FRACTION_BITS + _SIDE_BITS)
    row = y >> (FRACTION_BITS + _LENGTH_BITS)
    column = z >> (FRACTION_BITS + _SIDE_BITS)
    if not (0 <= slab < tiles[0] and 0 <= row < tiles[1] and 0 <= column < tiles[2]):
        return tiles[0] * tiles[1] * tiles[2], x, y, z
    return (slab * tiles[1] + row) * tiles[2] + column, x, y, z


@kernel
def _count_tiles(positions: Array, to_cells: Array, corner: Array, tiles: Array) -> Array:
    counts = np.zeros(tiles[0] * tiles[1] * tiles[2] + 1, np.int64)
    for i in range(len(positions)):
        counts[np.uint64(_place(positions, i, to_cells, corner, tiles)[0])] += 1
    return counts


@kernel
def _scatter(
    positions: Array,
    weights: Array,
    scale: float,
    to_cells: Array,
    corner: Array,
    tiles: Array,
    cursors: Array,
    packed: Array,
) -> None:
    """Put each point in its tile's part of `packed`: x and y within the tile, then z, then the weight's bits."""
    across = (_SIDE << FRACTION_BITS) - 1
    for i in range(len(positions)):
        tile, x, y, z = _place(positions, i, to_cells, corner, tiles)
        at = np.uint64(cursors[np.uint64(tile)])
        cursors[np.uint64(tile)] += 1
        packed[at, 0] = (x & across) << 16 | (y & ((_LENGTH << FRACTION_BITS) - 1))
        packed[at, 1] = z & across
        packed[at, 2] = np.float32(weights[i] * scale).view(np.uint32)


@kernel
def _paint_slab(
    packed: Array, starts: Array, tiles: Array, slab: int, table: Array, tile: Array, values: Array
) -> None:
    for row in range(tiles[1]):
        for column in range(tiles[2]):
            index = (slab * tiles[1] + row) * tiles[2] + column
            for first in range(starts[index], starts[index + 1], _BATCH):
                _paint_tile(packed[first : min(first + _BATCH, starts[index + 1])], table, tile)
                _move_tile(tile, slab * _SIDE, row * _LENGTH, column * _SIDE, values)


@kernel
def _paint_tile(packed: Array, table: Array, tile: Array) -> None:
    for i in range(len(packed)):
        x = np.int64(packed[i, 0]) >> 16
        y = np.int64(packed[i, 0]) & 0xFFFF
        z = np.int64(packed[i, 1])
        weight = np.uint32(packed[i, 2]).view(np.float32)
        along_y = to_registers(table[y & _FRACTION, _SIDE:], _WIDTH)
        along_z = to_registers(table[z & _FRACTION, _SIDE - (z >> FRACTION_BITS) :], _TILE_COLUMNS)
        corner = ((x >> FRACTION_BITS) * _TILE_ROWS + (y >> FRACTION_BITS)) * _TILE_COLUMNS
        for plane in range(_WIDTH):
            share = weight * table[x & _FRACTION, _SIDE + plane]
            for row in range(_WIDTH):
                add_product(tile, corner + (plane * _TILE_ROWS + row) * _TILE_COLUMNS, along_z, (share, along_y[row]))


@kernel
def _move_tile(tile: Array, x: int, y: int, z: int, values: Array) -> None:
    planes, rows, columns = values.shape
    for plane in range(min(_TILE_PLANES, planes - x)):
        for row in range(min(_TILE_ROWS, rows - y)):
            start = ((x + plane) * rows + y + row) * columns + z
            if z + _TILE_COLUMNS <= columns:
                add_product(values, start, to_registers(tile[plane, row], _TILE_COLUMNS), (np.float32(1),))
            else:
                for column in range(columns - z):
                    values[x + plane, y + row, z + column] += tile[plane, row, column]
    tile.reshape(-1)[:] = 0
