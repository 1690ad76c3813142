"""How many threads a task may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from threadpoolctl import threadpool_limits

_OPENMP = "OMP_NUM_THREADS"


def own_cores() -> set[int]:
    """Return the cores on which this process may run."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def thread_count(sharers: int = 1) -> int:
    """Return this process's share of its cores among so many `sharers`, capped by the user's and Slurm's limits."""
    limits = [os.environ.get(name, "").split(",")[0].strip() for name in (_OPENMP, "SLURM_CPUS_PER_TASK")]
    return max(1, min([len(own_cores()) // sharers, *(int(limit) for limit in limits if limit.isdecimal())]))


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Give CLASS `count` threads, where it would take every core, and BLAS one.

    Our matrices are small, and one BLAS thread gives the same bits on any number of ranks.
    """
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import_module("scipy.linalg")  # it has a BLAS of its own, which can be limited only once it is loaded
    before = os.environ.get(_OPENMP)
    os.environ[_OPENMP] = str(count)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        if before is None:
            del os.environ[_OPENMP]
        else:
            os.environ[_OPENMP] = before
