"""One command on all ranks, from its start to its exit status."""

import atexit
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NoReturn

from hpclss.errors import InputError, StopRequested
from hpclss.runner import journal
from hpclss.runner.launcher import check_launcher, launched_as
from hpclss.runner.progress import complain
from hpclss.runner.stopping import ignore_signals, stop_within, stopping_on_signals
from hpclss.runner.timeouts import timeouts
from hpclss.runner.walltime import given_seconds, slurm_seconds

if TYPE_CHECKING:
    from hpclss.runner.tasks import Executor

FINISHED, FAILED, BAD_INPUT, UNTRUSTED, STOPPED = 0, 1, 2, 3, 75
_STOP_MESSAGE = "hpclss: stopped with work left; the same command continues"
_SECONDS_TO_FORWARD = 0.1  # a launcher drops the output that it has not forwarded when the job ends
_REQUEUE = "HPCLSS_REQUEUE"  # the number of a Slurm job that a worker may requeue
_NEAR_THE_LIMIT = 125  # seconds; Slurm may send the signal that jobs/run.sbatch asks for a minute early

_deadline = math.inf  # on the monotonic clock
_signals = ExitStack()  # closing it gives the process its own handlers back


def _die_after(seconds: float) -> None:
    """Have the system end this process, should it be stuck for so long where MPI holds the GIL. Zero cancels that."""
    signal.alarm(math.ceil(seconds))


def _give_way_to_lower_ranks() -> None:
    """Wait a moment, so that when all ranks are about to end the job for one reason, only one says so."""
    time.sleep(min(launched_as()[0], 2))


def _note_verdict(status: int) -> None:
    journal.note(status=status, out_of_time=_deadline - time.monotonic() < _NEAR_THE_LIMIT)


def _abandon_tasks() -> None:
    """End a stop that long tasks hold up. That is safe at any moment, as a hard kill is."""
    _give_way_to_lower_ranks()
    complain(f"{_STOP_MESSAGE}, and repeats the tasks in flight")
    if launched_as()[0] == 0:
        _note_verdict(STOPPED)
    _end_all_ranks(STOPPED)


def _end_all_ranks(status: int) -> NoReturn:
    """End the job with `status`, without waiting for the other ranks."""
    from hpclss.runner import mpi

    time.sleep(_SECONDS_TO_FORWARD)
    _die_after(timeouts().heartbeat)
    if mpi.world().Get_size() > 1 and status != STOPPED:  # srun would report an abort as a kill, and not as 75
        mpi.world().Abort(status)
    os._exit(status)


def _requeue_if_abandoned(reason: str) -> None:
    """Requeue the Slurm job, if its batch script has gone with rank 0's host. Slurm takes minutes to notice that.

    The last rank does it, after waiting for a launcher that is still there to end it, as the other workers leave.
    """
    rank, ranks = launched_as()
    if (job := os.environ.get(_REQUEUE)) and rank == ranks - 1:
        time.sleep(1.5 * timeouts().heartbeat)
        journal.note(abandoned=reason)
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["scontrol", "requeue", job], timeout=timeouts().heartbeat)


def _end_broken_job(reason: str) -> NoReturn:
    _give_way_to_lower_ranks()
    complain(f"hpclss: {reason}\n{_STOP_MESSAGE}")
    if launched_as()[0] == 0:  # a worker may only be cut off from a job that goes on
        _note_verdict(STOPPED)
    else:
        _requeue_if_abandoned(reason)
    _end_all_ranks(STOPPED)


def _end_from_a_thread(status: int) -> NoReturn:
    from hpclss.runner import mpi

    _die_after(timeouts().job)
    mpi.finalize()
    os._exit(status)


def _abort(error: Exception) -> NoReturn:
    """Report an unexpected exception once and end every rank, so that none waits for this one."""
    from hpclss.runner import mpi
    from hpclss.runner.tasks import describe_failure

    _give_way_to_lower_ranks()
    complain(describe_failure(error, mpi.world().Get_rank()))
    _note_verdict(FAILED)
    _end_all_ranks(FAILED)


def exit_status(work: Callable[[], int | None]) -> int:
    """Call `work`, and return the status that it returns or that its bad input or stop calls for."""
    try:
        return work() or FINISHED
    except InputError as error:
        complain(f"hpclss: error: {error}")
        return BAD_INPUT
    except StopRequested:
        complain(_STOP_MESSAGE)
        return STOPPED


def run_job(work: Callable[["Executor"], int | None], time_limit: str | None = None) -> NoReturn:
    """Start MPI, call `work` on rank 0 with the other ranks as its executor, and exit on every rank.

    The job stops cleanly just before `time_limit`, or without one before the end of its Slurm allocation.
    """
    global _deadline
    started = time.monotonic()
    try:
        _die_after(timeouts().start)
    except InputError as error:
        _give_way_to_lower_ranks()
        complain(f"hpclss: error: {error}")
        sys.exit(BAD_INPUT)
    _signals.enter_context(stopping_on_signals(_abandon_tasks))
    from hpclss.runner import mpi

    world = mpi.world()
    seconds_left = None

    def check_launch() -> None:
        nonlocal seconds_left
        check_launcher(world.Get_size())
        seconds_left = slurm_seconds() if time_limit is None else given_seconds(time_limit) + started - time.monotonic()

    def main(executor: "Executor") -> int:
        journal.note(host=os.uname().nodename)
        try:
            with journal.signs_of_life():
                status = exit_status(lambda: work(executor))
        except Exception as error:
            _abort(error)
        _note_verdict(status)
        return status

    try:
        status = exit_status(check_launch) if world.Get_rank() == 0 else FINISHED
        status, seconds_left = world.bcast((status, seconds_left))
        if seconds_left is not None:
            _deadline = time.monotonic() + seconds_left
            _signals.callback(stop_within(seconds_left).cancel)
        exits = mpi.Exits(together=_end_from_a_thread, without_others=_end_all_ranks, broken=_end_broken_job)
        status = status or mpi.drive(world, main, exits, on_meeting=lambda: _die_after(0))
    except Exception as error:
        _abort(error)
    if world.Get_size() > 1:
        ignore_signals()
    else:  # a program that calls the command line may go on
        _signals.close()
        atexit.register(ignore_signals)
    _die_after(0)
    atexit.register(_die_after, timeouts().job)  # a rank may yet be lost while MPI ends
    sys.exit(status)
