"""The window in configuration space: Σ_{i≠j} w_i w_j x_i^(−n) L_L(ŝ·x̂_i) over the pairs of randoms, s = x_j − x_i.

It is (4π s² ds) A Q_L^(n) / (2L + 1), in the notation of Beutler et al. 2019. Pairs are counted at small separations,
in three ranges, each with as many randoms as a fixed budget of pairs allows. Two meshes take over from there. The cost
hardly depends on the size of the survey.

Point i is from a `sample` and point j from the `others`, which but for a cross-spectrum are the same object. Each is in
random order, with weights that sum to one.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.polynomial.legendre import legint, legval
from scipy.interpolate import CubicSpline

from hpclss.core import Array
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.jit import kernel
from hpclss.survey.close_pairs import STEP, index_sky, sum_close_pairs
from hpclss.survey.harmonics import spherical_bessels, stored_sign
from hpclss.survey.lattice import REACH, Box, fit_box, plan_mesh
from hpclss.survey.neighbours import Columns, find_neighbours, index_points
from hpclss.survey.overlap import overlapped
from hpclss.survey.painting import blank_field, paint, sharpen
from hpclss.survey.points import Chunk, bounds, enclosing, normalised
from hpclss.survey.separations import Separations
from hpclss.survey.transform import Transformer, bin_modes, sum_power

ORDERS = 2  # n = 0 and 1
HIGHEST = 9  # L
_COARSE_NODES = 6e5
_FINE_NODES = 2.5e6
_HANDOVER = 3.0, 5.0  # cells of a mesh, between which it takes over from what is finer
_PAIR_BUDGET = 3e7
_TRIAL_POINTS = 20_000
_BINS = 128  # in separation, and in μ
_PARTS = 8  # each with sums of its own: fixed, so that rounding does not depend on the threads


def sum_random_pairs(
    sample: Chunk, others: Chunk, grid: Separations, terms: Iterable[tuple[int, int]], threads: int
) -> Array:
    """The sums on the nodes of `grid`, of shape (`ORDERS`, `HIGHEST` + 1, nodes). Only the (n, L) `terms` hold."""
    terms = sorted(terms)
    axes = fit_box(np.concatenate([sample.positions[:2048], others.positions[-2048:]])).axes
    extent = np.diff(enclosing(bounds(sample.positions, axes), bounds(others.positions, axes)), axis=0)[0]
    coarse_box = Box(extent + grid.s[-1], axes)  # no pair wraps to a separation that is used
    coarse_cell = np.cbrt(coarse_box.sides.prod() / _COARSE_NODES)
    fine_box = Box(extent + (_HANDOVER[1] + 2) * coarse_cell, axes)
    fine_cell = min(np.cbrt(fine_box.sides.prod() / _FINE_NODES), coarse_cell / 2)

    beyond_pairs = _taken_over(grid.s, fine_cell)
    beyond_fine = _taken_over(grid.s, coarse_cell)
    reaches = _HANDOVER[1] * fine_cell * np.array([0, 0.16, 0.4, 1])

    def counted(inner: float, reach: float) -> Array:
        s, sums = _from_pairs(sample, others, inner, reach, threads)
        return grid.share(s, sums * (1 - _taken_over(s, fine_cell)))

    parts = [
        partial(_from_mesh, sample, others, fine_box, fine_cell, grid, beyond_pairs - beyond_fine, terms, threads),
        partial(_from_mesh, sample, others, coarse_box, coarse_cell, grid, beyond_fine, terms, threads),
        *(partial(counted, *span) for span in pairwise(reaches)),
    ]
    return np.sum(overlapped(parts, threads), axis=0)


def sum_cut_pairs(sample: Chunk, others: Chunk, grid: Separations, theta_cut: float, threads: int) -> Array:
    """The part of `sum_random_pairs` that comes from pairs closer on the sky than `theta_cut`, degrees."""

    def count(centres: Chunk, neighbours: Chunk) -> Array:
        first = [index_sky(centres, theta_cut)]
        second = first if neighbours is centres else [index_sky(neighbours, theta_cut)]
        return sum_close_pairs(first, second, HIGHEST, threads, ORDERS)[0]

    sums = _within_budget(sample, others, count)
    used = np.flatnonzero(sums[0, 0])
    return grid.share(STEP * used, sums[..., used]) if used.size else np.zeros((ORDERS, HIGHEST + 1, len(grid.s)))


def _taken_over(s: Array, cell: float) -> Array:
    """A smooth step from 0 to 1, over the separations at which a mesh with this `cell` becomes accurate."""
    start, stop = _HANDOVER
    return np.sin(np.pi / 2 * np.clip((s / cell - start) / (stop - start), 0, 1)) ** 2


def _from_mesh(
    sample: Chunk,
    others: Chunk,
    box: Box,
    cell: float,
    grid: Separations,
    shares: Array,
    terms: list[tuple[int, int]],
    threads: int,
) -> Array:
    """`shares` of the sums, as Hankel transforms of the multipoles of the window's own power."""
    sums = np.zeros((ORDERS, HIGHEST + 1, len(grid.s)))
    used = shares > 0
    if not used.any():
        return sums
    largest = grid.s[used].max()
    k_max = REACH * np.pi / cell
    modes = bin_modes(plan_mesh(box, k_max), _fine_edges(k_max, largest))

    def transformer_of(points: Chunk) -> Transformer:
        field = blank_field(modes.mesh, points.positions)
        paint(points, field, 1.0, threads)
        return Transformer(sharpen(field, threads), modes, threads)

    transformer = transformer_of(sample)
    monopole = (transformer if others is sample else transformer_of(others)).multipole(0)

    filled = modes.counts > 0
    s = np.arange(0, largest + cell, cell / 3)
    bessels = spherical_bessels(HIGHEST, np.outer(s, modes.k[filled]))
    taper = fade_out(modes.k[filled] / k_max, 0.68, 0.17)
    distances = np.maximum(sample.distances, cell / 2)
    for order, ell in terms:
        power = sum_power(monopole, transformer.multipole(ell, order), ell, modes, threads)[filled]
        zero_mode = 0.0
        if ell == 0:
            weights = sample.weights / distances**order
            self_pairs = weights @ sample.weights if others is sample else 0.0
            zero_mode = weights.sum() - self_pairs
            power -= modes.counts[filled] * self_pairs
        density = (zero_mode + stored_sign(ell) * bessels[ell] @ (taper * power)) / box.sides.prod()
        sums[order, ell, used] = CubicSpline(s, density)(grid.s[used])
    return sums * shares * 4 * np.pi * grid.s**2 * grid.widths


