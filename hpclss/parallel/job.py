"""One command on all ranks, from start to exit status."""

import os
import sys
import time
from collections.abc import Callable

from hpclss.errors import InputError, StopRequested
from hpclss.parallel.stopping import ignore_signals, stop_on_signals, stop_within
from hpclss.parallel.walltime import given_seconds, slurm_seconds

BAD_INPUT, STOPPED = 2, 75
_STOP_MESSAGE = "hpclss: stopped with work left; the same command continues"


def _abandon_tasks() -> None:
    """End a stop that long tasks hold up. That is safe at any moment, as a hard kill is."""
    from hpclss.parallel import world

    world.give_way_to_lower_ranks()
    print(f"{_STOP_MESSAGE}, and repeats the tasks in flight", file=sys.stderr, flush=True)
    time.sleep(world.SECONDS_TO_FORWARD)
    os._exit(STOPPED)  # srun would report MPI_Abort as a kill, which is not requeued


def run_job(work: Callable[[], None], time_limit: str | None = None) -> None:
    """Run `work` on every rank, and give each way of ending its exit status.

    The job stops cleanly just before `time_limit`, or without one before the end of its Slurm allocation.
    """
    stop_on_signals(_abandon_tasks)
    started = time.monotonic()
    from hpclss.parallel import counters, world  # starts MPI

    try:
        world.check_launcher()
        if time_limit is not None:
            stop_within(given_seconds(time_limit) - (time.monotonic() - started))
        elif (seconds := world.on_root(slurm_seconds)) is not None:
            stop_within(seconds)
        work()
    except InputError as error:
        world.end_together(f"hpclss: error: {error}", BAD_INPUT)
    except StopRequested:
        world.end_together(_STOP_MESSAGE, STOPPED)
    except Exception as error:
        world.give_way_to_lower_ranks()
        world.abort(error)
    finally:
        ignore_signals()
        counters.close_counters()  # only ranks that end together get here
