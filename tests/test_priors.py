"""The priors that are the same in both bases, and those that users scale themselves."""

from dataclasses import replace

import numpy as np
import pytest
from agreement import assert_agrees

import hpclss
from hpclss.core import Measurement
from hpclss.cosmology import solve_once
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.likelihood.block import sum_of_terms
from hpclss.observables import observable_of
from hpclss.observables.base import Theory, TracerSample
from hpclss.observables.nuisance import TracerParameters
from hpclss.report.tables import describe
from hpclss.theory.basis import Sample
from hpclss.theory.geometry import at_points, in_bins
from hpclss.theory.settings import ModelSettings
from hpclss.theory.ties import evaluate

ABACUS = CosmologyParameters(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.0364, n_s=0.9649, m_nu=0.06)
Z = 0.7058
K = np.array([0.05, 0.10, 0.15, 0.20])
BASES = ("westcoast", "eastcoast")


def theory_at(q_par=1.02, q_perp=0.99):
    linear = solve_once(ABACUS, (Z,))
    fiducial = replace(linear, expansion_rate=linear.expansion_rate * q_par, distance=linear.distance / q_perp)
    return Theory(linear, {ABACUS: fiducial}, {})


def observable(statistic="multipoles", ells=(0, 2, 4), nbar=2e-4, shot_noise=0.0, **model):
    centres = 400 * K + 20 if statistic == "xi" else K
    ells = ells if statistic in ("multipoles", "xi") else (0,)
    data = Measurement(statistic, ells, np.outer(centres, [0.999, 1.001]), centres, 0 * K, shot_noise=shot_noise)
    fiducial = ABACUS if statistic in ("multipoles", "xi") else None
    parameters = TracerParameters(tracer="T", z=Z, fiducial=fiducial, sample=Sample(statistic, ells, nbar, shot_noise))
    settings = ModelSettings(**{"resummation": "wiggle"} | model)
    return observable_of(TracerSample(parameters, Z, nbar, data, ABACUS, settings))


def vector(model, values, theory):
    values = dict.fromkeys(model.nuisance, 0.0) | {f"T.{name}": value for name, value in values.items()}
    return sum_of_terms(model.monomials, values, model.terms(theory).reshape(-1, model.size))


def in_basis(model, values, theory):
    values = dict.fromkeys(model.nuisance, 0.0) | {f"T.{name}": value for name, value in values.items()}
    return {name[2:]: evaluate(rule, values | model.scales(theory)) for name, rule in model.ties.rules.items()}


@pytest.mark.parametrize("priors", [None, "desi"])
@pytest.mark.parametrize("statistic", ["multipoles", "xi", "Pgg", "Pgm", "Pmm"])
def test_the_basis_is_only_a_notation(statistic, priors):
    west, east = (observable(statistic, basis=basis, priors=priors, km=0.6, kr=0.3) for basis in BASES)
    assert west.nuisance == east.nuisance
    random = np.random.default_rng(1)
    values = {name[2:]: random.normal() for name in west.nuisance}
    np.testing.assert_allclose(vector(west, values, theory_at()), vector(east, values, theory_at()), rtol=1e-7)


@pytest.mark.parametrize("basis", BASES)
def test_desi_agrees_with_velocileptors(basis):
    model = observable(basis=basis, priors="desi")
    values = {"b1p": 1.2, "b2p": -0.6, "bsp": -0.2, "alpha0p": 5, "alpha2p": -20, "sn0p": -0.1, "sn2p": -1}
    expected = np.array([[35950, 16761, 10026, 6567], [15073, 6617, 3628, 2033], [1194, 712, 604, 599]])
    error = (vector(model, values, theory_at()).reshape(3, -1) - expected) / expected[0]
    assert_agrees("An LRG's P_ℓ under the `desi` priors, against velocileptors: % of P0", 100 * error, 0.5)


def test_the_higher_biases_are_centred_on_coevolution():
    west, east = (in_basis(observable(basis=basis), {"b1_s": 1.2}, theory_at(1, 1)) for basis in BASES)
    b1 = 1.2 / 0.56388
    assert [west[name] for name in ("b1", "b2", "b3", "b4")] == pytest.approx([b1, 1, 1, b1 - 1], rel=2e-3)
    assert [east["b2"], east["bG2"], east["bGamma3"]] == pytest.approx([0, -2 / 7 * (b1 - 1), 23 / 42 * (b1 - 1)], 2e-3)


def test_a_change_of_the_unit_of_length_moves_only_b1():
    model, theory, q = observable(resummation=None), theory_at(1, 1), 1.1
    linear = replace(theory.linear, k=theory.linear.k / q, power=theory.linear.power * q**3)
    stretched = replace(theory_at(q, q), linear=linear)
    values = dict.fromkeys((name[2:] for name in model.nuisance), 0.5)
    moved = vector(model, values | {"b1_s": 0.5 / q**1.5}, stretched)
    np.testing.assert_allclose(moved, vector(model, values, theory), rtol=2e-3)


@pytest.mark.parametrize(("nbar", "shot_noise", "width"), [(1e-3, 900, 1000), (None, 900, 900), (None, 0, 3000)])
def test_noise_is_scaled_by_what_is_known_of_the_density(nbar, shot_noise, width):
    model = observable(nbar=nbar, shot_noise=shot_noise)
    assert in_basis(model, {"N0_s": 1}, theory_at(1, 1))["N0"] == pytest.approx(width)


