"""How much of a footprint lies within each angle of a point in it: the mean over points, and how it varies."""

from dataclasses import dataclass

import ducc0
import numpy as np

from hpclss.core import Array
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel
from hpclss.survey.neighbours import Columns, find_neighbours, index_points
from hpclss.survey.points import Chunk, join, normalised

_MOST_POINTS = 1 << 19
_CENTRES = 4096
_NEIGHBOURS = 1500  # of a centre, in each range of angles
_STEPS = 20  # of the angle in each range, which spans a factor of 4
_VARIATIONS = 10
_SETTLED = 300  # points in a disc, beyond which its count is the footprint's and not chance
_SMALLEST = 1.0  # Mpc/h: the first angle, at the typical distance


@dataclass(frozen=True, eq=False)
class Surroundings:
    """E(n̂, θ), the share of the footprint's weight within θ of the direction n̂.

    Attributes:
        squared_chords: (2 sin θ/2)², increasing from 0.
        shares: Shape (angles, 2 + variations). Column 0 is the mean of E over n̂ weighted by w², and column 1 that
            weighted by w. The outer products of all but column 0 sum to the mean of E(θ) E(θ′).
    """

    squared_chords: Array
    shares: Array

    def within(self, squared_chords: Array) -> Array:
        """`shares` interpolated in area, along a new last axis."""
        place = np.interp(squared_chords, self.squared_chords, np.arange(len(self.shares)))
        below = np.minimum(place.astype(int), len(self.shares) - 2)
        return self.shares[below] + (place - below)[..., None] * np.diff(self.shares, axis=0)[below]


def largest_chord(sample: Chunk, others: Chunk) -> float:
    """A little more than the largest distance between two unit vectors of the samples, which are in random order."""
    directions = join([sample.take(slice(1 << 15)), others.take(slice(-(1 << 15), None))]).directions
    farthest = directions[np.unique((directions[:64] @ directions.T).argmin(axis=1))]
    cosine = (farthest @ directions.T).min()
    return min(2.0, 1.03 * float(np.sqrt(max(2 - 2 * cosine, 1e-8)))) * (1 + 1e-9)


def survey_surroundings(sample: Chunk, others: Chunk, threads: int) -> Surroundings:
    """Count the `others` on the sky around evenly spread centres of `sample`, more of them the smaller the angle is."""
    widest = largest_chord(sample, others)
    sky = _along_sky(others)
    own_sky = sky if others is sample else _along_sky(sample)
    centres = own_sky.take(_spread_rows(own_sky.weights, _CENTRES))
    typical_distance = np.median(sample.take(slice(1 << 14)).distances)

    steps = max(_STEPS, int(_STEPS * np.log(widest * typical_distance / _SMALLEST) / np.log(4)))
    chords = widest * 4.0 ** (-np.arange(steps + 1) / _STEPS)
    rings = np.zeros((_CENTRES, steps + 1))  # from the widest inwards; the last is a disc
    first, fraction = 0, 0.25
    while first <= steps:
        size = int(_NEIGHBOURS / fraction)
        neighbours = (
            sky if size >= len(sky) else Chunk(sky.positions[_spread_rows(sky.weights, size)], np.full(size, 1 / size))
        )
        counted = _count_around(centres, neighbours, chords[first], steps + 1 - first, threads)
        last = first + _STEPS if size < len(sky) else steps + 1
        rings[:, first:last] = counted[:, : last - first]
        fraction = max(counted[:, _STEPS:].sum(axis=1).mean(), fraction / 16)
        first = last
    rings = rings[:, ::-1] / rings.sum(axis=1, keepdims=True).clip(1e-30)

    squared_chords = np.concatenate([[0], chords[::-1] ** 2])
    discs = np.cumsum(rings, axis=1)
    mean = discs.mean(axis=0)
    scales = mean + _SETTLED / len(sky)  # the smallest discs vary by chance, and would take up every pattern
    deviations = (discs - mean) / scales
    variances, patterns = np.linalg.eigh(deviations.T @ deviations / _CENTRES)
    variations = (patterns * np.sqrt(variances.clip(0)))[:, -_VARIATIONS:] * scales[:, None]
    columns = np.column_stack([np.average(discs, axis=0, weights=np.abs(centres.weights)), mean, variations])
    return Surroundings(squared_chords, np.pad(columns, ((1, 0), (0, 0))))


def _along_sky(sample: Chunk) -> Chunk:
    """The unit vectors of a leading part of `sample`, in the order of a curve that fills the sky."""
    sample = normalised(sample.take(slice(_MOST_POINTS)))
    directions = sample.directions
    directions[~directions.any(axis=1), 2] = 1
    order = np.argsort(ducc0.healpix.Healpix_Base(1 << 14, "NEST").vec2pix(directions))
    return Chunk(directions, sample.weights).take(order)


def _spread_rows(weights: Array, size: int) -> Array:
    """`size` rows at equal steps of the cumulative weight."""
    cumulative = np.cumsum(np.abs(weights))
    return np.searchsorted(cumulative, cumulative[-1] * (np.arange(size) + 0.5) / size)


def _count_around(centres: Chunk, neighbours: Chunk, reach: float, rings: int, threads: int) -> Array:
    index = index_points(neighbours.positions, reach / 2)
    weights = neighbours.weights[index.order]

    def count(part: range) -> Array:
        return _count_rings(centres.positions[part.start : part.stop], index.columns, weights, reach, rings)

    return np.concatenate(thread_map(count, split(len(centres), 4 * threads), threads))


@kernel
def _count_rings(centres: Array, columns: Columns, weights: Array, reach: float, rings: int) -> Array:
    points = columns[0]
    counts = np.zeros((len(centres), rings))
    rows = np.empty(len(points) + 1, np.int64)
    for i in range(len(centres)):
        x, y, z = centres[i]
        for j in rows[: find_neighbours(columns, x, y, z, reach, 0, rows)]:
            squared = (points[j, 0] - x) ** 2 + (points[j, 1] - y) ** 2 + (points[j, 2] - z) ** 2
            if squared > 0:
                ring = int(np.log2(np.float32(reach**2 / squared)) * (_STEPS / 4))
                counts[i, min(max(ring, 0), rings - 1)] += weights[j]
    return counts
