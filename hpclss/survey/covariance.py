"""The Gaussian covariance of a survey's even multipoles (Wadekar & Scoccimarro 2020, arXiv:1910.02914).

With N(x) the density of the shot noise and q = k₁ − k₂,

    G_ab = ∫ d³x exp(−i q·x) L_a(k̂₁·x̂) L_b(k̂₂·x̂) [W²(x) P(k, k̂·x̂) + N(x)],
    C_ℓℓ′(i, j) = (2ℓ + 1)(2ℓ′ + 1) / A² ⟨G_00 G_ℓℓ′* + G_0ℓ′ G_ℓ0*⟩ over k₁ in bin i and k₂ in bin j.

P is taken at k₁ in one factor and at k₂ in the other. Each factor comes from randoms of its own, so that their noise
does not add to the product. The trispectrum, super-sample modes and the integral constraints are left out.
"""

from dataclasses import dataclass

import ducc0
import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import brentq
from scipy.signal import convolve

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.measure.assignment import tabulate
from hpclss.measure.threads import thread_count, thread_map
from hpclss.numerics.legendre import even_legendre, half_gauss, projector
from hpclss.survey.close_pairs import legendre_of_powers
from hpclss.survey.density import squared_window
from hpclss.survey.harmonics import harmonics_at, multinomial_terms, solid_harmonics
from hpclss.survey.lattice import REACH, Box, Mesh, octant_modes, plan_mesh
from hpclss.survey.painting import blank_field, paint
from hpclss.survey.points import Chunk, PointSource, join, normalised, sample_points
from hpclss.survey.spectrum import SurveySpectrum, check_single_patch

_EVEN = (0, 2, 4)
_SAMPLE_SIZE = 1 << 21
_NODES = 3e5  # of the mesh
_OFFSETS = 1500  # values of q
_POLAR, _AZIMUTHAL = 6, 6  # directions of k₁ about the survey's axis
_SIGNAL_DEGREE = 12  # of L_ℓ L_ℓ′ L_4 in x̂
_NOISE_DEGREE = 8
_SMALLEST_EIGENVALUE = 0.01  # of the correlation matrix: below this it is lost in the sampling of q and k₁


@dataclass(frozen=True, eq=False)
class CovarianceKernels:
    """What the covariance needs of the geometry, for any spectrum and any mock with the same randoms and box.

    Attributes:
        offsets: A sample of the box's modes q, along its axes, h/Mpc, shape (n, 3).
        multiplicities: How many modes each stands for.
        signal: The transforms at q of W² times each monomial of degree 12 in x̂, for weights that sum to one, from
            each of two halves of the randoms; shape (2, n, 91).
        noise: The same of N, scaled to an integral of one, and the monomials of degree 8; shape (2, n, 45).
        frame: The principal axes of the survey's directions in its rows, the main one last.
    """

    offsets: Array
    multiplicities: Array
    signal: Array
    noise: Array
    frame: Array


def covariance_kernels(randoms: PointSource, spectrum: SurveySpectrum, threads: int | None = None) -> CovarianceKernels:
    """Transform the window of `spectrum`, in one pass through its `randoms`."""
    box = _box_of(spectrum)
    threads = thread_count(threads)
    sample = sample_points(randoms, _SAMPLE_SIZE)
    if len(sample) < 1000:
        raise InputError(f"too few randoms for a covariance: {len(sample)}; it needs 1000 or more")
    mesh = plan_mesh(box, REACH * np.pi / np.cbrt(box.sides.prod() / _NODES))
    squared, noisy = [], []
    for start in range(2):
        half = sample.take(slice(start, None, 2))
        first, second = (normalised(half.take(slice(quarter, None, 2))) for quarter in range(2))
        both = join([squared_window(first, second), squared_window(second, first)])
        squared.append(_Wrapped.paint(Chunk(both.positions, both.weights / 2), mesh, threads))
        noisy.append(_Wrapped.paint(normalised(Chunk(half.positions, half.weights**2)), mesh, threads))

    n, multiplicities = _sample_offsets(mesh, squared, noisy)
    signal = np.array([field.transforms(_SIGNAL_DEGREE, n, threads) for field in squared])
    noise = np.array([field.transforms(_NOISE_DEGREE, n, threads) for field in noisy])
    directions = sample.take(slice(1 << 14)).directions @ box.axes.T
    frame = np.linalg.eigh(directions.T @ directions)[1].T
    return CovarianceKernels(n * box.fundamental, multiplicities, signal, noise, frame)


