"""The tree-level bispectrum against a slow twin written with vectors, and against N-body boxes."""

import pickle
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from agreement import assert_agrees
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from scipy.special import eval_legendre, spherical_jn
from test_model import toy_spectrum

from hpclss import Cosmology, InputError, Model
from hpclss.numerics.polynomial import variable
from hpclss.numerics.triangles import Triangles, in_triangle_bins
from hpclss.theory.bispectrum.envelope import error_covariance, one_loop_envelope

GALAXY = {"b1": 2.0, "b2": -0.5, "bG2": -0.3, "c1": 3.0}
NOISE = {"Pshot": 700.0, "Bshot": -1200.0, "Ashot": 2e6}


def with_known_split(seed):
    linear = toy_spectrum(seed)
    wiggles = 0.05 * np.sin(linear.k * linear.r_drag) * np.exp(-((linear.k / 0.2) ** 1.4))
    return replace(linear, no_wiggle=linear.p / (1 + wiggles))


def bispectrum(triangles, ells=(0, 2, 4), resummation="wiggle", basis="eastcoast", **options):
    return Model(triangles, ells, basis, resummation, observable="bispectrum", **options)


def random_triangles(seed, count=12):
    k1, ratio, closure = np.random.default_rng(seed).uniform([0.01, 0.5, 0], [0.3, 1, 1], (count, 3)).T
    k2 = ratio * k1
    flat_squeezed_equilateral = [[0.1, 0.06, 0.04], [0.1, 0.05, 0.05], [0.2, 0.2, 0.002], [0.08, 0.08, 0.08]]
    return np.vstack([np.column_stack([k1, k2, k1 - k2 + closure * (2 * k2 - k1)]), flat_squeezed_equilateral])


def twin(sides, linear, values, q_par=1.0, q_perp=1.0, resummed=True, shot=0.0, nodes=16):
    """B0, B2 and B4 with Poisson noise `shot`, from wavevectors that are turned over the whole sphere."""
    b1, b2, bG2, c1, Pshot, Bshot, Ashot = (values.get(name, 0) for name in [*GALAXY, *NOISE])
    f, r = linear.f, linear.r_drag
    full, smooth = (CubicSpline(linear.k, p) for p in (linear.p, linear.no_wiggle))
    sigma2 = quad(lambda q: smooth(q) * (1 - spherical_jn(0, q * r) + 2 * spherical_jn(2, q * r)), 0, 0.2)[0]
    delta2 = quad(lambda q: smooth(q) * spherical_jn(2, q * r), 0, 0.2)[0]

    mu, weights = np.polynomial.legendre.leggauss(nodes)
    m, phi = np.meshgrid(mu, 2 * np.pi * (np.arange(nodes) + 0.3) / nodes, indexing="ij")
    axis = np.stack([np.sqrt(1 - m**2), 0 * m, m], axis=-1)
    across = np.stack([m * np.cos(phi), np.sin(phi), -np.sqrt(1 - m**2) * np.cos(phi)], axis=-1)
    k1, k2, k3 = np.transpose(sides)[..., None, None, None]
    angle = np.arccos(np.clip((k3**2 - k1**2 - k2**2) / (2 * k1 * k2), -1, 1))
    first, second = k1 * axis, k2 * (np.cos(angle) * axis + np.sin(angle) * across)
    vectors = np.array([first, second, -first - second]) / [q_perp, q_perp, q_par]

    k = np.linalg.norm(vectors, axis=-1)
    u = vectors[..., 2] / k
    damping = (1 + f * (2 + f) * u**2) * sigma2 / (6 * np.pi**2) + f**2 * u**2 * (u**2 - 1) * delta2 / (2 * np.pi**2)
    power = smooth(k) + np.exp(-(k**2) * damping * resummed) * (full(k) - smooth(k))
    z1 = b1 + f * u**2
    total = (z1 * (b1 * (shot + Bshot) + f * u**2 * (shot + Pshot)) * power).sum(axis=0)
    total += shot**2 + 2 * shot * Pshot + Ashot
    for a, b, c in permutations(range(3)):
        cosine = (vectors[a] * vectors[b]).sum(axis=-1) / (k[a] * k[b])
        dipole = cosine / 2 * (k[a] / k[b] + k[b] / k[a])
        z2 = b2 / 2 + bG2 * (cosine**2 - 1) + b1 * (5 / 7 + dipole + 2 / 7 * cosine**2)
        z2 += f * u[c] ** 2 * (3 / 7 + dipole + 4 / 7 * cosine**2)
        z2 -= f * u[c] * k[c] / 2 * (u[a] * z1[b] / k[a] + u[b] * z1[a] / k[b])
        total += z2 * (z1[a] - 2 * c1 * (u[a] * k[a] / 0.3) ** 2) * z1[b] * power[a] * power[b]
    poles = [(ell + 0.5) * total.mean(axis=2) @ (weights * eval_legendre(ell, mu)) for ell in (0, 2, 4)]
    return np.array(poles) / (q_par * q_perp**2) ** 2


