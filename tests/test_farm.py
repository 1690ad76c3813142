"""The farm, and every way in which a job can end."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from launch import HPCLSS, finish, run, start

from hpclss.errors import InputError
from hpclss.runner.bundles import keys_in
from hpclss.runner.folder import stored_results
from hpclss.runner.walltime import given_seconds

JOB = (sys.executable, Path(__file__).with_name("farm_job.py"))
IMPATIENT = {"HPCLSS_TIMEOUT": "3"}
LARGE = {"LARGE": "1"}  # rank 0 then only hands out tasks, as in a job of many ranks


def stored(folder):
    cache = stored_results(folder / "out")
    return {key: cache.read("squares", key) for key in cache.keys("squares")}


def farm(folder, *arguments, **options):
    return run(*JOB, *arguments, cwd=folder, **options), stored(folder)


def supervised(folder, *arguments, ranks, **options):
    words = [HPCLSS, "supervise", "--restart", "--", "mpirun", "-n", ranks, *JOB, *arguments]
    return run(*words, cwd=folder, **options), stored(folder)


def each_ran_once(folder):
    return sorted(np.loadtxt(folder / "log")) == list(range(60))


@pytest.mark.parametrize(
    ("ranks", "size", "working"), [(1, {}, {0}), (3, {}, {0, 1, 2}), (3, LARGE, {1, 2})], ids=["one", "small", "large"]
)
def test_the_ranks_share_the_work_and_each_task_runs_once(tmp_path, ranks, size, working):
    result, results = farm(tmp_path, "", ranks=ranks, environment=size)
    assert (result.returncode, result.stderr) == (0, "")
    assert each_ran_once(tmp_path)
    assert {record["rank"] for record in results.values()} == working
    assert len(list(tmp_path.glob("out/work/squares/*"))) < 10
    assert result.stdout.count("squares") <= 3  # no moving bar in a log


@pytest.mark.parametrize(("ranks", "size"), [(2, {}), (3, LARGE)], ids=["small", "large"])
def test_a_job_finishes_without_a_stopped_worker_and_names_its_host(tmp_path, ranks, size):
    result, results = farm(tmp_path, "stopped worker", ranks=ranks, environment=IMPATIENT | size)
    assert (result.returncode, len(results)) == (0, 60), result.stderr
    assert f"rank 1 on {os.uname().nodename} did not answer" in result.stderr


def test_a_task_that_hangs_on_a_living_worker_is_run_again_and_the_job_ends_as_usual(tmp_path):
    result, results = farm(tmp_path, "hung task", ranks=3, environment=IMPATIENT)
    assert (result.returncode, len(results)) == (0, 60), result.stderr
    assert "ending without" not in result.stderr


def test_a_worker_that_comes_back_works_again_and_its_late_result_is_dropped(tmp_path):
    result, results = farm(tmp_path, "late worker", ranks=2, environment=IMPATIENT)
    assert result.returncode == 0, result.stderr
    assert min(record["square"] for record in results.values()) == 0


def test_no_task_waits_for_a_worker_that_is_on_an_errand_and_it_then_works_again(tmp_path):
    result, results = farm(tmp_path, "errands", ranks=2)
    assert (result.returncode, result.stderr) == (0, "")
    assert {record["rank"] for record in results.values()} == {0}
    assert [path.name for path in tmp_path.glob("errand*")] == ["errand1"]


def test_a_task_that_outlasts_every_timeout_is_not_taken_for_dead(tmp_path):
    result, results = supervised(tmp_path, "long", ranks=2, environment=IMPATIENT)
    assert (result.returncode, len(results)) == (0, 60)
    assert "stopped" not in result.stderr and "lost" not in result.stderr


def test_a_worker_ends_and_requeues_a_job_whose_rank_0_is_stopped(tmp_path):
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" > words\n')
    (tmp_path / "scontrol").chmod(0o755)
    slurm = {"HPCLSS_REQUEUE": "7", "PATH": f"{tmp_path}{os.pathsep}{HPCLSS.parent}{os.pathsep}{os.environ['PATH']}"}
    result, _ = farm(tmp_path, "stopped leader", ranks=2, environment=IMPATIENT | slurm)
    assert (result.returncode, (tmp_path / "words").read_text()) == (75, "requeue 7\n")
    assert f"rank 0 on {os.uname().nodename} did not answer" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("mode", "ranks"), [("killed worker", 2), ("stopped leader", 1)])
def test_the_supervisor_launches_again_after_a_lost_rank(tmp_path, mode, ranks):
    result, results = supervised(tmp_path, mode, ranks=ranks, environment=IMPATIENT)
    assert (result.returncode, len(results)) == (0, 60), result.stderr
    assert not list(tmp_path.glob(".hpclss*"))


def test_a_past_end_time_does_not_restart_for_ever(tmp_path):
    result, _ = supervised(tmp_path, "slow", ranks=1, environment={"SLURM_JOB_END_TIME": "1000"})
    assert result.returncode == 1
    assert result.stderr.count("SLURM_JOB_END_TIME passed") == 2
    assert "made no progress" in result.stderr


def test_a_mistaken_timeout_is_refused(tmp_path):
    result, _ = farm(tmp_path, "", environment={"HPCLSS_TIMEOUT": "2m"})
    assert (result.returncode, result.stderr.count("HPCLSS_TIMEOUT: expected whole seconds")) == (2, 1)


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
    result, results = farm(tmp_path, mode, ranks=ranks)
    assert (result.returncode, result.stderr.count(message)) == (status, 1)
    assert len(results) == 59 if mode == "bad" else 7 < len(results) < 59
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
    result, results = farm(tmp_path, "slow", *["1s"] * (source == "given"), environment=slurm[source])
    assert result.returncode == 75, result.stderr
    assert len(results) < 60


def test_time_limits_are_read_as_slurm_reads_them():
    texts = ["45", "2:30", "1:02:03", "2-3", "2-03:04", "1-00:00:01", "90s", "1h30m", "0.5d"]
    assert list(map(given_seconds, texts)) == [2700, 150, 3723, 183600, 183840, 86401, 90, 5400, 43200]
    for text in ["", "0", "-5", "soon", "1:2:3:4", "UNLIMITED"]:
        with pytest.raises(InputError, match="--time-limit"):
            given_seconds(text)


@pytest.mark.parametrize(
    ("mode", "names"),
    [("bug", "'square 7'"), ("bugs", "'square "), ("library", "'square 7'"), ("root", "")],
)
def test_an_exception_ends_every_rank_with_one_traceback(tmp_path, mode, names):
    result, _ = farm(tmp_path, mode, ranks=2)
    assert result.returncode not in (0, 2, 75)
    assert result.stderr.count("Traceback") == 1 or mode == "library"  # where every rank raises
    assert "ZeroDivisionError" in result.stderr
    assert names in result.stderr


def test_a_killed_rank_ends_the_job_and_leaves_no_lock(tmp_path):
    assert farm(tmp_path, "SIGKILL", ranks=2)[0].returncode not in (0, 2, 75)
    result, results = farm(tmp_path, "")
    assert (result.returncode, len(results)) == (0, 60)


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
    assert farm(tmp_path, "")[0].returncode == 0
    assert all(map(keys_in, (tmp_path / "out/work/squares").iterdir()))


def test_a_damaged_task_file_is_recomputed_and_no_other(tmp_path):
    farm(tmp_path, "bad")
    (victim,) = [path for path in tmp_path.glob("out/work/squares/*") if "0" in keys_in(path)]
    lost = set(keys_in(victim))
    farm(tmp_path, "")
    victim.write_bytes(victim.read_bytes()[:-1])
    (tmp_path / "log").unlink()
    assert farm(tmp_path, "", ranks=2)[0].returncode == 0
    assert set((tmp_path / "log").read_text().split()) == lost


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
from hpclss.runner.mpi import drive, world
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

def count():
    before = {thread.id for thread in psutil.Process().threads()}
    counter = psutil.Popen(["sh", "-c", "while [ ! -e done$PPID ]; do ls /proc/$PPID/task | wc -l; sleep 0.02; done"],
                           stdout=-1)
    Cosmology(h=0.7, omega_b=0.022, omega_cdm=0.12, ln10As=3, n_s=0.96, m_nu=0.06).linear(0)
    Path(f"done{os.getpid()}").touch()
    started = numpy.median(list(map(int, counter.communicate()[0].split()))) - len(before)
    blas = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")
    return {"counts": [started, blas]}

def main(executor):
    records = Runner(executor).map_uncached("", [Task("", "", count)] * len(executor.hosts), quiet=True)
    print(json.dumps([[executor.threads, *record["counts"]] for record in records]))

drive(world(), main)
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
