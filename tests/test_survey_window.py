from dataclasses import replace

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.special import eval_legendre
from small_surveys import binned_modes, clustered, pair_power, uniform, unit

from hpclss import InputError, measure_survey
from hpclss.survey import random_pairs
from hpclss.survey.covariance import covariance_kernels, gaussian_covariance
from hpclss.survey.patches import combine_covariances, combine_spectra, combine_windows
from hpclss.survey.points import Points, sample_points
from hpclss.survey.separations import separations_to, to_bins
from hpclss.survey.spectrum import with_norm
from hpclss.survey.window import for_fit, isotropic_window, match_window, survey_window

K = np.array([0.002, 0.01, 0.02, 0.04, 0.07, 0.1])
AMPLITUDES, SCALE = (0.5, -0.15, 0.01), 25.0


@pytest.fixture(autouse=True)
def small_meshes(monkeypatch):
    monkeypatch.setattr(random_pairs, "_COARSE_NODES", 4e4)
    monkeypatch.setattr(random_pairs, "_FINE_NODES", 1e5)


def toy_power(k):
    shape = (2 * np.pi) ** 1.5 * SCALE**3 * np.exp(-((k * SCALE) ** 2) / 2)
    return np.array([(-1) ** n * a * (k * SCALE) ** (2 * n) * shape for n, a in enumerate(AMPLITUDES)])


def toy_correlation(positions):
    """ξ of every pair, about its mid-point."""
    separations = positions - positions[:, None]
    s = np.linalg.norm(separations, axis=-1) / SCALE
    mu = np.sum(unit(separations) * unit(positions + positions[:, None]), axis=-1)
    return sum(a * s ** (2 * n) * eval_legendre(2 * n, mu) for n, a in enumerate(AMPLITUDES)) * np.exp(-(s**2) / 2)


def predicted(randoms, ells, constraint, **options):
    window = isotropic_window(
        sample_points(randoms, 10**6), ells, K[:, None], np.ones((len(K), 1)), 0.1, constraint, **options
    )
    return np.tensordot(window.matrix, toy_power(window.theory_k), axes=2), window.noise


def summed(randoms, correlation, ells, pairs):
    first, second = np.nonzero(pairs)
    weights = randoms.weights / randoms.weights.sum()
    terms = weights[first] * weights[second] * correlation[first, second]
    return np.array([pair_power(randoms.positions, first, second, terms, K, ell) for ell in ells])


@pytest.mark.parametrize(("shape", "theta_cut"), [("cone", 1.0), ("distant", None)])
def test_the_window_equals_the_sum_over_pairs(shape, theta_cut):
    randoms = uniform(shape, 1200, np.random.default_rng(0))
    directions = unit(randoms.positions)
    pairs = directions @ directions.T < np.cos(np.radians(theta_cut or 1e-4))
    expected = summed(randoms, toy_correlation(randoms.positions), range(5), pairs)
    errors = np.abs(predicted(randoms, (0, 1, 2, 3, 4), "none", theta_cut=theta_cut)[0] - expected)
    assert_agrees("P0 to P4 through a window: % of the peak of P0", 100 * errors / expected[0].max(), 0.2)
    assert errors[1::2].max() < 0.1 * np.abs(expected[1::2]).max()


def test_the_windows_own_power_equals_the_sum_over_pairs():
    """The global constraint subtracts it, so its error enters in full at low k."""
    randoms = uniform("cone", 1200, np.random.default_rng(0))
    sample = sample_points(randoms, 10**6)
    grid = separations_to(500.0, 0.35)
    sums = random_pairs.sum_random_pairs(sample, sample, grid, [(0, 0), (0, 2), (0, 4)], 1)
    power = np.einsum("lbs,ls->lb", to_bins(grid.s, K[:, None], np.ones((len(K), 1)), 4)[::2], sums[0, :5:2])
    expected = summed(randoms, np.ones((1200, 1200)), (0, 2, 4), ~np.eye(1200, dtype=bool))
    np.testing.assert_allclose(power[:, :3], expected[:, :3], atol=5e-4)


def test_the_window_of_a_cross_spectrum_equals_the_sum_over_pairs():
    rng = np.random.default_rng(0)
    near, far = uniform("cone", 900, rng), uniform("cone", 800, rng)
    near, far = (Points(each.positions, each.weights / each.weights.sum()) for each in (near, far))
    far = Points(1.1 * far.positions + [60, 0, 0], far.weights)
    both = Points(np.concatenate([near.positions, far.positions]), np.concatenate([near.weights, far.weights]))
    is_near = np.arange(1700) < 900
    directions = unit(both.positions)
    pairs = np.outer(is_near, ~is_near) & (directions @ directions.T < np.cos(np.radians(1.0)))
    expected = 4 * summed(both, toy_correlation(both.positions), range(5), pairs)
    power = predicted(near, (0, 1, 2, 3, 4), "none", theta_cut=1.0, others=sample_points(far, 10**6))[0]
    assert np.abs(power - expected).max() < 2e-3 * expected[0].max()


def grid_and_randoms():
    """A cap of 6° at 950 to 1050 Mpc/h. The grid is a quadrature, so its points pair with themselves too."""
    rng = np.random.default_rng(0)

    def cap(depth, angle, distance):
        cosine = 1 - depth * (1 - np.cos(np.radians(6)))
        sine = np.sqrt(1 - cosine**2)
        return distance[..., None] * np.stack([sine * np.cos(angle), sine * np.sin(angle), cosine], axis=-1)

    spiral = np.arange(150)
    radii = np.repeat(np.arange(955.0, 1050, 10), len(spiral))
    grid = Points(
        cap(np.tile(spiral + 0.5, 10) / 150, np.tile(spiral, 10) * np.pi * (3 - 5**0.5), radii), np.ones(1500)
    )
    randoms = Points(cap(rng.random(200_000), rng.uniform(0, 2 * np.pi, 200_000), rng.uniform(950, 1050, 200_000)))
    return grid, radii, randoms


