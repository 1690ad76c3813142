"""The command line, end to end, on noiseless data from the model itself."""

import json
import platform
import shutil
import sys

import h5py
import numpy as np
import pytest
from launch import HPCLSS, call, finish, run, start

import hpclss
from hpclss.runner.lease import leased
from hpclss.theory.geometry import in_bins

FIDUCIAL = {"h": 0.68, "omega_b": 0.022, "omega_cdm": 0.12, "ln10As": 3.0, "n_s": 0.96}
TRUTH = {"ln10As": 3.08, "h": 0.69}
BIAS = {"b1": 2.0, "b2": 0.6, "b4": 0.6}
TEXT = f"""
output: out
cosmology:
  fiducial: {FIDUCIAL}
  vary: {{ln10As: {{uniform: [2, 4]}}, h: {{uniform: [0.55, 0.85]}}}}
tracers:
  LRG:
    z: 0.8
    data: {{file: data.txt, columns: [k, P0, P2], bin_width: 0.01}}
    calibration: {{file: mocks.txt, columns: [k, P0, P2], bin_width: 0.01, mocks: 25}}
    covariance: {{file: covariance.txt, mocks: 1000}}
    range: [0.02, 0.3]
model: {{priors: boss_maxf}}
theory_error: {{envelope: calibrated}}
sampler: {{runs: 2}}
"""


def write_inputs(folder, truth):
    """Data at `truth` and mocks at the fiducial cosmology, both with a two-loop-like term that the model lacks."""
    edges = np.arange(1, 31) / 100
    k, model = edges[:-1] + 0.005, hpclss.Model(in_bins(np.column_stack([edges[:-1], edges[1:]])), ells=(0, 2))
    fiducial = hpclss.Cosmology(**FIDUCIAL).solve([0.8])
    for name, theory in [("mocks", fiducial), ("data", hpclss.Cosmology(**FIDUCIAL | truth).solve([0.8]))]:
        poles = model(theory.spectrum(0.8), BIAS, *theory.distortion(fiducial, 0.8)) + 500 * (k / 0.3) ** 6
        np.savetxt(folder / f"{name}.txt", np.column_stack([k, *poles]))
    variance = 2 * (poles[0] + 1000) ** 2 / (3e10 * k**2 * 0.01 / (2 * np.pi**2))
    np.savetxt(folder / "covariance.txt", np.diag(np.concatenate([variance, 5 * variance])))
    (folder / "analysis.yaml").write_text(TEXT)


def command(folder, name, *options, ranks=1):
    if ranks == 1:
        return call(name, "analysis.yaml", *options, cwd=folder)
    return run(HPCLSS, name, "analysis.yaml", *options, ranks=ranks, cwd=folder)


def summary_of(folder):
    return json.loads((folder / "out/summary.json").read_text())


