"""The memory that a process may still take: what its host, its control groups and its own limits leave."""

import os
import platform
import resource
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from hpclss.errors import InputError

_MEMBERSHIP = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")
# For cgroups 2 and 1, by the controller that /proc names: the limit's file, the use's, and a prefix in memory.stat.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_OWN_LIMITS = {"ulimit -v": (resource.RLIMIT_AS, "vms"), "ulimit -d": (resource.RLIMIT_DATA, "data")}


@dataclass(frozen=True)
class MemoryLimit:
    """One bound on memory.

    Attributes:
        name: What messages call it.
        free: The bytes that it leaves.
        pool: Is the same for all the processes that draw on those bytes.
    """

    name: str
    free: float
    pool: tuple[object, ...]


@cache
def _limited_groups() -> list[tuple[Path, str, int]]:
    """Return the folder, version and limit of each control group, at or above this process's, that has a limit."""
    groups = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers not in _FILES:
            continue
        own = Path(name.lstrip("/"))
        for folder in (_CONTROL_GROUPS / controllers / group for group in (own, *own.parents)):
            with suppress(OSError, ValueError):  # the group is not visible, or its limit is "max"
                if (limit := int((folder / _FILES[controllers][0]).read_text())) < psutil.virtual_memory().total:
                    groups.append((folder, controllers, limit))
    return groups


def _group_limits(host: str) -> Iterator[MemoryLimit]:
    for folder, controllers, limit in _limited_groups():
        _, use_file, prefix = _FILES[controllers]
        with suppress(OSError):
            statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            cached_files = sum(int(statistics.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
            free = limit - int((folder / use_file).read_text()) + cached_files
            name = f"under the job's limit of {limit / 1e9:.3g} GB on {host} (its cgroup, as from Slurm's --mem)"
            yield MemoryLimit(name, max(free, 0), (host, folder.stat().st_ino))


def memory_limits() -> list[MemoryLimit]:
    """Return every bound on this process's memory, as it stands now."""
    host = platform.node()
    limits = [MemoryLimit(f"on {host}", psutil.virtual_memory().available, (host,)), *_group_limits(host)]
    for name, (kind, use) in _OWN_LIMITS.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free = limit - getattr(psutil.Process().memory_info(), use, 0)
            limits.append(MemoryLimit(f"under {name} on {host}", max(free, 0), (host, os.getpid(), name)))
    return limits


def require_memory(
    needed: float, what: str, remedy: str, ranks: Sequence[Sequence[MemoryLimit]] = (), tasks: int = 1
) -> None:
    """Raise InputError unless `what`, which needs so many bytes, fits in memory.

    Args:
        remedy: What the user can do.
        ranks: The limits of each process that may run it. The default is this process alone.
        tasks: How many of them may run it at once.
    """
    limits = [limit for of_rank in ranks or [memory_limits()] for limit in of_rank]
    sharers = Counter(limit.pool for limit in limits)
    tightest = min(limits, key=lambda limit: limit.free / min(sharers[limit.pool], max(tasks, 1)))
    copies = min(sharers[tightest.pool], tasks)
    if copies * needed > tightest.free:
        subject = f"{what} on each of {copies} ranks" if copies > 1 else what
        raise InputError(
            f"{subject} is too large for memory: it needs {copies * needed / 1e9:.3g} GB, and "
            f"{tightest.free / 1e9:.3g} GB is available {tightest.name}; {remedy}"
        )
