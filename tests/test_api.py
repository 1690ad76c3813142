"""Whole analyses from Python."""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import toy_survey
from launch import run
from toy_survey import BIASES, analysis, poles

import hpclss

HERE = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])}


@pytest.fixture(scope="module")
def result():
    return hpclss.run(analysis())


@pytest.fixture(scope="module")
def likelihood():
    return hpclss.load_likelihood(analysis(vary={"ln10As": {"uniform": [1, 5]}, "n_s": {"normal": [0.96, 0.005]}}))


def test_arrays_give_the_truth(result):
    figures = result.summary["parameters"]["ln10As"]
    assert abs(figures["best_fit"] - 3) < 0.1 * figures["std"]
    assert result.weights @ result.samples["ln10As"] == pytest.approx(figures["mean"])
    assert result.trusted


def test_a_run_on_arrays_writes_no_file_and_loads_no_mpi(tmp_path):
    script = "import sys, hpclss, toy_survey; hpclss.run(toy_survey.analysis()); assert 'mpi4py' not in sys.modules"
    (scratch := tmp_path / "scratch").mkdir()
    process = run(sys.executable, "-B", "-c", script, cwd=tmp_path, environment=HERE | {"TMPDIR": str(scratch)})
    assert process.returncode == 0, process.stderr
    assert list(tmp_path.rglob("*")) == [scratch]


ON_RANKS = """
import json, pathlib, hpclss, toy_survey
from mpi4py import MPI
world = MPI.COMM_WORLD
together = hpclss.run(toy_survey.analysis(), comm=world)
try:
    hpclss.run(toy_survey.analysis(), ["tracers.LRG.z=-1"], comm=world)
except hpclss.InputError as error:
    refusal = str(error)
name = ["ln10As", "n_s"][world.rank]
own = hpclss.load_likelihood(toy_survey.analysis(vary={name: {"normal": [toy_survey.FIDUCIAL[name], 0.01]}}))
pathlib.Path(f"{world.rank}.json").write_text(json.dumps([together.summary["parameters"], refusal, own.names[0]]))
"""


def test_ranks_share_a_run_only_when_given_a_communicator(result, tmp_path):
    process = run(sys.executable, "-c", ON_RANKS, ranks=2, cwd=tmp_path, environment=HERE)
    assert process.returncode == 0, process.stderr
    for rank, own in enumerate(["ln10As", "n_s"]):
        parameters, refusal, name = json.loads((tmp_path / f"{rank}.json").read_text())
        assert (parameters, name) == (result.summary["parameters"], own)
        assert "tracers.LRG.z" in refusal


def test_a_saved_result_loads_as_it_was_and_is_not_written_over(result, tmp_path):
    result.save(tmp_path)
    loaded = hpclss.load(tmp_path)
    assert (loaded.summary, loaded.cautions) == (result.summary, result.cautions)
    np.testing.assert_array_equal(loaded.predict(h=0.7)["LRG"], result.predict(h=0.7)["LRG"])
    with pytest.raises(hpclss.InputError, match="another result"):
        hpclss.load(Path(__file__).parent / "released/0.1.0/results").save(tmp_path)
    with pytest.raises(hpclss.InputError, match="summary"):
        hpclss.load(tmp_path / "nowhere")


def test_getdist_has_the_summarys_moments(result):
    samples, figures = result.to_getdist(), result.summary["parameters"]["LRG.b1"]
    assert (samples.mean("LRG_b1"), samples.std("LRG_b1")) == pytest.approx((figures["mean"], figures["std"]))
    assert samples.paramNames.parWithName("sigma8").isDerived


def test_predictions_are_the_exact_model(result):
    np.testing.assert_allclose(
        result.predict()["LRG"].ravel(), result.posterior["tracers"]["LRG"]["best_fit"], rtol=1e-5
    )
    best = {name.removeprefix("LRG."): value for name, value in result.best_fit.items() if name.startswith("LRG.")}
    expected = poles(best | {"b1": 1.5, "b4": best["b2"]}, h=0.7, ln10As=result.best_fit["ln10As"])
    for changed in (result.predict(h=0.7, LRG_b1=1.5), result.predict({"LRG.b1": 1.5}, H0=70)):
        np.testing.assert_allclose(changed["LRG"], expected, rtol=1e-6)


def test_shapefit_predicts_at_a_cosmology_as_full_modelling_does():
    result = hpclss.run(analysis(method="shapefit", sampler={"runs": 1, "live_points": 60}))
    own = ("b1", "b2", "b3", "cct", "cr1", "N0", "N_mono", "N_quad")
    biases = {f"LRG.{name}": BIASES.get(name, 0.0) for name in own}
    at_template = result.predict(biases, ln10As=3.0)["LRG"]
    np.testing.assert_allclose(at_template, poles(), rtol=1e-4)
    moved = poles(w0=-0.9)
    spectra = [toy_survey.linear_theory(**changes).spectrum(0.8) for changes in ({"w0": -0.9}, {})]
    growth = np.divide(*(np.interp(0.05, each.k, each.p) for each in spectra))
    rescaled = biases | {"LRG.b1": 2 * growth**0.5, "LRG.b2": 0.6 * growth}
    error = np.abs(result.predict(rescaled, ln10As=3.0, w0=-0.9)["LRG"] - moved)[:, :8]
    assert error.max() < 0.1 * np.abs(at_template - moved)[:, :8].max()
    assert not np.allclose(result.predict(biases, ln10As=3.0, LRG_m=0.1)["LRG"], at_template, rtol=1e-2)


