"""One job a folder, with no help from file locks, which clusters' file systems often lack or keep to one node.

A job claims a folder with an empty file, whose name says which process it is, and keeps touching that file. It holds
the folder if it then sees no other living claim. On the claimant's own host the process shows whether the claim lives.
From other hosts its age does, by the file server's clock.
"""

import hashlib
import os
import platform
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

import psutil

from hpclss.runner.progress import complain
from hpclss.runner.stopping import also_stopping_when
from hpclss.runner.timeouts import repeating, timeouts

_SUFFIX = ".claim"
_SECONDS_OF_ATTEMPTS = 2.0  # outlasts a job that is being killed
_LONGEST_PAUSE = 0.5  # seconds
_TICKS_BETWEEN_TOUCHES = 3
_BOOT = Path("/proc/sys/kernel/random/boot_id")


class FolderInUse(Exception):
    """Another job holds the folder. The message is that job's host."""


def _process_table() -> str:
    """Return a name for the processes that this one can see. Containers may share a host's name, and not these."""
    boot = _BOOT.read_text() if _BOOT.exists() else ""
    return hashlib.sha256(f"{platform.node()} {boot} {Path('/proc/self/ns/pid').resolve().name}".encode()).hexdigest()[
        :12
    ]


def _birth(process: psutil.Process) -> int:
    """Return when a process started, in seconds after the boot, which setting the clock does not change."""
    return round(process.create_time() - psutil.boot_time())


def _is_alive_here(claim: Path) -> bool | None:
    """Return whether the process that made a claim still runs, or None if it is on another host."""
    table, number, birth, _ = claim.name.split("_", 3)
    if table != _process_table():
        return None
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(number))
        return abs(_birth(process) - int(birth)) <= 1 and process.status() != psutil.STATUS_ZOMBIE
    return False


def _touched_at(claim: Path) -> float:
    with suppress(FileNotFoundError), claim.open("rb") as file:  # opening it makes NFS ask the server
        return os.fstat(file.fileno()).st_mtime
    return -float("inf")


def _claims(folder: Path) -> list[Path]:
    return list(folder.glob(f"*_*_*_*_*{_SUFFIX}"))


def _host_of(claim: Path) -> str:
    return claim.stem.split("_", 4)[4]


@cache
def _say_once(message: str) -> None:
    complain(message)


def _is_alive(claim: Path, own: Path) -> bool:
    """Return whether a claim lives. One from another host is watched until it is touched again, or is too old."""
    if (is_alive := _is_alive_here(claim)) is not None:
        return is_alive
    first_seen = _touched_at(claim)
    wait = timeouts().takeover - max(_touched_at(own) - first_seen, 0)
    if wait > timeouts().takeover / 2:
        _say_once(f"hpclss: waiting to see whether a job on {_host_of(claim)} still uses {claim.parent}")
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline and _touched_at(claim) == first_seen:
        time.sleep(timeouts().tick / 2)
    return _touched_at(claim) > first_seen


def _living_rival(own: Path) -> Path | None:
    """Return another claim that lives, deleting the dead ones on the way."""
    for claim in _claims(own.parent):
        if claim != own:
            if _is_alive(claim, own):
                return claim
            claim.unlink(missing_ok=True)
    return None


@contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """Make a claim, and keep it fresh. If another job takes it for dead and deletes it, this job stops."""
    process = psutil.Process()
    name = f"{_process_table()}_{process.pid}_{_birth(process)}_{uuid.uuid4().hex[:8]}_{platform.node()}"
    claim = folder.absolute() / f"{name}{_SUFFIX}"  # MultiNest changes the working directory
    is_displaced = False

    def renew() -> None:
        nonlocal is_displaced
        with suppress(OSError):  # a file server that is away for a moment
            try:
                os.utime(claim)
            except FileNotFoundError:
                if not is_displaced:
                    complain(f"hpclss: {folder} was deleted, or another job took it over while this one was silent")
                is_displaced = True

    claim.touch()
    try:
        with (
            repeating(renew, lambda: _TICKS_BETWEEN_TOUCHES * timeouts().tick),
            also_stopping_when(lambda: is_displaced),
        ):
            yield claim
    finally:
        claim.unlink(missing_ok=True)


@contextmanager
def leased(folder: Path) -> Iterator[None]:
    """Hold `folder` for this job alone.

    Raises:
        FolderInUse: If another job holds it.
    """
    deadline = time.monotonic() + _SECONDS_OF_ATTEMPTS
    for attempt in count(1):
        with _claimed(folder) as own:
            if (rival := _living_rival(own)) is None:
                yield
                return
        if attempt > 1 and time.monotonic() > deadline:
            raise FolderInUse(_host_of(rival))
        time.sleep(random.uniform(0, _LONGEST_PAUSE))  # two new jobs that saw each other must not meet again


def is_leased(folder: Path) -> bool:
    """Return at once whether a job seems to hold `folder`. It needs no right to write."""
    for claim in _claims(folder):
        is_alive = _is_alive_here(claim)
        if is_alive or (is_alive is None and time.time() - _touched_at(claim) < timeouts().takeover):
            return True
    return False
