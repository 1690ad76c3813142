"""What is kept on disk: bundles, checkpoints and the lease on a folder. And the memory that is left."""

import os
import resource
import sys
import time

import numpy as np
import pytest
from launch import finish, start

from hpclss.errors import InputError
from hpclss.runner import lease, memory
from hpclss.runner.cache import Cache
from hpclss.runner.checkpoints import Checkpoints
from hpclss.runner.lease import FolderInUse, is_leased, leased
from hpclss.runner.memory import MemoryLimit, require_memory
from hpclss.runner.runner import Runner
from hpclss.runner.stopping import is_stop_requested
from hpclss.runner.timeouts import Timeouts
from hpclss.storage import read_record

REWRITE_FOR_EVER = """
import itertools, pathlib, numpy as np
from hpclss.storage import to_hdf5, write_atomically
for number in itertools.count():
    write_atomically(pathlib.Path("file.h5"), to_hdf5({"number": number, "values": np.full(100_000, number)}))
"""


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_counts_as_missing(tmp_path, seed):
    runner = Runner(cache=Cache(tmp_path))
    runner.store("kind", "lost", {"values": np.arange(100.0)})
    (victim,) = tmp_path.glob("kind/*")
    runner.store("kind", "kept", {"nested": {"text": "é", "number": 3}})
    contents = bytearray(victim.read_bytes())
    contents[np.random.default_rng(seed).integers(len(contents))] ^= 1
    victim.write_bytes(contents)
    cache = Cache(tmp_path)
    assert {key: cache.read("kind", key) for key in cache.keys("kind")} == {
        "kept": {"nested": {"text": "é", "number": 3}}
    }


def test_a_damaged_checkpoint_falls_back_on_the_one_before(tmp_path):
    for number in range(1, 12):
        Checkpoints(tmp_path).save(number, {"step": number})
    assert Checkpoints(tmp_path).latest() == (11, {"step": 11})
    _, newest = sorted(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:-1])
    assert Checkpoints(tmp_path).latest() == (10, {"step": 10})


def test_a_file_is_whole_at_every_moment_of_being_rewritten(tmp_path):
    writer, path = start(sys.executable, "-c", REWRITE_FOR_EVER, cwd=tmp_path), tmp_path / "file.h5"
    try:
        while writer.poll() is None and not path.exists():
            time.sleep(0.01)
        while (record := read_record(path))["number"] < 30 and writer.poll() is None:
            assert (record["values"] == record["number"]).all()
    finally:
        writer.kill()
        finish(writer)
    assert read_record(path)["values"].min() >= 30


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lease, "timeouts", lambda: Timeouts(6))
    monkeypatch.setattr(lease, "_SECONDS_OF_ATTEMPTS", 0)


@pytest.mark.parametrize("host", ["the same", "another"])
def test_a_lease_is_seen_until_it_ends(tmp_path, impatient, monkeypatch, host):
    assert not is_leased(tmp_path)
    with leased(tmp_path):
        if host == "another":
            monkeypatch.setattr(lease, "_process_table", lambda: "elsewhere")
        assert is_leased(tmp_path)
        with pytest.raises(FolderInUse, match=os.uname().nodename), leased(tmp_path):
            pass
        assert not is_stop_requested()
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("age", [1.5, 1000])
def test_the_claim_of_a_dead_job_on_another_host_runs_out(tmp_path, impatient, age):
    claim = tmp_path / "elsewhere_7_100_0_node_2.claim"
    claim.touch()
    os.utime(claim, (time.time() - age,) * 2)
    with leased(tmp_path):
        assert not claim.exists()


def test_a_job_whose_folder_was_taken_over_stops(tmp_path, impatient):
    with leased(tmp_path):
        next(tmp_path.iterdir()).unlink()
        for _ in range(3000):
            if not is_stop_requested():
                time.sleep(0.01)
        assert is_stop_requested()
    assert not is_stop_requested()


CGROUPS = {
    "0::/slurm/job/step": ("slurm/job", "memory.max", "memory.current", ""),
    "4:memory:/slurm/job/step": ("memory/slurm/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


@pytest.mark.parametrize("membership", CGROUPS)
def test_the_limit_of_a_cgroup_above_counts_without_its_cached_files(tmp_path, monkeypatch, membership):
    group, limit, use, prefix = CGROUPS[membership]
    (tmp_path / group / "step").mkdir(parents=True)
    (tmp_path / group / "step" / limit).write_text(f"{2**63 - 4096}\n" if prefix else "max\n")
    (tmp_path / group / limit).write_text("100000000\n")
    (tmp_path / group / use).write_text("90000000\n")
    (tmp_path / group / "memory.stat").write_text(f"{prefix}active_file 10000000\n{prefix}inactive_file 20000000\n")
    (tmp_path / "cgroup").write_text(f"3:cpuset:/\n{membership}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_limited_groups", memory._limited_groups.__wrapped__)
    require_memory(39e6, "a mesh", "")
    with pytest.raises(InputError, match=r"0\.04 GB is available under the job's limit of 0\.1 GB"):
        require_memory(41e6, "a mesh", "")


def test_the_address_space_limit_counts(monkeypatch):
    limits = {resource.RLIMIT_AS: memory.psutil.Process().memory_info().vms + 10**8}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, resource.RLIM_INFINITY),) * 2)
    with pytest.raises(InputError, match="under ulimit -v"):
        require_memory(2e8, "a mesh", "")


def test_the_tightest_host_decides_by_the_ranks_that_can_be_busy_on_it():
    ranks = [[MemoryLimit("on large", 9e9, ("large",))]] * 2 + [[MemoryLimit("on small", 5e9, ("small",))]] * 3
    require_memory(2e9, "a mock", "", ranks, tasks=2)
    with pytest.raises(InputError, match=r"each of 3 ranks .* needs 6 GB, and 5 GB is available on small"):
        require_memory(2e9, "a mock", "", ranks, tasks=100)
