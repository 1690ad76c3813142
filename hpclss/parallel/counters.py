"""Integers on rank 0 that any rank can add to atomically, while rank 0 is busy with tasks of its own."""

import atexit
import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI

from hpclss.parallel.world import IS_ROOT, SIZE, WORLD, wait_for_all

_MICROSECONDS_BETWEEN_POLLS = 200
_UNUSED_TAG = 32767
_COUNTERS = 2


@cache
def open_counters() -> tuple[MPI.Win, bool]:
    """The window, kept for all farms as making it is slow, and whether it spans nodes. Collective on first call."""
    wait_for_all()  # the calls below spin
    node = WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    spans_nodes = node.Get_size() < SIZE
    node.Free()
    window = MPI.Win.Allocate(8 * _COUNTERS * IS_ROOT, disp_unit=8, comm=WORLD)
    window.Lock_all(MPI.MODE_NOCHECK)  # held throughout, because taking it needs an answer from rank 0
    return window, spans_nodes


def close_counters() -> None:
    """Free the window, if there is one, as MPI wants before it ends. Collective."""
    if open_counters.cache_info().currsize:
        window, _ = open_counters()
        wait_for_all()
        window.Unlock_all()
        window.Free()
        open_counters.cache_clear()


if SIZE == 1:  # with more, a rank that failed alone would wait for the others
    atexit.register(close_counters)


@cache
def _polling_loop() -> Callable[[Any], None]:
    """A loop that enters MPI until its argument's first element is 0. It is compiled, as CLASS holds the GIL."""
    from numba import njit

    library = ctypes.CDLL(MPI.__file__)  # finds the symbols of whichever MPI mpi4py uses
    probe, sleep, world = library.MPI_Iprobe, ctypes.CDLL(None).usleep, WORLD.handle
    probe.argtypes, sleep.argtypes = [ctypes.c_int] * 2 + [ctypes.c_size_t] * 3, [ctypes.c_int]
    results = np.zeros(32, np.int64)

    @njit("void(int64[::1], uintp)", nogil=True)
    def poll(running: Any, address: int) -> None:
        while running[0]:
            probe(0, _UNUSED_TAG, world, address, address + 8)
            sleep(_MICROSECONDS_BETWEEN_POLLS)

    return lambda running: poll(running, results.ctypes.data)


@contextmanager
def _answering() -> Iterator[None]:
    """Without atomics in the network, other nodes are answered only while rank 0 is in MPI, so a thread calls it."""
    running = np.ones(1, np.int64)
    thread = threading.Thread(target=_polling_loop(), args=(running,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        running[0] = 0
        thread.join()


@contextmanager
def shared_counters() -> Iterator[Callable[[int, int], int]]:
    """Yield `add(counter, amount)`, which returns the value before. Counters 0 and 1 start at 0. Collective."""
    window, spans_nodes = open_counters()
    if IS_ROOT:
        window.Put(np.zeros(_COUNTERS, np.int64), 0)
        window.Flush(0)

    def add(counter: int, amount: int) -> int:
        increment, before = np.array([amount], np.int64), np.zeros(1, np.int64)
        window.Fetch_and_op(increment, before, 0, counter)
        window.Flush(0)
        return int(before[0])

    with _answering() if IS_ROOT and spans_nodes and MPI.Query_thread() == MPI.THREAD_MULTIPLE else nullcontext():
        wait_for_all()
        yield add
