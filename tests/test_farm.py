import sys

import numpy as np
import pytest
from launch import run

from hpclss.store.checkpoints import latest_checkpoint, save_checkpoint
from hpclss.store.shelf import add_to_shelf, open_shelf

SCRIPT = """
import os, signal, sys, time
from functools import partial
from pathlib import Path
from hpclss.errors import InputError, StopRequested
from hpclss.parallel import stopping, world
from hpclss.stages.workspace import Task, open_workspace

def compute(number):
    time.sleep(0.01)
    if number == 7 and sys.argv[1] == "bad":
        raise InputError("seven is bad")
    if number == 7 and sys.argv[1] == "bug":
        1 / 0
    if number == 7 and sys.argv[1] == "signal":
        os.kill(os.getpid(), signal.SIGUSR1)
    with open("log", "a") as log:
        print(number, file=log)
    return {"square": number**2, "rank": world.RANK}

stopping.stop_on_signals()
try:
    with open_workspace(Path("out")) as workspace:
        workspace.complete("squares", [Task(str(n), f"square {n}", partial(compute, n)) for n in range(60)])
except (InputError, StopRequested) as ending:
    world.end_together(repr(ending), 2)
except Exception as error:
    world.abort(error)
"""


def farm(folder, mode, ranks):
    return run(sys.executable, "-c", SCRIPT, mode, ranks=ranks, cwd=folder), open_shelf(folder / "out/work/squares")


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_rank_works_and_each_task_runs_once(tmp_path, ranks):
    result, shelf = farm(tmp_path, "", ranks)
    assert result.returncode == 0, result.stderr
    assert sorted(np.loadtxt(tmp_path / "log")) == list(range(60))
    assert [shelf[str(n)]["square"] for n in range(60)] == [n**2 for n in range(60)]
    assert {record["rank"] for record in shelf.values()} == set(range(ranks))
    assert "\r" not in result.stdout
    assert len(result.stdout.splitlines()) < 5


@pytest.mark.parametrize(("mode", "message"), [("bad", "seven is bad"), ("signal", "StopRequested")])
def test_an_early_end_keeps_finished_tasks(tmp_path, mode, message):
    result, shelf = farm(tmp_path, mode, ranks=2)
    assert (result.returncode, result.stderr.count(message)) == (2, 1)
    assert len(shelf) == 59 if mode == "bad" else 7 < len(shelf) < 59
    farm(tmp_path, "", ranks=3)
    assert sorted(np.loadtxt(tmp_path / "log")) == list(range(60))


def test_an_exception_ends_every_rank_and_names_its_task(tmp_path):
    result, _ = farm(tmp_path, "bug", ranks=2)
    assert result.returncode not in (0, 2, 75)
    assert result.stderr.count("Traceback") == 1
    assert "in the task 'square 7'" in result.stderr


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_counts_as_missing(tmp_path, seed):
    add_to_shelf(tmp_path, {"lost": {"values": np.arange(100.0)}})
    (victim,) = tmp_path.iterdir()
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
