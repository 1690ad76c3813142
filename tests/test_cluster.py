"""Whole runs under kills, the job scripts, and the tools that measure them."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from launch import HPCLSS, finish, run, start

ROOT = Path(__file__).resolve().parents[1]
MOCKS = """
output: out
cosmology: {fiducial: {h: 0.68, omega_b: 0.022, omega_cdm: 0.12, ln10As: 3.0, n_s: 0.96}}
suites:
  boxes: {generate: {count: 20000, seed: 1, b1: 2}, z: 1, nbar: 1e-4, box_size: 300, bin_width: 0.03, k_max: 0.15}
"""
# Stands in for Slurm's programs and for mpirun: logs its words, and exits with the next status of a list.
RECORDER = """#!/bin/sh
printf '%s\\n' "$(basename "$0")" "$@" >> words
case $0 in *run) status=$(head -n 1 statuses); tail -n +2 statuses > rest; mv rest statuses; exit "$status";; esac
"""
AWKWARD = "a b; $(touch injected) 'c' *"


def tool(name, *options, timeout=400, **how):
    result = finish(start(sys.executable, ROOT / "tools" / f"{name}.py", *options, **how), timeout)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_killed_runs_give_the_undisturbed_result(tmp_path, kills):
    output = tmp_path / ("a long path " * 10 + "x")
    assert f"{kills} kills" in tool("kill_campaign", "--kills", kills, "--mocks", 70, "--output", output, timeout=5000)


def run_script(folder, statuses, *command):
    for name in ("srun", "scontrol", "mpirun"):
        (folder / name).write_text(RECORDER)
        (folder / name).chmod(0o755)
    (folder / "statuses").write_text("".join(f"{status}\n" for status in statuses))
    environment = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    status = run(*command, AWKWARD, cwd=folder, environment=environment).returncode
    assert not (folder / "injected").exists()
    return status, (folder / "words").read_text().splitlines()


@pytest.mark.parametrize("status", [0, 1, 2, 75])
def test_the_slurm_script_requeues_only_after_a_clean_stop(tmp_path, status):
    found, words = run_script(tmp_path, [status], ROOT / "jobs/run.sbatch")
    assert found == status
    assert words[words.index("hpclss") :] == ["hpclss", "run", AWKWARD] + ["scontrol", "requeue", "7"] * (status == 75)


@pytest.mark.parametrize("statuses", [[75, 75, 0], [2]])
def test_the_mpirun_script_starts_again_only_after_a_clean_stop(tmp_path, statuses):
    found = run_script(tmp_path, statuses, ROOT / "jobs/mpirun.sh", 3)
    assert found == (statuses[-1], ["mpirun", "-n", "3", "hpclss", "run", AWKWARD] * len(statuses))


def test_the_mpirun_script_stops_cleanly(tmp_path):
    (tmp_path / "mocks.yaml").write_text(MOCKS)
    script = start(ROOT / "jobs/mpirun.sh", 2, "mocks.yaml", cwd=tmp_path)
    while script.poll() is None and not list(tmp_path.glob("out/work/mocks/*.h5")):
        time.sleep(0.05)
    status = run(HPCLSS, "status", "mocks.yaml", cwd=tmp_path)
    script.send_signal(signal.SIGTERM)
    result = finish(script)
    assert "running" in status.stdout
    assert (result.returncode, result.stderr.count("stopped with work left")) == (75, 1)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() or not shutil.which("slurmctld"), reason="needs root and Debian's slurm-wlm")
def test_the_scripts_under_a_real_slurm(tmp_path):
    tool("check_slurm", "--output", tmp_path, timeout=3000)


@pytest.mark.slow
def test_the_scaling_study_writes_its_table_and_plot(tmp_path):
    printed = tool("benchmark_scaling", "--size", 0.1, "--output", tmp_path, timeout=3000)
    rows = json.loads((tmp_path / "scaling.json").read_text())["rows"]
    assert len(rows) == 12
    assert [row["work"] for row in rows if row["stage"] == "mocks"] == [12, 12, 6, 12]
    assert (tmp_path / "scaling.txt").read_text() == printed
    assert (tmp_path / "scaling.png").stat().st_size
