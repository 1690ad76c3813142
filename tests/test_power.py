import tracemalloc

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.special import eval_legendre

from hpclss import InputError, measure_power
from hpclss.core import Catalogue
from hpclss.measure.catalogue import to_redshift_space
from hpclss.measure.plan import plan_mesh

BOX = 300.0
EDGES = np.linspace(0, 0.4, 21)


def clustered(seed, count=1500, clumps=60):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0, BOX, (clumps, 3))
    return (centres[rng.integers(clumps, size=count)] + rng.normal(0, [2, 3, 6], (count, 3))) % BOX


def direct_sum(first, second, edges, axis=2, box=BOX):
    """Mean k, modes and multipoles with shot noise, from a sum over points for every mode."""
    highest = int(edges[-1] * box / (2 * np.pi))
    line = 2 * np.pi / box * np.arange(-highest, highest + 1)

    def transform(catalogue):
        weights = np.ones(len(catalogue.positions)) if catalogue.weights is None else catalogue.weights
        x, y, z = (np.exp(-1j * np.outer(line, column)) for column in catalogue.positions.T)
        return np.array([(wave * weights * y) @ z.T for wave in x]).ravel() / weights.sum()

    vectors = np.reshape(np.meshgrid(line, line, line, indexing="ij"), (3, -1))
    k = np.linalg.norm(vectors, axis=0)
    power = box**3 * (transform(first) * transform(second).conj()).real[k > 0]
    mu, k = vectors[axis, k > 0] / k[k > 0], k[k > 0]
    modes = np.histogram(k, edges)[0]

    def mean(values):
        return np.histogram(k, edges, weights=values)[0] / np.maximum(modes, 1)

    return mean(k), modes, np.array([mean((2 * ell + 1) * eval_legendre(ell, mu) * power) for ell in (0, 2, 4)])


def assert_matches_direct_sum(catalogue, edges=EDGES, los="z", **settings):
    k, modes, poles = direct_sum(catalogue, catalogue, edges, "xyz".index(los))
    spectrum = measure_power(catalogue.positions, BOX, edges, los=los, weights=catalogue.weights, **settings)
    filled = modes > 0
    assert np.array_equal(spectrum.modes, modes)
    assert spectrum.k[filled] == pytest.approx(k[filled], rel=1e-10)
    with_noise = spectrum.poles + np.array([[spectrum.shot_noise], [0], [0]])
    errors = (with_noise - poles)[:, filled] / poles[0, filled]
    kernel = "the other kernels" if "assignment" in settings else "the default kernel"
    assert_agrees(f"A box's P_ℓ with {kernel}: % of P0 plus shot noise", 100 * errors, 0.1)


@pytest.mark.parametrize("seed", range(9))
def test_default_matches_the_direct_sum(seed):
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0.1, 3, 1500) * 10.0 ** rng.integers(-30, 30) if seed % 2 else None
    edges = np.linspace(rng.choice([0, 0.03]), rng.uniform(0.1, 0.6), rng.integers(3, 30))
    assert_matches_direct_sum(Catalogue(clustered(seed), weights=weights), edges, "xyz"[seed % 3])


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("assignment", ["cic", "tsc", "pcs"])
def test_each_kernel_gets_a_fine_enough_mesh(assignment, interlaced):
    assert_matches_direct_sum(Catalogue(clustered(1)), assignment=assignment, interlaced=interlaced)


def test_an_odd_mesh():
    assert_matches_direct_sum(Catalogue(clustered(2)), mesh=67, assignment="pcs", interlaced=True)


@pytest.mark.parametrize("fraction", np.linspace(0, 1, 8, endpoint=False))
def test_one_point_is_the_worst_case_for_aliasing(fraction):
    edges = np.linspace(0, 0.829 * np.pi * 64 / BOX, 27)
    assert plan_mesh(BOX, edges[-1]).mesh == 64
    assert_matches_direct_sum(Catalogue(np.full((1, 3), fraction * BOX / 64)), edges)


def test_a_million_points_in_one_place_keep_their_precision():
    point = np.array([[10.3, 200.1, 77.7]])
    one, many = (measure_power(np.repeat(point, count, axis=0), BOX, EDGES[1:]) for count in (1, 10**6))
    assert many.poles[0] + many.shot_noise == pytest.approx(one.poles[0] + one.shot_noise, rel=1e-5)


@pytest.mark.parametrize("threads", [1, 3])
def test_crowded_tiles_among_others_match_the_direct_sum(threads):
    points = np.concatenate([clustered(10), [[BOX - 0.1] * 3, [150.0, 20.0, 200.0], [150.0, 25.0, 70.0]]])
    copies = np.concatenate([np.ones(1500, int), [17_000] * 3])
    weights = np.repeat(1 / copies, copies)
    spectrum = measure_power(np.repeat(points, copies, axis=0), BOX, EDGES[1:], weights=weights, threads=threads)
    poles = direct_sum(Catalogue(points), Catalogue(points), EDGES[1:])[2]
    assert np.all(np.abs(spectrum.poles + np.array([[spectrum.shot_noise], [0], [0]]) - poles) < 1e-3 * poles[0])


