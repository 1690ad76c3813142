"""The output folder of one analysis: the farm and the store, joined."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from hpclss.core import Record
from hpclss.errors import InputError, StopRequested
from hpclss.parallel.farm import farm
from hpclss.parallel.progress import say
from hpclss.parallel.world import IS_ROOT, SIZE, cores_per_rank, on_root
from hpclss.store.files import PARTIAL_SUFFIX
from hpclss.store.shelf import Shelf, add_to_shelf, open_shelf

T = TypeVar("T")

SECONDS_BETWEEN_SAVES = 3.0


@dataclass(frozen=True)
class Task:
    """One piece of work. `key` hashes everything that its result depends on; `name` is for messages."""

    key: str
    name: str
    compute: Callable[[], Record]


@dataclass(frozen=True)
class Workspace:
    """Results for users go in `output`, and finished tasks under `output/work`.

    Attributes:
        threads: How many threads one task may use.
        ranks: How many tasks run at once.
    """

    output: Path
    threads: int = 1
    ranks: int = 1

    @property
    def work(self) -> Path:
        return self.output / "work"

    def once(self, function: Callable[[], T]) -> T:
        """Call `function` on one rank, and give every rank its result. Collective."""
        return on_root(function)

    def say(self, message: str) -> None:
        """Print once."""
        say(message)

    def finished(self, label: str) -> Shelf:
        """The stored results of one kind of task. Not collective."""
        return open_shelf(self.work / label)

    def complete(self, label: str, tasks: Sequence[Task]) -> Mapping[str, Record]:
        """Run the tasks that are not stored yet, spread over the ranks; return all results by key. Collective."""
        shelf = on_root(lambda: self.finished(label))
        missing = list({task.key: task for task in tasks if task.key not in shelf}.values())
        if not missing:
            return shelf
        unsaved: dict[str, Record] = {}
        saved_at = time.monotonic()

        def save() -> None:
            nonlocal saved_at
            if unsaved:
                add_to_shelf(self.work / label, unsaved)
            unsaved.clear()
            saved_at = time.monotonic()

        def work(index: int) -> None:
            task = missing[index]
            try:
                unsaved[task.key] = task.compute()
            except (InputError, StopRequested):
                raise
            except Exception as error:
                error.add_note(f"in the task '{task.name}'")
                save()
                raise
            if time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                save()

        farm(label, len(missing), work, finish=save)
        return on_root(lambda: self.finished(label))

    def compute(self, label: str, key: str, function: Callable[[], Record]) -> Record:
        """One stored result, computed by one rank if it is missing. Collective."""
        return self.complete(label, [Task(key, label, function)])[key]


def _lock(workspace: Workspace) -> FileLock:
    """The operating system releases this lock when its holder dies, so a dead job never blocks the next."""
    return FileLock(workspace.work / "lock", timeout=1)


def is_running(workspace: Workspace) -> bool:
    """Whether a job holds the output folder."""
    if not workspace.work.is_dir():
        return False
    try:
        with _lock(workspace).acquire(timeout=0):
            return False
    except Timeout:
        return True


@contextmanager
def open_workspace(output: Path) -> Iterator[Workspace]:
    """Take the output folder for this job alone, with threads matched to the cores given. Collective."""
    workspace = Workspace(output.absolute(), cores_per_rank(), SIZE)
    lock = _lock(workspace)

    def take() -> None:
        try:
            workspace.work.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"output: another job is running in {output}") from None
        except OSError as error:
            raise InputError(f"output: cannot write to {output}: {error.strerror}") from None
        for leftover in [*output.glob(f".*{PARTIAL_SUFFIX}"), *workspace.work.rglob(f".*{PARTIAL_SUFFIX}")]:
            leftover.unlink()

    on_root(take)
    os.environ["OMP_NUM_THREADS"] = str(workspace.threads)  # CLASS otherwise starts one a hardware thread in each rank
    try:
        # Our matrices are small, and one BLAS thread gives the same bits on any number of ranks.
        with threadpool_limits(1, user_api="blas"):
            yield workspace
    finally:
        if IS_ROOT:
            lock.release()