def test_the_constraints_equal_a_projection_on_a_grid_of_points():
    grid, radii, randoms = grid_and_randoms()
    correlation = toy_correlation(grid.positions)
    everything = np.ones_like(correlation, bool)
    peak = summed(grid, correlation, [0], everything).max()
    for constraint, shells in (("global", 0 * radii), ("radial", radii)):
        means = (shells[:, None] == shells) / np.sum(shells == shells[0])
        projector = np.eye(len(radii)) - means
        expected = summed(grid, projector @ correlation @ projector, (0, 2, 4), everything)
        power, noise = predicted(randoms, (0, 2, 4), constraint)
        label = f"The {constraint} integral constraint, against a coarse grid of points: % of the peak of P0"
        assert_agrees(label, 100 * (power - expected) / peak, 1)
        np.testing.assert_allclose(noise[0], summed(grid, -1500 * means, (0, 2, 4), everything), atol=0.015)


@pytest.mark.slow
def test_each_tracer_of_a_cross_spectrum_has_its_own_constraint():
    """The second tracer's weight grows across the sky and with distance."""
    grid, radii, randoms = grid_and_randoms()
    correlation = toy_correlation(grid.positions)
    everything = np.ones_like(correlation, bool)
    peak = summed(grid, correlation, [0], everything).max()

    def tilt(points):
        return np.exp(points.positions[:, 0] / 80 + np.linalg.norm(points.positions, axis=1) / 60 - 17)

    weights = tilt(grid) / tilt(grid).mean()
    others = sample_points(Points(randoms.positions[::2], tilt(randoms)[::2]), 10**6)
    for constraint, shells in (("global", 0 * radii), ("radial", radii)):
        same = shells[:, None] == shells
        own, other = (np.eye(1500) - same * w / (same @ w)[:, None] for w in (grid.weights, weights))
        expected = summed(grid, own @ correlation @ other.T * weights, (0, 1, 2, 4), everything)
        power, noise = predicted(Points(randoms.positions[1::2]), (0, 1, 2, 4), constraint, others=others)
        np.testing.assert_allclose(power, expected, atol=0.01 * peak)
        assert not noise.any()


@pytest.fixture(scope="module")
def cube():
    """Randoms that fill a distant box, and a spectrum in it. It is large, since W² is smoothed at its faces."""
    rng = np.random.default_rng(0)
    galaxies, randoms = (rng.uniform(-400, 400, (count, 3)) + np.array([0, 0, 15_000]) for count in (40_000, 800_000))
    return Points(randoms), measure_survey(galaxies, randoms, np.arange(0.015, 0.07, 0.015), box_size=800, threads=1)


def test_the_covariance_of_a_filled_box_is_the_box_formula(cube):
    randoms, spectrum = cube
    poles = np.array([2e4, 1e4, 2e3])
    covariance = gaussian_covariance(
        covariance_kernels(randoms, spectrum, 1), spectrum, [0, 1], np.outer(poles, [1, 1]), 1
    )
    k, bins = binned_modes(spectrum.box, spectrum.edges)
    legendre = np.array([eval_legendre(ell, unit(k)[:, 2]) for ell in (0, 2, 4)])
    power = poles @ legendre * spectrum.weight**2 / 800**3 / spectrum.norm + spectrum.shot_noise
    in_bins = (bins == np.arange(len(spectrum.k))[:, None]) * 2 / spectrum.modes[:, None]
    projected = (np.array([1, 5, 9])[:, None, None] * (legendre * power)[:, None] * in_bins).reshape(-1, len(k))
    expected = projected @ projected.T
    sigma = np.sqrt(np.diag(expected))
    assert np.abs((covariance - expected) / np.outer(sigma, sigma)).max() < 0.05


def test_the_normalisation_travels_with_the_window():
    rng = np.random.default_rng(0)
    galaxies, randoms = clustered("cone", 1000, rng), uniform("cone", 5000, rng)
    spectrum = measure_survey(
        galaxies.positions, randoms, np.linspace(0.01, 0.1, 5), weights=galaxies.weights, threads=1
    )
    window = survey_window(randoms, spectrum, threads=1)
    data, bands = for_fit(window, spectrum)
    halved, halved_bands = for_fit(window, with_norm(spectrum, 2 * spectrum.norm))
    np.testing.assert_allclose(2 * halved.poles, data.poles)
    np.testing.assert_allclose(2 * halved_bands.matrix, bands.matrix)
    assert window.predict(np.outer([1, 0, 0], np.ones(len(window.theory_k))))[0, -1] - window.offset[
        0, -1
    ] == pytest.approx(1, abs=0.1)

    spectra = [spectrum, with_norm(spectrum, 3 * spectrum.norm)]
    both = combine_spectra(spectra)
    np.testing.assert_allclose(both.poles, spectrum.poles / 2)
    np.testing.assert_allclose(match_window(combine_windows([window] * 2, spectra), both).matrix, window.matrix / 2)
    np.testing.assert_allclose(combine_covariances([np.eye(2), np.eye(2) / 9], spectra), np.eye(2) / 8)
    for other in (replace(spectrum, theta_cut=0.05), replace(spectrum, edges=2 * spectrum.edges)):
        with pytest.raises(InputError, match="the window"):
            match_window(window, other)
    with pytest.raises(InputError, match="each patch"):
        survey_window(randoms, both)
