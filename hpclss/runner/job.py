"""One command on all ranks, from its start to its exit status."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from hpclss.errors import InputError, StopRequested
from hpclss.runner.launcher import check_launcher, launched_as
from hpclss.runner.stopping import ignore_signals, stop_on_signals, stop_within
from hpclss.runner.walltime import given_seconds, slurm_seconds

if TYPE_CHECKING:
    from hpclss.runner.tasks import Executor

FINISHED, FAILED, BAD_INPUT, UNTRUSTED, STOPPED = 0, 1, 2, 3, 75
_STOP_MESSAGE = "hpclss: stopped with work left; the same command continues"
_SECONDS_TO_FORWARD = 0.1  # a launcher drops the output that it has not forwarded when the job ends


def _complain(message: str) -> None:
    with suppress(OSError):  # the log may be on a full disk
        sys.stdout.flush()
        print(message, file=sys.stderr, flush=True)


def _give_way_to_lower_ranks() -> None:
    """Wait a moment, so that when all ranks are about to end the job for one reason, only one says so."""
    time.sleep(min(launched_as()[0], 2))


def _abandon_tasks() -> None:
    """End a stop that long tasks hold up. That is safe at any moment, as a hard kill is."""
    _give_way_to_lower_ranks()
    _complain(f"{_STOP_MESSAGE}, and repeats the tasks in flight")
    time.sleep(_SECONDS_TO_FORWARD)
    os._exit(STOPPED)  # srun would report MPI_Abort as a kill, which is not requeued


def _abort(error: Exception) -> NoReturn:
    """Report an unexpected exception once and end every rank, so that none waits for this one."""
    from hpclss.runner import mpi

    _give_way_to_lower_ranks()
    _complain(mpi.describe_failure(error, mpi.world().Get_rank()))
    if mpi.world().Get_size() > 1:
        time.sleep(_SECONDS_TO_FORWARD)
        mpi.world().Abort(FAILED)
    os._exit(FAILED)


def exit_status(work: Callable[[], int | None]) -> int:
    """Call `work`, and return the status that it returns or that its bad input or stop calls for."""
    try:
        return work() or FINISHED
    except InputError as error:
        _complain(f"hpclss: error: {error}")
        return BAD_INPUT
    except StopRequested:
        _complain(_STOP_MESSAGE)
        return STOPPED


def run_job(work: Callable[["Executor"], int | None], time_limit: str | None = None) -> NoReturn:
    """Start MPI, call `work` on rank 0 with the other ranks as its executor, and exit on every rank.

    The job stops cleanly just before `time_limit`, or without one before the end of its Slurm allocation.
    """
    stop_on_signals(_abandon_tasks)
    started = time.monotonic()
    from hpclss.runner import mpi

    world = mpi.world()
    seconds_left = None

    def check_launch() -> None:
        nonlocal seconds_left
        check_launcher(world.Get_size())
        seconds_left = slurm_seconds() if time_limit is None else given_seconds(time_limit) + started - time.monotonic()

    def main(executor: "Executor") -> int:
        try:
            return exit_status(lambda: work(executor))
        except Exception as error:
            _abort(error)

    try:
        status = exit_status(check_launch) if world.Get_rank() == 0 else FINISHED
        status, seconds_left = world.bcast((status, seconds_left))
        if seconds_left is not None:
            stop_within(seconds_left)
        status = status or mpi.drive(world, main)
    except Exception as error:
        _abort(error)
    ignore_signals()
    sys.exit(status)