def assert_within_a_thousandth(ours, expected):
    errors = (ours - expected) / abs(expected).max(axis=0)
    assert_agrees("B_ℓ at points and in bins: % of the largest multipole", 100 * errors, 0.1)


@pytest.mark.parametrize("resummation", [None, "wiggle"])
@pytest.mark.parametrize(("seed", "q_par", "q_perp"), [(1, 1, 1), (2, 1.06, 0.96), (3, 0.85, 1.1)])
def test_point_values_match_the_twin(seed, q_par, q_perp, resummation):
    linear, sides = with_known_split(seed), random_triangles(seed)
    ours = bispectrum(sides, resummation=resummation)(linear, GALAXY, q_par=q_par, q_perp=q_perp)
    assert_within_a_thousandth(ours, twin(sides, linear, GALAXY, q_par, q_perp, resummation is not None))


def test_poisson_noise_matches_the_twin():
    linear, sides = with_known_split(4), random_triangles(4)
    ours = bispectrum(sides, shot_noise=5000, poisson=True)(linear, GALAXY | NOISE, 1.03, 0.98)
    assert_within_a_thousandth(ours, twin(sides, linear, GALAXY | NOISE, 1.03, 0.98, shot=5000))


def test_subtracted_noise_is_what_an_estimator_subtracts():
    """That is (P₁ + P₂ + P₃)/n̄ + 1/n̄², with the measured P, which holds Pshot."""
    linear, sides, shot = toy_spectrum(5), random_triangles(5), 4000
    raw, net = (
        bispectrum(sides, (0,), None, shot_noise=shot, poisson=poisson)(linear, GALAXY | NOISE)[0]
        for poisson in (True, False)
    )
    monopole = (4 + 4 / 3 * linear.f + linear.f**2 / 5) * CubicSpline(linear.k, linear.p)(sides) + NOISE["Pshot"]
    np.testing.assert_allclose(raw - net, shot * monopole.sum(axis=1) + shot**2, rtol=2e-4)


