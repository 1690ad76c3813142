import tracemalloc

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.special import eval_legendre, spherical_jn
from small_surveys import SHAPES, binned_modes, clustered, direct_power, overdensity, pair_power, uniform, unit

from hpclss import InputError, measure_survey
from hpclss.survey import close_pairs
from hpclss.survey.harmonics import harmonics_at, spherical_bessels
from hpclss.survey.points import Points, sample_points
from hpclss.survey.randoms import paint_randoms
from hpclss.survey.spectrum import measure_galaxies, with_norm

EDGES = np.linspace(0, 0.08, 5)
ELLS = (0, 1, 2, 3, 4)


def catalogues(shape="cone", seed=0, galaxies=300, randoms=900):
    rng = np.random.default_rng(seed)
    return clustered(shape, galaxies, rng), uniform(shape, randoms, rng)


def measure(galaxies, randoms, edges=EDGES, ells=ELLS, **options):
    options.setdefault("threads", 1)
    return measure_survey(
        galaxies.positions, randoms.positions, edges, ells, galaxies.weights, randoms.weights, **options
    )


def in_pieces(points, cuts):
    return lambda: map(Points, np.split(points.positions, cuts), np.split(points.weights, cuts))


def test_harmonics_and_bessel_functions():
    first, second = unit(np.random.default_rng(0).normal(size=(2, 50, 3)))
    x = np.concatenate([[0], np.geomspace(1e-3, 500, 300)])
    for ell in range(10):
        products = np.sum(harmonics_at(ell, first) * harmonics_at(ell, second), axis=1)
        np.testing.assert_allclose(products, eval_legendre(ell, np.sum(first * second, axis=1)), atol=1e-11)
        np.testing.assert_allclose(spherical_bessels(9, x)[ell], spherical_jn(ell, x), atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("tight", [False, True])
def test_equals_the_direct_sum(shape, tight):
    galaxies, randoms = catalogues(shape)
    field = overdensity(galaxies, randoms)
    spectrum = measure(galaxies, randoms, box_size=np.ptp(field.positions, axis=0) + 0.1 if tight else None)
    power, modes = direct_power(field, field, spectrum.box, EDGES, ELLS)
    np.testing.assert_array_equal(spectrum.modes, modes)
    assert spectrum.shot_noise * spectrum.norm == pytest.approx(np.sum(field.weights**2))
    measured = spectrum.poles + np.outer(np.equal(ELLS, 0), spectrum.shot_noise * (modes > 0))
    errors = (measured * spectrum.norm - power)[:, modes > 0] / power[0, modes > 0]
    assert_agrees("A survey's P0 to P4: % of P0 plus shot noise", 100 * errors, 0.1)
    assert not measured[:, modes == 0].any()


def test_the_norm_is_the_product_of_two_cloud_in_cell_meshes():
    galaxies, randoms = catalogues()
    shares = [
        np.clip(1 - np.abs(points.positions[:, None] / 10 - np.arange(70)[:, None]), 0, None)
        for points in (galaxies, randoms)
    ]
    overlaps = np.einsum("ina,jna->aij", *shares, optimize=True).prod(axis=0)
    spectrum = measure(galaxies, randoms)
    assert spectrum.alpha == pytest.approx(galaxies.weights.sum() / randoms.weights.sum())
    assert spectrum.norm == pytest.approx(
        spectrum.alpha * galaxies.weights @ overlaps @ randoms.weights / 1e3, rel=1e-5
    )
    np.testing.assert_allclose(measure(galaxies, randoms, norm=2.0).poles, with_norm(spectrum, 2.0).poles)


@pytest.mark.parametrize("shared", [False, True])
def test_cross_spectrum(shared):
    galaxies, randoms = catalogues()
    other, other_randoms = catalogues(seed=1, galaxies=200)
    spectrum = measure(galaxies, randoms, other=other, other_randoms=None if shared else other_randoms, norm=1.0)
    fields = overdensity(galaxies, randoms), overdensity(other, randoms if shared else other_randoms)
    power, _ = direct_power(*fields, spectrum.box, EDGES, ELLS)
    power[0] -= fields[0].weights[300:] @ fields[1].weights[200:] if shared else 0
    np.testing.assert_allclose(spectrum.poles, power, atol=1e-3 * np.sum(fields[1].weights ** 2))


@pytest.mark.parametrize("kind", ["auto", "in a file", "cross", "cross with shared randoms"])
def test_theta_cut_equals_the_sum_over_close_pairs(kind, monkeypatch):
    galaxies, randoms = catalogues()
    other, other_randoms = catalogues(seed=1, galaxies=200)
    if kind == "in a file":
        monkeypatch.setattr(close_pairs, "_PIECE", 200)
        monkeypatch.setattr(close_pairs, "_BYTES_IN_MEMORY", 1)
    options = {"other": other} if "cross" in kind else {}
    options |= {"other_randoms": other_randoms} if kind == "cross" else {}
    source = in_pieces(randoms, [100, 250, 600, 850])
    whole, cut = (
        measure_survey(galaxies.positions, source, EDGES, ELLS, galaxies.weights, norm=1.0, theta_cut=angle, **options)
        for angle in (None, 0.5)
    )
    near = overdensity(options.get("other", galaxies), options.get("other_randoms", randoms))
    far = overdensity(galaxies, randoms)
    cosines = unit(near.positions) @ unit(far.positions).T
    first, second = np.nonzero((cosines > np.cos(np.radians(0.5))) & (cosines < 1 - 1e-14))
    second += len(near)
    field = Points(np.concatenate([near.positions, far.positions]), np.concatenate([near.weights, far.weights]))
    k, bins = binned_modes(whole.box, EDGES)
    sizes, index = np.unique(np.linalg.norm(k, axis=1).round(7), return_inverse=True)
    for ell in ELLS:
        power = pair_power(field.positions, first, second, field.weights[first] * field.weights[second], sizes, ell)
        expected = np.bincount(bins, power[index]) / np.bincount(bins)
        np.testing.assert_allclose(whole.poles[ell] - cut.poles[ell], expected, atol=2e-3 * np.abs(expected).max())


def test_memory_does_not_grow_with_the_randoms_of_a_theta_cut(monkeypatch):
    monkeypatch.setattr(close_pairs, "_PIECE", 20_000)
    monkeypatch.setattr(close_pairs, "_BYTES_IN_MEMORY", 1)

    def peak(pieces):
        def randoms():
            return (uniform("distant", 20_000, np.random.default_rng(seed)) for seed in range(pieces))

        tracemalloc.start()
        paint_randoms(randoms, [0, 0.02], theta_cut=0.03, threads=1)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(2)  # which loads the kernels
    bytes_a_random = (peak(12) - peak(3)) / (9 * 20_000)
    assert bytes_a_random < 8  # to hold one takes 40


def test_threads_pieces_and_painting_once_change_nothing():
    galaxies, randoms = catalogues(galaxies=2000, randoms=20_000)
    by_distance = np.argsort(randoms.positions[:, 0])  # so that each piece enlarges the outline
    randoms = Points(randoms.positions[by_distance], randoms.weights[by_distance])
    expected = measure(galaxies, randoms)
    np.testing.assert_array_equal(measure(galaxies, randoms, threads=3).poles, expected.poles)
    painted = paint_randoms(in_pieces(randoms, [10, 10, 7000]), EDGES, threads=1)
    for _ in range(2):
        spectrum = measure_galaxies(galaxies, painted, ELLS, threads=1)
        np.testing.assert_allclose(spectrum.poles, expected.poles, atol=2e-5 * expected.shot_noise)
    samples = sample_points(randoms, 500), sample_points(in_pieces(randoms, [300, 9000]), 500)
    np.testing.assert_array_equal(samples[0].positions, samples[1].positions)


def test_the_scale_of_the_weights_and_the_precision_change_nothing():
    galaxies, randoms = catalogues()
    single = Points(galaxies.positions.astype(">f4"), 1e-25 * galaxies.weights)
    expected = measure(galaxies, randoms)
    spectrum = measure(single, Points(randoms.positions, 1e30 * randoms.weights))
    np.testing.assert_allclose(spectrum.poles, expected.poles, atol=2e-4 * expected.shot_noise)


def test_many_randoms_in_few_cells_lose_no_weight():
    galaxies, randoms = catalogues("distant")
    repeated = Points(np.tile(randoms.positions, (400, 1)), np.tile(randoms.weights, 400))
    spectra = [
        measure(galaxies, points, [0, 0.02, 0.03], (0,), box_size=2000, norm=1.0) for points in (randoms, repeated)
    ]
    np.testing.assert_allclose(*(spectrum.poles + spectrum.shot_noise for spectrum in spectra), rtol=3e-4)


def spoilt(values):
    return np.where(np.arange(len(values)) == 7, np.nan, values.T).T


def part(points, rows):
    return Points(points.positions[rows], points.weights[rows])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, r: measure(Points(g.positions, spoilt(g.weights)), r), "weights of the galaxies are NaN.*row 7"),
        (lambda g, r: measure(g, Points(spoilt(r.positions))), "positions of the randoms are NaN.*row 7"),
        (lambda g, r: measure(Points(g.positions.T), r), r"shape \(n, 3\)"),
        (lambda g, r: measure(g, Points(r.positions, g.weights)), "weights of the randoms must have shape"),
        (lambda g, r: measure(Points(g.positions, 0 * g.weights), r), "positive sum"),
        (lambda g, r: measure(part(g, slice(0)), r), "no galaxies"),
        (lambda g, r: measure(r, g), "too few randoms"),
        (lambda g, r: measure(Points(1e3 * g.positions), r), "Mpc/h"),
        (lambda g, r: measure(g, Points(r.positions * [0.1, 0.1, 0.002])), "RA, Dec and z"),
        (lambda g, r: measure(g, Points(r.positions[:, [0, 2, 1]])), "another footprint"),
        (lambda g, r: measure(g, part(r, r.positions[:, 1] > 0.6 * r.positions[:, 0])), "another footprint"),
        (lambda g, r: measure(g, Points(r.positions / 0.68)), r"another n\(z\)"),
        (lambda g, r: measure(g, part(r, np.linalg.norm(r.positions, axis=1) < 540)), r"another n\(z\)"),
        (lambda g, r: measure(g, r, box_size=300), "does not hold the survey"),
        (lambda g, r: measure(g, r, box_size=(900, 900)), "box_size must be"),
        (lambda g, r: measure(g, r, edges=[0, 100]), "too large for memory"),
        (lambda g, r: measure(g, r, ells=(0, 6)), "ells"),
        (lambda g, r: measure(g, r, norm=0), "norm"),
        (lambda g, r: measure(g, r, theta_cut=180), "degrees"),
    ],
)
def test_bad_input_is_refused_with_its_cause(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(*catalogues(galaxies=3000, randoms=12_000))
