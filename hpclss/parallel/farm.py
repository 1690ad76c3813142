"""The task farm. Every rank works, taking the next task from a shared counter, so load balances itself."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from hpclss.errors import InputError, StopRequested
from hpclss.parallel.progress import Progress
from hpclss.parallel.stopping import check_stop
from hpclss.parallel.world import IS_ROOT, WORLD, from_all, wait_for_all

_TAKEN, _FINISHED = 0, 1
_MOST_ERRORS_SHOWN = 10


class _Counters:
    """Two integers on rank 0 that any rank can add to atomically, without rank 0 having to answer."""

    def __init__(self) -> None:
        self._window = MPI.Win.Allocate(16 if IS_ROOT else 0, disp_unit=8, comm=WORLD)
        self._window.Lock_all()
        if IS_ROOT:
            self._window.Put(np.zeros(2, np.int64), 0)
            self._window.Flush(0)
        wait_for_all()

    def add(self, counter: int, amount: int) -> int:
        """Add `amount`, and return the value before."""
        increment, before = np.array([amount], np.int64), np.zeros(1, np.int64)
        self._window.Fetch_and_op(increment, before, 0, counter)
        self._window.Flush(0)
        return int(before[0])

    def free(self) -> None:
        self._window.Unlock_all()
        self._window.Free()


def farm(label: str, count: int, work: Callable[[int], None], finish: Callable[[], None] = lambda: None) -> None:
    """Call `work(i)` once for each i below `count`, on whichever rank is free. Collective.

    Each rank calls `finish()` after its last task, also when stopping early.

    Raises:
        InputError: On every rank, after all other tasks have run, if any task raised one.
        StopRequested: On every rank, if any was asked to stop with tasks left.
    """
    counters, progress = _Counters(), Progress(label, count)
    errors: dict[int, str] = {}
    stopped = False

    while (index := counters.add(_TAKEN, 1)) < count:
        try:
            check_stop()
            work(index)
        except InputError as error:
            errors[index] = str(error)
        except StopRequested:
            stopped = True
            counters.add(_TAKEN, count)  # leaves nothing for the others to take
            break
        progress.update(counters.add(_FINISHED, 1) + 1)
    finish()

    def show_progress() -> None:
        if IS_ROOT:
            progress.update(counters.add(_FINISHED, 0))

    wait_for_all(show_progress)
    show_progress()
    outcomes = from_all((errors, stopped))
    counters.free()

    in_order = sorted(item for found, _ in outcomes for item in found.items())
    if messages := list(dict.fromkeys(message for _, message in in_order)):
        hidden = len(messages) - _MOST_ERRORS_SHOWN
        raise InputError("\n".join(messages[:_MOST_ERRORS_SHOWN] + [f"and {hidden} more"] * (hidden > 0)))
    if any(stop for _, stop in outcomes):
        raise StopRequested
