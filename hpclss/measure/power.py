"""Power spectrum multipoles of a periodic box."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array, Catalogue, Measurement
from hpclss.measure.assignment import AssignmentName
from hpclss.measure.catalogue import Axis, axis_index, check_catalogue, self_pair_fraction
from hpclss.measure.multipoles import bin_bounds, check_edges, check_ells, project_moments
from hpclss.measure.plan import plan_mesh
from hpclss.measure.shells import sum_shells


def measure_power(
    positions: Array,
    box_size: float,
    edges: ArrayLike,
    ells: Sequence[int] = (0, 2, 4),
    los: Axis = "z",
    *,
    weights: Array | None = None,
    other: Catalogue | None = None,
    assignment: AssignmentName = "kaiser_bessel",
    mesh: int | None = None,
    interlaced: bool = False,
    threads: int | None = None,
) -> Measurement:
    """Measure P_ℓ(k) = (2ℓ + 1) V ⟨|δ_k|² L_ℓ(μ)⟩ over the modes of each bin, where δ_k = Σ w exp(-i k·x) / Σw.

    By default every bin is within 0.1% of P0 plus shot noise of that direct sum. Time grows as the number of points
    plus the FFT of the mesh, and `plan_mesh` gives the memory.

    Args:
        positions: Mpc/h, shape (n, 3), in a box that starts at 0 or is centred on it.
        box_size: The side of the periodic box, Mpc/h.
        edges: Edges of the bins [lo, hi), h/Mpc.
        ells: Any of 0, 2 and 4.
        los: The axis of the line of sight.
        weights: Shape (n,).
        other: A second catalogue, for the cross spectrum of the two. No shot noise is taken off that.
        assignment: The kernel: "kaiser_bessel", or the B-splines "cic", "tsc" and "pcs".
        mesh: Nodes along each axis. By default, enough for the kernel to keep aliasing under 0.1% at the last edge.
        interlaced: Average with a second mesh shifted by half a cell, which cancels the strongest aliases.
        threads: By default, one for each core that this process may use. The result does not depend on it.

    Returns:
        The multipoles in (Mpc/h)³, with the shot noise V Σw² / (Σw)² taken off the monopole. A bin that holds no mode
        has zero `modes` and zero power, at its centre.

    Raises:
        InputError: For a bad catalogue or setting, or a mesh too large for the free memory.
    """
    edges = check_edges(edges)
    ells = check_ells(ells)
    axis = axis_index(los)
    catalogues = [check_catalogue(Catalogue(positions, weights=weights), box_size)]
    if other is not None:
        catalogues.append(check_catalogue(other, box_size))
    plan = plan_mesh(
        box_size,
        edges[-1],
        max(len(catalogue.positions) for catalogue in catalogues),
        cross=other is not None,
        assignment=assignment,
        mesh=mesh,
        interlaced=interlaced,
        threads=threads,
    )
    plan.require_memory()
    shells = sum_shells(catalogues, plan, axis)

    shell_k = 2 * np.pi / box_size * np.sqrt(np.arange(len(shells)))
    first_shells = np.searchsorted(shell_k * (1 + 1e-12), edges)  # a mode on an edge goes up, whatever the rounding
    columns = np.column_stack([shells[:, 0] * shell_k, shells])
    sums = np.array([shells_of_bin.sum(axis=0) for shells_of_bin in np.split(columns, first_shells)[1:-1]]).T
    k_sum, modes, moments = sums[0], sums[1], sums[2:]

    shot_noise = box_size**3 * self_pair_fraction(catalogues[0]) if other is None else 0.0
    poles = project_moments(moments, ells) / np.maximum(modes, 1)
    poles[np.equal(ells, 0)] -= shot_noise * (modes > 0)
    bins = bin_bounds(edges)
    k = np.divide(k_sum, modes, out=bins.mean(axis=1), where=modes > 0)
    return Measurement("multipoles", ells, bins, k, poles, modes.astype(np.int64), shot_noise)
