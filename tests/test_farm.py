"""The farm, and every way in which a job can end."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hpclss.store.shelf import open_shelf
from launch import finish, run, start

from hpclss.errors import InputError
from hpclss.runner.walltime import given_seconds

JOB = (sys.executable, Path(__file__).with_name("farm_job.py"))


def farm(folder, *arguments, **options):
    return run(*JOB, *arguments, cwd=folder, **options), open_shelf(folder / "out/work/squares")


def each_ran_once(folder):
    return sorted(np.loadtxt(folder / "log")) == list(range(60))


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_rank_works_and_each_task_runs_once(tmp_path, ranks):
    result, shelf = farm(tmp_path, "", ranks=ranks)
    assert result.returncode == 0, result.stderr
    assert each_ran_once(tmp_path)
    assert {record["rank"] for record in shelf.values()} == set(range(ranks))
    assert len(set(shelf.homes.values())) < 20
    assert result.stdout.count("squares") <= 3  # no moving bar in a log


@pytest.mark.parametrize("nodes", [{}, {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "sm,self"}], ids=["one", "a rank"])
def test_a_busy_rank_0_does_not_hold_up_the_others(tmp_path, nodes):
    """Its first task lasts until all others are done. MPIR_CVAR_NOLOCAL makes MPICH treat each rank as a node."""
    result, shelf = farm(tmp_path, "busy", ranks=2, environment=nodes)
    assert result.returncode == 0, result.stderr
    assert [record["rank"] for record in shelf.values()].count(0) == 1


@pytest.mark.parametrize(
    ("mode", "ranks", "status", "message"),
    [
        ("bad", 2, 2, "seven is bad"),
        ("SIGTERM", 1, 75, "stopped with work left"),
        ("SIGINT", 1, 75, "stopped with work left"),
        ("SIGUSR1", 2, 75, "stopped with work left"),
    ],
)
def test_an_early_end_keeps_finished_tasks(tmp_path, mode, ranks, status, message):
    result, shelf = farm(tmp_path, mode, ranks=ranks)
    assert (result.returncode, result.stderr.count(message)) == (status, 1)
    assert len(shelf) == 59 if mode == "bad" else 7 < len(shelf) < 59
    farm(tmp_path, "", ranks=3 - ranks)
    assert each_ran_once(tmp_path)


def test_a_stop_does_not_wait_for_a_long_task(tmp_path):
    result, _ = farm(tmp_path, "stuck", ranks=2)
    assert (result.returncode, result.stderr.count("repeats the tasks in flight")) == (75, 1)


@pytest.mark.parametrize("source", ["given", "variable", "squeue"])
def test_a_job_stops_at_its_time_limit(tmp_path, source):
    squeue = tmp_path / "squeue"  # as it answers for the last task of an array
    squeue.write_text("#!/bin/sh\necho 11 1-00:00:00; echo 12 0:01\n")
    squeue.chmod(0o755)
    slurm = {
        "given": {},
        "variable": {"SLURM_JOB_END_TIME": str(int(time.time()) + 1)},
        "squeue": {"SLURM_JOB_ID": "12", "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
    }
    result, shelf = farm(tmp_path, "slow", *["1s"] * (source == "given"), environment=slurm[source])
    assert result.returncode == 75, result.stderr
    assert len(shelf) < 60


def test_time_limits_are_read_as_slurm_reads_them():
    texts = ["45", "2:30", "1:02:03", "2-3", "2-03:04", "1-00:00:01", "90s", "1h30m", "0.5d"]
    assert list(map(given_seconds, texts)) == [2700, 150, 3723, 183600, 183840, 86401, 90, 5400, 43200]
    for text in ["", "0", "-5", "soon", "1:2:3:4", "UNLIMITED"]:
        with pytest.raises(InputError, match="--time-limit"):
            given_seconds(text)


@pytest.mark.parametrize(
    ("mode", "names"),
    [("bug", "'square 7'"), ("bugs", "'square "), ("library", "'square 7'"), ("root", ""), ("everywhere", "")],
)
def test_an_exception_ends_every_rank_with_one_traceback(tmp_path, mode, names):
    result, _ = farm(tmp_path, mode, ranks=2)
    assert result.returncode not in (0, 2, 75)
    assert result.stderr.count("Traceback") == 1
    assert "ZeroDivisionError" in result.stderr
    assert names in result.stderr


def test_a_killed_rank_ends_the_job_and_leaves_no_lock(tmp_path):
    assert farm(tmp_path, "SIGKILL", ranks=2)[0].returncode not in (0, 2, 75)
    result, shelf = farm(tmp_path, "")
    assert (result.returncode, len(shelf)) == (0, 60)


def test_a_second_job_on_one_folder_is_refused(tmp_path):
    first = start(*JOB, "hold", cwd=tmp_path)
    while first.poll() is None and not (tmp_path / "holding").exists():
        time.sleep(0.02)
    second, _ = farm(tmp_path, "", ranks=2)
    (tmp_path / "release").touch()
    assert (second.returncode, second.stderr.count("another job is running")) == (2, 1)
    assert finish(first).returncode == 0
    assert each_ran_once(tmp_path)


def test_a_full_disk_is_named_and_leaves_no_part_of_a_file(tmp_path):
    result, _ = farm(tmp_path, "full", ranks=2)
    assert result.returncode not in (0, 2, 75)
    assert result.stderr.count("make room") == 1
    assert "Traceback" not in result.stderr
    result, shelf = farm(tmp_path, "")
    assert result.returncode == 0
    assert set((tmp_path / "out/work/squares").iterdir()) == set(shelf.homes.values())


def test_a_damaged_task_file_is_recomputed_and_no_other(tmp_path):
    _, shelf = farm(tmp_path, "", ranks=2)
    victim = shelf.homes["0"]
    victim.write_bytes(victim.read_bytes()[:-1])
    (tmp_path / "log").unlink()
    assert farm(tmp_path, "", ranks=2)[0].returncode == 0
    assert set((tmp_path / "log").read_text().split()) == {key for key in shelf if shelf.homes[key] == victim}


def test_separate_worlds_are_refused_with_the_fix(tmp_path):
    result, _ = farm(tmp_path, "", environment={"SLURM_STEP_NUM_TASKS": "2"})
    assert result.returncode == 2
    assert "srun --mpi=pmi2" in result.stderr.replace("\n", " ")
    assert not (tmp_path / "out").exists()


THREADS = """
import json, os
from pathlib import Path
import classy, numpy, psutil, threadpoolctl
from hpclss import Cosmology
from hpclss.pipeline.workspace import open_workspace

