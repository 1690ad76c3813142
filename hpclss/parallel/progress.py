"""Messages and progress from rank 0: a moving bar on a terminal, a few plain lines in a batch log."""

import os
import sys
import time

from tqdm import tqdm

from hpclss.parallel.world import IS_ROOT

_SECONDS_BETWEEN_LINES = 10.0
_MOST_LINES = 20
_FORMAT = "{desc:<11}{percentage:3.0f}% |{bar:20}| {n}/{total} [{elapsed}<{remaining}]"


def say(message: str, end: str = "\n") -> None:
    """Print once, whatever the number of ranks. When the reader leaves, as `head` does, the work goes on unheard."""
    if IS_ROOT:
        try:
            print(message, end=end, flush=True)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Progress:
    """How many of `total` tasks are finished."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._start = self._shown_at = time.monotonic()
        self._shown = 0
        self._on_terminal = sys.stdout.isatty() and sys.stderr.isatty()  # Open MPI makes any stdout a terminal
        self._show(0)

    def update(self, finished: int) -> None:
        quiet = time.monotonic() - self._shown_at
        line_is_due = quiet > _SECONDS_BETWEEN_LINES and (finished - self._shown) * _MOST_LINES >= self._total
        if finished > self._shown and (finished == self._total or line_is_due or (self._on_terminal and quiet > 0.1)):
            self._show(finished)

    def _show(self, finished: int) -> None:
        self._shown, self._shown_at = finished, time.monotonic()
        elapsed = self._shown_at - self._start
        meter = tqdm.format_meter(finished, self._total, elapsed, prefix=self._label, ascii=" #", bar_format=_FORMAT)
        if self._total > 1:
            say(meter, end="  \r" if self._on_terminal and finished < self._total else "\n")
