"""The output folder of one analysis: the farm and the store, joined."""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_limits

from hpclss.core import Record
from hpclss.errors import InputError, StopRequested
from hpclss.parallel.counters import close_counters, open_counters
from hpclss.parallel.farm import farm
from hpclss.parallel.progress import say
from hpclss.parallel.world import RANK, SIZE, cores_per_rank, on_each, on_root
from hpclss.store.files import PARTIAL_SUFFIX
from hpclss.store.lock import is_locked, take_lock
from hpclss.store.shelf import Shelf, add_to_shelf, homes_in, open_shelf, shelf_files

T = TypeVar("T")

SECONDS_BETWEEN_SAVES = 3.0
_LOCK = "lock"
_THREADS = "OMP_NUM_THREADS"


@dataclass(frozen=True)
class Task:
    """One piece of work. `key` hashes everything that its result depends on; `name` is for messages."""

    key: str
    name: str
    compute: Callable[[], Record]


@dataclass(frozen=True)
class Workspace:
    """Results for users go in `output`, and finished tasks under `output/work`.

    With one rank, only `once`, `say` and `complete` reach MPI.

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

    @property
    def checkpoints(self) -> Path:
        return self.work / "checkpoints"

    def once(self, function: Callable[[], T]) -> T:
        """Call `function` on one rank, and give every rank its result. Collective."""
        return on_root(function)

    def each(self, function: Callable[[int], T]) -> list[T]:
        """Call `function` with each rank's number, on that rank, and give every rank all results. Collective."""
        return on_each(lambda: function(RANK)) if self.ranks > 1 else [function(0)]

    def say(self, message: str) -> None:
        """Print once."""
        say(message)

    def finished(self, label: str) -> Shelf:
        """The stored results of one kind of task. Not collective."""
        return open_shelf(self.work / label)

    def _pooled(self, homes_of: Callable[[int], dict[str, Path]]) -> dict[str, Path]:
        return {key: path for part in self.each(homes_of) for key, path in part.items()}

    def complete(self, label: str, tasks: Sequence[Task]) -> Mapping[str, Record]:
        """Run the tasks that are not stored yet, spread over the ranks; return all results by key. Collective.

        A key may hash numbers whose last bits depend on the kind of processor, so those of rank 0 stand for all.
        """
        keys = self.once(lambda: [task.key for task in tasks])
        homes = self._complete(label, [replace(task, key=key) for task, key in zip(tasks, keys, strict=True)])
        return Shelf(homes, {task.key: key for task, key in zip(tasks, keys, strict=True)})

    def _complete(self, label: str, tasks: Sequence[Task]) -> dict[str, Path]:
        files = self.once(lambda: shelf_files(self.work / label))
        verifiers = {path: zlib.crc32(path.name.encode()) % self.ranks for path in files}  # the same in every call
        stored = self._pooled(lambda rank: homes_in(path for path in files if verifiers[path] == rank))
        missing = list({task.key: task for task in tasks if task.key not in stored}.values())
        if not missing:
            return stored
        saved: dict[str, Path] = {}
        unsaved: dict[str, Record] = {}
        saved_at = time.monotonic()

        def save() -> None:
            nonlocal saved_at
            if unsaved:
                saved.update(dict.fromkeys(unsaved, add_to_shelf(self.work / label, unsaved)))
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
        return stored | self._pooled(lambda _: saved)  # a listing on NFS can lag behind other nodes' writes

    def compute(self, label: str, key: str, function: Callable[[], Record]) -> Record:
        """One stored result, computed by one rank if it is missing. Collective."""
        return self.complete(label, [Task(key, label, function)])[key]

    def keep(self, label: str, key: str, record: Record) -> None:
        """Store a result that is already there, even if a stop has been asked for. Collective."""
        self.once(lambda: add_to_shelf(self.work / label, {key: record}))

    def first_value(self, label: str, key: str, value: T) -> T:
        """`value`, unless an earlier job gave one for this `key`. Collective."""
        if key not in (stored := self.complete(label, [])):
            self.keep(label, key, {label: value})
        return self.once(lambda: stored[key][label] if key in stored else value)


def is_running(workspace: Workspace) -> bool:
    """Whether a job holds the output folder."""
    return is_locked(workspace.work / _LOCK)


@contextmanager
def _class_threads(count: int) -> Iterator[None]:
    """CLASS otherwise starts one a hardware thread in each rank."""
    before, os.environ[_THREADS] = os.environ.get(_THREADS), str(count)
    try:
        yield
    finally:
        del os.environ[_THREADS]
        os.environ.update({} if before is None else {_THREADS: before})


@contextmanager
def open_workspace(output: Path, patient: bool = False) -> Iterator[Workspace]:
    """Take the output folder for this job alone, with threads matched to the cores given. Collective.

    If another job has it, that is an error, unless this one is `patient` and waits.
    """
    workspace = Workspace(output.absolute(), cores_per_rank(), SIZE)
    held = ExitStack()

    def take() -> None:
        try:
            workspace.work.mkdir(parents=True, exist_ok=True)
            if (lock := take_lock(workspace.work / _LOCK)) is None and patient:
                say(f"Waiting for another job to finish with {output}")
            while lock is None and patient:
                lock = take_lock(workspace.work / _LOCK)
        except OSError as error:
            raise InputError(f"output: cannot write to {output}: {error.strerror}") from None
        if lock is None:
            raise InputError(f"output: another job is running in {output}")
        held.enter_context(lock)
        for leftover in [*output.glob(f".*{PARTIAL_SUFFIX}"), *workspace.work.rglob(f".*{PARTIAL_SUFFIX}")]:
            leftover.unlink()

    on_root(take)
    open_counters()
    # Our matrices are small, and one BLAS thread gives the same bits on any number of ranks.
    with held, _class_threads(workspace.threads), threadpool_limits(1, user_api="blas"):
        yield workspace
    close_counters()