@pytest.mark.parametrize(
    "lower", [(0.06, 0.05, 0.03), (0.07, 0.04, 0.02), (0.02, 0.01, 0.01), (0.05, 0.05, 0.0), (0.052, 0.031, 0.017)]
)
def test_bins_match_a_mean_over_the_angle_between_two_sides(lower):
    """The twin is averaged over k₂, k₃ on a fine grid, and over the cosine between them where k₁ is in its shell."""
    linear, edges = with_known_split(6), np.add.outer(lower, [0, 0.01])
    x, w = np.polynomial.legendre.leggauss(36)
    k2, k3 = np.meshgrid(*(low + 0.005 * (x + 1) for low in lower[1:]), indexing="ij")
    start, stop = (np.clip((k1**2 - k2**2 - k3**2) / (2 * k2 * k3), -1, 1) for k1 in edges[0])
    t, v = np.polynomial.legendre.leggauss(3)
    cosine = start + np.multiply.outer((t + 1) / 2, stop - start)
    sides = np.stack(np.broadcast_arrays(np.sqrt(k2**2 + k3**2 + 2 * k2 * k3 * cosine), k2, k3), -1).reshape(-1, 3)
    weights = np.multiply.outer(v / 2, np.outer(w, w) * 0.005**2 * (stop - start) * (k2 * k3) ** 2).ravel()

    triangles = in_triangle_bins([edges])
    expected = twin(sides, linear, GALAXY, 1.04, 0.97, nodes=10) @ weights / weights.sum()
    assert_within_a_thousandth(bispectrum(triangles)(linear, GALAXY, 1.04, 0.97), expected[:, None])
    assert triangles.volumes[0] == pytest.approx(8 * np.pi**2 * weights.sum(), rel=1e-3)


def test_bins_take_the_mean_sides_of_a_box():
    bins = np.add.outer([[0.05, 0.03, 0.02], [0.05, 0.03, 0.01]], [0, 0.01])
    mean_k = np.array([[0.0551, 0.0353, 0.0249], [0.0528, 0.0377, 0.0175]])
    triangles = in_triangle_bins(bins, mean_k)
    np.testing.assert_allclose(triangles.mean(triangles.sides), mean_k)
    np.testing.assert_allclose(triangles.mean(np.ones(len(triangles.sides))), 1)


def test_the_bases_agree():
    linear, sides = toy_spectrum(7), random_triangles(7)
    west = {"b1": 2.0, "b2": 2 - 3.5 * 0.3, "b4": -0.25 + 3.5 * 0.3, "c1": 3.0, "N0": 700.0, "b3": 5.0}
    expected = bispectrum(sides, shot_noise=3000)(linear, GALAXY | {"Pshot": 700.0})
    ours = bispectrum(sides, basis="westcoast", resummation="lagrangian", shot_noise=3000)(linear, west)
    np.testing.assert_allclose(ours, expected, rtol=1e-9)


def test_terms_ties_and_sharing():
    linear, sides, shared = toy_spectrum(8), random_triangles(8), {}
    tied = {"bG2": -2 / 7 * (variable("b1") - 1), "c1": 3.0, "bGamma3": 0.0}
    model = pickle.loads(pickle.dumps(bispectrum(sides, (2, 0), tied=tied)))
    bispectrum(sides[:3]).terms(linear, 1.02, 0.99, shared=shared)
    bispectrum(sides).terms(linear, shared=shared)
    terms = model.terms(linear, 1.02, 0.99, shared=shared)
    values = {"b1": 1.7, "b2": 0.4}
    factors = [np.prod([values.get(name, 0) for name in monomial]) for monomial in model.monomials]
    expected = bispectrum(sides)(linear, values | {"bG2": -0.2, "c1": 3.0}, 1.02, 0.99)[[1, 0]]
    np.testing.assert_allclose(np.tensordot(factors, terms, 1), expected, rtol=1e-9)
    assert terms[0].size == model.size


