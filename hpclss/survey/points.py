"""Weighted points about the observer, whole or as a stream of chunks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel

_CHUNK = 1 << 21  # points that are worked on at once
_HORIZON = 2e4  # Mpc/h; nothing that has been seen is half as far


@dataclass(frozen=True, eq=False)
class Points:
    """Galaxies or randoms.

    Attributes:
        positions: Cartesian and comoving, with the observer at the origin, Mpc/h, shape (n, 3).
        weights: The whole weight, FKP's included, shape (n,). None stands for ones.
    """

    positions: Array
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Points that have been checked, as contiguous doubles: `positions` of shape (n, 3) and `weights` of shape (n,)."""

    positions: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Array | slice) -> "Chunk":
        """The points that the indices or the slice `rows` name."""
        if isinstance(rows, slice):
            return Chunk(np.ascontiguousarray(self.positions[rows]), np.ascontiguousarray(self.weights[rows]))
        return Chunk(self.positions.take(rows, axis=0), self.weights.take(rows))

    @property
    def distances(self) -> Array:
        """Each point's distance from the observer, Mpc/h."""
        return np.sqrt(np.einsum("ij,ij->i", self.positions, self.positions))

    @property
    def directions(self) -> Array:
        """Each point's unit vector, shape (n, 3). That of a point on the observer is zero."""
        return self.positions / np.maximum(self.distances, 1e-30)[:, None]


# Points in memory, or a function that yields them piece by piece and starts again each time that it is called.
PointSource = Points | Callable[[], Iterable[Points]]


def read_chunks(source: PointSource, name: str, threads: int = 1) -> Iterator[Chunk]:
    """Go once through `source` in chunks of a bounded size, raising InputError about `name` for anything wrong."""
    count = 0
    for piece in [source] if isinstance(source, Points) else source():
        positions = _real_array(piece.positions, f"the positions of the {name}")
        if positions.ndim != 2 or positions.shape[1] != 3:
            raise InputError(f"the positions of the {name} must have shape (n, 3); got {positions.shape}")
        weights = np.broadcast_to(1.0, len(positions))
        if piece.weights is not None:
            weights = _real_array(piece.weights, f"the weights of the {name}")
        if weights.shape != (len(positions),):
            raise InputError(f"the weights of the {name} must have shape ({len(positions)},); got {weights.shape}")
        for start in range(0, len(positions), _CHUNK):
            rows = slice(start, start + _CHUNK)
            chunk = Chunk(np.require(positions[rows], float, ["C", "W"]), np.require(weights[rows], float, ["C", "W"]))
            _check_values(chunk, name, count, threads)
            count += len(chunk)
            yield chunk
    if count == 0:
        raise InputError(f"there are no {name}")


def join(chunks: Iterable[Chunk]) -> Chunk:
    """All of `chunks` as one."""
    chunks = list(chunks)
    if len(chunks) == 1:
        return chunks[0]
    positions = np.concatenate([chunk.positions for chunk in chunks])
    return Chunk(positions, np.concatenate([chunk.weights for chunk in chunks]))


def sample_points(source: PointSource, size: int, name: str = "randoms") -> Chunk:
    """A random sample of at most `size` points, in random order, with weights scaled to sum to one.

    It takes one pass and bounded memory, and does not depend on how the source is cut into pieces. Any leading part of
    the sample is a fair sample too.
    """
    rng = private_generator("sample of points")
    pieces: list[Chunk] = []
    keys = np.empty(0)
    largest_key = 1.0
    for chunk in read_chunks(source, name):
        new_keys = rng.random(len(chunk))
        rows = np.flatnonzero((new_keys < largest_key) & (chunk.weights != 0))
        keys = np.concatenate([keys, new_keys[rows]])
        pieces.append(chunk.take(rows))
        if len(keys) > 1.25 * size:  # some slack spares most chunks this copy
            largest_key = np.partition(keys, size)[size]
            keys, pieces = _below(largest_key, keys, pieces)
    kept = join(pieces).take(np.argsort(keys)[:size])
    check_total(kept.weights.sum(), name)
    return normalised(kept)