def test_an_entry_under_the_basis_s_name_means_that_parameter():
    nuisance = {"b1": {"uniform": [1, 3]}, "b2": 0.4, "cct": 0, "N0": {"normal": [0, 100]}, "Nk_s": 0.5}
    model, theory = observable(nuisance=nuisance), theory_at()
    assert {name[2:] for name in model.nuisance} == {"b1", "N0", "b2_s", "bGamma3_s", "ct2_s", "ct4_s", "Nmu_s"}
    free = {"b1": 2.0, "N0": 70.0, "b2_s": 0.3, "ct2_s": -4.0}
    values = in_basis(model, free, theory) | {"b1": 2.0, "b2": 0.4, "N0": 70.0}
    expected = hpclss.Model(at_points(K), resummation="wiggle")(theory.linear.spectrum(Z), values, 1.02, 0.99)
    np.testing.assert_allclose(vector(model, free, theory), expected.ravel(), rtol=1e-4)


def test_users_scale_and_centre_a_prior():
    prior = {"normal": [0, 1], "times": {"sigma8": 2, "A_AP": 0.5}, "about": [0.5, -1]}
    model = observable(basis="eastcoast", priors="boss", nuisance={"bG2": prior})
    assert model.nuisance["T.bG2_scaled"].normal == (0, 1)
    expected = 0.5 - 2 + 0.3 / 0.56388**2 * np.sqrt(1.02 * 0.99**2)
    assert in_basis(model, {"b1": 2, "bG2_scaled": 0.3}, theory_at())["bG2"] == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize(
    ("nuisance", "message"),
    [
        ({"b1": {"uniform": [0, 1], "about": [0, 1]}}, "cannot depend on b1"),
        ({"b1p": 1}, "b1p"),
        ({"b1": {"uniform": [1, 3]}, "b1_s": 1}, "b1_s: it has no effect"),
        ({"b2": {"normal": [0, 1], "times": {"sigma_8": 2}}}, "sigma8"),
    ],
)
def test_mistaken_entries_are_refused(nuisance, message):
    with pytest.raises(ValueError, match=message):
        observable(nuisance=nuisance)


TRUTH = {"b1": 2.0, "b2": 0.8, "b3": 0.5, "b4": 0.6, "cct": -0.5, "cr1": -2.0, "N0": 300.0}


def analysis():
    tracer = {
        "z": Z,
        "nbar": 1e-3,
        "data": {"synthetic": {"bin_width": 0.01, "parameters": TRUTH}},
        "covariance": {"gaussian": {"volume": 8e9}},
        "range": [0.02, 0.2],
    }
    return {
        "cosmology": {"fiducial": ABACUS.model_dump(), "vary": {"ln10As": {"uniform": [2, 4]}}},
        "tracers": {"LRG": tracer},
        "sampler": {"runs": 1, "live_points": 100},
    }


@pytest.fixture(scope="module")
def result():
    return hpclss.run(analysis())


def test_results_have_the_basis_s_parameters(result):
    samples = result.samples
    sigma8 = 0.56388 * np.exp((samples["ln10As"] - ABACUS.ln10As) / 2)
    np.testing.assert_allclose(samples["LRG.b1"] * sigma8, samples["LRG.b1_s"], rtol=2e-3)
    for name, truth in TRUTH.items():
        figures = result.parameters[f"LRG.{name}"]
        assert abs(figures["mean"] - truth) < figures["std"]
    assert abs(result.parameters["ln10As"]["projection"]) < 0.3


def test_predictions_take_either_kind_of_parameter(result):
    best = result.best_fit
    np.testing.assert_allclose(result.predict()["LRG"].ravel(), result.posterior["tracers"]["LRG"]["best_fit"], 1e-3)
    bins = 0.01 * (np.arange(2, 20)[:, None] + [0, 1])
    model = hpclss.Model(in_bins(bins), (0, 2))
    values = {name: best[f"LRG.{name}"] for name in model.parameters} | {"b1": 2.5}
    expected = model(solve_once(ABACUS, (Z,)).spectrum(Z), values)
    np.testing.assert_allclose(result.predict(LRG_b1=2.5, ln10As=ABACUS.ln10As)["LRG"], expected, rtol=1e-6)

    row = result.weights.argmax() // 2
    scaled = {name: result.samples[name][row] for name in result.priors}
    own = {name: result.samples[name][row] for name in ["ln10As", *(f"LRG.{name}" for name in model.parameters)]}
    np.testing.assert_allclose(result.predict(scaled)["LRG"], result.predict(own)["LRG"], rtol=2e-3)


def test_percival_s_factor_widens_the_posterior_and_leaves_the_evidence(result):
    mocks, size = 150, 36
    covariance = result.posterior["tracers"]["LRG"]["statistical_covariance"]
    settings = analysis()
    hartlap = (mocks - size - 2) / (mocks - 1)
    settings["tracers"]["LRG"]["covariance"] = {"array": covariance * hartlap, "mocks": mocks, "ells": [0, 2]}
    from_mocks = hpclss.run(settings)
    assert 1.08 < from_mocks.posterior["tracers"]["LRG"]["covariance"][0, 0] / covariance[0, 0] < 1.12
    key = "importance_log_evidence"  # the factor alone would move it by 1.3
    assert from_mocks.summary[key] == pytest.approx(result.summary[key], abs=0.12)


def test_there_is_no_evidence_under_a_prior_without_normalisation():
    result = hpclss.run(analysis(), ["model.jeffreys=true", "sampler.live_points=60"])
    assert result.summary["log_evidence"] is None
    assert "ln Z" not in describe(result)
