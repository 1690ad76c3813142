"""A runner that keeps its results in an output folder, which one job at a time may hold."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from hpclss.errors import InputError
from hpclss.runner.cache import Cache
from hpclss.runner.journal import note_folder
from hpclss.runner.lease import FolderInUse, is_leased, leased
from hpclss.runner.progress import say
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Executor
from hpclss.storage import PARTIAL_SUFFIX

WORK = "work"


def is_running(output: Path) -> bool:
    """Return whether a job holds the output folder."""
    return is_leased(output / WORK)


def stored_results(output: Path) -> Cache:
    """Return a cache that reads the finished tasks of an output folder, and keeps new ones in memory."""
    return Cache(output.absolute() / WORK, saved_kinds=())


def _take_folder(output: Path, patient: bool, held: ExitStack) -> None:
    """Take the folder until `held` closes, and delete the files that a killed job was writing."""
    work = output / WORK
    work.mkdir(parents=True, exist_ok=True)
    for attempt in count():
        try:
            held.enter_context(leased(work))
            break
        except FolderInUse as host:
            if not patient:
                raise InputError(f"output: another job is running in {output}, on {host}") from None
            if attempt == 0:
                say(f"Waiting for another job to finish with {output}")
    for leftover in [*output.glob(f".*{PARTIAL_SUFFIX}"), *work.rglob(f".*{PARTIAL_SUFFIX}")]:
        leftover.unlink(missing_ok=True)
    note_folder(work)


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
    with ExitStack() as held:
        try:
            _take_folder(output, patient=only_caches, held=held)
            cache = Cache(output.absolute() / WORK)
        except OSError as error:
            if not only_caches:
                raise InputError(f"output: cannot write to {output}: {error.strerror}") from None
            cache = stored_results(output)
        yield Runner(executor, cache)
