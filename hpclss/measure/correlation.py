"""Correlation function multipoles of a periodic box.

The default counts close pairs, which are few, and takes wider ones from the power spectrum of the same points. With
every mode the two would agree exactly. The spectrum stops at some k_max, and so misses part of the pair counts' noise;
k_max is raised, or more bins are counted, whichever is cheaper, until that part is small beside the Gaussian error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

from hpclss.core import Array, Catalogue, Measurement
from hpclss.errors import InputError
from hpclss.measure.catalogue import Axis, axis_index, check_catalogue, self_pair_fraction
from hpclss.measure.multipoles import (
    bin_bounds,
    check_edges,
    check_ells,
    project_moments,
    shell_bessels,
    shell_volumes,
)
from hpclss.measure.pairs import count_pairs
from hpclss.measure.plan import fast_mesh, plan_mesh, require_memory
from hpclss.measure.power import measure_power
from hpclss.measure.threads import thread_count

_RMS_TOLERANCE = 0.11  # a multipole's expected difference from the exact count over σ: 0.15 less its scatter
_BIN_TOLERANCE = 0.25  # the same for any one bin
_SMALL_SCALES = 20.0  # Mpc/h; bins below it, where nothing is fitted, do not dilute the rms
_TAPER_START = 0.4  # of k_max; from there the spectrum falls smoothly to zero
_RINGING = 56.0  # k_max × s beyond which the taper no longer rings
_REACH = 0.92  # k_max / k_Nyquist: more than a spectrum allows, since the taper hides the last modes
_LARGEST_MESH = 800  # under 2 GB
_ATTEMPTS = 3  # meshes at most, each with twice the nodes of the last
_ERROR_SLOPE = 0.7  # the error falls about as k_max to this power; it only decides whether to try again
_NODE_COST = 4.0  # the time of a mesh node, in pairs
_POINT_COST = 20.0  # the time to assign a point, in pairs


@dataclass(frozen=True)
class CorrelationPlan:
    """How ξ_ℓ is measured.

    Attributes:
        k_limits: The values of k_max that may be tried, in turn, h/Mpc. With none, every pair is counted.
        memory: Bytes needed at most, besides the catalogue itself.
    """

    k_limits: tuple[float, ...]
    memory: int


def plan_correlation(box_size: float, edges: ArrayLike, points: int, exact: bool = False) -> CorrelationPlan:
    """Return what `measure_correlation` does with these settings, or raise its InputError. Nothing is allocated.

    Args:
        box_size, edges, exact: As for `measure_correlation`.
        points: The size of the catalogue.
    """
    edges = check_edges(edges)
    if not edges[-1] < box_size / 2:
        raise InputError(f"the last bin edge, {edges[-1]:g} Mpc/h, must be under half of box_size, {box_size:g}")

    # Start where the mesh and the close pairs together cost least, and stop at half the cost of all pairs.
    k_limits = np.pi * _REACH / box_size * _LARGEST_MESH * 0.8 ** np.arange(12, -1, -1)
    costs = _mesh_cost(box_size, points, k_limits) + _pair_cost(box_size, points, _RINGING / k_limits)
    worthwhile = (k_limits >= k_limits[costs.argmin()]) & (costs < _pair_cost(box_size, points, edges[-1]) / 2)
    worthwhile &= (k_limits * edges[-2] > _RINGING) & (not exact)
    chosen = tuple(k_limits[worthwhile][:_ATTEMPTS].tolist())

    meshes = [plan_mesh(box_size, k_max, points, mesh=_mesh(box_size, k_max), threads=1).memory for k_max in chosen]
    memory = max([int(points * (90 + 200 * edges[-1] / box_size)), *meshes])  # sorted pairs' points, or the mesh
    require_memory(memory, f"the correlation function of {points:.3g} points", "run fewer ranks on a node")
    return CorrelationPlan(chosen, memory)


def measure_correlation(
    positions: Array,
    box_size: float,
    edges: ArrayLike,
    ells: Sequence[int] = (0, 2, 4),
    los: Axis = "z",
    *,
    weights: Array | None = None,
    exact: bool = False,
    threads: int | None = None,
) -> Measurement:
    """Measure ξ_ℓ(s) = (2ℓ + 1) Σ_pairs w_i w_j L_ℓ(μ) / RR - δ_ℓ0.

    This is the estimator of Landy & Szalay (1993) with infinitely many random points, for which DR = RR in a periodic
    box, and RR = ((Σw)² - Σw²) V_bin / V.

    Args:
        positions: Mpc/h, shape (n, 3), in a box that starts at 0 or is centred on it.
        box_size: The side of the periodic box, Mpc/h.
        edges: Edges of the bins [lo, hi), Mpc/h, under half of the box.
        ells: Any of 0, 2 and 4.
        los: The axis of the line of sight.
        weights: Shape (n,).
        exact: Count every pair, in double precision. By default pairs are counted in the precision of `positions`, and
            the wide bins may come from a mesh, within 0.15σ rms of the exact count.
        threads: By default, one for each core that this process may use. The result does not depend on it.

    Returns:
        The multipoles at each bin's volume-averaged s. `modes` holds the ordered pairs, with weights scaled to a mean
        of one; in the bins that come from the mesh it is the number that ξ0 implies.
    """
    edges = check_edges(edges)
    ells = check_ells(ells)
    axis = axis_index(los)
    threads = thread_count(threads)
    catalogue = check_catalogue(Catalogue(positions, weights=weights), box_size)
    points = len(catalogue.positions)
    distinct = 1 - self_pair_fraction(catalogue)
    if not distinct > 0:
        raise InputError("a correlation function needs two or more points with weight")
    bins = bin_bounds(edges)
    random_pairs = points**2 * distinct * shell_volumes(bins) / box_size**3

    k_limits = plan_correlation(box_size, edges, points, exact).k_limits
    poles, counted = _estimate_wide_bins(catalogue, box_size, edges, los, k_limits, threads)
    poles /= distinct
    pairs = random_pairs * (1 + poles[0])
    if counted:
        precision = np.float64 if exact else catalogue.positions.dtype.type
        moments = count_pairs(catalogue, box_size, edges[: counted + 1], axis, precision, threads)
        pairs[:counted] = moments[0]
        poles[:, :counted] = project_moments(moments, (0, 2, 4)) / random_pairs[:counted] - [[1], [0], [0]]
    mean_s = np.pi * np.diff(edges**4) / shell_volumes(bins)
    return Measurement("xi", ells, bins, mean_s, poles[[ell // 2 for ell in ells]], pairs)


def _estimate_wide_bins(
    catalogue: Catalogue, box_size: float, edges: Array, los: Axis, k_limits: tuple[float, ...], threads: int
) -> tuple[Array, int]:
    """Return ξ_ℓ from the mesh, shape (3, bins), and how many of the first bins are left to pair counts."""
    points = len(catalogue.positions)
    bins = bin_bounds(edges)
    poles = np.zeros((3, len(bins)))
    errors = np.zeros_like(poles)
    counted = len(bins)
    k_tried = 0.0
    for k_max in k_limits:
        first = int(np.searchsorted(edges, _RINGING / k_max))
        hoped = max(first, _bins_to_count(errors * (k_tried / k_max) ** _ERROR_SLOPE, edges))
        saving = _pair_cost(box_size, points, edges[counted]) - _pair_cost(box_size, points, edges[hoped])
        if saving < _mesh_cost(box_size, points, k_max):
            continue
        k_tried = k_max
        errors[:, :first] = np.inf
        wide, errors[:, first:] = _transform_spectrum(catalogue, box_size, bins[first:], los, k_max, threads)
        if (needed := _bins_to_count(errors, edges)) < counted:
            poles[:, first:] = wide
            counted = needed
    return poles, counted


def _pair_cost(box_size: float, points: int, s_max: Array) -> Array:
    return points**2 / 2 * 4 * np.pi / 3 * (s_max / box_size) ** 3


def _mesh_cost(box_size: float, points: int, k_max: Array | float) -> Array | float:
    return _NODE_COST * (k_max * box_size / np.pi / _REACH) ** 3 + _POINT_COST * points


def _bins_to_count(errors: Array, edges: Array) -> int:
    """Count the first bins that must be exact for the mesh's `errors`, shape (3, bins), to be within tolerance."""
    judged = max(np.count_nonzero(edges[:-1] >= _SMALL_SCALES), 1)
    rms_from = np.sqrt(np.cumsum(errors[:, ::-1] ** 2, axis=1)[:, ::-1] / judged)
    too_large = ~((rms_from <= _RMS_TOLERANCE) & (errors <= _BIN_TOLERANCE)).all(axis=0)
    return int(np.flatnonzero(too_large).max(initial=-1)) + 1


