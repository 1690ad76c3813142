"""Mistakes with published BAO, supernovae and priors are refused by the command line, and unusual data are not."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from launch import call
from scipy.linalg import block_diag

FIDUCIAL = {"h": 0.6736, "omega_b": 0.02237, "omega_cdm": 0.12, "ln10As": 3.04, "n_s": 0.965}
ROWS = [(0.5, 13.3, "DM_over_rs"), (0.5, 22.8, "DH_over_rs"), (2.3, 8.7, "DH_over_rs"), (2.3, 38.8, "DM_over_rs")]
ERRORS = np.array([0.17, 0.43, 0.1, 0.53])
CORRELATION = block_diag(*[[[1, -0.45], [-0.45, 1]]] * 2)
COVARIANCE = CORRELATION * np.outer(ERRORS, ERRORS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(source, fiducial=FIDUCIAL):
    cosmology = {"fiducial": fiducial, "vary": {"omega_cdm": {"uniform": [0.05, 0.2]}}}
    Path("analysis.yaml").write_text(
        yaml.safe_dump({"output": "out", "cosmology": cosmology, "external": {"X": source}})
    )
    return call("check", "analysis.yaml")


def bao(rows=ROWS, matrix=COVARIANCE):
    Path("bao.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    np.savetxt("matrix.txt", matrix)
    return {"file": "bao.txt", "covariance": "matrix.txt"}


def value(name, mean, sigma):
    return {"quantities": [name], "mean": [mean], "sigma": [sigma]}


BAO_MISTAKES = {
    "DM for DH": ([(0.5, 13.3, "DH_over_rs"), (0.5, 22.8, "DM_over_rs"), *ROWS[2:]], COVARIANCE, "bao.txt", "named"),
    "Mpc": ([(z, 147 * each, name) for z, each, name in ROWS], 147**2 * COVARIANCE, "bao.txt", "sound horizon"),
    "sorted": (sorted(ROWS, key=lambda row: (row[0], "DH" in row[2])), COVARIANCE, "matrix.txt", "order of the values"),
    "precision": (ROWS, np.linalg.inv(COVARIANCE), "matrix.txt", "precision matrix"),
    "correlation": (ROWS, CORRELATION, "matrix.txt", "correlation matrix"),
}


@pytest.mark.parametrize("case", BAO_MISTAKES)
def test_bao_files(case):
    rows, matrix, file, cause = BAO_MISTAKES[case]
    result = check(bao(rows, matrix))
    assert (result.returncode, file in result.stderr, cause in result.stderr) == (2, True, True), result.stderr


@pytest.mark.parametrize(
    ("name", "mean", "sigma", "cause"),
    [
        ("H0", 0.73, 0.01, "is it h"),
        ("h", 73, 1, "is it H0"),
        ("omega_cdm", 0.265, 0.007, "without its h²"),
        ("Omega_m", 0.143, 0.001, "Ω_m h²"),
        ("r_drag", 99.1, 0.3, "Mpc/h"),
        ("DV_over_rd(0.106)", 0.336, 0.015, "about 3.07"),
    ],
)
def test_a_value_in_another_convention(name, mean, sigma, cause):
    result = check(value(name, mean, sigma))
    assert (result.returncode, "external.X" in result.stderr, cause in result.stderr) == (2, True, True), result.stderr


def test_supernovae_with_a_correlation_matrix():
    z = np.linspace(0.05, 1.5, 20)
    np.savetxt("table.txt", np.c_[z, z, 43 + 5 * np.log10(z * (1 + z / 2))], header="zHD zHEL m_b_corr")
    correlation = np.exp(-np.abs(z[:, None] - z) / 0.05)
    source = {"supernovae": "table.txt", "covariance": "matrix.txt"}
    np.savetxt("matrix.txt", 0.03**2 * correlation)
    assert check(source).returncode == 0
    np.savetxt("matrix.txt", correlation)
    result = check(source)
    assert (result.returncode, "matrix.txt: every variance is 1" in result.stderr) == (2, True)


def test_unusual_data_are_accepted():
    switched_off = COVARIANCE + np.diag([0, 1e6, 0, 0])
    for matrix in (COVARIANCE, 100 * COVARIANCE, switched_off, np.eye(4)):
        assert check(bao(matrix=matrix)).returncode == 0
    assert check(bao(), FIDUCIAL | {"h": 0.45, "omega_cdm": 0.17}).returncode == 0
    for source in (value("H0", 50, 1), value("omega_cdm", 0.055, 0.001), value("r_drag", 135, 1), value("h", 2, 1)):
        assert check(source).returncode == 0
