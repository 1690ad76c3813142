"""The Gaussian covariances of the bispectrum and of several tracers, against the scatter of Gaussian fields."""

import numpy as np
import pytest
from scipy import fft
from scipy.special import eval_legendre
from test_model import toy_spectrum

from hpclss import InputError
from hpclss.covariance.bispectrum import bispectrum_covariance, kaiser_power
from hpclss.covariance.cross import multitracer_covariance
from hpclss.covariance.gaussian import mode_counts, power_covariance
from hpclss.numerics.triangles import at_triangles, in_triangle_bins

ELLS = (0, 2, 4)


def test_the_bispectrum_s_covariance_is_the_scatter_of_gaussian_fields():
    """The fundamental mode is 0.01 h/Mpc. Equilateral, both kinds of isosceles and scalene bins are each held."""
    edges, generator = np.array([2.5, 3.5, 4.5, 5.5]), np.random.default_rng(1)
    shells, volume = np.array([[2, 2, 2], [2, 2, 1], [2, 1, 1], [2, 1, 0]]), (200 * np.pi) ** 3
    n = np.array(np.meshgrid(*2 * [fft.fftfreq(16, 1 / 16)], np.arange(9), indexing="ij"))
    length = np.linalg.norm(n, axis=0).clip(min=1)
    mu = n[2] / length

    def power(k, mu):
        return (1 + 0.6 * mu**2) ** 2 * 400 / k + 3000

    def in_shell(values, shell):
        inside = values * ((length >= edges[shell]) & (length < edges[shell + 1]))
        return fft.irfftn(inside, axes=(-3, -2, -1), norm="forward").reshape(len(values), -1)

    def sum_triangles(values):
        """Every triple has its first side in the last shell."""
        first = [in_shell(values * (2 * ell + 1) * eval_legendre(ell, mu), 2) for ell in (0, 2)]
        fields = [in_shell(values, shell) for shell in range(3)]
        return np.array([np.mean(side * fields[b] * fields[c], axis=1) for side in first for _, b, c in shells]).T

    def draw():
        noise = fft.rfftn(generator.normal(size=(100, 16, 16, 16)), axes=(1, 2, 3), norm="ortho")
        return noise * np.sqrt(power(0.01 * length, mu) / volume)

    counts = sum_triangles(np.ones((1, *mu.shape)))[0, :4]
    poles = np.concatenate([sum_triangles(draw()) for _ in range(12)]) * volume**2 / np.tile(counts, 2)

    triangles = in_triangle_bins(0.01 * np.stack([edges[shells], edges[shells + 1]], axis=-1))
    expected = bispectrum_covariance((0, 2), triangles, power, volume, counts)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(np.cov(poles.T) / scale, expected / scale, atol=0.16)


def test_the_bispectrum_s_covariance_of_white_noise():
    """In thin shells N = 8π² k₁k₂k₃ Δ³ V²/(2π)⁶, and ⟨L_ℓ(μ₁) L_ℓ(μ₂)⟩ = L_ℓ(k̂₁·k̂₂)/(2ℓ + 1)."""
    centres = np.array([[0.1, 0.1, 0.1], [0.1, 0.1, 0.05], [0.1, 0.07, 0.07], [0.1, 0.07, 0.05]])
    triangles = in_triangle_bins(np.add.outer(centres, [-1e-4, 1e-4]))
    linear = toy_spectrum(1)
    white = kaiser_power(type(linear)(linear.k, linear.p, f=0.0), b1=0.0, shot_noise=3000.0)
    unit = (2 * np.pi) ** 6 * 3000.0**3 / (1e9 * 8 * np.pi**2 * centres.prod(axis=1) * 2e-4**3)
    expected = [
        (2 * ell + 1) * unit * [2 + 4 * eval_legendre(ell, 0.5), 1 + eval_legendre(ell, 0.875), 2, 1] for ell in ELLS
    ]
    scale = np.sqrt(np.outer(expected, expected))
    np.testing.assert_allclose(bispectrum_covariance(ELLS, triangles, white, 1e9) / scale, np.eye(12), atol=1e-4)


def test_point_values_have_no_gaussian_covariance():
    with pytest.raises(InputError, match="bins"):
        bispectrum_covariance(ELLS, at_triangles([0.1, 0.1, 0.1]), kaiser_power(toy_spectrum(1), 2, 0), 1e9)


def test_the_covariance_of_two_tracers_is_the_scatter_of_gaussian_modes():
    generator, bins, volume = np.random.default_rng(2), np.array([[0.1, 0.11]]), 1e9
    biases, noise, f = {"A": 2.0, "B": 1.1}, {"A": 1.5, "B": 0.6}, 0.8
    mu, weights = np.polynomial.legendre.leggauss(12)
    spectra = [("A", "A"), ("B", "A"), ("B", "B")]
    projections = np.array([(2 * ell + 1) * eval_legendre(ell, mu) for ell in ELLS])
    z1 = {name: bias + f * mu**2 for name, bias in biases.items()}
    power = {(a, b): (projections @ (weights / 2 * (z1[a] * z1[b] + noise[a] * (a == b))))[:, None] for a, b in spectra}

    def draw():
        return generator.normal(size=(20000, len(mu), 2)) @ [1, 1j] / np.sqrt(2)

    # A bin has N/2 independent modes, of which a fraction weight/2 is at each μ.
    matter = draw()
    fields = {name: z1[name] * matter + np.sqrt(noise[name]) * draw() for name in biases}
    poles = [(fields[a] * fields[b].conj()).real * np.sqrt(weights / 2) @ projections.T for a, b in spectra]
    scatter = np.cov(np.hstack(poles).T) * 2 / mode_counts(bins, volume)
    expected = multitracer_covariance(spectra, ELLS, bins, power, volume)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(scatter / scale, expected / scale, atol=0.05)
    np.testing.assert_allclose(expected[:3, :3], power_covariance(ELLS, bins, ELLS, power["A", "A"], volume))

    with pytest.raises(InputError, match="A with A"):
        multitracer_covariance([("A", "B")], ELLS, bins, {("A", "B"): power["B", "A"]}, volume)
