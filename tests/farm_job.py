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
from hpclss.runner import stopping
from hpclss.runner.folder import open_runner
from hpclss.runner.job import run_job
from hpclss.runner.launcher import launched_as
from hpclss.runner.tasks import Task
from hpclss.runner.timeouts import timeouts

MODE, COUNT = sys.argv[1], 60
RANK = launched_as()[0]


def block_until(condition):
    """Wait for a shell condition as CLASS computes: holding the GIL, and deaf to signals."""
    ctypes.PyDLL(None).system(f"until {condition} || ! kill -0 {os.getpid()}; do sleep 0.05; done 2>&-".encode())


def is_first_on(rank):
    """Return True once, on this rank, however often the job is launched."""
    if rank != RANK or Path("struck").exists():
        return False
    Path("struck").touch()
    return True


def compute(number):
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
        case "long", 0 | 59:
            time.sleep(1.3 * timeouts().job)
        case "hold", 7:
            Path("holding").touch()
            block_until("[ -e release ]")
        case "stopped worker", _ if is_first_on(1):
            os.kill(os.getpid(), signal.SIGSTOP)
        case "stopped leader", _ if is_first_on(0):
            os.kill(os.getpid(), signal.SIGSTOP)
        case "killed worker", _ if is_first_on(1):
            os.kill(os.getpid(), signal.SIGKILL)
        case "hung task", _ if is_first_on(1):
            time.sleep(1000)
        case "late worker", _ if is_first_on(1):
            block_until("[ -e release ]")
            return {"square": -1, "rank": RANK}  # too late to count
    with Path("log").open("a") as log:
        print(number, file=log)
    return {"square": number**2, "rank": RANK}


def errand():
    block_until("[ -e release ]")
    Path(f"errand{RANK}").touch()
    return {}


def work(executor):
    if MODE == "errands":
        executor.delegate([Task("", "an errand", errand)] * 2)
    if MODE == "root":
        raise ZeroDivisionError
    with open_runner(executor, Path("out")) as runner:
        tasks = [Task(str(n), f"square {n}", partial(compute, n)) for n in range(COUNT)]
        squares = [n**2 for n in range(COUNT)]
        assert [record["square"] for record in runner.map("squares", tasks)] == squares
        if MODE in ("late worker", "errands"):
            Path("release").touch()
            ranks = set()
            while 1 not in ranks:
                records = runner.map_uncached("again", tasks[:6], quiet=True)
                assert [record["square"] for record in records] == squares[:6]
                ranks = {record["rank"] for record in records}


if MODE == "stuck":
    stopping.GRACE = 0.1
if MODE == "SIGTERM":  # and once more as the process exits, when Python has dropped its handlers
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["raise"], signal.SIGTERM, None)
if os.environ.get("LARGE"):
    from hpclss.runner import dispatcher

    dispatcher.SMALL_JOB = 1
if MODE == "library":
    from hpclss.runner.mpi import drive, world

    MODE = "bug"
    drive(world(), work)
else:
    run_job(work, *sys.argv[2:])
