"""Tasks on the ranks of an MPI job. Rank 0 drives, and the others only execute what it sends them.

In a small job rank 0 computes too. It cannot answer meanwhile, since CLASS holds the GIL, so each worker is handed its
next tasks in advance. `mpi4py.futures` cannot do that: it keeps one task a worker, and feeds them from a Python thread.
"""

import errno
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any, TypeVar

from mpi4py import MPI

from hpclss.errors import InputError, StopRequested
from hpclss.runner.tasks import Executor, Outcome, Task, execute
from hpclss.runner.threads import limited_threads, own_cores, thread_count

T = TypeVar("T")

SMALL_JOB = 16  # ranks, up to which rank 0 computes too
_MOST_TASKS_AHEAD = 3  # that a worker holds, with the one that it is running
_LONGEST_PAUSE = 0.005  # seconds
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBES = 3  # a probe makes MPI look at the network, and may report what it finds only at the next

# The tags of messages to a worker, and of its one kind of answer.
_PRELOAD, _DEFINE, _RUN, _FINISH, _OUTCOME = range(5)


class TaskFailure(Exception):
    """An unexpected exception on another rank. The message says what it was."""


def world() -> MPI.Comm:
    """Return the communicator of all ranks. Importing this module has started MPI."""
    return MPI.COMM_WORLD


def _pause(waiting_since: float) -> None:
    """Sleep for a fraction of the wait so far. MPI's own waits spin, and starve a rank on the same core."""
    time.sleep(min((time.monotonic() - waiting_since) / 8, _LONGEST_PAUSE))


class _Mailbox:
    """Sends and receives without blocking. A large message moves only while both its ends are inside MPI."""

    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = comm
        self._sending: list[MPI.Request] = []

    def send(self, message: Any, rank: int, tag: int) -> None:
        self._sending.append(self.comm.isend(message, rank, tag))

    def all_sent(self) -> bool:
        self._sending = [request for request in self._sending if not request.Test()]
        return not self._sending

    def finish_sending(self) -> None:
        start = time.monotonic()
        while not self.all_sent():
            _pause(start)

    def probe(self) -> tuple[int, int, MPI.Message] | None:
        """Return the sender, tag and handle of the next message that has begun to arrive."""
        self.all_sent()
        status = MPI.Status()
        for _ in range(_PROBES):
            if (message := self.comm.improbe(status=status)) is not None:
                return status.Get_source(), status.Get_tag(), message
        return None