def _mesh(box_size: float, k_max: float) -> int:
    return fast_mesh(round(k_max * box_size / np.pi / _REACH))


def _transform_spectrum(
    catalogue: Catalogue, box_size: float, bins: Array, los: Axis, k_max: float, threads: int
) -> tuple[Array, Array]:
    """Return ξ_ℓ = Σ_k P_ℓ i^ℓ j_ℓ(ks) / V below `k_max`, and its expected error over σ, each of shape (3, bins).

    A mode adds (P j_ℓ)² to the Gaussian variance σ², shot noise included. The error is the share of that sum which the
    taper leaves out. Beyond `k_max` P is taken as constant, and Σ j_ℓ² / V over all modes is 1 / V_bin.
    """
    k_edges = np.linspace(0, k_max, int(k_max * bins.max() / 0.1))  # so fine that j_ℓ is linear across a bin
    spectrum = measure_power(
        catalogue.positions,
        box_size,
        k_edges,
        los=los,
        weights=catalogue.weights,
        mesh=_mesh(box_size, k_max),
        threads=threads,
    )
    assert spectrum.modes is not None
    filled = spectrum.modes > 0
    k, modes, poles = spectrum.k[filled], spectrum.modes[filled], spectrum.poles[:, filled]
    taper = betainc(4, 4, np.minimum((1 - k / k_max) / (1 - _TAPER_START), 1))
    bessels = shell_bessels((0, 2, 4), bins, k)
    xi = np.einsum("lsk,lk->ls", bessels, poles * taper * modes) / box_size**3

    power = poles[0] + spectrum.shot_noise
    squared = power**2 / (1 + 2 / modes)  # without the bias of squaring a noisy mean
    shares = bessels**2 * modes / box_size**3
    last_power = max(np.average(power, weights=modes * (k > 0.8 * k_max)), spectrum.shot_noise)
    beyond = last_power**2 * np.maximum(1 / shell_volumes(bins) - shares.sum(axis=2), 0)
    missed = (shares * squared * (1 - taper) ** 2).sum(axis=2) + beyond
    return xi, np.sqrt(missed / ((shares * squared).sum(axis=2) + beyond))
