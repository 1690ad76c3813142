"""Tasks on the ranks of an MPI job. Rank 0 drives, and the others only execute what it sends them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from mpi4py import MPI

from hpclss.errors import InputError, StopRequested
from hpclss.runner.dispatcher import Dispatcher
from hpclss.runner.mailbox import BrokenJob, Mailbox
from hpclss.runner.memory import memory_limits
from hpclss.runner.progress import complain
from hpclss.runner.tasks import Executor, TaskFailure, describe_failure
from hpclss.runner.threads import limited_threads, own_cores, thread_count
from hpclss.runner.timeouts import timeouts
from hpclss.runner.worker import serve

T = TypeVar("T")


@dataclass(frozen=True)
class Exits:
    """How a job that owns its processes ends them where `drive` cannot return. Any thread may call these.

    Attributes:
        together: With `main`'s value, on a worker that is still in an unwanted task while the others end as usual.
        without_others: With `main`'s value, on rank 0, when some workers will never answer.
        broken: With the reason why the work cannot be finished.
    """

    together: Callable[[Any], NoReturn]
    without_others: Callable[[Any], NoReturn]
    broken: Callable[[str], NoReturn]


def world() -> MPI.Comm:
    """Return the communicator of all ranks. Importing this module has started MPI."""
    return MPI.COMM_WORLD


def finalize() -> None:
    """End MPI, for a process that will not reach Python's own exit."""
    MPI.Finalize()


def _lead(mailbox: Mailbox, dispatcher: Dispatcher, main: Callable[[Executor], T], exits: Exits | None) -> T:
    with mailbox.watched(dispatcher.check_workers):
        try:
            value = main(dispatcher)
        except BrokenJob:
            raise
        except BaseException as error:
            expected = isinstance(error, InputError | StopRequested)
            dispatcher.finish((None, error if expected else TaskFailure(describe_failure(error, 0))))
            raise
        if missing := dispatcher.finish((value, None)):
            complain(f"hpclss: ending without {mailbox.describe(missing)}, which did not answer")
            if exits:
                exits.without_others(value)
    return value


def _follow(mailbox: Mailbox, rank: int, exits: Exits | None) -> Any:
    value, error = serve(mailbox, rank, (lambda ending: exits.together(ending[0])) if exits else None)
    if error:
        raise error
    return value


def drive(
    comm: MPI.Comm,
    main: Callable[[Executor], T],
    exits: Exits | None = None,
    on_meeting: Callable[[], object] = lambda: None,
) -> T:
    """Call `main` on rank 0, with the other ranks executing its tasks. Every rank of `comm` must call this.

    Every rank returns what `main` returns, or raises if it raises. Without `exits`, a rank that cannot go on because
    others are lost raises StopRequested. Each calls `on_meeting` once nothing can block it any more.
    """
    comm = comm.Dup()  # so that the caller's own messages cannot be mistaken for ours
    rank, host, cores = comm.Get_rank(), MPI.Get_processor_name(), own_cores()
    places = comm.allgather((host, cores, MPI.Query_thread() >= MPI.THREAD_SERIALIZED))
    limits = comm.gather(memory_limits())
    agreed_timeouts = comm.bcast(timeouts())  # a launcher need not pass the environment to other hosts
    on_meeting()

    hosts = [name for name, _, _ in places]
    threads = thread_count(sum(host == name and bool(cores & others) for name, others, _ in places))
    peers = {0: hosts[0]} if rank else dict(enumerate(hosts[1:], 1))
    is_watched = all(allows_threads for _, _, allows_threads in places)
    mailbox = Mailbox(comm, peers, agreed_timeouts, is_watched, exits.broken if exits else None)
    try:
        with limited_threads(threads):
            if limits is None:
                return _follow(mailbox, rank, exits)
            return _lead(mailbox, Dispatcher(mailbox, hosts, limits, threads), main, exits)
    finally:
        comm.Free()