@pytest.mark.parametrize("value", [None, "0.7", [0.7], np.array([0.6, 0.7]), 1j])
def test_a_prediction_takes_single_numbers(result, value):
    with pytest.raises(hpclss.InputError, match="h must be one finite number"):
        result.predict(h=value)
    with pytest.raises(hpclss.InputError, match="dict of parameters"):
        result.predict([value])


@pytest.mark.parametrize("changes", [{"hh": 0.7}, {"h": 70}, {"h": 0.7, "H0": 70}, {"LRG_b1": np.nan}, {"S8": 0.8}])
def test_a_wrong_prediction_is_refused(result, changes):
    with pytest.raises(hpclss.InputError, match="predict"):
        result.predict(**changes)


def test_a_likelihood_takes_dicts(likelihood):
    point = {"LRG.b2": 0.6, "n_s": 0.96, "ln10As": 3.0, "LRG.b1": 2.0}
    assert likelihood(point) == likelihood([3.0, 0.96, 2.0, 0.6])
    assert likelihood(point | {"LRG.b1": [2.0, 2.1]}).tolist() == [likelihood([3, 0.96, b1, 0.6]) for b1 in (2, 2.1)]
    for wrong, message in [
        ({"ln10As": 3}, "n_s, LRG.b1"),
        (point | {"h": 0.7}, "'h'"),
        (point | {"LRG.cct": 0}, "margin"),
    ]:
        with pytest.raises(hpclss.InputError, match=message):
            likelihood(wrong)


def dense_log_likelihood(biases, priors, **cosmology):
    """The linear parameters' priors, added to the covariance."""
    offset = poles(biases, **cosmology).ravel()
    templates = np.array(
        [poles(biases | {name: sigma}, **cosmology).ravel() - offset for name, sigma in priors.items()]
    )
    total, residual = toy_survey.covariance() + templates.T @ templates, poles().ravel() - offset
    return -(residual @ np.linalg.solve(total, residual) + np.linalg.slogdet(2 * np.pi * total)[1]) / 2


@pytest.mark.filterwarnings("ignore:outside its emulator")
@pytest.mark.parametrize(("ln10As", "n_s", "inside"), [(3.01, 0.962, True), (3.0, 0.7, False), (1.2, 1.3, False)])
def test_a_likelihood_is_right_far_from_its_emulator(likelihood, ln10As, n_s, inside):
    widths = {"b3": 2, "cct": 2, "cr1": 8, "N0": 800, "N_mono": 20000 / 3, "N_quad": 20000 / 3}
    point = [ln10As, n_s, 2.0, 0.6]
    assert likelihood.contains(point) == inside
    assert likelihood(point) == pytest.approx(dense_log_likelihood(BIASES, widths, ln10As=ln10As, n_s=n_s), rel=1e-4)
    rows = np.array([point, [3, 0.96, 2, 0.6]])
    assert pickle.loads(pickle.dumps(likelihood))(point) == likelihood(point)
    assert likelihood(rows)[0] == pytest.approx(likelihood(point), rel=1e-11)
    assert likelihood.by_block(rows).sum(axis=1) == pytest.approx(likelihood(rows))
    best = {name: column[0] for name, column in likelihood.complete(point).items()}
    penalty = sum((best[f"LRG.{name}"] / sigma) ** 2 for name, sigma in widths.items())
    model = poles(BIASES | {name: best[f"LRG.{name}"] for name in widths}, ln10As=ln10As, n_s=n_s)
    variances = np.diag(toy_survey.covariance())
    chi2 = np.sum((model - poles()).ravel() ** 2 / variances) + penalty + np.log(2 * np.pi * variances).sum()
    assert likelihood.profile(point) == pytest.approx(-chi2 / 2, rel=1e-4)


@pytest.mark.filterwarnings("ignore:outside its emulator")
def test_a_likelihood_is_zero_at_an_impossible_cosmology():
    likelihood = hpclss.load_likelihood(analysis(vary={"omega_cdm": {"uniform": [0.05, 0.2]}}))
    assert likelihood([-0.1, 2, 0.6]) == -np.inf
    assert np.isfinite(likelihood([[0.12, 2, 0.6], [0.19, 2, 0.6], [0, 2, 0.6]])).tolist() == [True, True, False]
    with pytest.raises(hpclss.InputError, match="finite"):
        likelihood([np.nan, 2, 0.6])


def test_a_likelihood_needs_no_writable_folder(tmp_path):
    (tmp_path / "file").touch()
    assert hpclss.load_likelihood(analysis(output=tmp_path / "file/out")).names[0] == "ln10As"
    with pytest.raises(hpclss.InputError, match="cannot write"):
        hpclss.run(analysis(output=tmp_path / "file/out"))
