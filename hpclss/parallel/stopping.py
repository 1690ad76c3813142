"""Clean stops: a signal is only noted, and work ends at the next point where nothing is lost."""

import signal
import threading

from hpclss.errors import StopRequested

_requested = threading.Event()


def stop_on_signals() -> None:
    """From now on SIGTERM, SIGUSR1 and Ctrl-C ask for a clean stop."""
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
        signal.signal(number, lambda *_: _requested.set())


def check_stop() -> None:
    """Raise StopRequested if this rank was asked to stop. Call it inside a farm task, just after saving."""
    if _requested.is_set():
        raise StopRequested
