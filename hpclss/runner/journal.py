"""The file through which rank 0 tells `hpclss supervise` how its job is going. Each line is a JSON mapping."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hpclss.runner.timeouts import repeating, timeouts

VARIABLE = "HPCLSS_JOURNAL"
NEW_ATTEMPT = "launched"


def append(journal: Path, **facts: Any) -> None:
    """Add a line. A journal that cannot be written only leaves the supervisor with the launcher's word."""
    with suppress(OSError), journal.open("a") as file:
        print(json.dumps(facts), file=file)


def note(**facts: Any) -> None:
    """Tell the supervisor some facts, if there is one."""
    if (journal := os.environ.get(VARIABLE)) and Path(journal).exists():  # it may have left before this rank
        append(Path(journal), **facts)


def stored_state(work: Path) -> str:
    """Return a hash of the names of the results and checkpoints in a folder, which changes with any progress."""
    return hashlib.sha256(repr(sorted(work.rglob("*.h5"))).encode()).hexdigest()


def note_folder(work: Path) -> None:
    """Tell the supervisor where results go, and what was there before this job."""
    if os.environ.get(VARIABLE):
        note(folder=str(work.absolute()), state=stored_state(work.absolute()))


@contextmanager
def signs_of_life() -> Iterator[None]:
    """Keep touching the journal meanwhile, if there is one."""
    if not (journal := os.environ.get(VARIABLE)):
        yield
        return

    def touch() -> None:
        with suppress(OSError):
            os.utime(journal)

    with repeating(touch, lambda: timeouts().heartbeat):
        yield


def read_attempts(journal: Path) -> list[dict[str, Any]]:
    """Return the facts of each launch. Of a fact that was noted twice, the first counts."""
    attempts: list[dict[str, Any]] = [{}]
    with suppress(OSError):
        for line in journal.read_text().splitlines():
            with suppress(ValueError):  # it is being written, or its writer was killed
                facts = json.loads(line)
                if NEW_ATTEMPT in facts:
                    attempts.append({})
                attempts[-1] = facts | attempts[-1]
    return attempts[1:] or attempts
