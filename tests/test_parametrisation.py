"""Cosmologies in other parameters than CLASS's own."""

import classy
import numpy as np
import pytest
from toy_survey import FIDUCIAL, analysis, linear_theory, poles

import hpclss
from hpclss.config.load import load_analysis
from hpclss.cosmology.derived import today
from hpclss.emulator.features import history_of, with_features

TRUTH = FIDUCIAL | {"m_nu": 0.06, "w0": -0.9}
CHOICES = [
    ("H0", "Omega_m", "omega_b", "sigma8"),
    ("theta_star", "omega_b", "omega_cdm", "ln10As"),
    ("theta_star", "Omega_m", "f_b", "sigma8"),
    ("h", "Omega_b", "Omega_m", "ln10As"),
    ("h", "f_b", "omega_cdm", "ln10As"),
    ("h", "Omega_m", "omega_cdm", "ln10As"),
]


def named(names, **changes):
    values = today(linear_theory(**TRUTH | changes))
    return {name: float(values[name]) for name in (*names, "n_s", "m_nu", "w0")}


@pytest.mark.parametrize("names", CHOICES, ids="-".join)
def test_any_parameters_give_the_same_cosmology(names):
    cosmology = hpclss.Cosmology(**named(names))
    assert {name: getattr(cosmology, name) for name in TRUTH} == pytest.approx(TRUTH, rel=1e-4)


@pytest.mark.parametrize("names", CHOICES[:3], ids="-".join)
def test_the_emulators_history_follows_the_cosmology_in_any_parameters(names):
    def change(varied):
        priors = {name: {"uniform": sorted([0.8 * value, 1.2 * value])} for name, value in named(varied).items()}
        settings = load_analysis({"cosmology": {"fiducial": TRUTH, "vary": priors}}).cosmology
        points = np.array([list(named(varied, **changes).values()) for changes in ({}, {"h": 0.75, "w0": -1.2})])
        history = history_of(list(priors), settings.parametrisation, [0.8])
        return np.diff(with_features(points, history.table)[:, len(priors) :], axis=0)[0]

    expected = change(("h", "omega_b", "omega_cdm", "ln10As"))
    if "sigma8" in names:  # the amplitude is then σ8² at the tracer's redshift
        theories = linear_theory(**TRUTH), linear_theory(**TRUTH | {"h": 0.75, "w0": -1.2})
        (expected[0],) = np.diff([2 * np.log(each.sigma8 * each.growth_factor[0]) for each in theories])
    np.testing.assert_allclose(change(names), expected, atol=0.002)


def test_n_eff_reaches_class():
    solver = classy.Class()
    solver.set({"h": 0.68, "omega_b": 0.022, "omega_cdm": 0.12, "N_ncdm": 1, "m_ncdm": 0.06, "Neff": 4.0})
    solver.compute()
    assert linear_theory(m_nu=0.06, N_eff=4.0).r_drag == pytest.approx(solver.rs_drag() * 0.68, rel=2e-4)


def test_a_fit_finds_n_eff():
    result = hpclss.run(analysis(poles(N_eff=3.4), vary={"N_eff": {"uniform": [2, 5]}}))
    assert result.best_fit["N_eff"] == pytest.approx(3.4, abs=0.02)
    assert result.summary["parameters"]["N_eff"]["std"] < 0.2


def test_the_prior_is_on_the_parameter_that_is_named():
    nothing = {"quantities": ["n_s"], "mean": [0.96], "sigma": [1.0]}
    settings = analysis(vary={"sigma8": {"uniform": [0.6, 1.0]}}, tracers={}, external={"none": nothing})
    result = hpclss.run(settings, ["sampler.live_points=400"])
    figures, samples = result.summary["parameters"]["sigma8"], result.samples
    assert (figures["mean"], figures["std"]) == pytest.approx(
        (0.8, 0.4 / 12**0.5), abs=0.006
    )  # 0.783 if flat in ln A_s
    np.testing.assert_allclose(samples["ln10As"], 3 + 2 * np.log(samples["sigma8"] / linear_theory().sigma8), atol=2e-3)


def test_what_the_fiducial_names_is_held_while_others_vary():
    fiducial = {"H0": 68, "Omega_m": 0.142 / 0.68**2, "omega_b": 0.022, "ln10As": 3.0, "n_s": 0.96}
    cosmology = {"fiducial": fiducial, "vary": {"H0": {"uniform": [60, 80]}}}
    result = hpclss.run(analysis(poles(h=0.69, omega_cdm=0.142 * (69 / 68) ** 2 - 0.022), cosmology=cosmology))
    assert result.best_fit["H0"] == pytest.approx(69, abs=0.02)
    assert result.best_fit["h"] == pytest.approx(result.best_fit["H0"] / 100)
    assert np.ptp(result.samples["Omega_m"]) < 1e-5 < result.summary["parameters"]["omega_cdm"]["std"]
    assert "Omega_m" not in result.varying


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("fiducial.H0=68", "h and H0 are not independent"),
        ("vary={h: {uniform: [0.6, 0.8]}, theta_star: {uniform: [1, 1.1]}}", "h and theta_star are not independent"),
        ("vary={H0: {uniform: [0.6, 0.8]}}", "km/s/Mpc"),
        ("vary={theta_star: {normal: [0.0104, 0.00001]}}", "100 θ"),
        ("vary={Omega_m: {uniform: [0.1, 0.2]}}", "outside the prior"),
        ("fixed=[ln10As]", "cannot both vary and be fixed"),
        ("fixed=[sigma8]", "not independent"),
        ("fixed=[Omega_M]", "did you mean 'Omega_m'"),
        ("fiducial={h: 0.7, Omega_m: 0.3, ln10As: 3, n_s: 1}", "give 2 of"),
        ("fiducial={h: 0.7, Omega_m: 0.03, omega_b: 0.022, ln10As: 3, n_s: 1}", "omega_cdm"),
    ],
)
def test_contradictions_are_refused(change, message):
    with pytest.raises(hpclss.InputError, match=message):
        load_analysis(analysis(), [f"cosmology.{change}"])
