"""One function of rows, called many times, with each call's rows split among the ranks."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from hpclss.core import Array, Record
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

RowFunction = Callable[[Array], Array]

_GROUP = 8  # rows that stay together, since a kernel that takes them at once may round them differently
_MOST_PARTS = 16  # beyond which the messages cost more than they save
_functions: dict[str, RowFunction] = {}  # that this process has been sent, by token


def _keep(token: str, function: RowFunction) -> None:
    _functions[token] = function


def _forget(token: str) -> None:
    del _functions[token]


def _part(token: str, rows: Array) -> Record:
    return {"values": _functions[token](rows)}


@contextmanager
def split_over_ranks(runner: Runner, function: RowFunction) -> Iterator[RowFunction]:
    """Yield a faster twin of `function`, whose value at a row may depend only on the rows of its group.

    The function may be large, so it is sent to each rank once, and the tasks hold only rows.
    """
    if runner.ranks == 1:
        yield function
        return
    token = uuid.uuid4().hex

    def in_parts(rows: Array) -> Array:
        size = _GROUP * -(-len(rows) // (_GROUP * min(runner.ranks, _MOST_PARTS)))
        parts = [rows[first : first + size] for first in range(0, len(rows), size)]
        tasks = [Task("", "a batch of likelihoods", partial(_part, token, part)) for part in parts]
        return np.concatenate([record["values"] for record in runner.map_uncached("rows", tasks, quiet=True)])

    _keep(token, function)
    runner.executor.tell_workers(partial(_keep, token, function))
    try:
        yield in_parts
    finally:
        _forget(token)
        runner.executor.tell_workers(partial(_forget, token))
