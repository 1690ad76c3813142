"""Power spectrum multipoles of a survey, with the first point's line of sight (Yamamoto et al. 2006)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array, Measurement
from hpclss.errors import InputError
from hpclss.measure.multipoles import bin_bounds, check_edges
from hpclss.measure.threads import thread_count
from hpclss.survey.close_pairs import STEP, add_padded, check_theta_cut, index_sky, sum_close_pairs
from hpclss.survey.lattice import Box, check_holds, radial_nodes, stated_box
from hpclss.survey.matching import SAMPLE_SIZE, check_enough, check_match
from hpclss.survey.painting import paint, scaled_field, sharpen
from hpclss.survey.points import Chunk, Points, PointSource, bounds, check_total, enclosing, join, read_chunks
from hpclss.survey.randoms import HIGHEST_ELL, Outlined, PaintedRandoms, outline_randoms, paint_outlined
from hpclss.survey.separations import to_bins
from hpclss.survey.transform import Transformer, sum_power


@dataclass(frozen=True, eq=False)
class SurveySpectrum:
    """P_ℓ = (2ℓ + 1) ⟨F_0 F_ℓ*⟩ / A − δ_ℓ0 S, where F_ℓ(k) = (Σ_galaxies − α Σ_randoms) w L_ℓ(k̂·x̂) exp(−i k·x).

    Attributes:
        ells: The multipoles, in the order of the rows of `poles`.
        edges: Of the bins [lo, hi), h/Mpc.
        k: Each bin's mean wavenumber, h/Mpc. A bin with no mode has its centre, and zero power.
        modes: The modes in each bin. Both ±k count, and k = 0 does not.
        poles: (Mpc/h)³, shape (len(ells), bins). For odd ℓ it is the imaginary part.
        shot_noise: S = (Σ_galaxies w² + α² Σ_randoms w²) / A, (Mpc/h)³.
        random_shot_noise: The randoms' part of S.
        norm: A, (h/Mpc)³.
        alpha: Σ_galaxies w / Σ_randoms w. In a cross-spectrum it is the first tracer's.
        weight: Σ_galaxies w, or the geometric mean of two tracers' sums. A window goes as its square over A.
        box: The box whose modes were averaged, or None for patches that have been combined.
        theta_cut: The angle below which pairs were left out, in degrees, or None.
        cross: Whether it is the cross-spectrum of two tracers.
    """

    ells: tuple[int, ...]
    edges: Array
    k: Array
    modes: Array
    poles: Array
    shot_noise: float
    random_shot_noise: float
    norm: float
    alpha: float
    weight: float
    box: Box | None
    theta_cut: float | None = None
    cross: bool = False

    def to_measurement(self, z: float | None = None) -> Measurement:
        """The even multipoles, as a fit takes them, at the effective redshift `z`."""
        ells = tuple(sorted(ell for ell in self.ells if ell % 2 == 0))
        poles = self.poles[[self.ells.index(ell) for ell in ells]]
        return Measurement("multipoles", ells, bin_bounds(self.edges), self.k, poles, self.modes, self.shot_noise, z=z)


def measure_survey(
    positions: Array,
    randoms: Array | PointSource,
    edges: ArrayLike,
    ells: Sequence[int] = (0, 2, 4),
    weights: Array | None = None,
    random_weights: Array | None = None,
    box_size: ArrayLike | None = None,
    norm: float | None = None,
    *,
    other: Points | None = None,
    other_randoms: PointSource | None = None,
    theta_cut: float | None = None,
    threads: int | None = None,
) -> SurveySpectrum:
    """Measure the multipoles of `SurveySpectrum`, each bin within 0.1% of P0 plus shot noise of the direct sum.

    For many catalogues with the same randoms, `paint_randoms` and `measure_galaxies` do the same in two steps.

    Args:
        positions: The galaxies, Cartesian about the observer, Mpc/h, shape (n, 3).
        randoms: Their positions likewise; or a function that yields them as `Points`, which is called twice.
        edges: Edges of the bins [lo, hi), h/Mpc.
        ells: Any of 0 to 4.
        weights, random_weights: The whole weights, FKP's included, shape (n,).
        box_size: One side or three, Mpc/h, taken unturned. By default a box is turned and fitted to the randoms.
        norm: A. By default it is DESI's: α Σ D R / v over cloud-in-cell meshes with cells of v = (10 Mpc/h)³.
        other: A second tracer, for the cross-spectrum. It gives F_ℓ, and so the line of sight.
        other_randoms: The second tracer's randoms, if it has its own.
        theta_cut: Pairs closer than this on the sky, in degrees, are left out.
        threads: By default, one for each core that this process may use. The result does not depend on it.

    Raises:
        InputError: For bad points or settings; randoms that are too few, or of another footprint or n(z); a box that
            does not hold the survey; or a mesh too large for the free memory.
    """
    edges, ells, threads = check_edges(edges), check_ells(ells), thread_count(threads)
    _check_norm(norm)
    check_theta_cut(theta_cut)
    if not (callable(randoms) or isinstance(randoms, Points)):
        randoms = Points(randoms, random_weights)
    elif random_weights is not None:
        raise InputError("random_weights is for an array of randoms; Points carry their own weights")
    if other is None and other_randoms is not None:
        raise InputError("other_randoms needs other, the galaxies of the second tracer")

    tracers = [_read_galaxies(points) for points in (Points(positions, weights), other) if points is not None]
    outlined = [outline_randoms(source, threads) for source in (randoms, other_randoms) if source is not None]
    _check_against(tracers[0], outlined[0])
    if other is not None:
        _check_against(tracers[1], outlined[-1])
    if box_size is not None:
        _check_in_box(tracers, outlined, stated_box(box_size))
    painted = paint_outlined(outlined, edges, box_size, theta_cut, threads)
    first = _Tracer(tracers[0], painted[0])
    return _measure(first, first if other is None else _Tracer(tracers[1], painted[-1]), ells, norm, threads)


def measure_galaxies(
    galaxies: Points,
    randoms: PaintedRandoms,
    ells: Sequence[int] = (0, 2, 4),
    norm: float | None = None,
    threads: int | None = None,
) -> SurveySpectrum:
    """Measure `galaxies` against randoms from `paint_randoms`, in their bins and box, as `measure_survey` does."""
    ells, threads = check_ells(ells), thread_count(threads)
    _check_norm(norm)
    tracer = _Tracer(_read_galaxies(galaxies), randoms)
    _check_against(tracer.galaxies, randoms)
    return _measure(tracer, tracer, ells, norm, threads)


def measure_cross(
    galaxies: Sequence[Points],
    randoms: Sequence[PaintedRandoms],
    ells: Sequence[int] = (0, 2, 4),
    norm: float | None = None,
    threads: int | None = None,
) -> SurveySpectrum:
    """Measure the cross-spectrum of two tracers' `galaxies`, each against its `randoms` from `paint_together`.

    The second tracer gives the line of sight. Two tracers that share their randoms take the same object twice.
    """
    ells, threads = check_ells(ells), thread_count(threads)
    _check_norm(norm)
    if len(galaxies) != 2 or len(randoms) != 2 or randoms[0].modes is not randoms[1].modes:
        raise InputError("a cross-spectrum needs two tracers, with randoms from one call of paint_together")
    first, second = map(_Tracer, map(_read_galaxies, galaxies), randoms)
    for tracer in (first, second):
        _check_against(tracer.galaxies, tracer.randoms)
    return _measure(first, second, ells, norm, threads)


def check_ells(ells: Sequence[int]) -> tuple[int, ...]:
    """The multipole orders as a tuple, or InputError."""
    if np.ndim(ells) != 1 or len(ells) == 0 or not set(ells) <= set(range(HIGHEST_ELL + 1)):
        raise InputError(f"ells must be a list drawn from 0 to {HIGHEST_ELL}; got {ells}")
    return tuple(int(ell) for ell in ells)


def check_single_patch(spectrum: SurveySpectrum, wanted: str) -> Box:
    """The box of a spectrum that was measured in one piece, or InputError about the `wanted` product."""
    if spectrum.box is None:
        raise InputError(f"make the {wanted} of each patch of sky from its own spectrum, and then combine them")
    return spectrum.box


def with_norm(spectrum: SurveySpectrum, norm: float) -> SurveySpectrum:
    """The same measurement divided by another A, such as the one that a whole suite of mocks shares."""
    _check_norm(norm)
    factor = spectrum.norm / norm
    return replace(
        spectrum,
        poles=factor * spectrum.poles,
        shot_noise=factor * spectrum.shot_noise,
        random_shot_noise=factor * spectrum.random_shot_noise,
        norm=norm,
    )


@dataclass(frozen=True, eq=False)
class _Tracer:
    galaxies: Chunk
    randoms: PaintedRandoms

    @property
    def weight(self) -> float:
        return float(self.galaxies.weights.sum())

    @property
    def alpha(self) -> float:
        return self.weight / self.randoms.density.weight

    @property
    def mean_weight(self) -> float:
        return self.weight / len(self.galaxies)

    def transformer(self, threads: int) -> Transformer:
        """For the galaxies less α times the randoms, in units of the galaxies' mean weight."""
        share = len(self.galaxies) / self.randoms.density.count
        field = scaled_field(self.randoms.field, -share, self.galaxies.positions, threads)
        paint(self.galaxies, field, 1 / self.mean_weight, threads)
        return Transformer(sharpen(field, threads), self.randoms.modes, threads)