class _Dispatcher:
    """Rank 0's side of the job. See `Executor`."""

    def __init__(self, comm: MPI.Comm, hosts: Sequence[str], threads: int) -> None:
        self._mailbox = _Mailbox(comm)
        self._size = comm.Get_size()
        self._is_small = self._size <= SMALL_JOB
        self.hosts = hosts if self._is_small else hosts[1:]
        self.threads = threads
        self._held: dict[int, deque[int]] = {rank: deque() for rank in range(1, self._size)}  # indices of tasks
        self._arriving: dict[int, MPI.Request] = {}  # outcomes on their way, by index

    def _tell_all(self, message: Any, tag: int) -> None:
        for rank in self._held:
            self._mailbox.send(message, rank, tag)

    def preload(self, module: str) -> None:
        self._tell_all(module, _PRELOAD)

    def _hand_out(self, tasks: Sequence[Task], waiting: deque[int]) -> None:
        """Fill the workers' queues evenly. They get shorter towards the end, so that all ranks finish together."""
        for depth in range(_MOST_TASKS_AHEAD):
            for rank, held in self._held.items():
                if len(waiting) < max(1, depth * self._size):
                    return
                if len(held) == depth:
                    index = waiting.popleft()
                    held.append(index)
                    self._mailbox.send(index if self._is_small else tasks[index], rank, _RUN)

    def _arrived(self) -> Iterator[tuple[int, Outcome | TaskFailure]]:
        """Yield the outcomes that are here. A worker is free for more as soon as one has begun to arrive."""
        while envelope := self._mailbox.probe():
            rank, _, message = envelope
            self._arriving[self._held[rank].popleft()] = message.irecv()
        for index, request in list(self._arriving.items()):
            is_here, outcome = request.test()
            if is_here:
                del self._arriving[index]
                yield index, outcome  # type: ignore[misc]

    def _is_busy(self) -> bool:
        return bool(self._arriving) or any(self._held.values())

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Outcome]]:
        if len(tasks) <= 1:
            yield from enumerate(map(execute, tasks))
            return
        if self._is_small:  # the workers are idle now, so this is the time for large messages
            self._tell_all(tasks, _DEFINE)
        computes_too = self._is_small or len(tasks) == self._size
        waiting = deque(range(len(tasks)))
        self._hand_out(tasks, waiting)
        self._mailbox.finish_sending()

        idle_since = time.monotonic()
        while waiting or self._is_busy():
            outcomes = list(self._arrived())
            if any(isinstance(outcome, StopRequested | TaskFailure) for _, outcome in outcomes):
                waiting.clear()
            self._hand_out(tasks, waiting)
            if computes_too and waiting and not outcomes:
                index = waiting.popleft()
                outcomes.append((index, execute(tasks[index])))
            for index, outcome in outcomes:
                if isinstance(outcome, TaskFailure):
                    raise outcome
                if isinstance(outcome, StopRequested):
                    waiting.clear()
                idle_since = time.monotonic()
                yield index, outcome
            if not outcomes:
                _pause(idle_since)

    def finish(self, ending: Any) -> None:
        """Wait for any tasks that an exception left running, and then release the workers with `ending`."""
        start = time.monotonic()
        while self._is_busy():
            list(self._arrived())
            _pause(start)
        self._tell_all(ending, _FINISH)
        self._mailbox.finish_sending()


def _serve(comm: MPI.Comm) -> Any:
    """Do what rank 0 asks, in order, and return how it ended."""
    mailbox = _Mailbox(comm)
    tasks: Sequence[Task] = ()
    while True:
        idle_since = time.monotonic()
        while not (envelope := mailbox.probe()):
            _pause(idle_since)
        _, tag, message = envelope
        contents = message.recv()
        if tag == _FINISH:
            mailbox.finish_sending()
            return contents
        if tag == _PRELOAD:
            import_module(contents)
        elif tag == _DEFINE:
            tasks = contents
        else:
            outcome: Outcome | TaskFailure
            try:
                outcome = execute(contents if isinstance(contents, Task) else tasks[contents])
            except Exception as error:
                outcome = TaskFailure(describe_failure(error, comm.Get_rank()))
            mailbox.send(outcome, 0, _OUTCOME)


def describe_failure(error: BaseException, rank: int) -> str:
    """Return what to tell the user of an unexpected exception on `rank`: its traceback, unless a disk is full."""
    if isinstance(error, TaskFailure):
        return str(error)
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        cause = f"cannot write {error.filename or 'the output'}: {error.strerror}"
        return f"hpclss: {cause}. Finished work is kept; make room, and the same command continues"
    return f"hpclss failed on rank {rank}:\n" + "".join(traceback.format_exception(error))


def drive(comm: MPI.Comm, main: Callable[[Executor], T]) -> T:
    """Call `main` on rank 0, with the other ranks executing its tasks. Every rank of `comm` must call this.

    Every rank returns what `main` returns, or raises if it raises.
    """
    comm = comm.Dup()  # so that the caller's own messages cannot be mistaken for ours
    host, cores = MPI.Get_processor_name(), own_cores()
    places = comm.allgather((host, cores))
    threads = thread_count(sum(host == other and bool(cores & others) for other, others in places))
    try:
        with limited_threads(threads):
            if comm.Get_rank() > 0:
                value, error = _serve(comm)
                if error:
                    raise error
                return value
            dispatcher = _Dispatcher(comm, [host for host, _ in places], threads)
            try:
                value = main(dispatcher)
            except BaseException as error:
                expected = isinstance(error, InputError | StopRequested)
                dispatcher.finish((None, error if expected else TaskFailure(describe_failure(error, 0))))
                raise
            dispatcher.finish((value, None))
            return value
    finally:
        comm.Free()
