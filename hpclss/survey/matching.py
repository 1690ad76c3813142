"""Whether randoms belong to galaxies: enough of them, on the same footprint, with the same n(z)."""

import ducc0
import numpy as np

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.survey.points import Chunk

SAMPLE_SIZE = 1 << 16  # points of each catalogue that are compared
_LARGEST_POWER = 5e4  # (Mpc/h)³: no tracer is much more clustered than this
_SYSTEMATICS = 0.02  # of the weight may be misplaced without clustering or chance to explain it
_EMPTY_EXPECTED = 25  # points that a pixel of the sky should have held, for its being empty to count


def check_enough(galaxies: int, randoms: int) -> None:
    """Raise InputError if there are fewer `randoms` than `galaxies`."""
    if randoms < galaxies:
        raise InputError(
            f"too few randoms: {randoms} for {galaxies} galaxies, so that their noise would exceed the galaxies' own; "
            "use 20 or more for each galaxy, and check that the two catalogues are not swapped"
        )


def check_match(galaxies: Chunk, randoms: Chunk) -> None:
    """Raise InputError if two fair samples differ on the sky or in distance by more than clustering explains."""
    galaxies, randoms = _unit_weight(galaxies), _unit_weight(randoms)
    allowed = _allowed_difference(galaxies, randoms)
    distances = galaxies.distances, randoms.distances
    difference, distance = _largest_difference(distances, galaxies, randoms)
    if abs(difference) > allowed:
        ranges = [f"{values.min():.0f} to {values.max():.0f}" for values in distances]
        nearer = galaxies.weights[distances[0] < distance].sum()
        raise InputError(
            f"the randoms have another n(z) than the galaxies: {nearer:.0%} of the galaxies' weight is within "
            f"{distance:.0f} Mpc/h, and {nearer - difference:.0%} of the randoms'. The galaxies span {ranges[0]} "
            f"Mpc/h, and the randoms {ranges[1]}; give both the same redshift cut, cosmology and FKP weights"
        )

    directions = galaxies.directions, randoms.directions
    axes = np.linalg.eigh(directions[1].T @ directions[1])[1].T
    misplaced = max(
        abs(_largest_difference((directions[0] @ axis, directions[1] @ axis), galaxies, randoms)[0]) for axis in axes
    )
    if misplaced > allowed:
        raise InputError(
            f"the randoms have another footprint than the galaxies: their shares of the weight on one side of the sky "
            f"differ by {misplaced:.0%}, where clustering could explain {allowed:.0%}"
        )
    _check_empty_sky(directions, float(np.median(distances[1])))


def _unit_weight(points: Chunk) -> Chunk:
    sizes = np.abs(points.weights)
    return Chunk(points.positions[sizes > 0], sizes[sizes > 0] / sizes.sum())


def _allowed_difference(galaxies: Chunk, randoms: Chunk) -> float:
    """The largest difference between two cumulative distributions that is no sign of a mistake."""
    low, high = randoms.positions.min(axis=0), randoms.positions.max(axis=0)
    cell = np.maximum(high - low, 1.0) / 16
    shares = []
    for points in (galaxies, randoms):
        cells = np.clip((points.positions - low) / cell, 0, 15).astype(int) @ [256, 16, 1]
        shares.append(np.bincount(cells, points.weights, 16**3))
    volume = cell.prod() / np.sum(shares[1] ** 2)
    chance = np.sum(galaxies.weights**2) + np.sum(randoms.weights**2)
    clustering = max(_LARGEST_POWER / volume, min(np.sum((shares[0] - shares[1]) ** 2), 0.02))
    return _SYSTEMATICS + 2.5 * np.sqrt(chance + clustering)


def _largest_difference(values: tuple[Array, Array], galaxies: Chunk, randoms: Chunk) -> tuple[float, float]:
    """The largest difference between the cumulative distributions of `values`, and the value at which it is."""
    low, high = min(column.min() for column in values), max(column.max() for column in values)
    step = max(high - low, 1e-9) / 1023
    shares = [
        np.bincount(((column - low) / step).astype(int), points.weights, 1024)
        for column, points in zip(values, (galaxies, randoms), strict=True)
    ]
    differences = np.cumsum(shares[0] - shares[1])
    worst = np.abs(differences).argmax()
    return differences[worst], low + step * (worst + 1)


def _check_empty_sky(directions: tuple[Array, Array], distance: float) -> None:
    """Look for pixels that one catalogue fills and the other leaves empty, down to pixels of about 50 Mpc/h."""
    finest = int(np.clip(np.log2(max(distance, 1.0) / 50), 0, 6))
    sky = ducc0.healpix.Healpix_Base(1 << finest, "NEST")
    pixels = [sky.vec2pix(vectors[vectors.any(axis=1)]) for vectors in directions]
    counts = np.array([np.bincount(indices, minlength=sky.npix()) for indices in pixels])
    names = ("galaxies", "randoms")
    for _ in range(finest + 1):
        for filled, empty in ((0, 1), (1, 0)):
            shares = counts[filled] / max(1, counts[filled].sum())
            unmatched = shares[(counts[empty] == 0) & (shares * counts[empty].sum() > _EMPTY_EXPECTED)].sum()
            if unmatched > (0.02, 0.1)[filled] and counts.sum(axis=1).min() > 1000:
                raise InputError(
                    f"the randoms have another footprint than the galaxies: {unmatched:.0%} of the {names[filled]} "
                    f"lie in parts of the sky that have no {names[empty]}"
                )
        counts = counts.reshape(2, -1, 4).sum(axis=2)
