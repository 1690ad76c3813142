"""Gaussian covariances of the power spectrum and of the correlation function."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial.legendre import leggauss

from hpclss.core import Array, LinearSpectrum, Measurement
from hpclss.measure.multipoles import shell_bessels, shell_volumes
from hpclss.numerics.interpolation import log_interpolate
from hpclss.numerics.legendre import legendre

_WIDEST_NEIGHBOURHOOD = 0.045  # h/Mpc, three quarters of an acoustic period
_LARGE_SCALES = {"xi": (30.0, 80.0), "Pgm": (0.0, 0.08)}  # where linear theory gives b1


def mode_counts(bins: Array, volume: float) -> Array:
    """Return N_k = V V_k / (2π)³, which counts both ±k."""
    return volume * shell_volumes(bins) / (2 * np.pi) ** 3


def _mode_covariance(ells: Sequence[int], power_ells: Sequence[int], power: Array) -> Array:
    """Return 2 (2ℓ+1)(2ℓ′+1) ∫₀¹ dμ L_ℓ L_ℓ′ P(k, μ)², from the multipoles of P; shape (ells, ells, k)."""
    mu, weights = leggauss(max(ells) + max(power_ells) + 1)  # exact for the integrand's degree
    projections = (2 * np.array(ells)[:, None] + 1) * legendre(ells, mu)
    return np.einsum("m,am,bm,km->abk", weights, projections, projections, (power.T @ legendre(power_ells, mu)) ** 2)


def diagonal_blocks(blocks: Array) -> Array:
    """Return the ell-major matrix of independent bins, from their covariances of shape (ells, ells, bins)."""
    return np.block([[np.diag(block) for block in row] for row in blocks])


def power_covariance(ells: Sequence[int], bins: Array, power_ells: Sequence[int], power: Array, volume: float) -> Array:
    """Return the Gaussian covariance of auto multipoles (Chudaykin, Ivanov & Simonović 2021, eqs. 3.3-3.4).

    Args:
        ells: The multipoles whose covariance is wanted.
        bins: Edges in k, shape (n, 2).
        power_ells: The multipoles that `power` holds.
        power: The spectrum with its shot noise, shape (len(power_ells), n).
        volume: (Mpc/h)³.
    """
    return diagonal_blocks(_mode_covariance(ells, power_ells, power) / mode_counts(bins, volume))


def cross_covariance(bins: Array, galaxies: Array, matter: Array, cross: Array, volume: float) -> Array:
    """Return (P_gg P_mm + P_gm²) / N_k, where the auto spectra hold their shot noise.

    Eq. 3.3 of Chudaykin, Ivanov & Simonović (2021) is this for P_gm² = P_gg P_mm without shot noise.
    """
    return np.diag((galaxies * matter + cross**2) / mode_counts(bins, volume))


def expected_power(measurement: Measurement, shot_noise: float) -> Array:
    """Return the multipoles with shot noise, each bin's monopole from the cubic through its four neighbours.

    An error taken from a bin's own value gives low fluctuations more weight, which biases the amplitude by 4/N_k.
    The two bins at each end keep their own values, as do bins too wide to follow the acoustic wiggles.
    """
    total = measurement.poles + shot_noise * (np.array(measurement.ells) == 0)[:, None]
    k = measurement.k
    inner = np.arange(2, len(k) - 2)
    neighbours = [inner + offset for offset in (-2, -1, 1, 2)]
    interpolated = sum(
        total[0, node] * np.prod([(k[inner] - k[j]) / (k[node] - k[j]) for j in neighbours if j is not node], axis=0)
        for node in neighbours
    )
    usable = np.isfinite(interpolated) & (k[inner + 2] - k[inner - 2] < _WIDEST_NEIGHBOURHOOD)
    total[0, inner] = np.where(usable, interpolated, total[0, inner])
    return total


def kaiser_multipoles(power: Array, b1: float, f: float) -> Array:
    """Return P0, P2 and P4 of (b1 + f μ²)² P, shape (3, k)."""
    return np.outer([b1**2 + 2 / 3 * b1 * f + f**2 / 5, 4 / 3 * b1 * f + 4 / 7 * f**2, 8 / 35 * f**2], power)


def _hankel(ells: Sequence[int], bins: Array, linear: LinearSpectrum) -> tuple[Array, Array, Array]:
    """Return P_lin, the measure k² dk / 2π², and i^ℓ j_ℓ(ks) averaged over shells, shape (ells, bins, k)."""
    step = 0.5 / bins.max()
    k = np.arange(step / 2, linear.k[-1], step)
    return log_interpolate(linear.k, linear.p, k), k**2 * step / (2 * np.pi**2), shell_bessels(ells, bins, k)


def correlation_covariance(
    ells: Sequence[int], bins: Array, linear: LinearSpectrum, b1: float, shot_noise: float, volume: float
) -> Array:
    """Return the Gaussian covariance of ξ_ℓ in shells `bins`, for the Kaiser spectrum with shot noise.

    It is the Hankel transform of `power_covariance` on both sides. The square of the shot noise, whose integral
    converges slowly, is the Poisson error of the pair counts and is added in closed form.
    """
    power, measure, bessels = _hankel(ells, bins, linear)
    noise = np.outer([1, 0, 0], np.full_like(power, shot_noise))
    total = kaiser_multipoles(power, b1, linear.f) + noise
    per_mode = _mode_covariance(ells, (0, 2, 4), total) - _mode_covariance(ells, (0, 2, 4), noise)
    indices = range(len(ells))
    clustering = np.block([[bessels[a] * (measure * per_mode[a, b]) @ bessels[b].T for b in indices] for a in indices])
    poisson = np.outer(2 * (2 * np.array(ells) + 1) * shot_noise**2, 1 / shell_volumes(bins))
    return (clustering + np.diag(poisson.ravel())) / volume


def linear_bias(measurement: Measurement, linear: LinearSpectrum) -> float:
    """Return the b1 with which linear theory fits the large scales of ξ0 or P_gm."""
    lower, upper = _LARGE_SCALES[measurement.observable]
    usable = (measurement.scale > lower) & (measurement.scale < upper) & np.isfinite(measurement.poles[0])
    if measurement.ells[0] != 0 or not usable.any():
        raise ValueError(f"give 'b1': the data have no monopole between {lower:g} and {upper:g} to fit it to")
    bins = measurement.bins[usable]
    measured = measurement.poles[0, usable]
    if measurement.observable == "Pgm":
        b1 = np.average(
            measured / log_interpolate(linear.k, linear.p, measurement.k[usable]), weights=shell_volumes(bins)
        )
    else:
        power, measure, bessels = _hankel([0], bins, linear)
        boost = measured.sum() / (bessels[0] @ (measure * power)).sum()  # b1² + 2 b1 f / 3 + f² / 5
        b1 = np.sqrt(max(0, boost - 4 / 45 * linear.f**2)) - linear.f / 3
    if not b1 > 0:
        raise ValueError("give 'b1': the data's large scales are too weakly clustered to fit it to")
    return float(b1)


def gaussian_covariance(
    measurement: Measurement,
    rows: Array,
    ells: Sequence[int],
    volume: float,
    shot_noise: float,
    linear: Callable[[], LinearSpectrum],
    b1: float | None = None,
    kaiser: bool = False,
) -> Array:
    """Return the Gaussian covariance of the multipoles `ells` of `measurement`, in its bins `rows`.

    An auto spectrum supplies its own power. P_gm supplies P_gg = b1 P_gm and P_mm = P_gm / b1, and ξ takes Kaiser's.

    Args:
        volume: (Mpc/h)³.
        shot_noise: That of the tracer, (Mpc/h)³.
        linear: Gives the linear spectrum; called only where that is needed.
        b1: The linear bias. By default it is fitted to `measurement`.
        kaiser: Take an auto spectrum's power from linear theory, with `b1` or 1.
    """
    bins = measurement.bins[rows]
    if measurement.observable == "xi":
        spectrum = linear()
        return correlation_covariance(
            ells, bins, spectrum, b1 or linear_bias(measurement, spectrum), shot_noise, volume
        )
    if measurement.observable == "Pgm":
        b1 = b1 or linear_bias(measurement, linear())
        cross = expected_power(measurement, 0.0)[0, rows]
        return cross_covariance(bins, b1 * cross + shot_noise, cross / b1, cross, volume)
    if kaiser:
        spectrum = linear()
        f = spectrum.f * (measurement.observable == "multipoles")
        power = kaiser_multipoles(log_interpolate(spectrum.k, spectrum.p, measurement.k[rows]), b1 or 1.0, f)
        return power_covariance(ells, bins, (0, 2, 4), power + np.array([[shot_noise], [0], [0]]), volume)
    if measurement.ells[0] != 0:
        raise ValueError("a Gaussian covariance needs the data's monopole, even where that is not fitted")
    return power_covariance(ells, bins, measurement.ells, expected_power(measurement, shot_noise)[:, rows], volume)
