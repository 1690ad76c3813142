"""Bispectrum multipoles of a periodic box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import ducc0
import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array, Catalogue
from hpclss.errors import InputError
from hpclss.measure.assignment import tabulate
from hpclss.measure.catalogue import Axis, axis_index, check_catalogue, self_pair_fraction, total_weight
from hpclss.measure.mesh import mode_starts, transform_planes
from hpclss.measure.multipoles import bin_bounds, check_edges, check_ells
from hpclss.measure.plan import MeshPlan, plan_mesh, require_memory
from hpclss.measure.triangle_sums import Lattice, sum_triangles
from hpclss.numerics.legendre import legendre

_HEADROOM = 1.2  # in k, over the power spectrum's mesh: a bin of many triangles has an error far below 0.1% of B


@dataclass(frozen=True, eq=False)
class Bispectrum:
    """Binned multipoles of a bispectrum, with μ taken on the side in the highest shell.

    Attributes:
        ells: The multipoles, in the order of the rows of `poles`.
        edges: The edges of the shells [lo, hi), h/Mpc.
        shells: A row b₁ ≥ b₂ ≥ b₃ for each triple of shells that holds a triangle, shape (n, 3).
        k: The mean sides of each triple's triangles, h/Mpc, shape (n, 3).
        triangles: How many ordered triples of modes close in each, shape (n,).
        poles: The multipoles without Poisson noise, (Mpc/h)⁶, shape (len(ells), n).
        poisson: The Poisson noise that was taken off `poles`, of the same shape.
        shot_noise: V Σw² / (Σw)², in (Mpc/h)³.
    """

    ells: tuple[int, ...]
    edges: Array
    shells: Array
    k: Array
    triangles: Array
    poles: Array
    poisson: Array
    shot_noise: float

    @property
    def bins(self) -> Array:
        """The lower and upper edge of each side, shape (n, 3, 2)."""
        return bin_bounds(self.edges)[self.shells]

    @property
    def centres_close(self) -> Array:
        """Whether the centres of each triple's shells form a triangle. Many codes keep only those triples."""
        centres = self.bins.mean(axis=2)
        return centres[:, 0] <= (centres[:, 1] + centres[:, 2]) * (1 + 1e-12)


def measure_bispectrum(
    positions: Array,
    box_size: float,
    edges: ArrayLike,
    ells: Sequence[int] = (0, 2),
    los: Axis = "z",
    weights: Array | None = None,
    *,
    threads: int | None = None,
) -> Bispectrum:
    """Measure B_ℓ = (2ℓ + 1) V² ⟨δ(k₁) δ(k₂) δ(k₃) L_ℓ(μ₁)⟩ over the closed triangles of each triple of shells.

    Here δ(k) = Σ w exp(−i k·x) / Σw, and the terms in which two or three points coincide are taken off exactly. The
    triangles are counted once for a box size and its edges, so further boxes of a suite are quicker. Time grows as the
    number of points, plus the number of triples times (`box_size` × the last edge)³.

    Args:
        positions: Mpc/h, shape (n, 3), in a box that starts at 0 or is centred on it.
        box_size: The side of the periodic box, Mpc/h.
        edges: Edges of the shells [lo, hi), h/Mpc. The mode k = 0 is in none of them.
        ells: Any of 0, 2 and 4.
        los: The axis of the line of sight.
        weights: Shape (n,).
        threads: By default, one for each core that this process may use. The result does not depend on it.

    Raises:
        InputError: For a bad catalogue or setting, shells that hold no triangle, or too little free memory.
    """
    edges = check_edges(edges)
    ells = check_ells(ells)
    axis = axis_index(los)
    catalogue = check_catalogue(Catalogue(positions, weights=weights), box_size)
    plan = plan_bispectrum(box_size, edges, ells, len(catalogue.positions), threads)
    remedy = "lower the last edge, use fewer shells, or run fewer ranks on a node"
    require_memory(plan.memory, f"the bispectrum of {len(edges) - 1} shells to {edges[-1]:g} h/Mpc", remedy)
    lattice = _lattice(box_size, edges)
    shells, triangles, mean_n = _count_triangles(lattice, plan.threads)

    orders = sorted({0, *ells})
    on_first = [orders.index(ell) for ell in ells]
    mu = lattice.octant[axis] / lattice.length.clip(min=1)
    factors = legendre(orders, mu)
    density = _density_modes(catalogue, plan)
    unfold = abs(np.arange(-lattice.highest, lattice.highest + 1))
    functions = [density * factor[unfold][:, unfold].astype(np.float32) for factor in factors]
    raw = sum_triangles(lattice, functions, [(first, 0, 0) for first in on_first], shells, plan.threads)

    # The Poisson terms are linear in a function of one side, so their sum may use its even part alone.
    coincident = _even_part(_coincident_terms(catalogue, plan, density))
    functions = [function for factor in factors for function in (factor, factor * coincident)]
    products = [product for i in on_first for product in ((2 * i + 1, 0, 0), (2 * i, 1, 0), (2 * i, 0, 1))]
    poisson = sum_triangles(lattice, functions, products, shells, plan.threads).reshape(len(ells), 3, -1).sum(axis=1)

    scale = (2 * np.array(ells)[:, None] + 1) * float(box_size) ** 6 / triangles
    k = 2 * np.pi / box_size * mean_n
    shot_noise = float(box_size) ** 3 * self_pair_fraction(catalogue)
    return Bispectrum(
        ells, edges, shells.copy(), k, triangles.copy(), scale * (raw - poisson), scale * poisson, shot_noise
    )


