"""Whether points fill a periodic box, as they do if its size is right and no part of the catalogue is lost.

Each test asks for a contrast that clustering does not make, and weighs it by the number of independent groups of
points. A small or sparse catalogue therefore passes unless it is far out.
"""

import numpy as np

from hpclss.core import Array
from hpclss.errors import InputError

_MOST_POINTS = 1 << 16  # a sample of this many finds an empty slab of 0.2% of the side
_SLICES = 1024
_SLAB_WIDTHS = np.unique(np.geomspace(1, _SLICES - 1, 40).astype(int))
_THIN = 0.3  # of the mean density; a slab below it is taken to lack points
_MOST_GAPS = 7  # more that are alike are those of a lattice, or of rounded coordinates
_LINED = 28  # of 64 patches; Poisson points line both faces of an empty slab so with a chance under 1e-9
_SURPRISE = 14.0  # −ln of the chance of such slabs, beyond which they are no accident
_SMALLEST_GROUP = 500.0  # (Mpc/h)³; points within a smaller volume are never independent
_CELLS = 16  # along each axis, in the search for a hole
_HOLE_SIGMAS = 7.0
_ROUNDING = 1e-4  # of the side
_UNWRAPPED = 1.0  # Mpc/h; the points outside, as a slab of mean density, are thicker for RSD than for satellites


def check_filling(positions: Array, box_size: float, los: int, displaced: bool = False) -> None:
    """Raise InputError unless the points fill a periodic box of this size once.

    Args:
        positions: Finite, in Mpc/h, shape (n, 3). They may be a fair sample of the catalogue.
        box_size: Mpc/h. The box may start at 0 or be centred on it.
        los: The index of the line of sight, along which points are expected to stray from the box.
        displaced: Whether the points are said to be in redshift space already.
    """
    coordinates = np.ascontiguousarray(_sample(positions).T, float) / box_size
    if np.median(coordinates.min(axis=1)) < -0.25:
        coordinates += 0.5
    spans = ", ".join(f"{span:.5g}" for span in box_size * np.ptp(coordinates, axis=1))
    extent = f"they span {spans} along x, y and z, and box_size is {box_size:g}"
    wrapped = coordinates - np.floor(coordinates)

    overflows = [_overflow(coordinates, wrapped, axis) for axis in range(3)]
    if max(overflows) >= 50 or np.delete(overflows, los).min() >= 10:
        raise InputError(f"the points overfill the box: {extent}; is box_size too small, or in other units?")
    if displaced:
        _check_line_of_sight(coordinates, wrapped, box_size, los)

    slabs = [_emptiest_slab(coordinates, wrapped, axis, box_size) for axis in range(3)]
    if sum(surprise for surprise, _, _ in slabs) > _SURPRISE:
        if all(surprise > 0 for axis, (surprise, _, _) in enumerate(slabs) if axis != los):
            raise InputError(
                f"the points do not fill the box: {extent}; is box_size too large, or are they in other units?"
            )
        axis = int(np.argmax([surprise for surprise, _, _ in slabs]))
        _, start, width = slabs[axis]
        raise InputError(
            f"the points do not fill the box: a slab {width * box_size:.3g} Mpc/h thick, {start:.0%} of the way along "
            f"{'xyz'[axis]}, is empty or nearly so; is the file truncated, or is a part of the box missing?"
        )
    _check_holes(wrapped)