def shift(summary, name, truth):
    return (summary["parameters"][name]["mean"] - truth) / summary["parameters"][name]["std"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    write_inputs(folder, TRUTH)
    result = command(folder, "run", ranks=2)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_the_truth_is_recovered(finished):
    summary = summary_of(finished)
    for name, value in (TRUTH | {"LRG.b1": 2.0}).items():
        assert abs(shift(summary, name, value)) < 0.5
    assert summary["emulator_chi2"] < 0.1
    assert summary["n_data"] == 56
    assert abs(summary["log_evidence"] - summary["importance_log_evidence"]) < 0.4
    assert summary["theory_error"]["LRG"]["calibrated_on_fitted_data"] is False
    exact = hpclss.Cosmology(**FIDUCIAL | {name: summary["parameters"][name]["best_fit"] for name in TRUTH}).solve([0])
    assert summary["parameters"]["sigma8"]["best_fit"] == pytest.approx(exact.sigma8, rel=2e-4)
    assert summary["parameters"]["S8"]["best_fit"] == pytest.approx(
        exact.sigma8 * (exact.Omega_m / 0.3) ** 0.5, rel=2e-4
    )


def test_the_posterior_file_and_the_python_likelihood_agree(finished, monkeypatch):
    monkeypatch.chdir(finished)
    likelihood = hpclss.load_likelihood("analysis.yaml")
    assert likelihood.names == ["ln10As", "h", "LRG.b1", "LRG.b2"]
    with h5py.File("out/posterior.h5") as file:
        points = np.column_stack([file["samples"][name] for name in likelihood.names])
        emulated = likelihood.contains(points)  # beyond that range it takes the exact model
        assert file["weights"][:] @ emulated > 0.9999
        np.testing.assert_allclose(likelihood(points[emulated]), file["log_likelihood"][emulated], rtol=1e-10)
        assert file["weights"][:] @ points[:, 1] == pytest.approx(summary_of(finished)["parameters"]["h"]["mean"])
        assert file.attrs["format_version"] == 1
        assert json.loads(file.attrs["settings"])["model"]["km"] == 0.7
        assert str(finished / "data.txt") in json.loads(file.attrs["input_hashes"])
        assert "classy" in json.loads(file.attrs["package_versions"])


def test_a_second_run_does_nothing(finished):
    before = (finished / "out/posterior.h5").stat().st_mtime_ns
    assert command(finished, "run").stdout.startswith("Nothing to do")
    assert (finished / "out/posterior.h5").stat().st_mtime_ns == before
    assert {line.split()[-1] for line in command(finished, "status").stdout.splitlines()} == {"done"}


@pytest.mark.parametrize(("name", "finished_too"), [("run", True), ("status", True), ("status", False)])
def test_quick_answers_do_not_load_the_model(copy, name, finished_too):
    if not finished_too:
        (copy / "out/summary.json").unlink()
    result = run(sys.executable, "-X", "importtime", HPCLSS, name, "analysis.yaml", cwd=copy)
    assert result.returncode == 0
    assert name == "run" or result.stdout.split()[-3:] == ["done", "fit", "done" if finished_too else "left"]
    assert not {"numba", "scipy", "matplotlib"} & set(result.stderr.split())


def test_status_names_a_missing_input(copy):
    (copy / "data.txt").unlink()
    result = command(copy, "status", "--output", "new")
    assert (result.returncode, "data.txt: no such file" in result.stderr) == (2, True)


def test_status_knows_a_shapefit_grid(copy):
    settings = ("--set", "method=shapefit", "--set", "cosmology.vary={}")
    assert command(copy, "grid", *settings).returncode == 0
    assert dict(line.split() for line in command(copy, "status", *settings).stdout.splitlines())["grid"] == "done"


def test_a_reader_that_leaves_early_causes_no_error(finished):
    process = start(HPCLSS, "status", "analysis.yaml", cwd=finished)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_change_redoes_only_what_depends_on_it_and_keeps_the_old_posterior(finished, copy):
    change = ("--set", "theory_error=null", "--set", "sampler.name=emcee")
    states = dict(line.split() for line in command(copy, "status", *change).stdout.splitlines())
    assert (states["grid"], states["fit"]) == ("done", "stale")
    assert command(copy, "fit", *change).returncode == 0
    assert (copy / "out/previous/1/posterior.h5").read_bytes() == (finished / "out/posterior.h5").read_bytes()
    assert (summary_of(copy)["sampler"], summary_of(copy)["theory_error"]) == ("emcee", None)
    assert summary_of(copy)["chi2"] > 3 * summary_of(finished)["chi2"]  # the missing term shows without theory_error


INTERRUPTED = """
import os, signal
from hpclss.cli import main
from hpclss.runner.checkpoints import Checkpoints
resume = Checkpoints.latest  # called as each sampler run starts
Checkpoints.latest = lambda saved: os.kill(os.getpid(), signal.SIGTERM) or resume(saved)
main()
"""
OTHER_PROCESSOR = {"OPENBLAS_CORETYPE": "Sandybridge"}  # rounds differently, as other nodes of a cluster may
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="chooses one of OpenBLAS's kernels for x86")


def forget(folder, *labels):
    for label in labels:
        shutil.rmtree(folder / "out/work" / label)
    for name in ("summary.json", "posterior.h5"):
        (folder / "out" / name).unlink()


def test_an_interrupted_run_continues_to_the_same_result(finished, copy):
    forget(copy, summary_of(copy)["sampler"])
    assert run(sys.executable, "-c", INTERRUPTED, "run", "analysis.yaml", cwd=copy).returncode == 75
    assert command(copy, "fit", ranks=2).returncode == 0
    assert summary_of(copy)["parameters"] == summary_of(finished)["parameters"]


@needs_x86
def test_a_restart_on_another_kind_of_processor_keeps_its_samples(finished, copy):
    forget(copy)
    result = run(HPCLSS, "fit", "analysis.yaml", cwd=copy, environment=OTHER_PROCESSOR)
    assert result.returncode == 0, result.stderr
    assert summary_of(copy)["log_evidence"] == pytest.approx(summary_of(finished)["log_evidence"], abs=1e-9)


@needs_x86
def test_ranks_on_different_kinds_of_processor_work_together(finished, copy):
    forget(copy, "loops", "emulator", "calibrate", "key", "pilot", "evidence", summary_of(copy)["sampler"])
    fit = (HPCLSS, "fit", "analysis.yaml", "--set", "profile=[ln10As]")  # whose keys hash a best fit
    other = [f"{name}={value}" for name, value in OTHER_PROCESSOR.items()]
    result = run("mpirun", "-n", 1, *fit, ":", "-n", 1, "env", *other, *fit, cwd=copy)
    assert result.returncode == 0, result.stderr
    for name in TRUTH:
        assert abs(shift(summary_of(copy), name, summary_of(finished)["parameters"][name]["mean"])) < 0.15