def empty_bispectrum(box_size: float, edges: Array, ells: Sequence[int]) -> Bispectrum:
    """Return zeros in the bins that `measure_bispectrum` gives for any catalogue, with their triangles."""
    shells, triangles, mean_n = _count_triangles(_lattice(box_size, edges), 1)
    zeros = np.zeros((len(ells), len(shells)))
    return Bispectrum(tuple(ells), edges, shells, 2 * np.pi / box_size * mean_n, triangles, zeros, zeros, 0.0)


def plan_bispectrum(
    box_size: float, edges: Array, ells: Sequence[int] = (0, 2), points: int = 0, threads: int | None = None
) -> MeshPlan:
    """Return the mesh to which `measure_bispectrum` assigns `points` points, with the whole measurement's memory."""
    plan = plan_mesh(box_size, _HEADROOM * edges[-1], points, threads=threads)
    lattice = _lattice(box_size, edges)
    triples = 100 * (len(edges) - 1) ** 3
    memory = plan.memory + triples + lattice.memory(len({0, *ells}), plan.threads)
    return replace(plan, highest_mode=lattice.highest, memory=memory)


def _lattice(box_size: float, edges: Array) -> Lattice:
    return Lattice(tuple(edges * box_size / (2 * np.pi)))


@lru_cache(maxsize=4)
def _count_triangles(lattice: Lattice, threads: int) -> tuple[Array, Array, Array]:
    """Return the triples of shells that hold triangles, how many each holds, and their mean |n₁|, |n₂| and |n₃|."""
    edges = np.array(lattice.edges)
    b1, b2, b3 = np.ix_(*3 * [np.arange(len(edges) - 1)])
    shells = np.argwhere((b1 >= b2) & (b2 >= b3) & (edges[b1] <= edges[b2 + 1] + edges[b3 + 1])).copy()
    functions = [np.ones_like(lattice.length), lattice.length]
    sums = sum_triangles(lattice, functions, [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)], shells, threads)
    counts = np.rint(sums[0]).astype(np.int64)
    held = counts > 0
    if not held.any():
        raise InputError(
            f"edges: no triangle of the box's modes closes in these shells, which span {edges[0]:.3g} to "
            f"{edges[-1]:.3g} times its fundamental mode; edges are in h/Mpc, and box_size in Mpc/h"
        )
    return shells[held], counts[held], (sums[1:, held] / counts[held]).T


def _density_modes(catalogue: Catalogue, plan: MeshPlan) -> Array:
    """Return δ(k) for n_x and n_y from −highest to highest, and n_z from 0.

    The assignment moves all points alike, by a phase that cancels around a closed triangle.
    """
    highest = plan.highest_mode
    n = np.arange(-highest, highest + 1)
    kept = ducc0.fft.c2c(transform_planes(catalogue, plan), axes=(0,))[n]
    modes = np.zeros((len(n), len(n), highest + 1), np.complex64)
    modes[:, np.arange(highest + 1) < np.diff(mode_starts(highest))[:, None]] = kept
    window = tabulate(plan.assignment).window(2 * np.pi / plan.mesh * n).astype(np.float32)
    modes /= window[:, None, None] * window[:, None] * window[highest:] * len(catalogue.positions)
    return modes


def _coincident_terms(catalogue: Catalogue, plan: MeshPlan, density: Array) -> Array:
    """Return the function of a side whose sum over a triangle's three sides is its Poisson noise.

    With F = Σ w exp(−i k·x) and U = Σ w² exp(−i k·x), it is (Re F U* − 2 Σw³/3) / (Σw)³.
    """
    if catalogue.weights is None:
        squared = density
        cubes = float(len(catalogue.positions)) ** -2
    else:
        shares = catalogue.weights.astype(float) / total_weight(catalogue)
        squared = _density_modes(replace(catalogue, weights=shares**2), plan)
        cubes = float(np.sum(shares**2 * shares))
    return self_pair_fraction(catalogue) * (density * squared.conj()).real.astype(float) - 2 / 3 * cubes


def _even_part(values: Array) -> Array:
    """Average a real function of half the modes over the signs of n_x and n_y, which leaves it on the octant."""
    highest = values.shape[2] - 1
    folded = values[highest:] + values[highest::-1]
    return (folded[:, highest:] + folded[:, highest::-1]) / 4
