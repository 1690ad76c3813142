"""Threads within one process. Work is split so that no sum's order depends on their number."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import TypeVar

import ducc0

from hpclss.errors import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")


def thread_count(threads: int | None) -> int:
    """Return `threads`, or for None the number of cores that this process may run on."""
    if threads is None:
        return int(ducc0.misc.available_hardware_threads())
    if threads < 1:
        raise InputError(f"threads must be 1 or more; got {threads}")
    return threads


def thread_map(function: Callable[[Task], Result], tasks: Iterable[Task], threads: int) -> list[Result]:
    """Return `function` of each task, in the order of the tasks."""
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, tasks))


def split(length: int, parts: int) -> list[range]:
    """Cut `range(length)` into at most `parts` consecutive, nearly equal ranges."""
    cuts = [length * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts) if stop > start]
