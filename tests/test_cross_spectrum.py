"""The cross-spectrum of two tracers, and linear combinations of multipoles."""

import pickle

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from test_model import toy_spectrum

from hpclss import InputError, Model
from hpclss.numerics.polynomial import variable
from hpclss.theory.bases import BASES
from hpclss.theory.geometry import Q0, combine_multipoles, in_bins, through_matrix

K = np.linspace(0.02, 0.3, 8)
BINS = np.column_stack([K, K + 0.01])
GALAXY = {"b1": 2.0, "b2": -0.5, "c2": 20.0, "Pshot": 900.0}


def prefixed(tracer, values):
    return {f"{tracer}.{name}": value for name, value in values.items()}


@pytest.mark.parametrize(
    ("basis", "resummation", "observable", "own"),
    [
        ("westcoast", "lagrangian", "multipoles", {"N0": 300.0, "N_quad": -2000.0}),
        ("eastcoast", "wiggle", "multipoles", {"c0": 5.0, "c2": 20.0, "b4": 400.0, "Pshot": 300.0}),
        ("eastcoast", "wiggle", "Pgg", {"gamma": 0.5}),
    ],
)
def test_the_cross_spectrum_is_the_bilinear_form_of_the_auto_spectrum(basis, resummation, observable, own):
    linear, names = toy_spectrum(1), BASES[basis].field_parameters
    first, second = np.random.default_rng(1).normal(1, 1, (2, len(names)))
    model = Model(K, basis=basis, resummation=resummation, observable=observable)
    cross = Model(K, basis=basis, resummation=resummation, observable=observable, tracers=("A", "B"))

    def auto(values):
        return model(linear, dict(zip(names, values, strict=True)) | own, 1.03, 0.98)

    values = prefixed("A", dict(zip(names, first, strict=True))) | prefixed("B", dict(zip(names, second, strict=True)))
    expected = 2 * auto((first + second) / 2) - (auto(first) + auto(second)) / 2
    np.testing.assert_allclose(cross(linear, values | own, 1.03, 0.98), expected, rtol=1e-9, atol=1e-6)
    for monomial in cross.monomials:
        assert all(sum(name.startswith(prefix) for name in monomial) <= 1 for prefix in ("A.", "B."))


def test_a_tracer_crossed_with_matter_gives_pgm():
    linear, galaxy = toy_spectrum(2), {"b1": 2.0, "b2": -0.5, "bG2": -0.3, "bGamma3": 0.4, "Rstar2": 3.0}
    cross = Model(K, basis="eastcoast", observable="Pgg", tracers=("g", "m"))
    expected = Model(K, basis="eastcoast", observable="Pgm")(linear, galaxy | {"gamma": 0.7})
    np.testing.assert_allclose(cross(linear, prefixed("g", galaxy) | {"m.b1": 1.0, "gamma": 0.7}), expected)


def test_large_scales_follow_kaiser():
    linear, f = toy_spectrum(3), toy_spectrum(3).f
    poles = Model([0.002], resummation=None, tracers=("A", "B"))(linear, {"A.b1": 2.0, "B.b1": 1.2})[:, 0]
    expected = np.array([2.4 + 3.2 * f / 3 + f**2 / 5, 6.4 * f / 3 + 4 * f**2 / 7, 8 * f**2 / 35])
    np.testing.assert_allclose(poles, expected * CubicSpline(linear.k, linear.p)(0.002), rtol=2e-3)


def test_ties_pass_from_a_tracer_to_its_cross_spectrum():
    linear = toy_spectrum(4)
    tied = {"A.b4": variable("A.b2"), "A.b3": 1.0}
    model = pickle.loads(pickle.dumps(Model(K, tied=tied, tracers=("A", "B"))))
    values = {"A.b1": 2.0, "A.b2": 0.7, "B.b1": 1.3, "B.b4": -0.4}
    expected = Model(K, tracers=("A", "B"))(linear, values | {"A.b4": 0.7, "A.b3": 1.0})
    np.testing.assert_allclose(model(linear, values), expected)


def test_q0_is_formed_after_distortion_and_bins():
    linear = toy_spectrum(5)
    p0, p2, p4 = Model(in_bins(BINS), basis="eastcoast")(linear, GALAXY, 1.05, 0.97)
    model = Model(combine_multipoles(in_bins(BINS), Q0), (0,), basis="eastcoast")
    np.testing.assert_allclose(model(linear, GALAXY, 1.05, 0.97), [p0 - p2 / 2 + 3 * p4 / 8])
    assert model.size == len(K)


def test_combinations_may_follow_a_window_and_depend_on_the_bin():
    linear, generator = toy_spectrum(6), np.random.default_rng(6)
    window, coefficients = through_matrix(K, generator.normal(size=(3, 5, 3, len(K)))), generator.normal(size=(2, 3, 5))
    poles = Model(window, basis="eastcoast")(linear, GALAXY)
    combined = Model(combine_multipoles(window, coefficients), (0, 2), basis="eastcoast")(linear, GALAXY)
    np.testing.assert_allclose(combined, (coefficients * poles).sum(axis=1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Model(K, tracers=("A", "A")), "two different names"),
        (lambda: Model(K, observable="Pgm", tracers=("A", "B")), "Pgg"),
        (lambda: Model(K, tracers=("A", "B"))(toy_spectrum(1), {"b1": 2.0}), r"did you mean '.\.b1'"),
        (lambda: combine_multipoles(in_bins(BINS), [1, -0.5]), "each of P0, P2 and P4"),
        (lambda: combine_multipoles(through_matrix(K, np.ones((2, 4, 3, len(K)))), Q0), "not 2 of them"),
        (lambda: Model(combine_multipoles(in_bins(BINS), Q0)), "ells has 3"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
