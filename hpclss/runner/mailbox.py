"""Messages that never block, and the signs of life that tell a slow rank from a dead one."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, NoReturn

from mpi4py import MPI

from hpclss.errors import StopRequested
from hpclss.runner.timeouts import Timeouts, repeating

LONGEST_PAUSE = 0.001  # seconds
_PAUSE_IN_TRANSFER = 0.02  # of the watching thread
_PROBES = 3  # a probe makes MPI look at the network, and may report what it finds only at the next
_MOST_HOSTS_NAMED = 8


class Tag(IntEnum):
    """The kinds of message."""

    ALIVE = auto()  # either way, when there is nothing else to say
    CALL = auto()  # to a worker: a function to call, with no answer
    DEFINE = auto()  # a list of tasks
    RUN = auto()  # a task, or its index in that list
    FORGET = auto()  # the tasks sent so far are no longer wanted
    FINISH = auto()  # how the job ended
    OUTCOME = auto()  # to rank 0: one for each RUN, in order
    GOODBYE = auto()  # the answer to FINISH


class BrokenJob(StopRequested):
    """MPI cannot go on, because ranks were lost. The message names their hosts."""


def pause(waiting_since: float, longest: float = LONGEST_PAUSE) -> None:
    """Sleep for a fraction of the wait so far. MPI's own waits spin, which takes the core from a rank sharing it."""
    time.sleep(min((time.monotonic() - waiting_since) / 8, longest))


@dataclass(eq=False)
class Letter:
    """A message that has begun to arrive. A large one moves only while both its ends are inside MPI."""

    sender: int
    tag: int
    buffer: bytearray
    is_whole: bool = False

    def contents(self) -> Any:
        """Return what was sent, once the letter is whole."""
        return pickle.loads(self.buffer)