def test_another_calibration_leaves_a_posterior_its_own(finished, copy):
    assert command(copy, "calibrate", "--set", "theory_error.k_fid=0.12").returncode == 0
    for name in ("theory_error.json", "posterior.h5"):
        assert (copy / "out/previous/1" / name).read_bytes() == (finished / "out" / name).read_bytes()
    assert json.loads((copy / "out/theory_error.json").read_text())["tracers"]["LRG"]["k_fid"] == 0.12


def test_stability_moves_the_calibration_and_hardly_the_posterior(finished, copy):
    result = command(copy, "stability", "--set", "sampler={runs: 1, live_points: 200}")
    assert result.returncode == 0, result.stderr
    fits = json.loads((copy / "out/scans/stability/scan.json").read_text())["fits"]
    errors = {label: fit["theory_error"]["LRG"] for label, fit in fits.items()}
    baseline, k_fid = fits["baseline"], errors["baseline"]["k_fid"]
    assert len(fits) == 5
    assert baseline["parameters"] == summary_of(copy)["parameters"]
    for sign in (-1, 1):
        moved = errors[f"cosmology {1.5 * sign:+g} sigma"]
        assert shift(baseline, "ln10As", moved["cosmology"]["ln10As"]) == pytest.approx(-1.5 * sign, abs=0.01)
        assert moved["k_fid"] == k_fid
        assert errors[f"k_fid {0.02 * sign:+g}"]["k_fid"] == pytest.approx(k_fid + 0.02 * sign)
        for name in TRUTH:
            assert abs(shift(fits[f"k_fid {0.02 * sign:+g}"], name, baseline["parameters"][name]["mean"])) < 0.5
    assert all(label in result.stdout for label in fits)
    assert (copy / "out/scans/stability/scan.pdf").stat().st_size > 1000


def test_stability_needs_a_calibration_to_move(copy):
    result = command(copy, "stability", "--set", "theory_error=null")
    assert (result.returncode, "theory_error to calibrate" in result.stderr) == (2, True)


def test_loading_a_likelihood_waits_for_another_job(copy):
    script = "import os, hpclss; hpclss.load_likelihood('analysis.yaml'); print(repr(os.environ['OMP_NUM_THREADS']))"
    with leased(copy / "out/work"):
        process = start(sys.executable, "-c", script, cwd=copy, environment={"OMP_NUM_THREADS": "77"})
        assert process.stdout.readline().startswith("Waiting for another job")
    assert finish(process).stdout.endswith("'77'\n")


@pytest.mark.parametrize("design", ["auto", "full"])
def test_the_emulator_follows_a_posterior_far_from_the_fiducial(tmp_path, design):
    truth = {"ln10As": 3.3, "h": 0.76}
    write_inputs(tmp_path, truth)
    result = command(
        tmp_path,
        "fit",
        "--set",
        "tracers.LRG.range=[0.02, 0.15]",
        "--set",
        "theory_error=null",
        "--set",
        f"grid.design={design}",
    )
    assert ("recentring" if design == "auto" else "improving") in result.stdout, result.stderr
    assert summary_of(tmp_path)["emulator_chi2"] < 0.1
    assert abs(shift(summary_of(tmp_path), "h", truth["h"])) < 0.5


def spoil_covariance(folder, change):
    np.savetxt(folder / "covariance.txt", change(np.loadtxt(folder / "covariance.txt")))


@pytest.mark.parametrize(
    ("spoil", "ranks", "message"),
    [
        (lambda folder: (folder / "analysis.yaml").write_text(TEXT.replace("range", "rnage")), 3, "mean 'range'"),
        (lambda folder: (folder / "data.txt").unlink(), 1, "data.txt"),
        (lambda folder: spoil_covariance(folder, lambda matrix: matrix[1:, 1:]), 1, "57"),
        (
            lambda folder: spoil_covariance(
                folder, lambda matrix: matrix + 3 * np.sqrt(np.outer(*[matrix.diagonal()] * 2)) * np.eye(58)[::-1]
            ),
            1,
            "positive definite",
        ),
        (lambda folder: (folder / "analysis.yaml").write_text(TEXT.replace("mocks: 1000", "mocks: 60")), 2, "mocks"),
    ],
)
def test_bad_input_exits_2_before_any_work(copy, spoil, ranks, message):
    spoil(copy)
    result = command(copy, "run", "--output", "new", ranks=ranks)
    assert (result.returncode, result.stderr.count("hpclss: error")) == (2, 1)
    assert message in result.stderr
    assert not (copy / "new").exists()


def test_check_prints_the_plan(finished):
    assert "9 CLASS runs for 81 points" in command(finished, "check", "--set", "grid.design=full").stdout


def test_example_prints_a_shipped_file():
    assert run(HPCLSS, "example", "demo").stdout.count("runs/demo") == 1
    assert run(HPCLSS, "example", "nonesuch").returncode == 2
