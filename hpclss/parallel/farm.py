"""The task farm. Every rank works, taking the next task from a shared counter, so load balances itself."""

import time
from collections.abc import Callable

from hpclss.errors import InputError, StopRequested
from hpclss.parallel.counters import shared_counters
from hpclss.parallel.progress import Progress
from hpclss.parallel.stopping import check_stop
from hpclss.parallel.world import IS_ROOT, RANK, SECONDS_TO_END, SIZE, abort, from_all, wait_for_all

# Rank r starts on task r, and the nth task to finish is followed by task SIZE + n, so one operation serves a task.
_FINISHED, _FAILED = 0, 1
_STOP = 1 << 40  # added to _FINISHED, it leaves no task to take
_MOST_ERRORS_SHOWN = 10


def farm(label: str, count: int, work: Callable[[int], None], finish: Callable[[], None] = lambda: None) -> None:
    """Call `work(i)` once for each i below `count`, on whichever rank is free. Collective.

    Each rank calls `finish()` after its last task, also when stopping early. Any exception but those below ends a job
    of several ranks at once.

    Raises:
        InputError: On every rank, after all other tasks have run, if any task raised one.
        StopRequested: On every rank, if any was asked to stop with tasks left.
    """
    errors: dict[int, str] = {}
    stopped = False

    with shared_counters() as add:
        progress, index = Progress(label, count), RANK
        try:
            while index < count:
                try:
                    check_stop()
                    work(index)
                except InputError as error:
                    errors[index] = str(error)
                except StopRequested:
                    stopped = True
                    add(_FINISHED, _STOP)
                    break
                earlier = add(_FINISHED, 1)
                progress.update(earlier % _STOP + 1)
                index = SIZE + earlier
            finish()
        except Exception as error:
            if SIZE == 1:
                raise
            if add(_FAILED, 1):
                time.sleep(SECONDS_TO_END)  # the first rank to fail reports it, and ends this one
            abort(error)

        def show_progress() -> None:
            if IS_ROOT:
                progress.update(add(_FINISHED, 0) % _STOP)

        wait_for_all(show_progress)
        show_progress()
        outcomes = from_all((errors, stopped))

    in_order = sorted(item for found, _ in outcomes for item in found.items())
    if messages := list(dict.fromkeys(message for _, message in in_order)):
        hidden = len(messages) - _MOST_ERRORS_SHOWN
        raise InputError("\n".join(messages[:_MOST_ERRORS_SHOWN] + [f"and {hidden} more"] * (hidden > 0)))
    if any(stop for _, stop in outcomes):
        raise StopRequested