class Mailbox:
    """One rank's messages to and from its peers, which are given with their `hosts`.

    Args:
        is_watched: Whether every rank may call MPI from a thread. If not, no rank is ever found silent.
        on_broken: Ends the process, from any thread, when MPI cannot go on. Without it, BrokenJob is raised.
    """

    def __init__(
        self,
        comm: MPI.Comm,
        hosts: Mapping[int, str],
        timeouts: Timeouts,
        is_watched: bool,
        on_broken: Callable[[str], NoReturn] | None,
    ) -> None:
        self.timeouts = timeouts
        self.ranks = comm.Get_size()
        self.inbox: deque[Letter] = deque()
        self._comm = comm
        self._hosts = hosts
        self._is_watched = is_watched
        self._on_broken = on_broken
        self._breakage: str | None = None
        self._lock = threading.RLock()
        self._sending: list[tuple[int, MPI.Request]] = []
        self._receiving: list[tuple[Letter, MPI.Request]] = []
        self._clock = 0.0
        self._clock_read_at = time.monotonic()
        self._heard_at = dict.fromkeys(hosts, 0.0)
        self._told_at = dict.fromkeys(hosts, 0.0)  # of the peers that still expect messages

    @property
    def now(self) -> float:
        """The seconds for which this rank has been listening. They do not pass while the whole job is suspended."""
        return self._clock

    def silence(self, peer: int) -> float:
        """Return the seconds since a message came from `peer`."""
        return self._clock - self._heard_at[peer] if self._is_watched else 0.0

    def is_lost(self, peer: int) -> bool:
        """Return whether `peer` has been silent for so long that nothing should wait for it."""
        return self.silence(peer) > self.timeouts.takeover

    def describe(self, peers: Collection[int]) -> str:
        """Name some ranks by their hosts."""
        hosts = list(dict.fromkeys(self._hosts[peer] for peer in sorted(peers)))
        ranks = f"rank {min(peers)}" if len(peers) == 1 else f"{len(peers)} ranks"
        others = f" and {len(hosts) - _MOST_HOSTS_NAMED} other hosts" if len(hosts) > _MOST_HOSTS_NAMED else ""
        return f"{ranks} on {', '.join(hosts[:_MOST_HOSTS_NAMED])}{others}"

    def give_up(self, reason: str) -> NoReturn:
        """End this rank's part in the job."""
        if self._on_broken:
            self._on_broken(reason)
        self._breakage = reason
        raise BrokenJob(reason)

    def _give_up_on_mpi(self, trouble: str) -> NoReturn:
        silent = [peer for peer in self._hosts if self.silence(peer) > 1.5 * self.timeouts.heartbeat]
        suspects = f"; nothing has come from {self.describe(silent)}" if silent else ""
        self.give_up(f"MPI {trouble} on {MPI.Get_processor_name()}{suspects}")

    @contextmanager
    def _inside_mpi(self) -> Iterator[None]:
        """Let one thread at a time call MPI. Each notices if the other never comes back from it."""
        if self._breakage:
            raise BrokenJob(self._breakage)
        ticks = 0
        while not self._lock.acquire(timeout=self.timeouts.tick):
            ticks += 1
            if ticks * self.timeouts.tick > self.timeouts.job:
                self._give_up_on_mpi(f"has been stuck for {self.timeouts.job:.0f} s")
        try:
            yield
        except MPI.Exception as error:
            self._give_up_on_mpi(f"failed ({MPI.Get_error_string(error.Get_error_class())})")
        finally:
            self._lock.release()

    def send(self, tag: Tag, peers: Collection[int], contents: Any = None) -> None:
        """Start to send `contents` to each of `peers`."""
        if not peers:
            return
        buffer = pickle.dumps(contents, pickle.HIGHEST_PROTOCOL)
        with self._inside_mpi():
            for peer in peers:
                if peer in self._told_at:
                    self._sending.append((peer, self._comm.Isend([buffer, MPI.BYTE], peer, tag)))
                    self._told_at[peer] = self._clock
                if tag in (Tag.FINISH, Tag.GOODBYE):  # MPI must end with no message on its way
                    self._told_at.pop(peer, None)

    def is_sending(self, peers: Collection[int] | None = None) -> bool:
        """Return whether a message has yet to leave for a peer that is not lost: any, or one of `peers`."""
        return any(not self.is_lost(peer) for peer, _ in self._sending if peers is None or peer in peers)

    def _next_message(self, status: MPI.Status) -> MPI.Message | None:
        probes = (self._comm.Improbe(status=status) for _ in range(_PROBES))
        return next((message for message in probes if message is not None), None)

    def exchange(self) -> None:
        """Move messages along, and add the new ones to the `inbox`."""
        with self._inside_mpi():
            moment = time.monotonic()
            self._clock += min(moment - self._clock_read_at, 2 * self.timeouts.tick)
            self._clock_read_at = moment
            status = MPI.Status()
            while (message := self._next_message(status)) is not None:
                letter = Letter(status.Get_source(), status.Get_tag(), bytearray(status.Get_count(MPI.BYTE)))
                self._receiving.append((letter, message.Irecv([letter.buffer, MPI.BYTE])))
                self._heard_at[letter.sender] = self._clock
                if letter.tag != Tag.ALIVE:
                    self.inbox.append(letter)
            for letter, request in self._receiving:
                letter.is_whole = request.Test()
            self._receiving = [(letter, request) for letter, request in self._receiving if not letter.is_whole]
            self._sending = [(peer, request) for peer, request in self._sending if not request.Test()]

    def finish_sending(self, seconds: float = float("inf"), peers: Collection[int] | None = None) -> None:
        """Wait, for so many `seconds` at most, until nothing `is_sending` to `peers`."""
        start = time.monotonic()
        self.exchange()
        while self.is_sending(peers) and time.monotonic() - start < seconds:
            pause(start)
            self.exchange()

    def watched(self, check: Callable[[], None]) -> AbstractContextManager[None]:
        """Keep listening and showing signs of life, in a thread that also calls `check`, however long a task takes.

        The main thread stays out of MPI during `check`.
        """

        def watch() -> None:
            with suppress(BrokenJob), self._inside_mpi():  # the main thread meets it at its next message
                self.exchange()
                due = [peer for peer, told in self._told_at.items() if self._clock - told >= self.timeouts.heartbeat]
                self.send(Tag.ALIVE, due)
                check()

        def seconds_asleep() -> float:
            in_transfer = self.is_sending() or any(not self.is_lost(letter.sender) for letter, _ in self._receiving)
            return min(_PAUSE_IN_TRANSFER, self.timeouts.tick) if in_transfer else self.timeouts.tick

        return repeating(watch, seconds_asleep) if self._is_watched and self._hosts else nullcontext()
