"""The Gaussian covariances, against the scatter of Gaussian fields and of DESI's EZmocks."""

from dataclasses import replace

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.integrate import quad
from scipy.special import eval_legendre, spherical_jn

from hpclss.core import LinearSpectrum, Measurement
from hpclss.cosmology import Cosmology
from hpclss.covariance import gaussian
from hpclss.covariance.sample import sample_covariance
from hpclss.formats.layout import Layout
from hpclss.formats.spectra import read_measurement

ELLS = (0, 2, 4)
K = np.geomspace(1e-4, 3, 2000)
LINEAR = LinearSpectrum(K, 2e4 * np.exp(-((K / 0.15) ** 2)) + 1e-9, f=0.8)


def bins_of(edges):
    return np.column_stack([edges[:-1], edges[1:]])


def gaussian_modes(rng, power):
    return np.sqrt(power / 2) * (rng.standard_normal(power.shape) + 1j * rng.standard_normal(power.shape))


def volume_with(independent_modes, bins):
    return 2 * independent_modes * 6 * np.pi**2 / np.diff(bins**3).item()


def test_multipoles_scatter_as_their_gaussian_covariance_says():
    rng, bins, mu = np.random.default_rng(0), np.array([[0.1, 0.11]]), (np.arange(100) + 0.5) / 100
    power = np.abs(gaussian_modes(rng, np.tile(1000 * (2 + 0.8 * mu**2) ** 2 + 500, (20_000, 1)))) ** 2
    poles = np.stack([(2 * ell + 1) * (power * eval_legendre(ell, mu)).mean(axis=1) for ell in ELLS], axis=1)
    total = gaussian.kaiser_multipoles(np.array([1000.0]), 2, 0.8) + np.array([[500], [0], [0]])
    expected = gaussian.power_covariance(ELLS, bins, ELLS, total, volume_with(100, bins))
    errors = np.sqrt(np.diag(expected))
    assert np.abs((sample_covariance(poles[..., None]) - expected) / np.outer(errors, errors)).max() < 0.03


def test_a_cross_spectrum_scatters_as_its_gaussian_covariance_says():
    rng, bins = np.random.default_rng(1), np.array([[0.1, 0.11]])
    matter = gaussian_modes(rng, np.full((20_000, 50), 1000.0))
    galaxies = 2 * matter + gaussian_modes(rng, np.full(matter.shape, 3000.0))
    cross = Measurement("Pgm", (0,), bins, bins.mean(axis=1), np.array([[2000.0]]))
    expected = gaussian.gaussian_covariance(cross, [0], (0,), volume_with(50, bins), 3000, None, b1=2)
    assert (galaxies * matter.conj()).real.mean(axis=1).var() == pytest.approx(expected.item(), rel=0.03)


def test_the_covariance_of_xi_is_the_double_hankel_transform():
    bins, (nodes, weights) = bins_of(np.array([20.0, 30, 40])), np.polynomial.legendre.leggauss(24)
    matrix = gaussian.correlation_covariance(ELLS, bins, LINEAR, 2, 1000, 1e9)

    def shell(ell, row, k):
        s = bins[row].mean() + 5 * nodes
        return (2 * ell + 1) * (-1) ** (ell // 2) * np.average(spherical_jn(ell, k * s), weights=weights * s**2)

    def integrand(k, ell, row, other_ell, other_row):
        power = (2 + 0.8 * nodes**2) ** 2 * 2e4 * np.exp(-((k / 0.15) ** 2))
        angular = weights @ (power * (power + 2000) * eval_legendre(ell, nodes) * eval_legendre(other_ell, nodes))
        return k**2 / (2 * np.pi**2) * angular * shell(ell, row, k) * shell(other_ell, other_row, k) / 1e9

    for ell, row, other_ell, other_row in [(0, 0, 0, 1), (0, 1, 2, 0), (2, 0, 4, 1), (4, 1, 4, 1), (0, 0, 0, 0)]:
        pairs = 1e9 / 1000**2 / 2 * 4 * np.pi / 3 * np.diff(bins[row] ** 3).item()
        poisson = (2 * ell + 1) / pairs * ((ell, row) == (other_ell, other_row))
        integral = quad(integrand, 0, 0.8, (ell, row, other_ell, other_row), epsabs=0, epsrel=1e-6)[0]
        assert matrix[ell + row, other_ell + other_row] == pytest.approx(integral + poisson, rel=2e-3)


def test_errors_taken_from_noisy_data_do_not_bias_the_amplitude():
    rng, bins = np.random.default_rng(2), bins_of(0.0025 * np.arange(8, 81))
    modes = gaussian.mode_counts(bins, 1e9)
    flat = Measurement("Pmm", (0,), bins, bins.mean(axis=1), np.ones((1, len(bins))))
    amplitudes = []
    for power in rng.gamma(modes / 2, 2 / modes, (400, len(bins))):
        matrix = gaussian.gaussian_covariance(replace(flat, poles=power[None]), np.arange(72), (0,), 1e9, 0, None)
        amplitudes.append(np.average(power, weights=1 / np.diag(matrix)))
    assert abs(np.mean(amplitudes) - 1) < 0.15 * np.std(amplitudes)  # each bin's own value would give 0.55


@pytest.mark.parametrize(
    ("mean", "matrix", "scale", "layout", "rows"),
    [
        (
            "desi_abacus/abacus_cubic_LRG_mean_ell02_data.txt",
            "desi_abacus/abacus_cubic_LRG_covariance_V25.txt",
            25,
            Layout(columns=("k", "P0", "P2"), bin_width=0.005),
            np.arange(4, 44),
        ),
        (
            "desi_abacus_lrg_xi/xiells_jmena_mean_cubic.dat",
            "desi_abacus_lrg_xi/xiells_jmena_cov_cubic.dat",
            1,
            Layout(columns=("s", "xi0", "xi2")),
            np.arange(8, 48),
        ),
    ],
)
def test_gaussian_variances_are_close_to_the_ezmocks(data, mean, matrix, scale, layout, rows):
    abacus = Cosmology(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.0364, n_s=0.9649, m_nu=0.06)
    measurement = read_measurement(data / mean, layout)
    predicted = gaussian.gaussian_covariance(measurement, rows, (0, 2), 8e9, 998, lambda: abacus.linear(0.8))
    ratio = np.diag(predicted).reshape(2, -1) / (scale * np.diag(np.loadtxt(data / matrix)).reshape(2, -1)[:, rows])
    errors = ratio.reshape(2, 4, 10).mean(axis=2) - 1
    assert_agrees("A box's Gaussian variances of P_ℓ and ξ_ℓ, against DESI's LRG EZmocks: %", 100 * errors, 10)
