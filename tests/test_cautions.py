"""A fit that failed says so, and exits with status 3."""

import json
from dataclasses import replace

import numpy as np
import pytest
import toy_survey
import yaml
from launch import HPCLSS, call, run
from toy_survey import K, analysis, poles

import hpclss
from hpclss.inference import diagnostics, sampling, unit_cube
from hpclss.inference.diagnostics import cautions_of
from hpclss.report.data_figures import decorrelated_residuals, envelope_figure

ERRORS = np.sqrt(np.diag(toy_survey.covariance())).reshape(2, -1)
NOISE = ERRORS * np.random.default_rng(3).standard_normal(ERRORS.shape)


def kinds(result):
    return [caution["kind"] for caution in result.summary["cautions"]]


def write(folder, data, **settings):
    np.savetxt(folder / "data.txt", np.c_[K, data.T], header="k P0 P2")
    np.savetxt(folder / "covariance.txt", toy_survey.covariance())
    settings = analysis(output="out", **settings)
    settings["tracers"]["LRG"] |= {"data": {"file": "data.txt"}, "covariance": {"file": "covariance.txt"}}
    (folder / "analysis.yaml").write_text(yaml.safe_dump(settings))


def fit(folder, data, *overrides, **settings):
    """Fit by the command line, and return its exit status and the stored result. Any cautions must be printed last."""
    write(folder, data, **settings)
    process = call("fit", "analysis.yaml", *(f"--set={each}" for each in overrides), cwd=folder)
    assert process.returncode in (0, 3), process.stderr
    result = hpclss.load(folder / "out")
    ending = process.stdout.splitlines()[-len(result.cautions) :]
    assert all(any(caution.message in line for line in ending) for caution in result.cautions)
    return process.returncode, result


def test_a_misfit_is_stored_and_exits_3_every_time(tmp_path):
    spike = 12 * ERRORS * np.isclose(K, 0.185)
    write(tmp_path, poles() + NOISE + spike)
    for command, ranks in (("run", 2), ("run", 1), ("fit", 1)):
        process = run(HPCLSS, command, "analysis.yaml", cwd=tmp_path, ranks=ranks)
        assert process.returncode == 3, process.stderr
        assert process.stdout.splitlines()[-1].startswith("NOT TO BE TRUSTED: χ² = ")
    first = json.loads((tmp_path / "out/summary.json").read_text())["cautions"][0]
    assert (set(first), first["kind"]) == ({"kind", "message"}, "misfit")
    page = (tmp_path / "out/report/report.html").read_text()
    assert page.index("Not to be trusted: misfit") < page.index('id="parameters"')

    scan = run(HPCLSS, "scan", "analysis.yaml", "k_max", "0.15", "0.2", cwd=tmp_path)
    assert scan.returncode == 0, scan.stderr
    rows = {line.split()[0]: line for line in scan.stdout.splitlines() if "+/-" in line}
    assert ("NOT TRUSTED" in rows["0.15"], "NOT TRUSTED" in rows["0.2"]) == (False, True)


@pytest.mark.parametrize(
    ("override", "name"),
    [("cosmology.vary.ln10As={uniform: [2, 3.02]}", "ln10As"), ("model.nuisance.b1={uniform: [2.1, 4]}", "LRG.b1")],
)
def test_a_best_fit_on_a_bound_is_not_trusted(tmp_path, override, name):
    status, result = fit(tmp_path, poles(ln10As=3.1), override)
    assert (status, result.trusted, kinds(result)[0]) == (3, False, "held_by_prior")
    assert name in result.cautions[0].message


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    return fit(folder, poles() + NOISE, "sampler.live_points=400", theory_error={"envelope": "calibrated"})[1]


def test_a_good_fit_has_no_caution(good):
    assert good.summary["cautions"] == []


def changed(result, priors=None, best=None, **figures):
    parameters = {name: result.parameters["ln10As"] | {"best_fit": value} for name, value in (best or {}).items()}
    summary = result.summary | figures | {"parameters": result.parameters | parameters}
    posterior = result.posterior | {"priors": json.dumps(json.loads(result.posterior["priors"]) | (priors or {}))}
    return [caution.kind for caution in cautions_of(replace(result, summary=summary, posterior=posterior))]