def _fine_edges(k_max: float, largest: float) -> Array:
    """Bins within which j_L(ks) hardly changes, for s up to `largest`.

    The first few hundred modes hold most of the window's power, and so unequally that no mean wavenumber serves a bin
    of several. Their bins are much narrower.
    """
    even = np.linspace(0, k_max, int(k_max * largest / 0.1) + 2)
    lowest = np.geomspace(0.5, 40, 3000) / largest
    return np.union1d(even, lowest[lowest < k_max])


def _from_pairs(sample: Chunk, others: Chunk, inner: float, reach: float, threads: int) -> tuple[Array, Array]:
    """The centres of fine bins in separation from `inner` to `reach`, and the sums in them."""
    integrals = legval(np.linspace(-1, 1, _BINS + 1), legint(np.eye(HIGHEST + 1)))
    mean_legendre = np.diff(integrals) * _BINS / 2

    def count(centres: Chunk, neighbours: Chunk) -> Array:
        index = index_points(neighbours.positions, reach)
        weights = neighbours.weights[index.order]
        same = centres is neighbours
        nearby = (
            Chunk(index.columns[0], weights) if same else centres.take(index_points(centres.positions, reach).order)
        )

        def count_part(part: range) -> Array:
            return _count_pairs(
                part.start, part.stop, nearby.positions, nearby.weights, index.columns, weights, inner, reach, same
            )

        histogram = np.sum(thread_map(count_part, split(len(centres), _PARTS), threads), axis=0)
        return mean_legendre @ histogram.transpose(2, 1, 0)

    return inner + (reach - inner) * (np.arange(_BINS) + 0.5) / _BINS, _within_budget(sample, others, count)


def _within_budget(sample: Chunk, others: Chunk, count: Callable[[Chunk, Chunk], Array]) -> Array:
    """`count` of as much of the samples as has `_PAIR_BUDGET` pairs, which a trial on a small part tells."""

    def count_first(size: int) -> Array:
        centres = normalised(sample.take(slice(size)))
        return count(centres, centres if others is sample else normalised(others.take(slice(size))))

    trial = count_first(_TRIAL_POINTS)
    size = int(np.sqrt(_PAIR_BUDGET / max(trial[0, 0].sum(), 1e-12)))
    return trial if min(size, max(len(sample), len(others))) <= _TRIAL_POINTS else count_first(size)


@kernel
def _count_pairs(
    start: int,
    stop: int,
    centres: Array,
    centre_weights: Array,
    columns: Columns,
    weights: Array,
    inner: float,
    reach: float,
    same: bool,
) -> Array:
    """The histogram in separation and μ of w w and of w w / x, with shape (bins, bins, 2).

    If the centres are the `same` points as their neighbours, a pair is found once and counted from both ends.
    """
    points = columns[0]
    histogram = np.zeros((_BINS, _BINS, 2))
    rows = np.empty(len(points) + 1, np.int64)
    per_bin = _BINS / (reach - inner)
    for i in range(start, stop):
        x, y, z = centres[i, 0], centres[i, 1], centres[i, 2]
        squared_distance = x * x + y * y + z * z
        inverse = 1 / max(np.sqrt(squared_distance), 1e-3)
        for n in range(find_neighbours(columns, x, y, z, reach, i + 1 if same else 0, rows)):
            j = np.uint64(rows[n])
            along_x, along_y, along_z = points[j, 0] - x, points[j, 1] - y, points[j, 2] - z
            squared = along_x**2 + along_y**2 + along_z**2
            if squared > inner**2:
                separation = np.sqrt(squared)
                outward = along_x * x + along_y * y + along_z * z
                row = np.uint64(min(int((separation - inner) * per_bin), _BINS - 1))
                weight = centre_weights[i] * weights[j]
                _add_pair(histogram, row, outward * inverse / separation, weight, inverse)
                if same:
                    other_inverse = 1 / np.sqrt(max(squared_distance + 2 * outward + squared, 1e-6))
                    _add_pair(histogram, row, -(outward + squared) * other_inverse / separation, weight, other_inverse)
    return histogram


@kernel
def _add_pair(histogram: Array, row: int, mu: float, weight: float, inverse_distance: float) -> None:
    column = np.uint64(min(max(int((mu + 1) * (_BINS / 2)), 0), _BINS - 1))
    histogram[row, column, 0] += weight
    histogram[row, column, 1] += weight * inverse_distance
