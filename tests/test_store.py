import errno
import fcntl
import sys
import time

import numpy as np
import pytest
from hpclss.store.shelf import add_to_shelf, open_shelf
from launch import finish, start

from hpclss.runner.checkpoints import latest_checkpoint, save_checkpoint
from hpclss.runner.lock import is_locked, take_lock
from hpclss.storage import read_record

REWRITE_FOR_EVER = """
import itertools, pathlib, numpy as np
from hpclss.storage import to_hdf5, write_atomically
for number in itertools.count():
    write_atomically(pathlib.Path("file.h5"), to_hdf5({"number": number, "values": np.full(100_000, number)}))
"""


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_counts_as_missing(tmp_path, seed):
    victim = add_to_shelf(tmp_path, {"lost": {"values": np.arange(100.0)}})
    add_to_shelf(tmp_path, {"kept": {"nested": {"text": "é", "number": 3}}})
    contents = bytearray(victim.read_bytes())
    contents[np.random.default_rng(seed).integers(len(contents))] ^= 1
    victim.write_bytes(contents)
    assert dict(open_shelf(tmp_path)) == {"kept": {"nested": {"text": "é", "number": 3}}}


def test_a_damaged_checkpoint_falls_back_on_the_one_before(tmp_path):
    for number in range(1, 12):
        save_checkpoint(tmp_path, number, {"step": number})
    assert latest_checkpoint(tmp_path) == (11, {"step": 11})
    _, newest = sorted(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:-1])
    assert latest_checkpoint(tmp_path) == (10, {"step": 10})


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


def test_a_lock_is_seen_until_it_is_closed(tmp_path):
    assert not is_locked(tmp_path / "lock")
    with take_lock(tmp_path / "lock"):
        assert is_locked(tmp_path / "lock")
    assert not is_locked(tmp_path / "lock")


def test_a_file_system_without_locks_does_not_block_a_job(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with take_lock(tmp_path / "lock") as lock:
        assert not lock.closed
