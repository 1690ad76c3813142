"""The pairs that the θ-cut removes: closer on the sky than fibres can be (Pinon et al. 2024, arXiv:2406.04804)."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import leg2poly

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel
from hpclss.survey.neighbours import Columns, find_neighbours, index_points
from hpclss.survey.points import Chunk

STEP = 0.1  # Mpc/h between the separations to which pairs are shared
_PARTS = 8  # each with sums of its own: fixed, so that rounding does not depend on the threads


@dataclass(frozen=True, eq=False)
class SkyIndex:
    """Points sorted by direction, for finding those within `chord` on the unit sphere."""

    columns: Columns
    distances: Array
    weights: Array
    chord: float


def check_theta_cut(theta_cut: float | None) -> None:
    """Raise InputError unless `theta_cut` is None or a small angle in degrees."""
    if theta_cut is not None and not 0 < theta_cut <= 5:
        raise InputError(f"theta_cut is in degrees, above 0 and at most 5 (DESI's is 0.05); got {theta_cut}")


def chord_of(degrees: float) -> float:
    """The straight distance between two unit vectors at this angle."""
    return float(2 * np.sin(np.radians(degrees) / 2))


def index_sky(points: Chunk, theta_cut: float) -> SkyIndex:
    """Sort `points` for finding pairs closer than `theta_cut`, degrees."""
    chord = chord_of(theta_cut)
    index = index_points(points.directions, chord)
    return SkyIndex(index.columns, points.distances[index.order], points.weights[index.order], chord)


def sum_close_pairs(first: SkyIndex, second: SkyIndex, highest: int, threads: int, orders: int = 1) -> Array:
    """Σ w₁ w₂ x₁^(−n) L_ℓ(ŝ·x̂₁) over the close pairs of a point of `first` and another of `second`, with s = x₂ − x₁.

    Returns:
        Shape (`orders`, `highest` + 1, separations), for n from 0 and the separations `STEP` × (0, 1, 2, …).
    """
    farthest = max(first.distances.max(), second.distances.max())
    size = int(farthest * (1 + first.chord) / STEP) + 3

    def sum_part(part: range) -> Array:
        moments = np.zeros((size, orders, highest + 1))
        centres = first.columns[0], first.distances, first.weights
        others = second.columns, second.distances, second.weights
        _add_pairs(part.start, part.stop, *centres, *others, first.chord, first is second, moments)
        return moments

    moments = np.sum(thread_map(sum_part, split(len(first.weights), _PARTS), threads), axis=0)
    return legendre_of_powers(highest) @ moments.transpose(1, 2, 0)


def legendre_of_powers(highest: int) -> Array:
    """The matrix from the sums of μ⁰ to μ^`highest` to those of L_0 to L_`highest`."""
    return np.array([np.pad(leg2poly([0] * ell + [1]), (0, highest - ell)) for ell in range(highest + 1)])


@kernel
def _add_pairs(
    start: int,
    stop: int,
    directions: Array,
    distances: Array,
    weights: Array,
    columns: Columns,
    other_distances: Array,
    other_weights: Array,
    chord: float,
    same: bool,
    moments: Array,
) -> None:
    others = columns[0]
    rows = np.empty(len(others) + 1, np.int64)
    for i in range(start, stop):
        x, y, z = directions[i]
        for j in rows[: find_neighbours(columns, x, y, z, chord, rows)]:
            if same and i == j:
                continue
            squared_chord = (others[j, 0] - x) ** 2 + (others[j, 1] - y) ** 2 + (others[j, 2] - z) ** 2
            depth = other_distances[j] - distances[i]
            separation = np.sqrt(depth**2 + distances[i] * other_distances[j] * squared_chord)
            mu = (depth - other_distances[j] * squared_chord / 2) / max(separation, 1e-30)
            below = int(separation / STEP)
            up = separation / STEP - below
            for order in range(moments.shape[1]):
                term = weights[i] * other_weights[j] / (distances[i] if order else 1.0)
                for power in range(moments.shape[2]):
                    moments[below, order, power] += (1 - up) * term
                    moments[below + 1, order, power] += up * term
                    term *= mu
