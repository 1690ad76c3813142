"""What the science asks to do its costly work. It need not know where tasks run, or whether results are kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from hpclss.core import Record
from hpclss.errors import InputError, StopRequested
from hpclss.runner.cache import Cache
from hpclss.runner.checkpoints import Checkpoints
from hpclss.runner.keys import code_key
from hpclss.runner.packing import pack, unpack
from hpclss.runner.progress import Progress, say
from hpclss.runner.stopping import check_stop
from hpclss.runner.tasks import Executor, SerialExecutor, Task

T = TypeVar("T")
_MOST_ERRORS_SHOWN = 10


def _joint_error(errors: dict[int, InputError]) -> InputError:
    messages = list(dict.fromkeys(str(errors[index]) for index in sorted(errors)))
    shown = messages[:_MOST_ERRORS_SHOWN]
    if len(messages) > len(shown):
        shown.append(f"and {len(messages) - len(shown)} more")
    return InputError("\n".join(shown))


@dataclass(frozen=True)
class Runner:
    """Runs the tasks whose results are not in its cache. The default is serial, and touches no file.

    Attributes:
        quiet: Whether to print nothing.
        scope: Keeps its checkpoints apart from those of other runners that use the same folder at the same time.
    """

    executor: Executor = field(default_factory=SerialExecutor)
    cache: Cache = field(default_factory=Cache)
    quiet: bool = False
    scope: str = ""

    @property
    def ranks(self) -> int:
        """How many tasks run at once."""
        return len(self.executor.hosts)

    def say(self, message: str) -> None:
        """Tell the user what is going on."""
        if not self.quiet:
            say(message)

    def _results(self, label: str, tasks: Sequence[Task]) -> Iterator[tuple[int, bytes]]:
        """Yield indices and packed results. A task's bad input is raised only after the other tasks have run."""
        errors: dict[int, InputError] = {}
        stopped = False
        progress = Progress(label, len(tasks), self.quiet)
        for index, outcome in self.executor.run(tasks):
            if isinstance(outcome, StopRequested):
                stopped = True
                continue
            progress.advance()
            if isinstance(outcome, InputError):
                errors[index] = outcome
            else:
                yield index, outcome
        if errors:
            raise _joint_error(errors)
        if stopped:
            raise StopRequested

    def map(self, kind: str, tasks: Sequence[Task]) -> Iterator[Record]:
        """Run the tasks that are not in the cache, and return an iterator that reads every task's result in order.

        Raises:
            InputError: If any task raised one. The other tasks' results are kept.
            StopRequested: If the job was asked to stop with tasks left.
        """
        stored = self.cache.keys(kind)
        missing = list({task.key: task for task in tasks if task.key not in stored}.values())
        try:
            for index, packed in self._results(kind, missing):
                self.cache.add(kind, missing[index].key, packed)
        finally:
            self.cache.save()
        return (self.cache.read(kind, task.key) for task in tasks)

    def map_uncached(self, label: str, tasks: Sequence[Task], quiet: bool = False) -> list[Record]:
        """Run all of `tasks` and return their results in order, keeping none. It raises as `map` does."""
        results = dict(replace(self, quiet=quiet or self.quiet)._results(label, tasks))
        return [unpack(results[index]) for index in range(len(tasks))]

    def store(self, kind: str, key: str, record: Record) -> None:
        """Keep a result that is already there."""
        self.cache.add(kind, key, pack(record))
        self.cache.save()

    def compute(self, kind: str, key: str, function: Callable[[], Record]) -> Record:
        """Return one result from the cache, or from calling `function` in this process."""
        if key not in self.cache.keys(kind):
            check_stop()
            self.store(kind, key, function())
        return self.cache.read(kind, key)

    def first_value(self, kind: str, key: str, value: T) -> T:
        """Return the plain `value`, unless an earlier job gave one for this `key`."""
        return self.compute(kind, key, lambda: {"value": value})["value"]

    def checkpoints(self, key: str) -> Checkpoints:
        """Return where the task of this `key` may save its state."""
        if not (self.cache.folder and self.cache.is_saved("checkpoints")):
            return Checkpoints(None)
        return Checkpoints(self.cache.folder / "checkpoints" / f"{code_key('fit')}{self.scope}-{key}")

    def nested(self, scope: str = "") -> "Runner":
        """Return a serial runner for use inside one task. It reads this one's folder, and adds its CLASS runs to it."""
        cache = Cache(self.cache.folder, saved_kinds=("linear", "checkpoints"))
        return Runner(SerialExecutor(self.executor.threads), cache, quiet=True, scope=scope)
