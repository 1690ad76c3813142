"""Rank 0's side of an MPI job: it hands out tasks, and gives those of a lost or overdue worker to another.

In a small job rank 0 computes too. It cannot answer meanwhile, since CLASS holds the GIL, so each worker is handed its
next tasks in advance. `mpi4py.futures` cannot do that: it keeps one task a worker, and feeds them from a Python thread.

A task's result depends only on the task, so running it twice is harmless. The first result counts.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from hpclss.errors import StopRequested
from hpclss.runner.mailbox import Letter, Mailbox, Tag, pause
from hpclss.runner.memory import MemoryLimit
from hpclss.runner.progress import complain
from hpclss.runner.stopping import is_stop_requested
from hpclss.runner.tasks import Outcome, Task, TaskFailure, execute

SMALL_JOB = 16  # ranks, up to which rank 0 computes too
_MOST_TASKS_AHEAD = 3  # that a worker holds, with the one that it is running
_OVERDUE = 4  # times the longest task of the batch so far


@dataclass(eq=False)
class _Batch:
    """The tasks of one call of `run`, by index."""

    tasks: Sequence[Task]
    waiting: deque[int]
    unfinished: set[int]
    copied: set[int] = field(default_factory=set)  # for being overdue, which happens once to a task
    informed: set[int] = field(default_factory=set)  # the ranks of a small job that have been sent the tasks
    longest: float | None = None  # seconds
    is_stopping: bool = False


@dataclass(eq=False)
class _Worker:
    """What rank 0 knows of another rank."""

    held: deque[tuple[_Batch, int]] = field(default_factory=deque)  # in the order in which it will answer
    busy_since: float = 0.0  # with the first of them
    is_lost: bool = False
    is_overdue: bool = False
    has_left: bool = False


class Dispatcher:
    """Runs tasks on the ranks of a job, given the host and the memory limits of each. See `Executor`."""

    def __init__(
        self, mailbox: Mailbox, hosts: Sequence[str], memory_limits: Sequence[Sequence[MemoryLimit]], threads: int
    ) -> None:
        self._mailbox = mailbox
        self._size = len(hosts)
        self._is_small = self._size <= SMALL_JOB
        self.hosts = hosts if self._is_small else hosts[1:]
        self.memory_limits = memory_limits if self._is_small else memory_limits[1:]
        self.threads = threads
        self._workers = {rank: _Worker() for rank in range(1, self._size)}
        self._arriving: list[tuple[Letter, _Batch, int]] = []
        self._reviewed_at = 0.0

    def tell_workers(self, function: Callable[[], object]) -> None:
        self._mailbox.send(Tag.CALL, self._workers, function)

    def delegate(self, tasks: Sequence[Task]) -> None:
        errands = _Batch(tasks, deque(), set())
        for index, (rank, worker) in zip(range(len(tasks)), cycle(self._workers.items()), strict=False):
            self._give(rank, worker, errands, index, tasks[index])

    def check_workers(self) -> None:
        """End a large job that has lost most of its ranks, as when rank 0's own link is cut."""
        limit = self._mailbox.timeouts.job
        silent = [rank for rank in self._workers if self._mailbox.silence(rank) > limit]
        if not self._is_small and 2 * len(silent) > self._size:
            self._mailbox.give_up(f"{self._mailbox.describe(silent)} did not answer for {limit:.0f} s")

    def _usable(self, batch: _Batch) -> dict[int, _Worker]:
        """Return the workers that answer, and are not held up by an overdue task or by one of another batch."""
        return {
            rank: worker
            for rank, worker in self._workers.items()
            if not (worker.is_lost or worker.is_overdue) and (not worker.held or worker.held[0][0] is batch)
        }

    def _next_task(self, batch: _Batch) -> int | None:
        while batch.waiting:
            if (index := batch.waiting.popleft()) in batch.unfinished:
                return index
        return None

    def _give(self, rank: int, worker: _Worker, batch: _Batch, index: int, order: Task | int) -> None:
        if not worker.held:
            worker.busy_since = self._mailbox.now
        worker.held.append((batch, index))
        self._mailbox.send(Tag.RUN, [rank], order)

    def _hand_out(self, batch: _Batch) -> None:
        """Fill the workers' queues evenly. They get shorter towards the end, so that all ranks finish together."""
        usable = self._usable(batch) if batch.waiting else {}
        newcomers = usable.keys() - batch.informed if self._is_small else set()
        if newcomers:  # they are idle now, so this is the time for large messages
            self._mailbox.send(Tag.DEFINE, sorted(newcomers), batch.tasks)
            batch.informed |= newcomers
        for depth in range(_MOST_TASKS_AHEAD):
            for rank in [rank for rank, worker in usable.items() if len(worker.held) == depth]:
                if len(batch.waiting) < depth * self._size or (index := self._next_task(batch)) is None:
                    break
                self._give(rank, usable[rank], batch, index, index if self._is_small else batch.tasks[index])
        if newcomers:
            self._mailbox.finish_sending(2 * self._mailbox.timeouts.tick, newcomers)

    def _collect(self) -> list[tuple[_Batch, int, Letter]]:
        """Return the outcomes that are here. A worker is free for more as soon as one has begun to arrive."""
        self._mailbox.exchange()
        while self._mailbox.inbox:
            letter = self._mailbox.inbox.popleft()
            worker = self._workers[letter.sender]
            if letter.tag == Tag.GOODBYE:
                worker.has_left = True
                continue
            batch, index = worker.held.popleft()
            self._arriving.append((letter, batch, index))
            if not (worker.is_lost or worker.is_overdue):
                batch.longest = max(batch.longest or 0.0, self._mailbox.now - worker.busy_since)
            worker.busy_since = self._mailbox.now
            worker.is_overdue = False
        arriving, self._arriving = self._arriving, []
        arrived = []
        for letter, batch, index in arriving:
            if letter.is_whole:
                arrived.append((batch, index, letter))
            else:
                self._arriving.append((letter, batch, index))
        return arrived

    def _owed_by(self, rank: int, batch: _Batch) -> list[int]:
        """Return the unfinished tasks that a worker holds, or has not sent the whole outcome of."""
        in_transfer = [(owner, index) for letter, owner, index in self._arriving if letter.sender == rank]
        owed = [*in_transfer, *self._workers[rank].held]
        return [index for owner, index in owed if owner is batch and index in batch.unfinished]

    def _review(self, batch: _Batch) -> None:
        """Put the tasks of lost and overdue workers back at the head of the queue."""
        now, takeover = self._mailbox.now, self._mailbox.timeouts.takeover
        if now - self._reviewed_at < self._mailbox.timeouts.tick:
            return
        self._reviewed_at = now
        newly_lost = []
        for rank, worker in self._workers.items():
            was_lost, worker.is_lost = worker.is_lost, self._mailbox.is_lost(rank)
            if worker.is_lost and not was_lost:
                newly_lost.append(rank)
                batch.waiting.extendleft(self._owed_by(rank, batch))
            elif worker.held and batch.longest is not None and not (worker.is_lost or worker.is_overdue):
                worker.is_overdue = now - worker.busy_since > max(takeover, _OVERDUE * batch.longest)
                if worker.is_overdue:
                    copies = set(self._owed_by(rank, batch)) - batch.copied
                    batch.copied |= copies
                    batch.waiting.extendleft(copies)
        if newly_lost:
            lost = self._mailbox.describe(newly_lost)
            complain(f"hpclss: {lost} did not answer for {takeover:.0f} s; the other ranks take over")

    def _is_over(self, batch: _Batch) -> bool:
        if not batch.is_stopping:
            return not batch.unfinished
        return not any(self._owed_by(rank, batch) for rank, worker in self._workers.items() if not worker.is_lost)

    def _step(self, batch: _Batch) -> list[tuple[int, Outcome]]:
        """Return the outcomes that have come, or else run a task here if one is due."""
        outcomes = []
        for owner, index, letter in self._collect():
            if owner is batch and index in batch.unfinished:
                batch.unfinished.remove(index)
                if isinstance(outcome := letter.contents(), TaskFailure):
                    raise outcome
                outcomes.append((index, outcome))
                batch.is_stopping |= isinstance(outcome, StopRequested)
        self._review(batch)
        if batch.is_stopping:
            return outcomes
        if not (stops := is_stop_requested()):
            self._hand_out(batch)
        if outcomes or not batch.waiting:
            return outcomes
        has_share = (self._is_small or len(batch.tasks) == self._size) and not batch.tasks[0].suits_workers
        computes_too = stops or has_share or not self._usable(batch)
        if computes_too and (own := self._next_task(batch)) is not None:
            started = time.monotonic()
            outcomes.append((own, execute(batch.tasks[own])))
            batch.longest = max(batch.longest or 0.0, time.monotonic() - started)
            batch.unfinished.remove(own)
            batch.is_stopping = isinstance(outcomes[0][1], StopRequested)
        return outcomes

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        if len(tasks) <= 1:
            yield from enumerate(map(execute, tasks))
            return
        batch = _Batch(tasks, deque(range(len(tasks))), set(range(len(tasks))))
        try:
            self._collect()
            self._hand_out(batch)
            idle_since = time.monotonic()
            while not self._is_over(batch):
                if outcomes := self._step(batch):
                    yield from outcomes
                    idle_since = time.monotonic()
                else:
                    pause(idle_since)
        finally:
            behind = [rank for rank, worker in self._workers.items() if any(of is batch for of, _ in worker.held)]
            self._mailbox.send(Tag.FORGET, behind)

    def finish(self, ending: Any) -> list[int]:
        """Release the workers with `ending`, and return the ranks of those that do not answer."""
        self._mailbox.send(Tag.FINISH, self._workers, ending)
        start = time.monotonic()
        while True:
            self._collect()
            remaining = [rank for rank, worker in self._workers.items() if not worker.has_left]
            in_transfer = [letter.sender for letter, _, _ in self._arriving]
            if all(map(self._mailbox.is_lost, remaining + in_transfer)) and not self._mailbox.is_sending():
                return sorted({*remaining, *in_transfer})
            pause(start)
