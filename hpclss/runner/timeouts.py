"""How long a silence may last before a rank, or a job, is taken for dead. All follow from one number."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from hpclss.errors import InputError

VARIABLE = "HPCLSS_TIMEOUT"
_SHORTEST, _LONGEST = 1, 10**6  # seconds


@dataclass(frozen=True)
class Timeouts:
    """Times in seconds. Signs of life come from a thread, so a slow task is not silent.

    Attributes:
        job: The silence of rank 0, or the time stuck inside MPI, that ends the job.
    """

    job: float = 90.0

    @property
    def takeover(self) -> float:
        """The silence after which a worker's tasks, or a job's folder, go to another. A mistake costs little."""
        return self.job / 3

    @property
    def heartbeat(self) -> float:
        """The longest that a rank goes without sending a message."""
        return self.job / 9

    @property
    def tick(self) -> float:
        """How long a watching thread sleeps."""
        return self.job / 90

    @property
    def start(self) -> float:
        """How long the ranks may take to meet, which they do before any can show a sign of life."""
        return max(60.0, self.job * 10 / 3)


@cache
def timeouts() -> Timeouts:
    """Return the timeouts that the environment asks for."""
    if not (text := os.environ.get(VARIABLE)):
        return Timeouts()
    if not (text.isdecimal() and _SHORTEST <= int(text) <= _LONGEST):
        raise InputError(f"{VARIABLE}: expected whole seconds from {_SHORTEST} to {_LONGEST}, not {text!r}")
    return Timeouts(float(text))


@contextmanager
def repeating(action: Callable[[], object], pause: Callable[[], float]) -> Iterator[None]:
    """Call `action` again and again in a thread, which sleeps for `pause()` seconds before each call."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(pause()):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(timeouts().heartbeat)  # it may be stuck in MPI or on the file system
