"""A workspace for a whole fit inside one task of the farm."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from hpclss.core import Record
from hpclss.parallel.stopping import check_stop
from hpclss.pipeline.workspace import Task, Workspace
from hpclss.store.shelf import add_to_shelf

T = TypeVar("T")


@dataclass(frozen=True)
class LoneWorkspace(Workspace):
    """The workspace inside one task: it reads what the job has stored, and of its own results keeps the CLASS runs."""

    name: str = ""
    stored: dict[str, ChainMap[str, Record]] = field(default_factory=dict)  # shared by the tasks of one rank
    own: dict[str, dict[str, Record]] = field(default_factory=lambda: defaultdict(dict))  # by label

    @property
    def checkpoints(self) -> Path:
        """Its own, since two tasks may sample the same posterior."""
        return super().checkpoints / self.name

    def once(self, function: Callable[[], T]) -> T:
        return function()

    def say(self, message: str) -> None:
        pass

    def keep(self, label: str, key: str, record: Record) -> None:
        self.own[label][key] = record

    def complete(self, label: str, tasks: Sequence[Task]) -> Mapping[str, Record]:
        if label not in self.stored:
            self.stored[label] = ChainMap({}, self.finished(label))  # type: ignore[arg-type]
        results = self.stored[label] if label == "linear" else self.stored[label].new_child(self.own[label])
        if label == "linear" and any(task.key not in results for task in tasks):
            results.maps[-1] = self.finished(label)  # type: ignore[call-overload]  # other ranks add theirs too
        missing = [task for task in tasks if task.key not in results]
        for task in missing:
            check_stop()
            results[task.key] = task.compute()
        if label == "linear" and missing:
            add_to_shelf(self.work / label, {task.key: results[task.key] for task in missing})
        return results