def _measure(
    first: _Tracer, second: _Tracer, ells: tuple[int, ...], norm: float | None, threads: int
) -> SurveySpectrum:
    modes = first.randoms.modes
    if norm is None:
        norm = _overlap(first, second, threads)
        if second is not first:
            norm = (norm + _overlap(second, first, threads)) / 2
        if not norm > 0:
            raise InputError("no galaxy lies within 20 Mpc/h of a random, so the normalisation is zero; give norm")

    transformer = first.transformer(threads)
    monopole = transformer.multipole(0)
    if second is not first:
        transformer = second.transformer(threads)
    numerator = np.empty((len(ells), len(modes.counts)))
    for row, ell in zip(numerator, ells, strict=True):
        multipole = monopole if ell == 0 and second is first else transformer.multipole(ell)
        row[:] = (2 * ell + 1) * sum_power(monopole, multipole, ell, modes, threads) / np.maximum(modes.counts, 1)
    numerator *= first.mean_weight * second.mean_weight
    if first.randoms.theta_cut is not None:
        numerator -= _close_power(first, second, ells, threads)

    # Points that are in both fields pair with themselves.
    galaxy_noise = np.square(first.galaxies.weights).sum() if second is first else 0.0
    shared_randoms = first.randoms is second.randoms
    random_noise = first.alpha * second.alpha * first.randoms.density.squared_weight if shared_randoms else 0.0
    numerator[np.equal(ells, 0)] -= (galaxy_noise + random_noise) * (modes.counts > 0)
    return SurveySpectrum(
        ells=ells,
        edges=modes.edges,
        k=modes.k,
        modes=modes.counts,
        poles=numerator / norm,
        shot_noise=float(galaxy_noise + random_noise) / norm,
        random_shot_noise=random_noise / norm,
        norm=float(norm),
        alpha=first.alpha,
        weight=first.weight if second is first else float(np.sqrt(first.weight) * np.sqrt(second.weight)),
        box=modes.mesh.box,
        theta_cut=first.randoms.theta_cut,
        cross=second is not first,
    )