def gaussian_covariance(
    kernels: CovarianceKernels, spectrum: SurveySpectrum, k: Array, poles: Array, threads: int | None = None
) -> Array:
    """The covariance of the even multipoles of `spectrum`, in increasing ℓ with the bins running fastest, (Mpc/h)⁶.

    Args:
        kernels: From `covariance_kernels`.
        spectrum: Gives the bins, the modes, the shot noise and the normalisation. Empty bins get zeros.
        k: Increasing wavenumbers, h/Mpc. The spectrum is interpolated linearly, and is constant beyond them.
        poles: P0, then P2 and P4 if known, without window or shot noise, shape (multipoles, len(k)).
        threads: By default, one for each core that this process may use.
    """
    box = _box_of(spectrum)
    k, poles = np.asarray(k, float), np.asarray(poles, float)
    if poles.ndim != 2 or not 1 <= len(poles) <= 3 or poles.shape[1:] != k.shape or not np.isfinite(poles).all():
        raise InputError(f"poles must be finite P0, P2 and P4 in rows of {k.size} values; got shape {poles.shape}")
    if np.any(np.diff(k) <= 0):
        raise InputError("k must be increasing")
    signal = np.pad(poles, ((0, 3 - len(poles)), (0, 0))) * spectrum.weight**2 / spectrum.norm
    directions, weights = _directions(kernels.frame, box, spectrum.edges)

    def along(index: int) -> Array:
        rng = np.random.default_rng(index)
        return weights[index, :, None, None] * _sum_along(directions[index], kernels, spectrum, k, signal, rng)

    sums = np.sum(thread_map(along, range(len(directions)), thread_count(threads)), axis=0)
    # That is a mean over k₁ and a sum over k₂, both spread evenly in length. The modes then set each bin's own scale.
    smooth_modes = np.diff(spectrum.edges**3) * 4 * np.pi / 3 / box.fundamental.prod()
    scales = np.sqrt(
        np.divide(1, smooth_modes * spectrum.modes, out=np.zeros(len(spectrum.k)), where=spectrum.modes > 0)
    )
    factors = np.outer(2 * np.array(_EVEN) + 1, scales)
    covariance = sums * smooth_modes[:, None, None] * np.multiply.outer(factors, factors)
    rows = [ell // 2 for ell in _EVEN if ell in spectrum.ells]
    covariance = covariance[rows][:, :, rows].reshape(len(rows) * len(scales), -1)
    return _positive_definite((covariance + covariance.T) / 2)


def _box_of(spectrum: SurveySpectrum) -> Box:
    if spectrum.cross:
        raise InputError("the Gaussian covariance of a survey's cross-spectrum is not available; take it from mocks")
    return check_single_patch(spectrum, "covariance")


@dataclass(frozen=True, eq=False)
class _Wrapped:
    """Painted weights, with the unit vector of each occupied node and its place in the periodic `mesh`."""

    mesh: Mesh
    places: Array
    values: Array
    directions: Array

    @classmethod
    def paint(cls, points: Chunk, mesh: Mesh, threads: int) -> "_Wrapped":
        field = blank_field(mesh, points.positions)
        unit = np.abs(points.weights).mean()
        paint(points, field, 1 / unit, threads)
        nodes = np.argwhere(field.values) + field.origin
        values = unit * field.values[field.values != 0].astype(float)
        places = np.ravel_multi_index(tuple(nodes.T), mesh.shape, mode="wrap")
        return cls(mesh, places, values, Chunk(nodes * mesh.cell, values).directions)

    def transform(self, factor: Array | float, n: Array) -> Array:
        """The transform of the weights times `factor` at the modes `n`, which have n_z ≥ 0, with the kernel in it."""
        nodes = np.bincount(self.places, self.values * factor, int(np.prod(self.mesh.shape))).reshape(self.mesh.shape)
        return ducc0.fft.r2c(nodes)[tuple(n.T)]

    def transforms(self, degree: int, n: Array, threads: int) -> Array:
        """The transforms times each monomial of `degree`, at any modes `n`, shape (len(n), monomials)."""
        powers = np.cumprod([np.ones_like(self.directions.T), *[self.directions.T] * degree], axis=0)
        flipped = n[:, 2:] < 0

        def transform(term: tuple[tuple[int, int, int], int]) -> Array:
            i, j, m = term[0]
            return self.transform(powers[i, 0] * powers[j, 1] * powers[m, 2], np.where(flipped, -n, n))

        values = np.column_stack(thread_map(transform, multinomial_terms(degree), threads))
        return np.where(flipped, values.conj(), values) / _kernel_transform(self.mesh, n)[:, None]


def _kernel_transform(mesh: Mesh, n: Array) -> Array:
    kernel = tabulate("kaiser_bessel")
    factors = [
        kernel.window(2 * np.pi * np.arange(size) / size)[np.abs(n[:, axis])] for axis, size in enumerate(mesh.shape)
    ]
    return np.prod(factors, axis=0)


def _sample_offsets(mesh: Mesh, squared: list[_Wrapped], noisy: list[_Wrapped]) -> tuple[Array, Array]:
    """Integer modes, drawn in proportion to the window's power but none twice, and how many modes each stands for."""
    highest = (REACH * np.array(mesh.shape) / 2).astype(int)
    n = np.stack(np.meshgrid(*(np.arange(-size, size + 1) for size in highest), indexing="ij"), axis=-1).reshape(-1, 3)
    n = n[np.argsort(np.linalg.norm(n * mesh.box.fundamental, axis=1), kind="stable")]
    upper = np.where(n[:, 2:] < 0, -n, n)
    power = np.zeros(len(n))
    for field in squared + noisy:
        power += np.abs(field.transform(1.0, upper) / _kernel_transform(mesh, n) / field.values.sum()) ** 2
    # The harmonics move power to neighbouring modes, where the window's own may vanish: so each mode gets a share of
    # that of the modes of about its length.
    power += uniform_filter1d(power, 15, mode="nearest") / 2
    scale = brentq(lambda log: np.minimum(np.exp(log) * power, 1).sum() - _OFFSETS, -5, 200)
    chances = np.minimum(np.exp(scale) * power, 1)
    drawn = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return n[drawn], 1 / chances[drawn]


def _directions(frame: Array, box: Box, edges: Array) -> tuple[Array, Array]:
    """Unit vectors over a hemisphere, and weights of shape (vectors, bins) that average over each bin's own modes.

    The weights interpolate in the angle to the survey's axis, which a bin with few modes fills unevenly.
    """
    nodes = half_gauss(_POLAR)[0]
    cosine = np.repeat(nodes, _AZIMUTHAL)
    azimuth = 2 * np.pi / _AZIMUTHAL * (np.arange(len(cosine)) + 0.382 * (np.arange(len(cosine)) // _AZIMUTHAL))
    sine = np.sqrt(1 - cosine**2)
    vectors = np.column_stack([sine * np.cos(azimuth), sine * np.sin(azimuth), cosine])

    k, bins, mirrors = octant_modes(box, edges)
    mirrored_axes = frame[2] * np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])
    legendre = even_legendre(mirrored_axes @ k.T / np.linalg.norm(k, axis=1), _POLAR).mean(axis=1)
    sums = np.array([np.bincount(bins, mirrors * row, len(edges) - 1) for row in legendre])
    weights = projector(_POLAR, _POLAR).T @ sums / np.maximum(sums[0], 1)
    return vectors @ frame, np.repeat(weights, _AZIMUTHAL, axis=0) / _AZIMUTHAL


def _expansion(direction: Array, degree: int) -> Array:
    """(k̂₁·x̂)^(2p) Y_bm(x̂) in the monomials of `degree`, for b = 0, 2 and 4; shape (monomials, powers p, 15)."""

    def polynomial(order: int, values: Array, step: int) -> Array:
        coefficients = np.zeros((step * order + 1,) * 3)
        for exponents, multiplicity in multinomial_terms(order):
            coefficients[tuple(step * np.array(exponents))] = multiplicity * np.prod(values**exponents)
        return coefficients

    exponents = np.array([term for term, _ in multinomial_terms(degree)])
    columns = []
    for power in range(0, degree - 3, 2):
        for ell in _EVEN:
            radius = polynomial((degree - power - ell) // 2, np.ones(3), 2)  # is 1, and makes up the degree
            factor = convolve(polynomial(power, direction, 1), radius)
            product = convolve(factor[None], solid_harmonics(ell))
            columns.extend(product[:, *exponents.T])
    return np.transpose(columns).reshape(len(exponents), -1, 15)


def _sum_along(
    direction: Array,
    kernels: CovarianceKernels,
    spectrum: SurveySpectrum,
    k: Array,
    signal: Array,
    rng: np.random.Generator,
) -> Array:
    """G G* + G G*, averaged over k₁ along `direction` in each bin and summed over q; shape (3, bins, 3, bins)."""
    edges, bins = spectrum.edges, len(spectrum.k)
    # A mode that stands only for itself weighs much, and is taken at several places within the bins.
    importance = np.abs(kernels.signal[0]).sum(axis=1) ** 2 * kernels.multiplicities
    repeats = 1 + (_OFFSETS / 3 * importance / importance.sum()).astype(int)
    rows = np.repeat(np.arange(len(repeats)), repeats)
    place = (
        np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats) + rng.random(len(repeats))[rows]
    ) / repeats[rows]
    first_k = np.cbrt(edges[:-1] ** 3 + place[:, None] * np.diff(edges**3))
    second = first_k[..., None] * direction - kernels.offsets[rows, None]
    second_k = np.maximum(np.linalg.norm(second, axis=-1), 1e-12)
    unit_vectors = (second / second_k[..., None]).astype(np.float32)
    harmonics = [harmonics_at(ell, unit_vectors).transpose(0, 2, 1) for ell in _EVEN]

    def moments(transforms: Array, degree: int) -> Array:
        """The transforms of (k̂₁·x̂)^(2p) L_b(k̂₂·x̂), with shape (half, p, b, q, bins)."""
        by_harmonic = np.tensordot(transforms, _expansion(direction, degree), axes=1).astype(np.complex64)[:, rows]
        parts = [
            by_harmonic[..., m] @ values for m, values in zip(np.split(np.arange(15), [1, 6]), harmonics, strict=True)
        ]
        return np.array(parts).transpose(1, 3, 0, 2, 4)

    legendre = legendre_of_powers(4)[::2, ::2].astype(np.float32)  # from 1, μ² and μ⁴ to L0, L2 and L4
    squared = moments(kernels.signal, _SIGNAL_DEGREE)
    noise = np.float32(spectrum.shot_noise) * np.tensordot(legendre, moments(kernels.noise, _NOISE_DEGREE), axes=(1, 1))
    at_first = np.array([np.interp(first_k, k, row) for row in legendre.T @ signal], np.float32)
    at_second = np.array([np.interp(second_k, k, row) for row in signal], np.float32)
    # G_a0 with P at k₂, from one half; and G_ab with P at k₁, from the other.
    left = np.tensordot(legendre, sum(squared[0, :3, b] * at_second[b] for b in range(3)), axes=1) + noise[:, 0, 0]
    right = np.tensordot(legendre, sum(squared[1, p : p + 3] * at_first[p] for p in range(3)), axes=1) + noise[:, 1]
    products = (left[0] * right.conj()).real + (left[:, None] * right[0].conj()).real

    second_bin = np.searchsorted(edges, second_k, side="right")  # with one more bin at each end, for what is outside
    pair = (np.arange(bins) * (bins + 2) + second_bin).ravel()
    products = (products * (kernels.multiplicities / repeats)[rows, None]).reshape(9, -1)
    sums = np.array([np.bincount(pair, values, bins * (bins + 2)) for values in products])
    return sums.reshape(3, 3, bins, bins + 2)[..., 1:-1].transpose(0, 2, 1, 3)


def _positive_definite(covariance: Array) -> Array:
    """Raise the variance of any combination of bins so narrow that the window leaves almost none."""
    sigma = np.sqrt(np.abs(np.diag(covariance)))
    scale = np.outer(sigma, sigma)
    values, vectors = np.linalg.eigh(np.divide(covariance, scale, out=np.zeros_like(scale), where=scale > 0))
    return covariance + scale * (vectors * np.maximum(_SMALLEST_EIGENVALUE - values, 0) @ vectors.T)
