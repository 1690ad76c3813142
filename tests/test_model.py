import json
import runpy
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from agreement import assert_agrees
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline

from hpclss import InputError, LinearSpectrum, Model
from hpclss.numerics.polynomial import variable
from hpclss.theory.correlation import in_separations
from hpclss.theory.geometry import in_bins
from hpclss.theory.profile import Profile, split_amplitude
from hpclss.theory.resummations import RESUMMATIONS

ROOT = Path(__file__).parents[1]
K = np.linspace(0.02, 0.3, 15)
GALAXY = {"b1": 2.0, "b2": 0.7, "b3": -0.4, "b4": 0.5, "cct": 0.3, "cr1": -4, "cr2": 1, "N0": 200, "N_quad": -3000}


@pytest.fixture(scope="module", params=["fid_z0.8", "highOm_z1.4", "lowOm_z1.1"])
def case(request):
    with h5py.File(ROOT / "tests/reference/westcoast.h5") as file:
        yield file[request.param]


def linear_of(case, k_max=np.inf):
    keep = case["k_lin"][:] <= k_max
    return LinearSpectrum(case["k_lin"][keep], case["P_lin"][keep], f=case.attrs["f"])


def toy_spectrum(seed):
    """A spectrum with a turnover and wiggles, at random."""
    turnover, tilt, horizon, f = np.random.default_rng(seed).uniform([0.012, 0.9, 90, 0.4], [0.025, 1.05, 115, 1])
    k = np.geomspace(1e-4, 100, 1500)
    x = k / turnover
    smooth = 3e4 * x**tilt * (np.log(np.e + 0.6 * x) / (1 + 0.35 * x**2)) ** 2
    return LinearSpectrum(k, smooth * (1 + 0.05 * np.sin(k * horizon) * np.exp(-((k / 0.2) ** 1.4))), f, horizon)


def predictions(case, linear, resummation, distorted):
    model = Model(case["k"][:], resummation=resummation, km=case.attrs["km"], kr=case.attrs["kr"])
    distortion = {name: case.attrs[name] for name in ("q_par", "q_perp") if distorted}
    rows = []
    for *biases, shot, isotropic, along in case["eft_params"][:]:
        stochastic = np.array([shot, isotropic + linear.f * along / 3, 2 * linear.f * along / 3]) / case.attrs["nbar"]
        rows.append(model(linear, dict(zip(model.parameters, [*biases, *stochastic], strict=True)), **distortion))
    return np.array(rows)


def assert_within(name, ours, reference, k, percent_to_02):
    """In percent of P0 for each multipole, to k = 0.2; and twice that beyond."""
    errors = 100 * (ours - reference) / reference[:, :1]
    for ell, error, limit in zip((0, 2, 4), errors.swapaxes(0, 1), percent_to_02, strict=True):
        assert_agrees(f"West-Coast P{ell}, {name}, to k = 0.2: % of P0", error[:, k < 0.2001], limit)
        assert_agrees(f"West-Coast P{ell}, {name}, to k = 0.3: % of P0", error, 2 * limit)


@pytest.mark.parametrize("k_max", [100, 3])
def test_unresummed_matches_quadrature(case, k_max):
    ours = predictions(case, linear_of(case, k_max), None, distorted=False)
    assert_within("unresummed", ours, case["quadrature/P_noresum"][:], case["k"][:], [0.1, 0.1, 0.1])


def test_resummed_matches_quadrature(case):
    ours = predictions(case, linear_of(case), "lagrangian", distorted=False)
    assert_within("resummed", ours, case["quadrature/P_resummed"][:], case["k"][:], [0.1, 0.2, 0.5])


def test_resummed_and_distorted_matches_quadrature(case):
    k = case["k"][:]
    extrapolated = k / case.attrs["q_par"] > 0.31  # see reference/README.md
    reference = np.where(extrapolated, case["corrected_coefficients/P_resummed_AP"], case["quadrature/P_resummed_AP"])
    ours = predictions(case, linear_of(case), "lagrangian", distorted=True)
    assert_within("resummed and distorted", ours, reference, k, [0.1, 0.2, 0.5])


@pytest.mark.parametrize("seed", range(3))
def test_quadratic_bias_term_matches_direct_integration(seed):
    """The b4² term is 2 ∫ P(q) [P(|k − q|) − P(q)]."""
    linear = toy_spectrum(seed)
    model = Model(K[::4], ells=(0,), resummation=None)
    ours = model.terms(linear)[model.monomials.index(("b4", "b4")), 0]
    ln_k = np.log(linear.k)
    integral = CubicSpline(ln_k, linear.k**2 * linear.p).antiderivative()  # of p P(p) dp
    q = np.geomspace(2e-4, 50, 20_001)
    power = np.exp(CubicSpline(ln_k, np.log(linear.p))(np.log(q)))
    for k, value in zip(K[::4], ours, strict=True):
        mean = (integral(np.log(k + q)) - integral(np.log(np.maximum(abs(k - q), 1e-4)))) / (2 * k * q)
        assert value == pytest.approx(simpson(q**3 * power * (mean - power), x=np.log(q)) / np.pi**2, rel=2e-3)


