"""Mistakes whose outcome shows only in a finished fit or calibration, through the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
import toy_survey
import yaml
from launch import call
from toy_survey import FIDUCIAL, K, analysis, poles

ERRORS = np.sqrt(np.diag(toy_survey.covariance())).reshape(2, -1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("covariance.txt", toy_survey.covariance())


def suite(*mocks):
    for number, mock in enumerate(mocks):
        np.savetxt(f"mock{number}.txt", np.c_[K, mock.T], header="k P0 P2")
    return {"spectra": {"files": "mock*.txt"}}


def invoke(command, boxes, tracer, **others):
    settings = analysis(output="out", suites={"boxes": boxes}, sampler={"runs": 1, "live_points": 60}, **others)
    settings["tracers"]["LRG"] |= {"data": {"suite": "boxes"}, "covariance": {"file": "covariance.txt"}} | tracer
    Path("analysis.yaml").write_text(yaml.safe_dump(settings))
    return call(command, "analysis.yaml")


def stored(name):
    return json.loads(Path(f"out/{name}.json").read_text())


def test_a_box_of_another_cosmology_is_fitted_with_its_own_distances():
    own = FIDUCIAL | {"h": 0.72}
    boxes = {"generate": {"count": 1, "seed": 1, "b1": 2}, "box_size": 500, "bin_width": 0.01, "k_max": 0.2}
    tracer = {"covariance": {"gaussian": {"volume": 500**3}}}
    vary = {"h": {"uniform": [0.5, 0.95]}}
    assert invoke("fit", boxes | {"cosmology": own}, tracer, vary=vary).returncode == 0
    unstated = stored("summary")["parameters"]["h"]
    assert invoke("fit", boxes | {"cosmology": own}, tracer | {"fiducial": own}, vary=vary).returncode == 0
    assert stored("summary")["parameters"]["h"]["best_fit"] == pytest.approx(unstated["best_fit"], abs=1e-4)
    assert unstated["mean"] == pytest.approx(0.72, abs=3 * unstated["std"])


def test_a_covariance_scaled_to_the_mean_of_ten_boxes_is_not_divided_again():
    noise = ERRORS * np.random.default_rng(0).standard_normal((10, *ERRORS.shape))
    boxes = suite(*(poles() * (1 + (K / 0.45) ** 6) + noise))
    profiles = []
    for scale in (1, 0.1):
        tracer = {"covariance": {"file": "covariance.txt", "scale": scale}, "calibration": {"suite": "boxes"}}
        assert invoke("calibrate", boxes, tracer, theory_error={"envelope": "calibrated"}).returncode == 0
        error = stored("theory_error")["tracers"]["LRG"]
        profiles.append([error["k_fid"], *error["profile"]["chi2_per_dof"]])
    np.testing.assert_allclose(*profiles, rtol=1e-3)
    assert np.median(profiles[1][1:]) < 2


def test_a_density_too_high_for_a_gaussian_covariance_shows_in_chi2():
    """One measurement says nothing of its shot noise until its scatter about the model is known."""
    noise = ERRORS * (poles()[0] + 2e4) / (poles()[0] + 1e3) * np.random.default_rng(0).standard_normal(ERRORS.shape)
    boxes, tracer = suite(poles() + noise), {"covariance": {"gaussian": {"volume": 2e10}}}
    for nbar, is_wrong in [(5e-5, False), (5e-4, True)]:
        assert invoke("fit", boxes, tracer | {"nbar": nbar}).returncode != 2
        kinds = {caution["kind"] for caution in stored("summary")["cautions"]}
        assert bool(kinds & {"high_chi2", "misfit"}) == is_wrong
