"""The ranks of this job, and how they share values and failures. One rank is a valid size."""

import errno
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI

from hpclss.errors import InputError

T = TypeVar("T")

WORLD = MPI.COMM_WORLD
RANK = WORLD.Get_rank()
SIZE = WORLD.Get_size()
IS_ROOT = RANK == 0
_ENDING = WORLD.Dup()  # so that a rank that ends alone cannot match the others' barriers
SECONDS_TO_END = 10
SECONDS_TO_FORWARD = 0.1  # a launcher drops the output that it has not forwarded when the job ends
_LONGEST_PAUSE, _PAUSE_IN_TRANSFER = 0.005, 1e-4  # seconds
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# How many tasks each launcher started, most direct first: mpirun inside an allocation sees Slurm's variables too.
_TASK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def _wait(request: MPI.Request, longest_pause: float, meanwhile: Callable[[], object] = lambda: None) -> None:
    """Sleep until `request` is done. MPI's own waits spin, which takes the core from a rank that shares it."""
    start = time.monotonic()
    while not request.Test():
        meanwhile()
        time.sleep(min((time.monotonic() - start) / 8, longest_pause))


def wait_for_all(meanwhile: Callable[[], object] = lambda: None) -> None:
    """A barrier."""
    _wait(WORLD.Ibarrier(), _LONGEST_PAUSE, meanwhile)


def _sizes(message: bytes) -> Any:
    """The length of every rank's message, once all have arrived here."""
    sizes = np.full(SIZE, len(message), np.int64)
    _wait(WORLD.Iallgather(MPI.IN_PLACE, sizes), _LONGEST_PAUSE)
    return sizes


def from_all(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    message = pickle.dumps(value)
    sizes = _sizes(message)
    messages = np.empty(sizes.sum(), np.uint8)
    _wait(WORLD.Iallgatherv([message, MPI.BYTE], [messages, sizes.tolist(), MPI.BYTE]), _PAUSE_IN_TRANSFER)
    return [pickle.loads(part.data) for part in np.split(messages, np.cumsum(sizes)[:-1])]


def _outcome(function: Callable[[], T]) -> T | InputError:
    """The result or the InputError, to be shared. Any other exception ends a job of several ranks."""
    try:
        return function()
    except InputError as error:
        return error
    except Exception as error:
        if SIZE == 1:
            raise
        give_way_to_lower_ranks()
        abort(error)


def _result(outcome: T | InputError) -> T:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def on_root(function: Callable[[], T]) -> T:
    """Call `function` on rank 0 alone. Every rank gets its result, or raises its InputError."""
    message = pickle.dumps(_outcome(function)) if IS_ROOT else b""
    shared = bytearray(message.ljust(_sizes(message)[0]))
    _wait(WORLD.Ibcast(shared), _PAUSE_IN_TRANSFER)
    return _result(pickle.loads(shared))


def on_each(function: Callable[[], T]) -> list[T]:
    """Call `function` on every rank. Every rank gets all results, or raises the first InputError."""
    return [_result(outcome) for outcome in from_all(_outcome(function))]


def give_way_to_lower_ranks() -> None:
    """Wait a moment, so that when all ranks are about to end the job for one reason, only one says so."""
    time.sleep(min(RANK, 2))


def abort(error: BaseException) -> NoReturn:
    """Print one traceback and end every rank, so that none waits for this one."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        cause = f"cannot write {error.filename or 'the output'}: {error.strerror}"
        message = f"hpclss: {cause}. Finished work is kept; make room, and the same command continues"
    else:
        message = f"hpclss failed on rank {RANK}:\n" + "".join(traceback.format_exception(error))
    with suppress(OSError):  # the log may be on the full disk too
        print(message, file=sys.stderr, flush=True)
        sys.stdout.flush()
    if SIZE > 1:
        time.sleep(SECONDS_TO_FORWARD)
        WORLD.Abort(1)
    os._exit(1)


def end_together(message: str, status: int) -> NoReturn:
    """Print `message` once and exit with `status`. If the others do not end too, abort them after a while."""
    request, deadline = _ENDING.Ibarrier(), time.monotonic() + SECONDS_TO_END
    while not (together := request.Test()) and time.monotonic() < deadline:
        time.sleep(_LONGEST_PAUSE)
    if IS_ROOT or not together:
        print(message, file=sys.stderr, flush=True)
    if not together:
        time.sleep(SECONDS_TO_FORWARD)
        WORLD.Abort(status)
    sys.exit(status)


def check_launcher() -> None:
    """Refuse a launch that started several separate one-rank worlds in place of one job."""
    variable = next((name for name in _TASK_COUNTS if name in os.environ), None)
    if variable and int(os.environ[variable]) != SIZE:
        raise InputError(
            f"the launcher started {os.environ[variable]} tasks ({variable}), but MPI sees {SIZE}. Use `srun "
            "--mpi=pmi2` (MPICH) or `srun --mpi=pmix` (Open MPI), or the mpirun of the MPI that mpi4py was built with"
        )


@cache
def cores_per_rank() -> int:
    """This rank's share of the cores that it may run on. Collective on first call."""
    mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    host = MPI.Get_processor_name()
    sharing = sum(other == host and bool(cores & mine) for other, cores in from_all((host, mine)))
    limits = (os.environ.get(name, "").split(",")[0].strip() for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"))
    return max(1, min([len(mine) // sharing, *(int(limit) for limit in limits if limit.isdecimal())]))
