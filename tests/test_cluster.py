"""Whole runs under kills, the job scripts, and the tools that measure them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from launch import HPCLSS, finish, run, start
from small_analyses import AMPLITUDE, tracer, write_analysis

from tools.cluster import LOGIN, running_cluster, why_unavailable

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


def tool(name, *options, timeout=400):
    result = finish(start(sys.executable, "-m", f"tools.{name}", *options, cwd=ROOT), timeout)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_killed_runs_give_the_undisturbed_result(tmp_path, kills):
    output = tmp_path / ("a long path " * 10 + "x")
    assert f" all {kills} " in tool(
        "validation.kill_campaign", "--kills", kills, "--mocks", 70, "--output", output, timeout=5000
    )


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


def test_the_mpirun_script_gives_up_on_launches_that_store_nothing(tmp_path):
    status, words = run_script(tmp_path, [75, 137, 75, 75], ROOT / "jobs/mpirun.sh", 3)
    assert (status, words.count("mpirun")) == (1, 3)


def test_the_slurm_script_counts_fruitless_launches_across_requeues(tmp_path):
    assert [run_script(tmp_path, [75], ROOT / "jobs/run.sbatch")[0] for _ in range(3)] == [75, 75, 1]
    assert (tmp_path / "words").read_text().count("requeue") == 2
    assert not list(tmp_path.glob(".hpclss*"))


@pytest.mark.parametrize("words", [["check", "mocks.yaml"], ["status", "mocks.yaml"], ["example"]], ids=str)
def test_a_login_node_need_not_start_mpi(tmp_path, words):
    (tmp_path / "mocks.yaml").write_text(MOCKS.replace("20000", "1000000"))
    script = "import sys; sys.modules['mpi4py'] = None; from hpclss.cli import main; main()"
    result = run(sys.executable, "-c", script, *words, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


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


@pytest.fixture
def namespaces():
    if reason := why_unavailable():
        pytest.skip(reason)


def test_a_fit_on_three_hosts_survives_a_cut_link_and_gives_the_one_rank_answer(tmp_path, namespaces):
    settings = {"tracers": {"LRG": tracer(0.8)}, "sampler": {"runs": 3, "live_points": 60}}
    alone, spread = (write_analysis(tmp_path / name, AMPLITUDE, **settings) for name in ("alone", "spread"))
    assert run(HPCLSS, "fit", alone).returncode == 0
    words = [HPCLSS, "supervise", "--", "srun", "--mpi=pmi2", "--nodes=3", HPCLSS, "fit", spread]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running_cluster(lifetime=300) as cluster:
        job = cluster.start(LOGIN, *words, cwd=tmp_path, variables={"HPCLSS_TIMEOUT": "12"}, **pipes)
        assert "on 3 rank(s)" in job.stdout.readline()
        cluster.cut("node3")
        result = finish(job, 200)
    assert result.returncode == 0, result.stderr
    assert "on node3" in result.stderr
    summaries = [json.loads((file.parent / "out/summary.json").read_text()) for file in (alone, spread)]
    assert summaries[0]["parameters"] == summaries[1]["parameters"]


@pytest.mark.slow
def test_faults_across_hosts(tmp_path, namespaces):
    tool("validation.faults", "--stages", "mocks", "--timeout", 30, "--output", tmp_path, timeout=3000)


@pytest.mark.slow
def test_the_scripts_under_a_real_slurm(tmp_path, namespaces):
    tool("validation.slurm", "--output", tmp_path, timeout=3000)


@pytest.mark.slow
def test_the_scaling_study_writes_its_table_and_plot(tmp_path):
    printed = tool("benchmarks.scaling", "--size", 0.1, "--output", tmp_path, timeout=3000)
    rows = json.loads((tmp_path / "scaling.json").read_text())["rows"]
    assert len(rows) == 12
    assert [row["work"] for row in rows if row["stage"] == "mocks"] == [12, 12, 6, 12]
    assert (tmp_path / "scaling.txt").read_text() == printed
    assert (tmp_path / "scaling.png").stat().st_size
