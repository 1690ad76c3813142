"""Keeping the cores busy during the serial steps of work that is otherwise threaded."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hpclss.measure.threads import thread_map

T = TypeVar("T")


def overlapped(jobs: Sequence[Callable[[], T]], threads: int) -> list[T]:
    """The results of `jobs`, which have threads of their own. Given several `threads`, two run at a time."""
    return thread_map(lambda job: job(), jobs, min(threads, 2))
