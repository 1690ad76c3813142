"""The pairs that the θ-cut removes: closer on the sky than fibres can be (Pinon et al. 2024, arXiv:2406.04804)."""

import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np
from numpy.polynomial.legendre import leg2poly

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel
from hpclss.survey.neighbours import Columns, find_neighbours, index_points
from hpclss.survey.points import Chunk, join

STEP = 0.1  # Mpc/h between the separations to which pairs are shared
_PARTS = 8  # each with sums of its own: fixed, so that rounding does not depend on the threads
_PIECE = 1 << 20  # points, at the least, in each piece of a `StoredSky` but the last
_BYTES_IN_MEMORY = 1 << 27  # of a `StoredSky`, beyond which it moves to a temporary file


@dataclass(frozen=True, eq=False)
class SkyIndex:
    """Points sorted by direction, for finding those within `chord` on the unit sphere."""

    columns: Columns
    distances: Array
    weights: Array
    chord: float


class StoredSky(Sequence[SkyIndex]):
    """A stream of points, indexed piece by piece. Many are kept in a nameless temporary file, and not in memory."""

    def __init__(self, chunks: Iterable[Chunk], theta_cut: float) -> None:
        self._file = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []
        for piece in _in_pieces(chunks):
            self._starts.append(self._file.tell())
            try:
                pickle.dump(index_sky(piece, theta_cut), self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise InputError(
                    f"the θ-cut keeps the randoms in a temporary file, which cannot be written in {gettempdir()}: "
                    f"{error.strerror}; name another folder in TMPDIR"
                ) from None

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, piece: int) -> SkyIndex:  # type: ignore[override]
        self._file.seek(self._starts[piece])
        return pickle.load(self._file)


def _in_pieces(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    waiting: list[Chunk] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) >= _PIECE:
            yield join(waiting)
            waiting = []
    if waiting:
        yield join(waiting)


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


def sum_close_pairs(
    first: Sequence[SkyIndex], second: Sequence[SkyIndex], highest: int, threads: int, orders: int = 1
) -> Array:
    """Σ w₁ w₂ x₁^(−n) L_ℓ(ŝ·x̂₁), with s = x₂ − x₁, over the close pairs between two catalogues that come in pieces.

    If they are the same object, no point pairs with itself. It is quickest with the smaller catalogue `first`.

    Returns:
        The sums with x₁ in `first`, and with x₁ in `second`. The shape is (2, `orders`, `highest` + 1, separations),
        for n from 0 and the separations `STEP` × (0, 1, 2, …).
    """
    sums = np.zeros((2, orders, highest + 1, 0))
    for index, centres in enumerate(first):
        if first is second:
            sums = add_padded(sums, _sum_between(centres, centres, highest, threads, orders))
        for other in range(index if first is second else len(second)):
            sums = add_padded(sums, _sum_between(centres, second[other], highest, threads, orders))
    return sums + sums[::-1] if first is second else sums  # within one catalogue, each pair was found once


def add_padded(*terms: Array) -> Array:
    """The sum of arrays that differ in the length of their last axis, with zeros beyond the end of each."""
    total = np.zeros((*terms[0].shape[:-1], max(term.shape[-1] for term in terms)))
    for term in terms:
        total[..., : term.shape[-1]] += term
    return total


def _sum_between(first: SkyIndex, second: SkyIndex, highest: int, threads: int, orders: int) -> Array:
    farthest = max(first.distances.max(), second.distances.max())
    size = int(farthest * (1 + first.chord) / STEP) + 3

    def sum_part(part: range) -> Array:
        moments = np.zeros((size, 2, orders, highest + 1))
        centres = first.columns[0], first.distances, first.weights
        others = second.columns, second.distances, second.weights
        _add_pairs(part.start, part.stop, *centres, *others, first.chord, first is second, moments)
        return moments

    moments = reduce(np.add, thread_map(sum_part, split(len(first.weights), _PARTS), threads))
    return legendre_of_powers(highest) @ moments.transpose(1, 2, 3, 0)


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
        for j in rows[: find_neighbours(columns, x, y, z, chord, i + 1 if same else 0, rows)]:
            squared_chord = (others[j, 0] - x) ** 2 + (others[j, 1] - y) ** 2 + (others[j, 2] - z) ** 2
            ends = distances[i], other_distances[j]
            separation = np.sqrt((ends[1] - ends[0]) ** 2 + ends[0] * ends[1] * squared_chord)
            below = int(separation / STEP)
            up = separation / STEP - below
            for end in range(2):
                own, other = ends[end], ends[1 - end]
                mu = (other - own - other * squared_chord / 2) / max(separation, 1e-30)
                for order in range(moments.shape[2]):
                    term = weights[i] * other_weights[j] / (own if order else 1.0)
                    for power in range(moments.shape[3]):
                        moments[below, end, order, power] += (1 - up) * term
                        moments[below + 1, end, order, power] += up * term
                        term *= mu
