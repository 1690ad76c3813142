import h5py
import numpy as np
import pytest
from scipy.special import eval_legendre

from hpclss import InputError, LinearSpectrum
from hpclss.core import Catalogue
from hpclss.covariance.gaussian import correlation_covariance
from hpclss.measure.correlation import measure_correlation, plan_correlation
from hpclss.measure.pairs import count_pairs
from hpclss.mocks import Recipe, generate

BOX = 200.0


def every_pair(points, weights, edges, axis):
    """Pair counts and multipoles from the full table of separations."""
    first, second = np.triu_indices(len(points), 1)
    separations = (points[first] - points[second] + BOX / 2) % BOX - BOX / 2
    s = np.linalg.norm(separations, axis=1)
    products, mu = weights[first] * weights[second], separations[:, axis] / s
    counts = [np.histogram(s, edges, weights=products * eval_legendre(ell, mu))[0] for ell in (0, 2, 4)]
    random = products.sum() * 4 * np.pi / 3 * np.diff(edges**3) / BOX**3
    return 2 * counts[0], np.array([[1], [5], [9]]) * counts / random - [[1], [0], [0]]


@pytest.mark.parametrize("seed", range(12))
def test_exact_counts_match_every_pair(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([2, 30, 1200]))
    points = (rng.uniform(0, BOX, (20, 3))[rng.integers(20, size=count)] + rng.normal(0, [5, 10, 20], (count, 3))) % BOX
    points -= BOX / 2 * (seed % 4 == 0)
    s_max = rng.choice([10, 50, 99.9])
    edges = np.linspace(0, s_max, 11) if seed % 3 else np.geomspace(0.01, s_max, 25)
    weights = rng.uniform(0.5, 2, count) if seed % 2 else None
    xi = measure_correlation(points, BOX, edges, los="xyz"[seed % 3], weights=weights, exact=True)
    pairs, poles = every_pair(points, np.ones(count) if weights is None else weights / weights.mean(), edges, seed % 3)
    assert xi.modes == pytest.approx(pairs, rel=1e-8)
    assert xi.poles == pytest.approx(poles, rel=1e-6, abs=1e-6)


