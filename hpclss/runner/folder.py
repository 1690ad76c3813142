"""A runner that keeps its results in an output folder, which one job at a time may hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from hpclss.errors import InputError
from hpclss.runner.cache import Cache
from hpclss.runner.lock import is_locked, take_lock
from hpclss.runner.progress import say
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Executor
from hpclss.storage import PARTIAL_SUFFIX

WORK = "work"
_LOCK = "lock"


def is_running(output: Path) -> bool:
    """Return whether a job holds the output folder."""
    return is_locked(output / WORK / _LOCK)


def stored_results(output: Path) -> Cache:
    """Return a cache that reads the finished tasks of an output folder, and keeps new ones in memory."""
    return Cache(output.absolute() / WORK, saved_kinds=())


def _take_folder(output: Path, patient: bool) -> IO[bytes]:
    work = output / WORK
    work.mkdir(parents=True, exist_ok=True)
    lock = take_lock(work / _LOCK)
    if lock is None and not patient:
        raise InputError(f"output: another job is running in {output}")
    if lock is None:
        say(f"Waiting for another job to finish with {output}")
    while lock is None:
        lock = take_lock(work / _LOCK)
    for leftover in [*output.glob(f".*{PARTIAL_SUFFIX}"), *work.rglob(f".*{PARTIAL_SUFFIX}")]:
        leftover.unlink()
    return lock


@contextmanager
def open_runner(executor: Executor, output: Path | None, only_caches: bool = False) -> Iterator[Runner]:
    """Take the `output` folder for this job alone, and yield a runner that keeps its results there.

    Args:
        output: None keeps the results in memory.
        only_caches: Whether the job needs the folder only to save time. It then waits for another job that holds the
            folder, and only reads one that it cannot write. Otherwise either is an InputError.
    """
    if output is None:
        yield Runner(executor)
        return
    try:
        lock = _take_folder(output, patient=only_caches)
    except OSError as error:
        if not only_caches:
            raise InputError(f"output: cannot write to {output}: {error.strerror}") from None
        lock = None
    if lock is None:
        yield Runner(executor, stored_results(output))
        return
    with lock:
        yield Runner(executor, Cache(output.absolute() / WORK))
