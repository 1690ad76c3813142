"""From points to Fourier modes, without ever holding the mesh.

Points are sorted by mesh row. A few planes of constant x are then in progress at a time, in cache; each is transformed
in y and z as soon as it is complete, and only the modes that will be binned are kept. The transform in x is left to
`shells`, which bins its result at once.
"""

from dataclasses import dataclass

import ducc0
import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.assignment import FRACTION_BITS, LANES, tabulate
from hpclss.measure.catalogue import total_weight
from hpclss.measure.plan import MeshPlan
from hpclss.measure.simd import add_scaled_row
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel

_FRACTION = (1 << FRACTION_BITS) - 1
_COORDINATE_BITS = 26  # a cell index and a fraction
_COORDINATE = (1 << _COORDINATE_BITS) - 1
_STRIP_BITS = 3  # points are sorted into strips of 8 rows along z
_CROWDED = 1 << 14  # points in a strip beyond which single-precision sums could lose 0.01%


@dataclass(frozen=True, eq=False)
class _SortedPoints:
    """Points in order of x plane, then of y strip.

    Attributes:
        packed: For each point, the fraction of x, then y and z in fixed point; shape (n,).
        weights: Shape (n,), with a mean of one; or None.
        plane_starts: Index of each plane's first point, shape (mesh + 1,).
        precision: The float type that the fullest strip needs.
    """

    packed: Array
    weights: Array | None
    plane_starts: Array
    precision: type


def transform_planes(catalogue: Catalogue, plan: MeshPlan, shift: float = 0.0) -> Array:
    """Assign the points, moved by `shift` cells along each axis, and transform the mesh in y and z.

    Returns:
        Shape (2m + 1, mesh, m + 1) for m = `plan.highest_mode`: k_y from -m to m, x, and k_z from 0 to m. Weights are
        scaled to a mean of one. Every mode carries a phase that depends on the kernel alone, and cancels in a spectrum.
    """
    points = _sort(catalogue, plan, shift)
    assignment = tabulate(plan.assignment)
    table = assignment.table.astype(points.precision)
    mesh, width, highest = plan.mesh, assignment.width, plan.highest_mode
    modes = np.empty((2 * highest + 1, mesh, highest + 1), np.complex64)

    def transform_slab(slab: range) -> None:
        ring = np.zeros((width, mesh + width, mesh + LANES), points.precision)
        rows = np.empty((mesh, mesh // 2 + 1), np.result_type(points.precision, np.complex64))
        kept = rows[:, : highest + 1]
        for x in range(slab.start - width + 1, slab.stop):  # points reach the next width - 1 planes
            start, stop = points.plane_starts[x % mesh : x % mesh + 2]
            slots = tuple((x + step) % width for step in range(width))
            _assign(points.packed, points.weights, start, stop, table, slots, ring)
            plane = ring[slots[0]]
            if x >= slab.start:
                _fold_margins(plane, mesh)
                ducc0.fft.r2c(plane[:mesh, :mesh], axes=(1,), out=rows)
                ducc0.fft.c2c(kept, axes=(0,), out=kept)
                modes[:highest, x] = kept[mesh - highest :]
                modes[highest:, x] = kept[: highest + 1]
            plane.fill(0)

    thread_map(transform_slab, split(mesh, plan.threads), plan.threads)
    return modes


def _sort(catalogue: Catalogue, plan: MeshPlan, shift: float) -> _SortedPoints:
    """A stable counting sort, so that the order is the same for any number of threads."""
    positions, count = catalogue.positions, len(catalogue.positions)
    strips = ((plan.mesh - 1) >> _STRIP_BITS) + 1
    grid = (plan.mesh, strips, 1 / plan.box_size, shift / plan.mesh)
    chunks = [slice(chunk.start, chunk.stop) for chunk in split(count, plan.threads)]

    counts = np.array(thread_map(lambda chunk: _count_strips(positions[chunk], grid), chunks, plan.threads))
    totals = counts.sum(axis=0)
    starts = np.concatenate([[0], np.cumsum(totals)])
    cursors = starts[:-1] + np.cumsum(counts, axis=0) - counts

    packed = np.empty(count, np.int64)
    weights = None if catalogue.weights is None else np.empty(count, np.float32)
    weight_scale = count / total_weight(catalogue)

    def scatter(index: int) -> None:
        given = None if catalogue.weights is None else catalogue.weights[chunks[index]]
        _scatter(positions[chunks[index]], given, weight_scale, grid, cursors[index], packed, weights)

    thread_map(scatter, range(len(chunks)), plan.threads)
    return _SortedPoints(packed, weights, starts[::strips], np.float64 if totals.max() > _CROWDED else np.float32)


@kernel
def _fixed_point(coordinate: float, grid: tuple[int, int, float, float]) -> int:
    """A coordinate wrapped into the box, in units of 1/4096 of a cell."""
    mesh, _, inverse_box, shift = grid
    turns = np.int64((coordinate * inverse_box + (shift + 1.0)) * 2.0**32) & (2**32 - 1)
    return (turns * mesh) >> (32 - FRACTION_BITS)


@kernel
def _strip(x: int, y: int, strips: int) -> int:
    return np.uint64((x >> FRACTION_BITS) * strips + (y >> (FRACTION_BITS + _STRIP_BITS)))


@kernel
def _count_strips(positions: Array, grid: tuple[int, int, float, float]) -> Array:
    counts = np.zeros(grid[0] * grid[1], np.int64)
    for i in range(len(positions)):
        counts[_strip(_fixed_point(positions[i, 0], grid), _fixed_point(positions[i, 1], grid), grid[1])] += 1
    return counts


@kernel
def _scatter(
    positions: Array,
    weights: Array | None,
    weight_scale: float,
    grid: tuple[int, int, float, float],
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
def _assign(
    packed: Array, weights: Array | None, start: int, stop: int, table: Array, slots: tuple[int, ...], ring: Array
) -> None:
    """Add one plane's points to the planes `slots` of `ring`. A tuple's length is a constant, so the loops unroll."""
    plane_size, row_size = ring[0].size, ring.shape[2]
    for i in range(start, stop):
        y, z = (packed[i] >> _COORDINATE_BITS) & _COORDINATE, packed[i] & _COORDINATE
        x_fraction, y_fraction = (packed[i] >> 2 * _COORDINATE_BITS) & _FRACTION, y & _FRACTION
        corner = (y >> FRACTION_BITS) * row_size + (z >> FRACTION_BITS)
        for a in range(len(slots)):
            share = table[x_fraction, a] if weights is None else table[x_fraction, a] * weights[i]
            first = slots[a] * plane_size + corner
            for b in range(len(slots)):
                add_scaled_row(ring, first + b * row_size, table, z & _FRACTION, share * table[y_fraction, b], LANES)


@kernel
def _fold_margins(plane: Array, mesh: int) -> None:
    """Wrap what was assigned beyond the mesh back onto its first rows and columns."""
    for y in range(mesh, plane.shape[0]):
        for z in range(plane.shape[1]):
            plane[y - mesh, z] += plane[y, z]
    for y in range(mesh):
        for z in range(mesh, plane.shape[1]):
            plane[y, z - mesh] += plane[y, z]
