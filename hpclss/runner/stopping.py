"""Clean stops: a signal or the clock is only noted, and work ends at the next point where nothing is lost."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpclss.errors import StopRequested

GRACE = 10.0  # seconds that the tasks in flight get to finish

_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
_requested = threading.Event()
_conditions: list[Callable[[], bool]] = [_requested.is_set]


@contextmanager
def stopping_on_signals(give_up: Callable[[], object]) -> Iterator[None]:
    """Meanwhile SIGTERM, SIGUSR1 and Ctrl-C ask for a stop. If that takes over `GRACE`, a thread calls `give_up`."""
    arrivals, announcer = os.pipe()
    os.set_blocking(announcer, False)
    wakeup = signal.set_wakeup_fd(announcer)  # written to at once, while a handler waits for compiled code to return
    handlers = {number: signal.signal(number, lambda *_: _requested.set()) for number in _SIGNALS}
    over = threading.Event()

    def watch() -> None:
        os.read(arrivals, 1)
        if not over.wait(GRACE):
            give_up()
        os.close(arrivals)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(wakeup)
        os.close(announcer)
        _requested.clear()


def ignore_signals() -> None:
    """For the exit. Python drops its handlers then, and srun signals the ranks that are slower to leave."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop_within(seconds: float) -> threading.Timer:
    """Ask for a stop early enough to be gone in `seconds`, within `stopping_on_signals`. Return the timer."""
    timer = threading.Timer(seconds - min(2 * GRACE, seconds / 5), os.kill, (os.getpid(), signal.SIGUSR1))
    timer.daemon = True
    timer.start()
    return timer


@contextmanager
def also_stopping_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Meanwhile, take it as a request to stop if `condition` holds."""
    _conditions.append(condition)
    try:
        yield
    finally:
        _conditions.remove(condition)


def is_stop_requested() -> bool:
    """Return whether this rank was asked to stop."""
    return any(condition() for condition in _conditions)


def check_stop() -> None:
    """Raise StopRequested if this rank was asked to stop. A long task calls it just after each checkpoint."""
    if is_stop_requested():
        raise StopRequested