def _overlap(first: _Tracer, second: _Tracer, threads: int) -> float:
    """α Σ D R / v, of the galaxies of `first` with the randoms of `second`."""
    density = second.randoms.density.at(first.galaxies.positions, threads)
    return second.alpha * float(np.sum(first.galaxies.weights * density))


def _close_power(first: _Tracer, second: _Tracer, ells: tuple[int, ...], threads: int) -> Array:
    """(2ℓ + 1) (−i)^ℓ Σ v v j_ℓ(ks) L_ℓ(ŝ·x̂₁) over the close pairs, averaged over the wavenumbers of each bin."""
    theta_cut = first.randoms.theta_cut
    assert theta_cut is not None and first.randoms.sky is not None and second.randoms.sky is not None
    far_galaxies = [index_sky(first.galaxies, theta_cut)]
    near_galaxies = far_galaxies if second is first else [index_sky(second.galaxies, theta_cut)]
    far_randoms, near_randoms = first.randoms.sky, second.randoms.sky
    count = partial(sum_close_pairs, highest=HIGHEST_ELL, threads=threads)
    about_near_galaxies = count(near_galaxies, far_randoms)
    about_far_galaxies = about_near_galaxies if second is first else count(far_galaxies, near_randoms)
    of_randoms = first.randoms.close_pairs if near_randoms is far_randoms else count(near_randoms, far_randoms)[0]
    assert of_randoms is not None
    sums = add_padded(
        count(near_galaxies, far_galaxies)[0],
        -first.alpha * about_near_galaxies[0],
        -second.alpha * about_far_galaxies[1],
        first.alpha * second.alpha * of_randoms,
    )[0]

    modes = first.randoms.modes
    used = np.flatnonzero(sums.any(axis=0))
    k, shares = radial_nodes(modes.mesh.box, modes.edges)
    rows = to_bins(STEP * used, k, shares, HIGHEST_ELL)
    return np.einsum("lbs,ls->lb", rows, sums[:, used])[list(ells)]


def _read_galaxies(points: Points) -> Chunk:
    if not isinstance(points, Points):
        raise InputError(
            f"a tracer must be hpclss.survey.points.Points(positions, weights); got {type(points).__name__}"
        )
    galaxies = join(read_chunks(points, "galaxies"))
    check_total(galaxies.weights.sum(), "galaxies")
    return galaxies


def _check_against(galaxies: Chunk, randoms: Outlined | PaintedRandoms) -> None:
    check_enough(len(galaxies), randoms.density.count)
    check_match(galaxies.take(slice(None, None, 1 + len(galaxies) // SAMPLE_SIZE)), randoms.sample)


def _check_in_box(tracers: list[Chunk], randoms: list[Outlined], box: Box) -> None:
    extents = [bounds(galaxies.positions, box.axes) for galaxies in tracers] + [one.density.bounds for one in randoms]
    check_holds(box, reduce(enclosing, extents))


def _check_norm(norm: float | None) -> None:
    if norm is not None and not 0 < norm < np.inf:
        raise InputError(f"norm must be positive and finite; got {norm}")