def _below(limit: float, keys: Array, pieces: list[Chunk]) -> tuple[Array, list[Chunk]]:
    """The `keys` under `limit`, and the points of `pieces` that have them."""
    is_kept = keys < limit
    masks = np.split(is_kept, np.cumsum([len(piece) for piece in pieces])[:-1])
    return keys[is_kept], [piece.take(np.flatnonzero(mask)) for piece, mask in zip(pieces, masks, strict=True)]


def private_generator(purpose: str, seed: int = 0) -> np.random.Generator:
    """Random numbers for one `purpose`, which are not those that made the points, even if they had the same `seed`."""
    return np.random.default_rng([seed, *purpose.encode()])


def normalised(points: Chunk) -> Chunk:
    """The same points, with weights that sum to one."""
    return Chunk(points.positions, points.weights / points.weights.sum())


def check_total(weight: float, name: str) -> None:
    """Raise InputError unless the summed `weight` of `name` is positive."""
    if not weight > 0:
        raise InputError(f"the weights of the {name} must have a positive sum; got {weight:g}")


def counting_sort(
    size: int, count: Callable[[slice], Array], scatter: Callable[[slice, Array], None], threads: int
) -> Array:
    """Sort `size` rows into groups, in an order that does not depend on the threads, and return where each starts.

    `count` says how many of some rows are in each group. `scatter` moves some rows, given the next free place of each
    group.
    """
    parts = [slice(rows.start, rows.stop) for rows in split(size, threads)]
    counts = np.array(thread_map(count, parts, threads))
    starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
    cursors = starts[:-1] + np.cumsum(counts, axis=0) - counts
    thread_map(lambda index: scatter(parts[index], cursors[index]), range(len(parts)), threads)
    return starts


@kernel
def bounds(positions: Array, axes: Array) -> Array:
    """The lowest and the highest coordinate along each row of `axes`, shape (2, 3)."""
    low_x = low_y = low_z = np.inf
    high_x = high_y = high_z = -np.inf
    for i in range(len(positions)):
        x, y, z = project(positions, i, axes)
        low_x, low_y, low_z = min(low_x, x), min(low_y, y), min(low_z, z)
        high_x, high_y, high_z = max(high_x, x), max(high_y, y), max(high_z, z)
    return np.array([[low_x, low_y, low_z], [high_x, high_y, high_z]])


@kernel
def project(positions: Array, i: int, axes: Array) -> tuple[float, float, float]:
    """The scalar products of point `i` with the three rows of `axes`."""
    x, y, z = positions[i, 0], positions[i, 1], positions[i, 2]
    return (
        axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z,
        axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z,
        axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z,
    )


def enclosing(first: Array, second: Array) -> Array:
    """The bounds, shape (2, 3), that hold both of two others."""
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def _real_array(values: ArrayLike, what: str) -> Array:
    values = np.asarray(values)
    if values.dtype.kind not in "fiub":
        raise InputError(f"{what} must be real numbers; got {values.dtype}")
    return values


@kernel
def _count_beyond(values: Array, limit: float) -> int:
    """How many of `values` are NaN, or no smaller in size than `limit`."""
    count = 0
    for i in range(len(values)):
        count += not abs(values[i]) < limit
    return count


def _check_values(chunk: Chunk, name: str, first_row: int, threads: int) -> None:
    def count_bad(rows: range) -> int:
        part = chunk.take(slice(rows.start, rows.stop))
        return _count_beyond(part.positions.reshape(-1), _HORIZON) + _count_beyond(part.weights, np.inf)

    if not any(thread_map(count_bad, split(len(chunk), threads), threads)):
        return
    for column, values in (("positions", chunk.positions), ("weights", chunk.weights[:, None])):
        rows = np.flatnonzero(~np.isfinite(values).all(axis=1))
        if rows.size:
            raise InputError(f"the {column} of the {name} are NaN or infinite, first in row {first_row + rows[0]}")
    raise InputError(
        f"the positions of the {name} reach {np.abs(chunk.positions).max():.3g}, beyond the horizon: give them in Mpc/h"
    )
