"""Messages and progress: a moving bar on a terminal, and a few plain lines in a batch log."""

import os
import sys
import time
from contextlib import suppress

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_FRAMES = 0.1
_MOST_LINES = 20
_FORMAT = "{desc:<11}{percentage:3.0f}% |{bar:20}| {n}/{total} [{elapsed}<{remaining}]"


def say(message: str, end: str = "\n") -> None:
    """Print at once. When the reader leaves, as `head` does, the work goes on unheard."""
    try:
        print(message, end=end, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(message: str) -> None:
    """Print to standard error, after all that was printed before."""
    with suppress(OSError):  # the log may be on a full disk
        sys.stdout.flush()
        print(message, file=sys.stderr, flush=True)


class Progress:
    """Shows how many of `total` tasks are finished, unless there is only one or it is `quiet`."""

    def __init__(self, label: str, total: int, quiet: bool = False) -> None:
        self._label = label
        self._total = total
        self._visible = total > 1 and not quiet
        self._on_terminal = sys.stdout.isatty() and sys.stderr.isatty()  # Open MPI makes any stdout a terminal
        self._start = time.monotonic()
        self._finished = 0
        self._show()

    def advance(self) -> None:
        """Count one more task as finished."""
        self._finished += 1
        silence = time.monotonic() - self._shown_at
        line_is_due = silence > _SECONDS_BETWEEN_LINES and (self._finished - self._shown) * _MOST_LINES >= self._total
        frame_is_due = self._on_terminal and silence > _SECONDS_BETWEEN_FRAMES
        if self._finished == self._total or line_is_due or frame_is_due:
            self._show()

    def _show(self) -> None:
        self._shown = self._finished
        self._shown_at = time.monotonic()
        if self._visible:
            from tqdm import tqdm  # workers never need it

            elapsed = self._shown_at - self._start
            meter = tqdm.format_meter(
                self._shown, self._total, elapsed, prefix=self._label, ascii=" #", bar_format=_FORMAT
            )
            say(meter, end="  \r" if self._on_terminal and self._shown < self._total else "\n")