@pytest.mark.parametrize("mesh", [8, 9, 15, 17, 23])
def test_a_mesh_of_few_or_partial_tiles(mesh):
    assert_matches_direct_sum(Catalogue(clustered(11)), np.linspace(0, 0.73 * np.pi * mesh / BOX, 4), mesh=mesh)


def test_batches_add_up(monkeypatch):
    monkeypatch.setattr("hpclss.measure.mesh.batch_size", lambda mesh: 400)
    assert_matches_direct_sum(Catalogue(clustered(9), weights=np.linspace(1, 5, 1500)))


def test_cross_spectrum_matches_the_direct_sum():
    points = clustered(3)
    first, second = Catalogue(points[:600]), Catalogue(points[600:], weights=np.linspace(1, 2, 900))
    spectrum = measure_power(first.positions, BOX, EDGES[1:], other=second)
    poles = direct_sum(first, second, EDGES[1:])[2]
    assert spectrum.shot_noise == 0
    assert np.all(np.abs(spectrum.poles - poles) < 1e-3 * poles[0])


def test_random_points_give_their_shot_noise():
    rng = np.random.default_rng(4)
    weights = rng.exponential(size=200_000)
    spectrum = measure_power(rng.uniform(0, BOX, (200_000, 3)), BOX, np.linspace(0.1, 1, 19), weights=weights)
    assert spectrum.shot_noise == pytest.approx(2 * BOX**3 / 200_000, rel=0.02)
    deviations = spectrum.poles / (spectrum.shot_noise * np.sqrt(np.outer([2, 10, 18], 1 / spectrum.modes)))
    assert np.abs(deviations).max() < 4
    assert abs(deviations[0].mean()) < 0.7


@pytest.mark.parametrize("threads", [2, 5, 64])
def test_threads_do_not_change_a_bit(threads):
    points, weights = clustered(5, 30_000), np.linspace(1, 2, 30_000)
    one, many = (measure_power(points, BOX, EDGES, weights=weights, threads=count) for count in (1, threads))
    assert np.array_equal(one.poles, many.poles)


def test_centred_boxes_unwrapped_points_and_other_array_types():
    points = clustered(6)
    points[:3] = [[0, 0, 0], [BOX, BOX, BOX], [-1e-30, 0, BOX]]
    for variant in (points - BOX / 2, points + 40, np.asfortranarray(points.astype(">f4")), points.astype(int)):
        assert_matches_direct_sum(Catalogue(variant))


def test_a_mode_on_an_edge_goes_to_the_upper_bin():
    spectrum = measure_power(clustered(7), BOX, 2 * np.pi / BOX * np.arange(4), ells=(2, 0))
    assert spectrum.modes.tolist() == [0, 26, 66]
    assert spectrum.poles[:, 0].tolist() == [0, 0]


def test_redshift_space_moves_one_axis():
    real = Catalogue(np.ones((2, 3)), np.array([[100.0, 200, 300], [0, -100, 0]]))
    assert to_redshift_space(real, "y", 0.01).positions.tolist() == [[1, 3, 1], [1, 0, 1]]
    assert np.all(real.positions == 1)
    with pytest.raises(InputError, match="needs velocities"):
        to_redshift_space(Catalogue(real.positions), "z", 0.01)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"positions": np.empty((0, 3))}, "empty"),
        ({"positions": np.ones((3, 5))}, "shape"),
        ({"positions": [[1, 2, 3], [1, np.nan, 3]]}, "NaN or infinite in 1 of 2 rows, first in row 1"),
        ({"positions": [[1, 2, 3], [1, 2, 2 * BOX]]}, "far outside the box"),
        ({"weights": np.ones(3)}, "weights must have shape"),
        ({"weights": np.zeros(2)}, "positive sum"),
        ({"other": Catalogue(np.full((1, 3), np.inf))}, "NaN or infinite"),
        ({"box_size": -1}, "box_size"),
        ({"edges": [0.2, 0.1]}, "increasing"),
        ({"ells": (1,)}, "ells"),
        ({"los": "xy"}, "line of sight"),
        ({"assignment": "ngp"}, "assignment"),
        ({"mesh": 32}, "Nyquist"),
        ({"threads": 0}, "threads"),
        ({"edges": [0, 1000]}, "too large for memory"),
        ({"edges": [0, 1e30]}, "too large for memory"),
        ({"mesh": 10**6}, "too large for memory"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(InputError, match=cause):
        measure_power(**{"positions": np.ones((2, 3)), "box_size": BOX, "edges": EDGES} | change)


@pytest.mark.parametrize("interlaced", [False, True])
def test_the_plan_bounds_the_memory_used(interlaced):
    points, settings = clustered(8, 200_000, 10_000), {"interlaced": interlaced, "threads": 2}
    measure_power(points, BOX, EDGES, **settings)  # compiling takes memory too
    tracemalloc.start()
    measure_power(points, BOX, [0, 1.5], **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < plan_mesh(BOX, 1.5, len(points), **settings).memory < 2 * peak
