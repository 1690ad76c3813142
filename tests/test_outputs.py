"""An output folder never loses an input, and never keeps a stale result."""

import ast
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import toy_survey
import yaml
from launch import call, run
from toy_survey import FIDUCIAL, K, analysis, poles

import hpclss
from hpclss.config.load import load_analysis
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.suites import mock_sets
from hpclss.runner.keys import CODE_OF

PACKAGE = Path(hpclss.__file__).parent
ERRORS = np.sqrt(np.diag(toy_survey.covariance())).reshape(2, -1)


def write_mock(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = ERRORS * np.random.default_rng(seed).standard_normal(ERRORS.shape)
    np.savetxt(path, np.c_[K, (poles() + noise).T], "%+.8e", header="k P0 P2")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(1, 5):
        write_mock(tmp_path / f"mocks/{number}.txt", number)
    np.savetxt("covariance.txt", toy_survey.covariance())
    settings = analysis(output="out", suites={"boxes": {"spectra": {"files": "mocks/*.txt"}}})
    settings["tracers"]["LRG"] |= {"data": {"suite": "boxes"}, "covariance": {"file": "covariance.txt"}}
    settings["sampler"] = {"runs": 1, "live_points": 50}
    Path("analysis.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path


def command(name, *overrides):
    return call(name, "analysis.yaml", *(word for each in overrides for word in ("--set", each)))


@pytest.fixture
def reads(monkeypatch):
    """The files that tasks have measured."""
    names, read = [], mock_sets._read_spectrum
    monkeypatch.setattr(mock_sets, "_read_spectrum", lambda path, layout: names.append(path.name) or read(path, layout))
    return names


def status_with_the_code_in(folder):
    words = sys.executable, "-c", "from hpclss.cli import main; main()", "status", "analysis.yaml"
    return run(*words, cwd=folder, environment={"NUMBA_DISABLE_JIT": "1"})


def exported_mean():
    return np.loadtxt("out/suites/boxes/mean.txt")[:, -2:]


def true_mean(pattern="mocks/*.txt"):
    return np.mean([np.loadtxt(path)[:, 1:] for path in Path().glob(pattern)], axis=0)


def test_a_file_changed_at_the_same_size_and_time_is_measured_again(folder, reads):
    assert command("measure").returncode == 0
    before = (folder / "mocks/2.txt").stat()
    write_mock(folder / "mocks/2.txt", 99)
    os.utime("mocks/2.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "mocks/2.txt").stat().st_size == before.st_size
    assert command("measure").returncode == 0
    assert reads[4:] == ["2.txt"]
    np.testing.assert_allclose(exported_mean(), true_mean())


def test_moved_or_touched_files_keep_their_spectra_and_their_posterior(folder, reads):
    assert command("fit").returncode == 0
    posterior = (folder / "out/posterior.h5").read_bytes()
    (folder / "mocks/1.txt").touch()
    assert "Nothing to do" in command("fit").stdout
    shutil.copytree("mocks", "elsewhere")
    assert "Nothing to do" in command("fit", "suites.boxes.spectra.files=elsewhere/*.txt").stdout
    assert (len(reads), (folder / "out/posterior.h5").read_bytes()) == (4, posterior)
    assert not (folder / "out/previous").exists()


def test_exports_follow_a_later_fit_and_the_old_ones_are_kept(folder):
    assert command("covariance").returncode == 0
    old = exported_mean()
    write_mock(folder / "mocks/5.txt", 5)
    assert command("fit", "tracers.LRG.range.1=0.15").returncode == 0
    np.testing.assert_allclose(exported_mean(), true_mean())
    assert len(np.loadtxt("out/tracers/LRG/data.txt")) == 13
    np.testing.assert_array_equal(np.loadtxt("out/previous/1/suites/boxes/mean.txt")[:, -2:], old)
    assert command("measure", "tracers={}").returncode == 0
    assert not (folder / "out/tracers/LRG/data.txt").exists()


def test_a_deleted_calibration_comes_back(folder):
    calibrated = "theory_error={envelope: calibrated}"
    assert command("fit", calibrated).returncode == 0
    contents = (folder / "out/theory_error.json").read_bytes()
    (folder / "out/theory_error.json").unlink()
    assert "Nothing to do" in command("fit", calibrated).stdout
    assert (folder / "out/theory_error.json").read_bytes() == contents


@pytest.mark.parametrize(
    ("name", "place", "key"),
    [
        ("covariance", "tracers/LRG/covariance.txt", "tracers.LRG.covariance.file"),
        ("covariance", "suites/boxes/covariance.txt", "tracers.LRG.covariance.file"),
        ("measure", "suites/boxes/mean.txt", "tracers.LRG.covariance.file"),
        ("check", "chains/posterior.txt", "tracers.LRG.covariance.file"),
        ("run", "report/covariance.txt", "tracers.LRG.covariance.file"),
    ],
)
def test_an_input_is_never_written_over_or_moved(folder, name, place, key):
    (folder / place).parent.mkdir(parents=True)
    contents = Path(shutil.copy("covariance.txt", place)).read_bytes()
    outcome = command(name, "output=.", f"{key}={place}")
    assert (outcome.returncode, place in outcome.stderr) == (2, True)
    assert (folder / place).read_bytes() == contents


def test_inputs_under_tracers_can_still_be_fitted(folder):
    (folder / "tracers/LRG").mkdir(parents=True)
    shutil.copy("covariance.txt", "tracers/LRG")
    assert command("fit", "output=.", "tracers.LRG.covariance.file=tracers/LRG/covariance.txt").returncode == 0


def test_an_exported_mean_keeps_the_distances_of_its_boxes(folder):
    own = FIDUCIAL | {"h": 0.72}
    suite = {"generate": {"count": 1, "seed": 1, "b1": 2}, "box_size": 400, "bin_width": 0.01, "k_max": 0.2}
    assert (
        command(
            "measure",
            f"suites.boxes={suite | {'cosmology': own}}",
            "tracers.LRG.covariance={gaussian: {volume: 6.4e7}}",
        ).returncode
        == 0
    )
    exported = (
        "tracers.LRG.data={file: out/suites/boxes/mean.txt}",
        "tracers.LRG.covariance={gaussian: {volume: 6.4e7}}",
    )
    (problem,) = check_analysis(load_analysis("analysis.yaml", exported))
    assert [cosmology.h for cosmology in problem.exact.references] == [0.72]
    assert "z = 0.8" in command("check", *exported, "tracers.LRG.z=0.5").stderr


@pytest.mark.parametrize(
    ("part", "redone"),
    [("report/style.py", set()), ("theory/bases/westcoast.py", {"fit"}), ("formats/binning.py", {"fit", "mocks"})],
)
def test_a_change_to_the_code_redoes_only_what_that_code_made(folder, part, redone):
    assert command("fit").returncode == 0
    shutil.copytree(PACKAGE, folder / "hpclss", ignore=shutil.ignore_patterns("__pycache__", "examples"))
    with (folder / "hpclss" / part).open("a") as source:
        source.write("\nCHANGED = True\n")
    status = status_with_the_code_in(folder)
    states = dict(line.split(maxsplit=1) for line in status.stdout.splitlines())
    assert {stage for stage in ("mocks", "CLASS", "fit") if states[stage] != "done"} == redone


def test_another_classy_redoes_the_fit(folder):
    assert command("fit").returncode == 0
    (folder / "classy-9.9.dist-info").mkdir()
    (folder / "classy-9.9.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: classy\nVersion: 9.9\n")
    status = status_with_the_code_in(folder)
    assert "done" not in status.stdout
    assert "CLASS      stale" in status.stdout


@pytest.mark.parametrize("kind", ["linear", "loops", "mocks"])
def test_each_kind_of_result_is_keyed_on_all_that_its_code_imports(kind):
    parts = CODE_OF[kind][0]
    no_numbers = ("errors", "schema", "parameters", "cautions", "runner", "config", "pipeline")
    for part in parts:
        for path in [PACKAGE / part] if part.endswith(".py") else (PACKAGE / part).rglob("*.py"):
            statements = ast.parse(path.read_text()).body
            executed = [each for each in statements if not ast.unparse(each).startswith("if TYPE_CHECKING")]
            for node in ast.walk(ast.Module(executed, [])):
                if (
                    isinstance(node, ast.ImportFrom)
                    and node.module.startswith("hpclss.")
                    and node.module != "hpclss.numerics.jit"
                ):
                    module = Path(*node.module.split(".")[1:])
                    holders = {str(each) for each in (module, *module.parents, module.with_suffix(".py"))}
                    assert holders & {*parts, *no_numbers}, (path, node.module)


def test_a_command_gives_the_process_its_signal_handlers_back(folder):
    numbers = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
    before = list(map(signal.getsignal, numbers))
    assert call("measure", "analysis.yaml", "--time-limit", "00:10:00").returncode == 0
    assert list(map(signal.getsignal, numbers)) == before
    assert all(thread.finished.is_set() for thread in threading.enumerate() if isinstance(thread, threading.Timer))
