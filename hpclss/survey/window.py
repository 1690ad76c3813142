"""The matrix from the true P0, P2 and P4 to the mean of a survey's measured multipoles.

    ⟨P_ℓ(k)⟩ = (2ℓ + 1) (−i)^ℓ / A  Σ_pairs W W ξ(x₁, x₂) j_ℓ(ks) L_ℓ(ŝ·x̂₁),

with ξ about the pair's mid-point expanded to first order in s / x₁. The second order is left out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from numpy.polynomial.legendre import legmul
from numpy.typing import ArrayLike

from hpclss.core import Array, Measurement
from hpclss.errors import InputError, check_choice
from hpclss.measure.threads import thread_count
from hpclss.survey.close_pairs import chord_of, legendre_of_powers
from hpclss.survey.constraints import constraint_terms, distance_span
from hpclss.survey.density import squared_window
from hpclss.survey.footprint_pairs import largest_chord
from hpclss.survey.harmonics import multinomial_terms
from hpclss.survey.lattice import Box, octant_modes, radial_nodes
from hpclss.survey.overlap import overlapped
from hpclss.survey.points import Chunk, PointSource, sample_points
from hpclss.survey.random_pairs import HIGHEST, sum_cut_pairs, sum_random_pairs
from hpclss.survey.separations import separations_to, to_bins, to_correlation
from hpclss.survey.spectrum import SurveySpectrum, check_single_patch
from hpclss.theory.geometry import Bands, through_matrix
from hpclss.theory.shapes import nodes_spanning

Constraint = Literal["none", "global", "radial"]
SAMPLE_SIZE = 1 << 21  # randoms that a window uses; their noise is under 0.1% of P
_BEYOND = 0.25  # h/Mpc past the last bin, from which the window still brings power in
_EVEN = (0, 2, 4)
# The multipoles of ξ at each order in s / x₁, from ξ0, ξ2 and ξ4. The first order is (1 − μ²)/2 ∂ξ/∂μ.
_EXPANSION: tuple[dict[int, tuple[float, float, float]], ...] = (
    {0: (1, 0, 0), 2: (0, 1, 0), 4: (0, 0, 1)},
    {1: (0, 3 / 5, 0), 3: (0, -3 / 5, 10 / 9), 5: (0, 0, -10 / 9)},
)


@dataclass(frozen=True, eq=False)
class SurveyWindow:
    """The mean of a `SurveySpectrum`'s poles is `matrix` times the theory, plus `offset`.

    Attributes:
        ells, edges, k, modes, theta_cut: Those of the spectrum.
        theory_k: Where the theory is wanted, h/Mpc, shape (nodes,).
        matrix: Shape (len(ells), bins, 3, nodes), for P0, P2 and P4 free of shot noise.
        offset: What is left of the shot noise, (Mpc/h)³, shape (len(ells), bins). A constraint takes some out, and
            the modes of a lattice put some in P2 and P4.
        norm, weight, shot_noise: Those of the spectrum. The matrix goes as weight² / norm, and the offset as the noise.
        constraint: The integral constraint that it holds.
    """

    ells: tuple[int, ...]
    edges: Array
    k: Array
    modes: Array
    theory_k: Array
    matrix: Array
    offset: Array
    norm: float
    weight: float
    shot_noise: float
    constraint: Constraint
    theta_cut: float | None

    def predict(self, theory: Array) -> Array:
        """The mean poles for P0, P2 and P4 at `theory_k`, given with shape (3, nodes)."""
        return np.tensordot(self.matrix, theory, axes=2) + self.offset


@dataclass(frozen=True, eq=False)
class IsotropicWindow:
    """A window averaged over all directions of k, for weights that sum to one and A = 1.

    Attributes:
        theory_k, matrix: As in `SurveyWindow`.
        noise: The constraint's change to each pole, for each unit of the galaxies' shot noise and of the randoms'.
    """

    theory_k: Array
    matrix: Array
    noise: Array


def survey_window(
    randoms: PointSource,
    spectrum: SurveySpectrum,
    constraint: Constraint = "global",
    *,
    other_randoms: PointSource | None = None,
    radial_edges: ArrayLike | None = None,
    wide_angle: bool = True,
    threads: int | None = None,
) -> SurveyWindow:
    """The window of `spectrum`, with its bins, modes, θ-cut and normalisation, in one pass through its `randoms`.

    Args:
        randoms: `Points`, or a function that yields them in pieces.
        spectrum: The measurement. `match_window` scales the result to any other with the same randoms.
        constraint: "global" where α comes from the galaxies, as it does here; "radial" where the randoms' redshifts
            do too, which includes the global one; or "none".
        other_randoms: For a cross-spectrum, the second tracer's randoms, if it has its own.
        radial_edges: Evenly spaced distances, Mpc/h, if the randoms follow the galaxies only in shells that thick.
        wide_angle: Whether the first order in s / x₁ is included.
        threads: By default, one for each core that this process may use.
    """
    box = check_single_patch(spectrum, "window")
    check_choice("constraint", constraint, get_args(Constraint))
    threads = thread_count(threads)
    if (other_randoms is not None) != (spectrum.cross and not spectrum.random_shot_noise):
        raise InputError(
            "other_randoms must be given for a cross-spectrum that was measured with them, and for no other"
        )
    others = sample_points(randoms, SAMPLE_SIZE)
    sample = others if other_randoms is None else sample_points(other_randoms, SAMPLE_SIZE)
    ells = _EVEN + tuple(ell for ell in (1, 3) if ell in spectrum.ells)
    k, shares = radial_nodes(box, spectrum.edges)
    options = radial_edges, spectrum.theta_cut, wide_angle, threads, others
    jobs: list[Callable[[], Any]] = [
        partial(isotropic_window, sample, ells, k, shares, spectrum.edges[-1], constraint, *options),
        partial(_mixing_of, sample, others, box, spectrum.edges),
    ]
    window, (signal_mixing, noise_mixing) = overlapped(jobs, threads)

    matrix = window.matrix * spectrum.weight**2 / spectrum.norm
    noises = spectrum.shot_noise - spectrum.random_shot_noise, spectrum.random_shot_noise
    offset = np.tensordot(noises, window.noise, axes=1)
    matrix[:3] = np.einsum("bij,jb...->ib...", signal_mixing, matrix[:3])
    offset[1:3] += spectrum.shot_noise * noise_mixing[:, 1:, 0].T
    rows = [ells.index(ell) for ell in spectrum.ells]
    return SurveyWindow(
        ells=spectrum.ells,
        edges=spectrum.edges,
        k=spectrum.k,
        modes=spectrum.modes,
        theory_k=window.theory_k,
        matrix=matrix[rows],
        offset=offset[rows],
        norm=spectrum.norm,
        weight=spectrum.weight,
        shot_noise=spectrum.shot_noise,
        constraint=constraint,
        theta_cut=spectrum.theta_cut,
    )


def isotropic_window(
    sample: Chunk,
    ells: tuple[int, ...],
    k: Array,
    shares: Array,
    k_max: float,
    constraint: Constraint,
    radial_edges: ArrayLike | None = None,
    theta_cut: float | None = None,
    wide_angle: bool = True,
    threads: int = 1,
    others: Chunk | None = None,
) -> IsotropicWindow:
    """The window of a `sample_points` of randoms, for bins up to `k_max` that average over `k` with `shares`.

    In a cross-spectrum `sample` is of the tracer that gives the line of sight, and `others` of the other.
    """
    others = sample if others is None else others
    nearest, farthest = distance_span(sample, others)
    shell_edges = _shell_edges(constraint, radial_edges, nearest, farthest)
    k_end = k_max + _BEYOND
    theory_k = nodes_spanning(2e-3, k_end).k
    diameter = np.hypot(farthest - nearest, farthest * largest_chord(sample, others))
    grid = separations_to(min(2 * farthest, diameter), k_end)
    rows = to_bins(grid.s, k, shares, max(ells))[list(ells)]
    columns = to_correlation(grid.s, theory_k, k_end)

    coupling = _coupling((0, *ells), wide_angle)
    terms = {(int(order), int(ell)) for order, ell in np.argwhere(coupling.any(axis=(0, 1)))}
    chord = 0.0 if theta_cut is None else chord_of(theta_cut)
    jobs: list[Callable[[], Any]] = [
        partial(sum_random_pairs, sample, others, grid, terms | {(0, ell) for ell in ells}, threads)
    ]
    if constraint != "none":
        jobs.append(
            partial(constraint_terms, sample, others, shell_edges, ells, grid.s, rows, columns, k_end, chord, threads)
        )
    all_pairs, *constraints = overlapped(jobs, threads)
    pairs = all_pairs if theta_cut is None else all_pairs - sum_cut_pairs(sample, others, grid, theta_cut, threads)
    powers = np.array([np.ones_like(grid.s), grid.s])[:, None]
    mixing = np.tensordot(coupling[1:], pairs * powers, axes=2)
    matrix = np.stack([(rows * mixing[:, n, None]) @ columns[n] for n in range(3)], axis=2)
    if constraint == "none":
        return IsotropicWindow(theory_k, matrix, np.zeros((2, *rows.shape[:2])))

    window_power = np.einsum("lbs,ls->lb", rows, pairs[0, list(ells)])
    variance = np.einsum("ns,nsk->nk", np.tensordot(coupling[0], all_pairs * powers, axes=2), columns)
    (rest,) = constraints
    matrix += rest.matrix - np.multiply.outer(window_power, variance)
    noise = np.array([rest.noise, rest.global_noise]) - (window_power if others is sample else 0)
    return IsotropicWindow(theory_k, matrix, noise)


def match_window(window: SurveyWindow, spectrum: SurveySpectrum) -> SurveyWindow:
    """`window` scaled to the α and the A of `spectrum`, which has the same randoms; or InputError."""
    same_bins = window.edges.shape == spectrum.edges.shape and np.allclose(window.edges, spectrum.edges)
    if not (same_bins and window.ells == spectrum.ells and np.array_equal(window.modes, spectrum.modes)):
        raise InputError("the window was made for other bins, multipoles or another box than the spectrum has")
    if window.theta_cut != spectrum.theta_cut:
        raise InputError(f"the window has the θ-cut {window.theta_cut}, and the spectrum {spectrum.theta_cut}")
    return replace(
        window,
        matrix=window.matrix * (spectrum.weight / window.weight) ** 2 * window.norm / spectrum.norm,
        offset=window.offset * (spectrum.shot_noise / window.shot_noise if window.shot_noise else 0.0),
        norm=spectrum.norm,
        weight=spectrum.weight,
        shot_noise=spectrum.shot_noise,
    )


def for_fit(window: SurveyWindow, spectrum: SurveySpectrum, z: float | None = None) -> tuple[Measurement, Bands]:
    """The even multipoles of `spectrum` less the window's offset, at redshift `z`; and the model's bands."""
    window = match_window(window, spectrum)
    data = replace(spectrum, poles=spectrum.poles - window.offset).to_measurement(z)
    return data, through_matrix(window.theory_k, window.matrix[[window.ells.index(ell) for ell in data.ells]])


def _shell_edges(
    constraint: Constraint, radial_edges: ArrayLike | None, nearest: float, farthest: float
) -> Array | None:
    if radial_edges is None:
        return None if constraint == "radial" else np.array([nearest, farthest])
    if constraint != "radial":
        raise InputError(f"radial_edges is for the radial constraint, and the constraint is {constraint!r}")
    edges = np.asarray(radial_edges, float)
    steps = np.diff(edges.ravel())
    if edges.ndim != 1 or not steps.size or not (steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-6)):
        raise InputError("radial_edges must be two or more distances that increase in equal steps")
    if not 0 <= edges[0] <= nearest + 0.01 or edges[-1] < farthest - 0.01:
        raise InputError(f"radial_edges must span the randoms, {nearest:.1f} to {farthest:.1f} Mpc/h")
    return edges


def _coupling(ells: tuple[int, ...], wide_angle: bool) -> Array:
    """The coefficient of ξ_ℓ′ (s / x₁)^n L_L(μ) in ξ L_ℓ(μ), at [ℓ's row, ℓ′ / 2, n, L]."""
    coupling = np.zeros((len(ells), 3, len(_EXPANSION), HIGHEST + 1))
    legendre = np.eye(HIGHEST + 1)
    for row, ell in enumerate(ells):
        for order, multipoles in enumerate(_EXPANSION if wide_angle else _EXPANSION[:1]):
            for multipole, sources in multipoles.items():
                product = legmul(legendre[ell], legendre[multipole])
                coupling[row, :, order, : len(product)] += np.outer(sources, product)
    return coupling


def _mixing_of(sample: Chunk, others: Chunk, box: Box, edges: Array) -> list[Array]:
    """The `_lattice_mixing` of the signal, which goes as W², and of the shot noise, which goes as w²."""
    points = sample.take(slice(0, 1 << 17, 2))
    squared = squared_window(points, others.take(slice(1, 1 << 20, 2)))
    return _lattice_mixing(box, edges, [squared, Chunk(points.positions, points.weights**2)])


def _lattice_mixing(box: Box, edges: Array, samples: list[Chunk]) -> list[Array]:
    """(2ℓ + 1) ⟨L_ℓ L_ℓ′(k̂·x̂)⟩ over each bin's modes and each sample's points, for even ℓ; shape (bins, 3, 3).

    It would be the identity if the modes filled all directions evenly.
    """
    k, bins, mirrors = octant_modes(box, edges)
    size = len(edges) - 1
    k_squares = k**2 / np.sum(k**2, axis=1, keepdims=True)
    k_powers = np.cumprod([np.ones_like(k_squares.T), *[k_squares.T] * 4], axis=0)
    x_powers = [((points.directions @ box.axes.T).T ** 2) ** np.arange(5)[:, None, None] for points in samples]
    weights = [points.weights if points.weights.sum() > 0 else None for points in samples]
    moments = np.zeros((len(samples), 9, size))  # of μ, of which mirror symmetry leaves only the even terms
    for degree in range(0, 9, 2):
        for exponents, coefficient in multinomial_terms(degree):
            if not any(exponent % 2 for exponent in exponents):
                i, j, m = (exponent // 2 for exponent in exponents)
                over_modes = np.bincount(bins, mirrors * k_powers[i, 0] * k_powers[j, 1] * k_powers[m, 2], size)
                for sums, x, weight in zip(moments, x_powers, weights, strict=True):
                    sums[degree] += coefficient * over_modes * np.average(x[i, 0] * x[j, 1] * x[m, 2], weights=weight)
    means = legendre_of_powers(8) @ moments / np.maximum(moments[:, :1], 1)
    products = _coupling(_EVEN, wide_angle=False)[:, :, 0, :9] * (2 * np.array(_EVEN) + 1)[:, None, None]
    return [np.einsum("ijL,Lb->bij", products, mean) for mean in means]
