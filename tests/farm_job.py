"""A job of 60 small tasks, for test_farm.py. The first argument says what goes wrong; the second is a time limit."""

import ctypes
import os
import resource
import signal
import sys
import time
from functools import partial
from pathlib import Path

from hpclss.errors import InputError
from hpclss.runner.job import run_job

MODE, COUNT = sys.argv[1], 60


def block_until(condition):
    """Wait for a shell condition as CLASS computes: holding the GIL, and deaf to signals."""
    ctypes.PyDLL(None).system(f"until {condition} || ! kill -0 {os.getpid()}; do sleep 0.05; done 2>&-".encode())


def compute(number, rank):
    time.sleep(0.01)
    match MODE, number:
        case "bad", 7:
            raise InputError("seven is bad")
        case ("bug", 7) | ("bugs", _):
            raise ZeroDivisionError
        case "SIGTERM" | "SIGUSR1" | "SIGINT" | "SIGKILL", 7:
            os.kill(os.getpid(), getattr(signal, MODE))
        case "SIGUSR1", later if later > 7:  # however long the signalled rank is held up, tasks are left
            time.sleep(0.5)
        case "stuck", 7:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1000)
        case "full", _:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        case "slow", _:
            time.sleep(1)
        case "busy", 0:
            block_until(f"[ $(cat log | wc -l) = {COUNT - 1} ]")
        case "hold", 7:
            Path("holding").touch()
            block_until("[ -e release ]")
    with Path("log").open("a") as log:
        print(number, file=log)
    return {"square": number**2, "rank": rank}


def work():
    from hpclss.parallel import stopping, world
    from hpclss.pipeline.workspace import open_workspace

    from hpclss.runner.tasks import Task

    if MODE == "stuck":
        stopping.GRACE = 0.1
    if MODE == "SIGTERM":  # and once more as the process exits, when Python has dropped its handlers
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["raise"], signal.SIGTERM, None)
    if MODE == "everywhere":
        world.wait_for_all()
        raise ZeroDivisionError
    with open_workspace(Path("out")) as workspace:
        if MODE == "root":
            workspace.once(lambda: 1 / 0)
        tasks = [Task(str(n), f"square {n}", partial(compute, n, world.RANK)) for n in range(COUNT)]
        results = workspace.complete("squares", tasks)
        assert [results[task.key]["square"] for task in tasks] == [n**2 for n in range(COUNT)]


if MODE == "library":
    MODE = "bug"
    work()
else:
    run_job(work, *sys.argv[2:])