with open_workspace(Path("out")) as workspace:
    before = {thread.id for thread in psutil.Process().threads()}
    counter = psutil.Popen(["sh", "-c", "while [ ! -e done$PPID ]; do ls /proc/$PPID/task | wc -l; sleep 0.02; done"],
                           stdout=-1)
    Cosmology(h=0.7, omega_b=0.022, omega_cdm=0.12, ln10As=3, n_s=0.96, m_nu=0.06).linear(0)
    Path(f"done{os.getpid()}").touch()
    started = numpy.median(list(map(int, counter.communicate()[0].split()))) - len(before)
    blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    workspace.say(json.dumps(workspace.each(lambda _: [workspace.threads, started, blas])))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize(("ranks", "granted"), [(1, "1"), (2, "")])
def test_threads_match_the_cores_given(tmp_path, ranks, granted):
    environment = {"SLURM_CPUS_PER_TASK": granted, "OMP_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": "2"}
    result = run(sys.executable, "-c", THREADS, ranks=ranks, cwd=tmp_path, environment=environment)
    assert result.returncode == 0, result.stderr
    for threads, started_by_class, blas in json.loads(result.stdout):
        assert 1 <= threads <= int(granted or max(1, len(os.sched_getaffinity(0)) // ranks))
        assert started_by_class <= threads
        assert blas == 1
