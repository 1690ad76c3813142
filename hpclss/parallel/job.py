"""One command on all ranks, from start to exit status."""

from collections.abc import Callable

from hpclss.errors import InputError, StopRequested
from hpclss.parallel.stopping import stop_on_signals

BAD_INPUT, STOPPED = 2, 75


def run_job(work: Callable[[], None], time_limit: str | None = None) -> None:
    """Run `work` on every rank, and give each way of ending its exit status."""
    stop_on_signals()
    from hpclss.parallel import world  # starts MPI

    try:
        world.check_launcher()
        work()
    except InputError as error:
        world.end_together(f"hpclss: error: {error}", BAD_INPUT)
    except StopRequested:
        world.end_together("hpclss: stopped with work left; the same command continues", STOPPED)
    except Exception as error:
        world.abort(error)