@pytest.mark.parametrize("resummation", [None, "lagrangian"])
def test_a_faint_spectrum_gives_kaiser(resummation):
    linear = toy_spectrum(4)
    faint, b1, f = LinearSpectrum(linear.k, 1e-7 * linear.p, linear.f), 1.7, linear.f
    kaiser = np.outer(
        [b1**2 + 2 * b1 * f / 3 + f**2 / 5, 4 * b1 * f / 3 + 4 * f**2 / 7, 8 * f**2 / 35],
        CubicSpline(faint.k, faint.p)(K),
    )
    np.testing.assert_allclose(Model(K, resummation=resummation)(faint, {"b1": b1}), kaiser, rtol=2e-4)


@pytest.mark.parametrize("q", [0.8, 1.25])
def test_an_isotropic_distortion_rescales_k(q):
    linear = toy_spectrum(5)
    distorted, rescaled = Model(K)(linear, GALAXY, q, q), Model(K / q)(linear, GALAXY) / q**3
    np.testing.assert_allclose(distorted / rescaled[0], rescaled / rescaled[0], atol=1e-4)


@pytest.mark.parametrize("width", [0.005, 0.04])
def test_a_bin_is_the_k2_weighted_mean(width):
    linear, lower = toy_spectrum(6), np.array([0.02, 0.1, 0.25])
    binned = Model(in_bins(np.column_stack([lower, lower + width])))(linear, GALAXY, 1.02, 0.97)
    k = lower[:, None] + np.linspace(0, width, 41)
    points = Model(k.ravel())(linear, GALAXY, 1.02, 0.97).reshape(3, *k.shape)
    mean = simpson(points * k**2) / simpson(k**2)
    np.testing.assert_allclose(binned / mean[0], mean / mean[0], atol=5e-5)


def test_tied_parameters_leave_the_model_unchanged():
    linear, tied = toy_spectrum(7), Model(K, tied={"b4": 2 * variable("b2") - 0.9, "cr2": 1.0})
    free = {name: value for name, value in GALAXY.items() if name in tied.parameters}
    assert len(tied.monomials) < len(Model(K).monomials)
    np.testing.assert_allclose(tied(linear, free), Model(K)(linear, GALAXY), rtol=1e-7)


@pytest.mark.parametrize("resummation", [None, "lagrangian", "wiggle"])
def test_spectra_that_differ_in_amplitude_share_their_integrals(resummation, monkeypatch):
    linear, model = toy_spectrum(9), Model(K, resummation=resummation)
    brighter = replace(linear, p=1.7 * linear.p)
    model(linear, GALAXY)
    with monkeypatch.context() as patch:
        patch.delattr(Profile, "on_log_grid")  # where every integral starts
        shared = model(brighter, GALAXY)
    # Without an amplitude, the integrals are those of the spectrum itself.
    whole = Profile(brighter.k.tobytes(), brighter.p.tobytes(), brighter.r_drag, None)
    monkeypatch.setattr(f"{RESUMMATIONS[resummation].__module__}.split_amplitude", lambda _: (1.0, whole))
    direct = model(brighter, GALAXY)
    np.testing.assert_allclose(shared / direct[0], direct / direct[0], atol=2e-6)


def test_a_small_change_of_shape_is_not_taken_for_one_of_amplitude():
    linear = toy_spectrum(9)
    changed = replace(linear, p=linear.p * (1 + 1e-9 * (linear.k > 1)))
    for other in (changed, replace(linear, r_drag=99.0), replace(linear, no_wiggle=linear.p)):
        assert split_amplitude(other)[1] != split_amplitude(linear)[1]


def test_the_kernel_table_is_what_its_script_derives():
    derived = runpy.run_path(ROOT / "tools/dev/derive_kernels.py")["derive"]()
    assert derived == json.loads((ROOT / "hpclss/theory/kernels.json").read_text())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Model(K, basis="westcost"), "did you mean 'westcoast'"),
        (lambda: Model(K, ells=(1,)), "0, 2 and 4"),
        (lambda: Model([0.0, 0.1]), "wavenumbers between"),
        (lambda: Model(K)(toy_spectrum(0), {"c_ct": 1}), "did you mean 'cct'"),
        (lambda: Model(K)(toy_spectrum(0), {}, q_par=0), "q_par"),
        (lambda: Model(K)(LinearSpectrum(np.geomspace(0.01, 0.5), np.ones(50), 1), {}), "must span"),
        (lambda: LinearSpectrum(np.geomspace(1, 0.01), np.ones(50), 1), "increasing"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_correlation_function_matches_quadrature(case):
    s, linear = case["s"][:], linear_of(case)
    model = Model(s, observable="xi", km=case.attrs["km"], kr=case.attrs["kr"])
    ours = [model(linear, dict(zip(model.parameters, row, strict=True))) for row in case["eft_params"][:]]
    reference = case["quadrature/xi_resummed"][:] * s**2
    errors = (ours * s**2 - reference) / abs(reference[:, :1]).max(axis=-1, keepdims=True)
    assert_agrees("West-Coast s²ξ_ℓ: % of the largest s²ξ0", 100 * errors, 1)


def test_the_correlation_function_is_distorted_and_binned_in_separation():
    linear, bins = toy_spectrum(8), np.array([[30.0, 34], [98, 106]])
    s = np.linspace(*bins.T, 17).T
    points = Model(1.04 * s.ravel(), observable="xi")(linear, GALAXY).reshape(3, *s.shape)
    binned = Model(in_separations(bins, (0, 2, 4)), observable="xi")(linear, GALAXY, 1.04, 1.04)
    np.testing.assert_allclose(binned, simpson(points * s**2) / simpson(s**2), atol=5e-6)
