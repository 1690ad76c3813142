"""The other analyses end to end, on synthetic data. Few need more than one CLASS run."""

import json

import numpy as np
import pytest
from launch import HPCLSS, call, run

import hpclss
from hpclss.config.load import load_analysis
from hpclss.pipeline.plan import plan

TEXT = """
output: out
cosmology:
  fiducial: {h: 0.68, omega_b: 0.022, omega_cdm: 0.12, ln10As: 3.0, n_s: 0.96}
  vary: {ln10As: {uniform: [2, 4]}}
tracers:
  LRG:
    z: 0.8
    nbar: 1e-3
    data: {synthetic: {bin_width: 0.01, parameters: {b1: 2.0, b2: 0.6, b4: 0.6}, cosmology: {ln10As: 3.05}}}
    covariance: {gaussian: {volume: 1e11}}
    range: [0.02, 0.2]
model: {priors: boss_maxf}
sampler: {runs: 1, live_points: 200}
"""
MATTER = (
    "model={basis: eastcoast, priors: matter}",
    "tracers.LRG.data.synthetic.observable=Pmm",
    "tracers.LRG.data.synthetic.parameters={gamma: 0.5}",
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")
    (folder / "analysis.yaml").write_text(TEXT)
    return folder


def command(folder, *words, settings=(), ranks=1, status=0):
    words = (words[0], "analysis.yaml", *words[1:], *(f"--set={s}" for s in settings))
    result = call(*words, cwd=folder) if ranks == 1 else run(HPCLSS, *words, ranks=ranks, cwd=folder)
    assert result.returncode == status, result.stderr
    return result


def fitted(folder, *settings):
    command(folder, "fit", settings=settings)
    return json.loads((folder / "out/summary.json").read_text())


def shift(summary, name, truth):
    return (summary["parameters"][name]["mean"] - truth) / summary["parameters"][name]["std"]


def test_a_fitted_tilt_counts_towards_the_slope_that_is_converted(folder):
    """Data with another n_s than the template's have n ≠ 0 and m = 0, and their slope must still give that n_s."""
    summary = fitted(
        folder,
        "method=shapefit",
        "shapefit={loops: exact, vary: {n: {uniform: [-0.4, 0.4]}}}",
        "cosmology.vary.n_s={uniform: [0.8, 1.2]}",
        "tracers.LRG.data.synthetic.cosmology={ln10As: 3.05, n_s: 1.04}",
        "tracers.LRG.covariance.gaussian.volume=1e12",
    )
    assert abs(shift(summary, "n_s", 1.04)) < 1
    assert summary["parameters"]["n_s"]["std"] < 0.02  # a quarter of its distance from the template's


def test_shapefit_compresses_and_a_new_conversion_needs_no_refit(folder):
    gaussian = fitted(folder, "method=shapefit")
    for name, truth in {"LRG.alpha_par": 1, "LRG.alpha_perp": 1, "LRG.m": 0, "ln10As": 3.05}.items():
        assert abs(shift(gaussian, name, truth)) < 1
    assert abs(shift(gaussian, "LRG.fsigma8", gaussian["fiducial"]["LRG.fsigma8"] * np.exp(0.025))) < 1
    log = command(folder, "convert", settings=["method=shapefit", "shapefit.conversion=samples"]).stdout
    assert "%" not in log.partition("Converting")[0]
    samples = json.loads((folder / "out/summary.json").read_text())
    assert samples["parameters"]["LRG.m"] == gaussian["parameters"]["LRG.m"]
    assert abs(shift(samples, "ln10As", gaussian["parameters"]["ln10As"]["mean"])) < 0.2
    previous = max((folder / "out/previous").iterdir(), key=lambda path: int(path.name))
    assert "ln10As" in call("compare", "out", previous, cwd=folder).stdout


@pytest.mark.parametrize("start", [2.0, 4.0])
def test_a_narrow_posterior_far_beyond_the_first_grid_is_found(folder, start):
    near, far = fitted(folder, *MATTER), fitted(folder, *MATTER, f"cosmology.fiducial.ln10As={start}")
    assert abs(shift(far, "ln10As", 3.05)) < 0.5
    assert 0.2 < far["parameters"]["ln10As"]["std"] / near["parameters"]["ln10As"]["std"] < 5  # the covariance moves


def test_cuts_and_theoretical_error_leave_a_correlation_function_alone(folder):
    xi = (
        "tracers={P: &P {z: 0.8, nbar: 1e-3, range: [0.02, 0.2], covariance: {gaussian: {volume: 1e10, b1: 2}},"
        " data: {synthetic: {bin_width: 0.01, parameters: {b1: 2}}}},"
        " xi0.8: {<<: *P, range: [40, 120], data: {synthetic: {bin_width: 8, observable: xi, parameters: {b1: 2}}}}}"
    )
    settings = (xi, "theory_error.envelope=envelope1")
    command(folder, "scan", "s_min", "80", settings=settings)
    fit = json.loads((folder / "out/scans/s_min/scan.json").read_text())["fits"]["80"]
    assert {name: tracer["n_data"] for name, tracer in fit["tracers"].items()} == {"P": 36, "xi0.8": 10}
    assert list(fit["theory_error"]) == ["P"]
    command(folder, "run", settings=(xi, "theory_error={envelope: calibrated}"))
    assert abs(shift(json.loads((folder / "out/summary.json").read_text()), "ln10As", 3.0)) < 1
    assert (folder / "out/report/envelope.pdf").exists()
    assert "no tracer has a corr" in command(folder, "scan", "s_min", "80", status=2).stderr
    assert "own folder" in command(folder, "report", "--overlay", "out", status=2).stderr


def test_external_information_alone_gives_its_own_posterior_and_profile(folder):
    external = (
        "external.lensing={quantities: [ln10As, n_s], mean: [3.1, 0.95], covariance: [[4e-4, 1e-4], [1e-4, 1e-4]]}"
    )
    summary = fitted(
        folder, "tracers.LRG=null", external, "cosmology.vary.n_s={uniform: [0.8, 1.1]}", "profile=[ln10As]"
    )
    assert summary["parameters"]["ln10As"]["std"] == pytest.approx(0.02, rel=0.08)
    assert abs(shift(summary, "n_s", 0.95)) < 0.15
    assert summary["log_evidence"] == pytest.approx(-np.log(2 * 0.3), abs=0.35)
    assert summary["profiles"]["ln10As"]["interval_68"] == pytest.approx([3.08, 3.12], abs=2e-4)
    assert summary["profiles"]["ln10As"]["interval_95"] == pytest.approx([3.0608, 3.1392], abs=2e-4)


def test_sampling_the_linear_parameters_or_the_exact_model_changes_nothing(folder):
    settings = (*MATTER, "model.nuisance.gamma={normal: [0, 2]}", "sampler.name=emcee")
    marginalised, sampled = fitted(folder, *settings), fitted(folder, *settings, "model.marginalise=false")
    for name, truth in (("ln10As", 3.05), ("LRG.gamma", 0.5)):
        assert abs(shift(marginalised, name, truth)) < 0.15
        assert abs(shift(sampled, name, truth)) < 0.15
        assert sampled["parameters"][name]["std"] == pytest.approx(marginalised["parameters"][name]["std"], rel=0.07)
    assert sampled["log_evidence"] == pytest.approx(marginalised["log_evidence"], abs=0.05)


@pytest.mark.slow
def test_a_fit_without_the_emulator(folder):
    emulated, exact = fitted(folder, *MATTER), fitted(folder, *MATTER, "grid.design=none")
    assert abs(shift(exact, "ln10As", emulated["parameters"]["ln10As"]["mean"])) < 0.15
    assert exact["importance_log_evidence"] == pytest.approx(emulated["importance_log_evidence"], abs=0.05)


def test_a_scan_shows_which_model_of_the_fingers_of_god_made_the_data(folder):
    settings = ("model.basis=eastcoast", "tracers.LRG.data.synthetic.parameters={b1: 1, Sigma: 4}")
    command(folder, "scan", "priors", "spt_fog", "matter_no_b4", settings=settings, ranks=2)
    fits = json.loads((folder / "out/scans/priors/scan.json").read_text())["fits"]
    assert abs(shift(fits["spt_fog"], "LRG.Sigma", 4)) < 0.3
    assert fits["spt_fog"]["chi2"] < 0.1 < 10 < fits["matter_no_b4"]["chi2"]
    assert (folder / "out/scans/priors/scan.pdf").stat().st_size > 1000


@pytest.fixture(scope="module")
def mocks(folder):
    """Settings for 40 noisy matter spectra with a two-loop-like term, and their exact covariance."""
    k = np.arange(2, 30) / 100 + 0.005
    linear = hpclss.Cosmology(h=0.68, omega_b=0.022, omega_cdm=0.12, ln10As=3.0, n_s=0.96).linear(0.8)
    power = hpclss.Model(k, basis="eastcoast", resummation="wiggle", observable="Pmm")(linear, {"gamma": 0.5})[0]
    error = 0.01 * power
    noisy = (power + 40 * (k / 0.3) ** 6)[:, None] + error[:, None] * np.random.default_rng(1).normal(size=(28, 40))
    for name, table in (("k", k), ("mocks", noisy), ("covariance", np.diag(error**2))):
        np.savetxt(folder / f"{name}.txt", table)
    suite = "suites.boxes.spectra={tables: {k: k.txt, Pmm: mocks.txt}}"
    tracer = "tracers.LRG={z: 0.8, data: {suite: boxes}, covariance: {file: covariance.txt}, "
    tracer += "mode_averaged: true, range: [0.02, 0.3]}"
    return MATTER[0], suite, tracer, "theory_error={envelope: calibrated}"


def test_a_stored_calibration_gives_the_same_fit_and_holds_only_for_its_tracer(folder, mocks):
    calibrating = (*mocks, "tracers.LRG.calibration={suite: boxes, select: 21-40}", "tracers.LRG.data.select=1-20")
    assert "envelope2" in command(folder, "calibrate", settings=calibrating).stdout
    (folder / "out/theory_error.json").rename(folder / "stored.json")
    storing = (*mocks, "theory_error.file=stored.json", "tracers.LRG.data.select=1-20")
    direct, stored = fitted(folder, *calibrating), fitted(folder, *storing)
    assert stored["parameters"]["ln10As"]["mean"] == pytest.approx(direct["parameters"]["ln10As"]["mean"], abs=1e-6)
    assert abs(shift(direct, "ln10As", 3.0)) < 0.7
    assert "z = 0.8, not 0.5" in command(folder, "run", settings=(*storing, "tracers.LRG.z=0.5"), status=2).stderr


def test_calibrating_on_the_data_forgets_its_start(folder, mocks):
    below, above = (fitted(folder, *mocks, f"theory_error.cosmology.ln10As={start}") for start in (2.95, 3.05))
    assert abs(shift(below, "ln10As", above["parameters"]["ln10As"]["mean"])) < 0.2
    assert abs(shift(below, "ln10As", 3.0)) < 1
    error = below["theory_error"]["LRG"]
    assert error["calibrated_on_fitted_data"]
    assert error["cosmology"]["ln10As"] == pytest.approx(below["parameters"]["ln10As"]["best_fit"], abs=2e-4)


def test_a_scan_of_mocks_reports_coverage(folder, mocks):
    settings = (*mocks, "tracers.LRG.calibration={suite: boxes}", "theory_error.k_fid=0.14", "sampler.live_points=100")
    command(folder, "scan", "mock", "1-16", settings=settings, ranks=2)
    scan = json.loads((folder / "out/scans/mock/scan.json").read_text())
    assert not any(fit["theory_error"]["LRG"]["calibrated_on_fitted_data"] for fit in scan["fits"].values())
    coverage = scan["coverage"]["ln10As"]
    assert abs(coverage["bias"]) < 3 * coverage["bias_error"]
    assert 0.5 < coverage["scatter"] < 1.5
    assert coverage["covered_95"] >= 13 / 16


def test_a_scan_of_mocks_needs_their_cosmology_as_the_fiducial(folder):
    settings = (
        "suites.boxes={generate: {count: 2, seed: 1, b1: 2}, box_size: 500, bin_width: 0.01, k_max: 0.2}",
        "suites.boxes.cosmology={h: 0.7, omega_b: 0.022, omega_cdm: 0.12, ln10As: 3.0, n_s: 0.96}",
        "tracers.LRG.data={suite: boxes}",
        "tracers.LRG.covariance.gaussian.volume=1.25e8",
    )
    assert "for the truth" in command(folder, "scan", "mock", "1-2", settings=settings, status=2).stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model={jeffreys: true, marginalise: false}", "needs 'marginalise: true'"),
        ("model.priors=boss_max", "did you mean 'boss_maxf'"),
        ("model={priors: maxf, marginalise: false}", "cct is sampled"),
        ("external.bao={quantities: [DM_over_rd], mean: [1], sigma: [1]}", "external.bao: without a redshift"),
        ("profile=[LRG.cct]", "profile: unknown value"),
        ("theory_error={envelope: calibrated, k_fid: 0.5}", "theory_error.k_fid"),
        ("sampler.name=multinets", "did you mean 'multinest'"),
    ],
)
def test_bad_settings_are_named_by_the_checks(folder, setting, message):
    with pytest.raises(hpclss.InputError, match=message):
        plan(load_analysis(folder / "analysis.yaml", [setting]), ranks=1)