def _sample(positions: Array) -> Array:
    """Take one random point from each run of rows. A fixed stride could fall in step with a lattice."""
    run = -(-len(positions) // _MOST_POINTS)
    if run == 1:
        return positions
    starts = np.arange(0, len(positions) - run + 1, run)
    return positions.take(starts + np.random.default_rng(0).integers(run, size=len(starts)), axis=0)


def _cell_counts(fractions: Array, cells: int) -> Array:
    """Count the points in a grid with `cells` along each axis. `fractions` lie in [0, 1], shape (axes, n)."""
    index = np.zeros(fractions.shape[1], np.int64)
    for along in fractions:
        index = index * cells + np.minimum((along * cells).astype(np.int64), cells - 1)
    return np.bincount(index, minlength=cells ** len(fractions))


def _patches(wrapped: Array, chosen: Array, axis: int, cells: int) -> int:
    """Count the squares of a grid across `axis` that hold a `chosen` point. One cluster covers few of them."""
    return int(np.count_nonzero(_cell_counts(np.delete(wrapped[:, chosen], axis, axis=0), cells)))


def _overflow(coordinates: Array, wrapped: Array, axis: int) -> int:
    """Return over how many of 256 patches the points go on beyond the faces across `axis`, if at full density.

    Points that were displaced and never wrapped have under half of it at a face, and thin out from there.
    """
    low = coordinates[axis].min()
    high = coordinates[axis].max()
    outside = (coordinates[axis] < 0) | (coordinates[axis] > 1)
    depth = max(-low, 0) + max(high - 1, 0)
    if high - low < 1 + _ROUNDING or outside.mean() * (high - low) < 0.65 * depth:
        return 0
    return _patches(wrapped, outside, axis, 16)


def _check_line_of_sight(coordinates: Array, wrapped: Array, box_size: float, los: int) -> None:
    """Refuse points that stray from the box along one axis alone, if that is not the line of sight."""
    outside = (coordinates < -_ROUNDING) | (coordinates > 1 + _ROUNDING)
    shares = outside.mean(axis=1)
    axis = int(shares.argmax())
    if axis == los or shares[axis] < max(_UNWRAPPED / box_size, 10 * np.median(shares)):
        return
    if np.ptp(coordinates[axis]) > 1 + _ROUNDING and _patches(wrapped, outside[axis], axis, 16) >= 20:
        raise InputError(
            f"the points stray from the box along {'xyz'[axis]} alone, as in redshift space along that axis, but 'los' "
            f"is {'xyz'[los]}"
        )


def _is_cut(wrapped: Array, axis: int, start: float, width: float) -> bool:
    """Whether points line both faces of an empty slab. A void's edges are ragged, and those of a cut are not."""
    offsets = wrapped[axis] - start
    offsets -= np.floor(offsets)
    faces = (offsets < 2 * width, offsets > 1 - width)
    return all(_patches(wrapped, face, axis, 8) >= _LINED for face in faces)


def _independent_points(coordinates: Array, axis: int, box_size: float) -> float:
    """Return the number of Poisson points that would scatter as much as these do, between columns along `axis`."""
    across = np.delete(coordinates, axis, axis=0)
    across -= across.min(axis=1, keepdims=True)
    across /= np.maximum(across.max(axis=1, keepdims=True), 1e-300)
    counts = _cell_counts(across, 8)
    return float(min(counts.sum() / max(counts.var() / counts.mean(), 1), box_size**3 / _SMALLEST_GROUP))


def _emptiest_slab(coordinates: Array, wrapped: Array, axis: int, box_size: float) -> tuple[float, float, float]:
    """Find the slab across `axis` whose lack of points is least likely.

    Returns:
        −ln of the chance that some slab is as empty, or 0; and its start and its width, as fractions of the side.
    """
    counts = _cell_counts(wrapped[axis : axis + 1], _SLICES)
    running = np.concatenate([[0], np.cumsum(np.tile(counts, 2))])
    starts = np.arange(_SLICES)
    in_slabs = running[starts + _SLAB_WIDTHS[:, None]] - running[starts]
    widths = _SLAB_WIDTHS / _SLICES
    density = in_slabs.min(axis=1) / counts.sum() / widths
    thin = in_slabs < _THIN * counts.sum() * widths[:, None]
    gaps = np.count_nonzero(thin & ~np.roll(thin, 1, axis=1), axis=1)
    stands_out = (density < _THIN) & (gaps <= _MOST_GAPS)
    independent = _independent_points(coordinates, axis, box_size)
    # Poisson's likelihood ratio, with a third taken off for the clustering on scales that the columns do not see.
    surprise = independent * widths * (1 - density + density * np.log(np.maximum(density, 1e-300))) / 1.5
    surprise = np.where(stands_out, surprise - np.log(1 + independent), 0)
    empty = np.flatnonzero(stands_out & (density == 0))
    if empty.size and _is_cut(wrapped, axis, in_slabs[empty[-1]].argmin() / _SLICES, widths[empty[-1]]):
        surprise[empty[-1]] = np.inf
    best = int(surprise.argmax())
    return max(float(surprise[best]), 0.0), in_slabs[best].argmin() / _SLICES, widths[best]


def _check_holes(wrapped: Array) -> None:
    """Refuse a cube that is nearly empty while the others of its size scatter little, as when a sub-box is lost."""
    cells = _cell_counts(wrapped, _CELLS).reshape((_CELLS,) * 3)
    for width in (1, 2, 4, 6):
        cubes = cells
        for axis in range(3):
            cubes = np.sum([np.roll(cubes, -step, axis) for step in range(width)], axis=0)
        full, upper = np.quantile(cubes, [0.75, 0.95])  # one σ apart, and blind to a hole of half the box
        if cubes.min() < 0.1 * full and full > _HOLE_SIGMAS * max(upper - full, np.sqrt(full)):
            corner = np.unravel_index(cubes.argmin(), cubes.shape)
            where = ", ".join(f"{(index + width / 2) / _CELLS % 1:.0%}" for index in corner)
            raise InputError(
                f"the points do not fill the box: there is a hole at {where} of the way along x, y and z; is a part of "
                "the box missing, or is this no periodic box?"
            )
