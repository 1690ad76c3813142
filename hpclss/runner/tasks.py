"""Tasks, and what runs them."""

import errno
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Protocol

from hpclss.core import Record
from hpclss.errors import InputError, StopRequested
from hpclss.runner.memory import MemoryLimit, memory_limits
from hpclss.runner.packing import pack
from hpclss.runner.stopping import check_stop

Outcome = bytes | InputError | StopRequested  # a packed result, or one of the two expected ways to have none
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TaskFailure(Exception):
    """An unexpected exception on another rank. The message says what it was."""


@dataclass(frozen=True)
class Task:
    """One piece of work.

    Attributes:
        key: A hash of everything but the code that its result depends on.
        name: What messages call it.
        compute: The work, which another rank may do. So it must pickle, as a `partial` of a module's function does.
        suits_workers: Whether rank 0 should leave it to the others, because only they have imported what it needs.
    """

    key: str
    name: str
    compute: Callable[[], Record]
    suits_workers: bool = field(default=False, kw_only=True)


def execute(task: Task) -> Outcome:
    """Run `task`, unless this process was asked to stop. An unexpected exception gains the task's name."""
    try:
        check_stop()
        return pack(task.compute())
    except (InputError, StopRequested) as error:
        return error
    except Exception as error:
        error.add_note(f"in the task '{task.name}'")
        raise


def describe_failure(error: BaseException, rank: int) -> str:
    """Return what to tell the user of an unexpected exception on `rank`: its traceback, unless a disk is full."""
    if isinstance(error, TaskFailure):
        return str(error)
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        cause = f"cannot write {error.filename or 'the output'}: {error.strerror}"
        return f"hpclss: {cause}. Finished work is kept; make room, and the same command continues"
    return f"hpclss failed on rank {rank}:\n" + "".join(traceback.format_exception(error))


class Executor(Protocol):
    """Whatever runs tasks: this process, or the ranks of an MPI job."""

    @property
    def hosts(self) -> Sequence[str]:
        """The host of each process that takes tasks."""

    @property
    def memory_limits(self) -> Sequence[Sequence[MemoryLimit]]:
        """The bounds on the memory of each of those processes."""

    @property
    def threads(self) -> int:
        """How many threads one task may use."""

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        """Yield each task's index and outcome as it ends. After a StopRequested, no further task starts."""

    def tell_workers(self, function: Callable[[], object]) -> None:
        """Have every other process call a picklable `function` before its next task, without waiting for that."""

    def delegate(self, tasks: Sequence[Task]) -> None:
        """Share among the other processes some `tasks` that only save time later, and whose results nobody wants.

        A process takes no other task until it has finished its share.
        """


def preload(executor: Executor, module: str) -> None:
    """Have the other processes import `module` now, while this one is busy."""
    executor.tell_workers(partial(import_module, module))


@dataclass(frozen=True)
class SerialExecutor:
    """Runs the tasks in this process, in order. See `Executor`."""

    threads: int = 1
    hosts: tuple[str, ...] = ("localhost",)

    @property
    def memory_limits(self) -> Sequence[Sequence[MemoryLimit]]:
        return [memory_limits()]

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        for index, task in enumerate(tasks):
            outcome = execute(task)
            yield index, outcome
            if isinstance(outcome, StopRequested):
                return

    def tell_workers(self, function: Callable[[], object]) -> None:
        """There is no other process."""

    def delegate(self, tasks: Sequence[Task]) -> None:
        """There is no other process."""