def test_many_edges_in_one_step_of_the_table():
    points = np.random.default_rng(12).normal(0, 0.5, (700, 3)) % BOX  # one clump, across a corner of the box
    edges = np.append(np.linspace(0, 1, 21), 99)
    xi = measure_correlation(points, BOX, edges, exact=True)
    pairs, poles = every_pair(points, np.ones(len(points)), edges, 2)
    assert np.array_equal(xi.modes, pairs)
    assert xi.poles == pytest.approx(poles, rel=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_single_precision_counts_match_every_pair(seed):
    rng = np.random.default_rng(seed)
    points = (rng.uniform(0, BOX, (1500, 3)) - BOX / 2 * (seed % 3 == 0)).astype(np.float32)
    edges = [np.arange(0, 91, 5.0), np.arange(2.5, 60, 5), np.geomspace(3, 99.9, 25), np.linspace(7, 80, 12)][seed // 2]
    weights = rng.uniform(0.5, 2, len(points)) if seed % 2 else np.ones(len(points))
    xi = measure_correlation(points, BOX, edges, los="xyz"[seed % 3], weights=weights if seed % 2 else None)
    pairs, poles = every_pair(points.astype(float), weights / weights.mean(), edges, seed % 3)
    # A pair within 10⁻⁵ Mpc/h of an edge may cross it, which is nothing beside the Poisson error.
    assert np.abs(xi.modes - pairs).max() < 13
    assert (np.abs(xi.poles - poles) * np.sqrt(pairs / 2) / [[1], [5**0.5], [3]]).max() < 0.05
    exact = measure_correlation(points, BOX, edges, weights=weights, exact=True)
    assert exact.modes == pytest.approx(pairs, rel=1e-8)


def test_single_precision_sums_stay_accurate_in_a_crowded_bin():
    points = np.random.default_rng(4).normal(BOX / 2, 1, (20_000, 3)).astype(np.float32)
    weights = np.where(np.arange(len(points)) % 2, 0.3, 1.7)
    single, double = (measure_correlation(points, BOX, [0, 30], weights=weights, exact=flag) for flag in (False, True))
    assert single.modes == pytest.approx(weights.sum() ** 2 - np.square(weights).sum(), rel=2e-6)
    assert single.poles == pytest.approx(double.poles, abs=1e-5 * double.poles[0, 0])


def test_single_precision_sums_stay_accurate_with_a_clump_in_one_of_many_bins():
    points = np.random.default_rng(4).normal(BOX / 2, 1e-3, (4000, 3)).astype(np.float32)
    weights = np.where(np.arange(len(points)) % 2, 0.3, 1.0)
    edges = np.linspace(0, 90, 3001)
    single, double = (
        count_pairs(Catalogue(points, weights=weights), BOX, edges, 2, precision, 1)
        for precision in (np.float32, np.float64)
    )
    assert single[:, 0] == pytest.approx(double[:, 0], rel=1e-4)


@pytest.mark.parametrize("unit", [1e-28, 1e-20, 3e24])
def test_lengths_whose_squares_are_beyond_single_precision(unit):
    points = np.random.default_rng(5).uniform(0, BOX, (300, 3))
    edges = np.array([0, 20, 40, 60.0])
    scaled = Catalogue((unit * points).astype(np.float32))
    counts = count_pairs(scaled, unit * BOX, unit * edges, 2, np.float32, 1)
    assert counts[0].tolist() == every_pair(points, np.ones(len(points)), edges, 2)[0].tolist()
    assert counts == pytest.approx(count_pairs(Catalogue(points), BOX, edges, 2, np.float64, 1), rel=1e-5)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("edges", [[0, 10, 20, 30], [0.37, 10, 20, 30]])
def test_pairs_on_an_edge_go_to_the_upper_bin(precision, edges):
    lattice = (np.indices((20, 20, 20)).reshape(3, -1).T * 10.0).astype(precision)
    xi = measure_correlation(lattice, BOX, edges, ells=(2,), exact=precision is np.float64)
    assert (xi.modes / len(lattice)).tolist() == [0, 26, 66]
    assert xi.poles == pytest.approx(np.zeros((1, 3)), abs=1e-10 if precision is np.float64 else 1e-5)


@pytest.fixture(scope="module")
def linear():
    k = np.geomspace(1e-3, 3, 300)
    return LinearSpectrum(k, 1.2e6 * k / (1 + (k / 0.02) ** 2) ** 1.2, f=0.8)


def assert_close_to_exact(points, box, edges, linear, b1, **settings):
    fast, exact = (measure_correlation(points, box, edges, exact=flag, **settings) for flag in (False, True))
    covariance = correlation_covariance((0, 2, 4), exact.bins, linear, b1, box**3 / len(points), box**3)
    differences = ((fast.poles - exact.poles) / np.sqrt(np.diag(covariance)).reshape(3, -1))[:, edges[:-1] >= 20]
    assert np.count_nonzero(differences[0]) >= 4, "the mesh was not used"
    assert np.sqrt(np.mean(differences**2, axis=1)).max() < 0.15


@pytest.mark.parametrize("weighted", [False, True])
def test_default_is_close_to_the_exact_count(linear, weighted):
    galaxies = generate(linear, Recipe(400.0, 6e-4, 2.0), 1)
    points = galaxies.positions + 0.01 * galaxies.velocities * [1, 0, 0]
    weights = np.linspace(2, 3, len(points)) if weighted else None
    assert_close_to_exact(points, 400.0, np.arange(0, 161, 4), linear, 2.0, los="x", weights=weights)


def test_default_is_close_to_the_exact_count_for_galaxies_in_haloes(data, linear):
    with h5py.File(data / "catalogues/F_mock_real-space.h5") as file:
        points = np.column_stack([file["galaxies"][axis] for axis in "xyz"])
    assert_close_to_exact(points, 1100.0, np.arange(0, 161, 10), linear, 2.0)


def test_unclustered_points_are_counted():
    points, edges = np.random.default_rng(0).uniform(0, 400, (30_000, 3)), np.arange(0, 161, 4)
    assert plan_correlation(400.0, edges, len(points)).k_limits
    fast, exact = (measure_correlation(points, 400.0, edges, exact=flag) for flag in (False, True))
    assert np.array_equal(fast.poles, exact.poles)


def test_threads_do_not_change_a_bit(linear):
    points = generate(linear, Recipe(400.0, 6e-4, 2.0), 2).positions
    one, many = (measure_correlation(points, 400.0, np.arange(0, 161, 8), threads=count) for count in (1, 3))
    assert np.array_equal(one.poles, many.poles)


def test_bad_input_names_its_cause():
    with pytest.raises(InputError, match="under half of box_size"):
        measure_correlation(np.eye(3), BOX, [0, 100])
    with pytest.raises(InputError, match="two or more points"):
        measure_correlation(np.ones((1, 3)), BOX, [0, 10])
    with pytest.raises(InputError, match="too large for memory"):
        plan_correlation(BOX, [0, 10], 10**13)