def test_only_a_massless_neutrino_may_lie_on_its_bound(good):
    assert "held_by_prior" not in changed(good, {"m_nu": {"uniform": [0, 9]}}, {"m_nu": 0.0})
    assert "held_by_prior" in changed(good, {"m_nu": {"uniform": [0, 9]}}, {"m_nu": 9.0})
    assert "held_by_prior" in changed(good, {"wa": {"uniform": [-9, 9]}}, {"wa": 0.995})


def test_one_bad_tracer_is_not_hidden_by_many_good_ones(good):
    tracers = {"good": {"chi2": 2900, "n_data": 3000}, "bad": {"chi2": 120, "n_data": 36}}
    assert changed(good, chi2=3020, dof=2800, tracers=tracers) == ["high_chi2", "misfit"]


def test_parameters_that_only_their_priors_fix_take_no_degree_of_freedom(good):
    names = [f"extra.c{number}" for number in range(60)]

    def cautions(posterior_width):
        estimate = good.parameters["ln10As"] | {"mean": 0.0, "best_fit": 0.0, "std": posterior_width}
        priors = json.loads(good.posterior["priors"]) | {name: {"normal": [0, 2]} for name in names}
        summary = good.summary | {"chi2": 100, "dof": 30, "tracers": {}}
        summary["parameters"] = good.parameters | dict.fromkeys(names, estimate)
        result = replace(good, summary=summary, posterior=good.posterior | {"priors": json.dumps(priors)})
        return [caution.kind for caution in cautions_of(result)]

    assert (cautions(2.0), cautions(0.02)) == ([], ["misfit"])


def test_runs_that_disagree_are_cautioned(good):
    means = {
        name: column + np.array([0, 0.3]) * good.parameters[name]["std"]
        for name, column in good.posterior["run_means"].items()
    }
    (caution,) = cautions_of(replace(good, posterior=good.posterior | {"run_means": means}))
    assert (caution.kind, "R − 1" in caution.message) == ("convergence", True)


def test_the_command_line_prints_r_minus_1(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "_LARGEST_SCATTER", 0.0)  # sound runs never disagree by more than the real limit
    status, result = fit(tmp_path, poles())
    assert (status, kinds(result), "R − 1 = " in result.cautions[0].message) == (0, ["convergence"], True)


@pytest.mark.multinest
def test_a_failed_evidence_check_and_a_noisy_integral_are_cautioned(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "importance_evidence", lambda *_: (-1000.0, 0.01))
    monkeypatch.setattr(unit_cube, "_DRAWS", (1,))
    monkeypatch.setattr(sampling, "_MOST_ATTEMPTS", 1)
    _, result = fit(tmp_path, poles(), "sampler.runs=1")
    assert {"evidence", "pseudo_marginal"} <= set(kinds(result))
    assert (result.summary["log_evidence"], result.summary["evidence_confirmed"]) == (-1000, False)


def test_a_calibration_that_is_noisier_than_it_says_is_cautioned(tmp_path):
    np.savetxt(tmp_path / "mean.txt", np.c_[K, (poles() + NOISE / 2).T], header="k P0 P2")
    calibration = "tracers.LRG.calibration={file: mean.txt, mocks: 25}"
    assert "calibration" in kinds(fit(tmp_path, poles(), calibration, theory_error={"envelope": "calibrated"})[1])


def test_the_report_shows_all_of_chi2_and_of_the_error(good):
    tracer = good.posterior["tracers"]["LRG"]
    assert np.sum(decorrelated_residuals(tracer) ** 2) == pytest.approx(good.summary["chi2"])
    envelopes = tracer["envelopes"].values()
    total = np.diag(tracer["statistical_covariance"]) + sum(envelope**2 for envelope in envelopes)
    np.testing.assert_allclose(np.diag(tracer["covariance"]), total)
    drawn = [
        shape.path.vertices[:, 1] for shape in envelope_figure({"LRG": tracer}, good.summary["theory_error"]).shapes
    ]
    curves = [10**heights for heights in drawn if len(heights) == len(K)]
    floor = np.sqrt(np.diag(tracer["statistical_covariance"]).min()) / 1000  # far below the panel
    assert all(any(np.allclose(curve, np.abs(each[: len(K)]), atol=floor) for curve in curves) for each in envelopes)
