"""What a released version stored opens whole."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from launch import HPCLSS, run

import hpclss

RELEASE = Path(__file__).parent / "released/0.1.0"
RESULTS = RELEASE / "results"


@pytest.mark.parametrize("folder", [RESULTS, RESULTS / "scans/k_fid/=0.2"], ids=["fit", "scan"])
def test_load_gives_everything_that_was_stored(folder):
    result = hpclss.load(folder)
    assert result.summary == json.loads((folder / "summary.json").read_text())
    assert result.theory_errors == json.loads((folder / "theory_error.json").read_text())["tracers"]
    with h5py.File(folder / "posterior.h5") as file:
        assert list(result.samples) == list(file["samples"])
        np.testing.assert_array_equal(result.samples["LRG.cct"], file["samples/LRG.cct"])
        np.testing.assert_array_equal(result.weights, file["weights"])
        np.testing.assert_allclose(result.predict()["LRG"].ravel(), file["tracers/LRG/best_fit"], rtol=1e-4, atol=1)
    assert result.to_getdist().mean("LRG_b1") == pytest.approx(result.summary["parameters"]["LRG.b1"]["mean"])
    assert {"near_bound", "projection", "convergence"} <= {caution.kind for caution in result.cautions}


def test_a_scan_holds_the_summaries_of_its_fits():
    scan = json.loads((RESULTS / "scans/k_fid/scan.json").read_text())
    assert scan["fits"]["0.2"] == hpclss.load(RESULTS / "scans/k_fid/=0.2").summary


def test_its_exports_and_its_calibration_give_its_posterior_again(tmp_path):
    analysis = yaml.safe_load((RELEASE / "analysis.yaml").read_text())
    del analysis["suites"], analysis["tracers"]["LRG"]["calibration"]
    analysis["tracers"]["LRG"]["data"] = {"file": str(RESULTS / "tracers/LRG/data.txt")}
    analysis["tracers"]["LRG"]["covariance"] = {"file": str(RESULTS / "tracers/LRG/covariance.txt")}
    analysis["theory_error"] = {"file": str(RESULTS / "theory_error.json")}
    analysis["model"] = {"priors": "boss_maxf"}
    (tmp_path / "analysis.yaml").write_text(yaml.safe_dump(analysis))
    shutil.copytree(RESULTS, tmp_path / "released")

    report = run(HPCLSS, "report", "analysis.yaml", "--overlay", "released", cwd=tmp_path)
    assert report.returncode == 0, report.stderr
    assert "Beside other runs" in (tmp_path / "results/report/report.html").read_text()
    assert hpclss.load(tmp_path / "results").summary["chi2"] == pytest.approx(29.97, abs=0.02)
    rows = run(HPCLSS, "compare", "released", "results", cwd=tmp_path).stdout.splitlines()[1:]
    assert len(rows) == 12
    assert all(abs(float(row.split()[-2])) < 0.02 for row in rows)  # the best fits


def test_its_exported_suite_is_read_whole():
    folder = RESULTS / "suites/boxes"
    tables = {"P0": folder / "P0.txt", "P2": folder / "P2.txt", "k": np.loadtxt(folder / "mean.txt")[:, 0]}
    analysis = yaml.safe_load((RELEASE / "analysis.yaml").read_text()) | {"output": None, "theory_error": None}
    analysis["suites"]["boxes"] = {"spectra": {"tables": tables, "bin_width": 0.02}, "box_size": 500}
    analysis["tracers"]["LRG"] |= {"data": {"suite": "boxes"}, "calibration": None}
    from_columns = hpclss.run(analysis).posterior["tracers"]["LRG"]["measured"]
    np.testing.assert_allclose(from_columns, np.loadtxt(folder / "mean.txt")[1:, -2:].T.ravel())