def test_the_marginalised_parameters_enter_linearly():
    monomials = bispectrum([0.1, 0.1, 0.1], shot_noise=3000, poisson=True).monomials
    assert max(sum(name in ("c1", *NOISE) for name in monomial) for monomial in monomials) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bispectrum([0.05, 0.1, 0.15, 0.2]), r"shape \(n, 3\)"),
        (lambda: bispectrum([[0.1, 0.1, 0.1], [0.03, 0.04, 0.05]]), "row 1.*k1 >= k2 >= k3"),
        (lambda: bispectrum([[0.1, 0.04, 0.03]]), "does not close"),
        (lambda: bispectrum([[0.1, 0.1, np.nan]]), "finite"),
        (lambda: bispectrum([[30, 20, 20]]), "between"),
        (lambda: bispectrum([[0.1, 0.1, 0.1]], ells=(1,)), "ells"),
        (lambda: bispectrum([[0.1, 0.1, 0.1]], poisson=True), "1/nbar"),
        (lambda: bispectrum([[0.1, 0.1, 0.1]])(toy_spectrum(1), {"bg2": 1}), "did you mean 'bG2'"),
        (lambda: bispectrum([[0.1, 0.1, 0.1]])(toy_spectrum(1), {}, q_par=np.nan), "q_par"),
        (lambda: bispectrum([[0.1, 0.1, 0.1]])(replace(toy_spectrum(1), r_drag=None), {}), "resummation=None"),
        (lambda: in_triangle_bins([[[0.06, 0.07], [0.02, 0.03], [0.02, 0.03]]]), "no triangle closes"),
        (lambda: in_triangle_bins([[[0.02, 0.03]] * 3], np.full((1, 3), 0.04)), "outside its bin"),
        (lambda: Model([[0.1, 0.1, 0.1]], observable="bispectra"), "did you mean 'bispectrum'"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_the_error_envelope():
    sides = np.array([[0.08, 0.08, 0.08], [0.13, 0.08, 0.08], [0.08, 0.08, 0.08]])
    envelope = one_loop_envelope(sides, np.array([1.0, 2.0, -1.0]), growth_factor=0.73)
    assert envelope[[0, 2]] == pytest.approx(0.14, abs=0.002)  # at z = 0.61
    correlation = error_covariance(sides, np.array([0, 0, 2]), envelope) / np.outer(envelope, envelope)
    np.testing.assert_allclose(correlation, [[1, np.exp(-0.5), 0], [np.exp(-0.5), 1, 0], [0, 0, 1]])


def test_the_model_fits_n_body_boxes(data):
    """The covariance is that of one box, and the data are the mean of seven. Their B2 is about the shortest side."""
    boxes = np.load(data / "nseries_box_bk/nseries_dvs.npz")
    rows = np.flatnonzero(boxes["nseries_tr0"].max(axis=1) < 0.08)
    cosmology = Cosmology(h=0.7, omega_b=0.047 * 0.49, omega_cdm=0.239 * 0.49, ln10As=3.0, n_s=0.96, m_nu=0)
    theory = cosmology.solve([0.5])
    linear = theory.spectrum(0.5)
    linear = replace(linear, p=linear.p * (0.82 / theory.sigma8) ** 2)
    shortest_first = Triangles(np.sort(boxes["nseries_tr0"][rows]), np.ones(len(rows)), np.arange(len(rows) + 1))
    model = bispectrum(shortest_first, (0, 2))
    whiten = np.linalg.inv(np.linalg.cholesky(boxes["nseries_cov"][np.ix_(rows, rows)]))

    def predict(x):
        return model(linear, {"b1": x[0], "b2": x[1], "bG2": x[2], "Bshot": 3000 * x[3]})

    fit = least_squares(lambda x: whiten @ (predict(x)[0] - boxes["nseries_mean"][rows]), [2.0, 0.0, 0.0, 0.0])
    quadrupole, errors = (
        values[150 + rows] for values in (boxes["nseries_mean"], np.diag(boxes["nseries_cov"]) ** 0.5)
    )
    quadrupole_chi2 = np.sum(((predict(fit.x)[1] - quadrupole) / errors) ** 2)
    assert_agrees(f"B0 of the Nseries boxes, in {len(rows)} bins to k = 0.08: χ²", 2 * fit.cost, len(rows) / 3)
    assert_agrees("The B2 that this fit predicts: χ²", quadrupole_chi2, len(rows) / 3)
    assert len(rows) / 3 < np.sum((quadrupole / errors) ** 2)
    assert fit.x[0] == pytest.approx(1.84, abs=0.05)
