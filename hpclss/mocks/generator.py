"""Mock catalogues: a Poisson sample of the biased initial field, moved by its Lagrangian displacements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hpclss.core import Array, Catalogue, LinearSpectrum
from hpclss.errors import InputError
from hpclss.measure.plan import require_memory
from hpclss.mocks.bias import check_bias, solve_bias
from hpclss.mocks.fields import build_lattice, realise_fields
from hpclss.mocks.recipe import Recipe
from hpclss.numerics.jit import kernel

Seed = int | Sequence[int]
_CONVERSION_TODAY = 0.01  # 1 / H0, Mpc/h per km/s
_FIELD, _GALAXIES, _MATTER = range(3)  # a seed's independent random streams


def generate(linear: LinearSpectrum, recipe: Recipe, seed: Seed, sample: int = 0) -> Catalogue:
    """Make one box of galaxies, in real space and with velocities.

    For redshift space, pass it to `to_redshift_space(catalogue, los)`.

    Args:
        linear: The spectrum and growth rate at the mock's redshift.
        recipe: The box and the tracer.
        seed: An integer or several, such as (suite, tracer, index). Mocks with one seed and lattice share their phases.
        sample: Tracers of one box need different ones, so that their shot noise is independent.

    Returns:
        Positions in [0, box_size) and velocities in km/s, in single precision, with their `velocity_to_distance`.
    """
    return _populate(linear, recipe, seed, _GALAXIES, sample)


def generate_matter(linear: LinearSpectrum, recipe: Recipe, seed: Seed, nbar: float | None = None) -> Catalogue:
    """Sample the matter of the box that `generate` makes from the same arguments.

    The particles have density `nbar` (by default the galaxies'), and no fingers of God. They are drawn independently
    of the galaxies, so the cross spectrum has no shot noise.
    """
    matter = replace(recipe, b1=1.0, sigma_v=0.0, nbar=recipe.nbar if nbar is None else nbar)
    return _populate(linear, matter, seed, _MATTER)


def _populate(linear: LinearSpectrum, recipe: Recipe, seed: Seed, stream: int, sample: int = 0) -> Catalogue:
    if np.size(seed) == 0 or not all(isinstance(part, int | np.integer) and part >= 0 for part in np.ravel(seed)):
        raise InputError(f"seed must be one or more whole numbers, none negative; got {seed!r}")
    what = f"a mock of {recipe.points:.3g} points on a {recipe.lattice}³ lattice"
    require_memory(recipe.memory, what, "lower box_size or nbar")
    lattice = build_lattice(linear, recipe.box_size, recipe.lattice)
    check_bias(linear, recipe)
    intercept, slope = solve_bias(recipe.b1, lattice.variance)
    streams = np.random.default_rng(seed).spawn(3)
    fields = realise_fields(lattice, streams[_FIELD])
    rng = np.random.default_rng([sample, int(streams[stream].integers(2**63))]) if sample else streams[stream]

    expected = np.maximum(intercept + slope * fields.density.ravel(), 0)
    cells = _sample_cells(expected, recipe.points / expected.size, rng)
    positions = rng.random((len(cells), 3), np.float32)
    velocities = rng.standard_normal((len(cells), 3), np.float32)
    velocities *= recipe.sigma_v
    conversion = recipe.velocity_to_distance or linear.velocity_to_distance or _CONVERSION_TODAY
    _displace(cells, fields.displacements, recipe.box_size, linear.f / conversion, positions, velocities)
    return Catalogue(positions, velocities, velocity_to_distance=conversion)


def _sample_cells(density: Array, points_per_cell: float, rng: np.random.Generator) -> Array:
    """Return the cell of each point of a Poisson process, in increasing order.

    Laid end to end, the cells' expected counts form a line on which the points are uniform. Sorted uniform numbers are
    cumulative sums of exponential ones, so this takes one random number a point and none a cell.
    """
    total = density.sum(dtype=float)
    arrivals = rng.standard_exponential(rng.poisson(total * points_per_cell) + 1)
    np.cumsum(arrivals, out=arrivals)
    arrivals *= total / arrivals[-1]
    return _find_cells(density, arrivals[:-1])


@kernel
def _find_cells(density: Array, arrivals: Array) -> Array:
    cells = np.empty(len(arrivals), np.int64)
    cell = 0
    end = np.float64(density[0])
    for i in range(len(arrivals)):
        while end < arrivals[i] and cell + 1 < len(density):
            cell += 1
            end += density[cell]
        cells[i] = cell
    return cells


@kernel
def _neighbours(node: int, offset: float, size: int) -> tuple[np.uint64, float]:
    """Return the other node next to a point `offset` cells from `node`, and its share in a linear interpolation."""
    other = node + (1 if offset > 0 else -1)
    return np.uint64(size - 1 if other < 0 else 0 if other == size else other), abs(offset)


@kernel
def _interpolate(field: Array, x: int, y: int, z: int, others: tuple[tuple[int, float], ...]) -> float:
    (x2, tx), (y2, ty), (z2, tz) = others
    near = field[x, y, z] + tz * (field[x, y, z2] - field[x, y, z])
    near += ty * (field[x, y2, z] + tz * (field[x, y2, z2] - field[x, y2, z]) - near)
    far = field[x2, y, z] + tz * (field[x2, y, z2] - field[x2, y, z])
    far += ty * (field[x2, y2, z] + tz * (field[x2, y2, z2] - field[x2, y2, z]) - far)
    return near + tx * (far - near)


@kernel
def _displace(
    cells: Array, displacements: Array, box_size: float, to_velocity: float, positions: Array, velocities: Array
) -> None:
    """Turn uniform numbers in `positions` into x = q + Ψ1 + Ψ2, and add `to_velocity` (Ψ1 + 2 Ψ2) to `velocities`."""
    size = displacements.shape[1]
    half = np.float32(0.5)
    for i in range(len(cells)):
        row, z = divmod(cells[i], size)
        x, y = divmod(row, size)
        others = (
            _neighbours(x, positions[i, 0] - half, size),
            _neighbours(y, positions[i, 1] - half, size),
            _neighbours(z, positions[i, 2] - half, size),
        )
        for axis, node in enumerate((x, y, z)):
            first = _interpolate(displacements[axis], np.uint64(x), np.uint64(y), np.uint64(z), others)
            second = _interpolate(displacements[3 + axis], np.uint64(x), np.uint64(y), np.uint64(z), others)
            turns = (node + np.float64(positions[i, axis])) / size + (first + second) / box_size
            positions[i, axis] = min(turns - np.floor(turns), 1 - 2.0**-23) * box_size  # stays inside when rounded
            velocities[i, axis] += to_velocity * (first + 2 * second)
