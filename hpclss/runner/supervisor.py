"""Watch a launcher from outside its job, so that the job ends, ends with the right status, and does not loop.

When a rank is lost, mpirun and srun report a kill whatever became of the work, and when a host is lost they may wait
for it. So rank 0 writes its own verdict in a journal, which it also keeps touching.
"""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from hpclss.errors import InputError
from hpclss.runner import journal
from hpclss.runner.job import FAILED, FINISHED, STOPPED
from hpclss.runner.progress import complain
from hpclss.runner.timeouts import timeouts

_MOST_FRUITLESS = 3  # launches in a row that store nothing
_MOST_OUT_OF_TIME = 2  # the first may have spent its time compiling
_SIGNALLED = 128  # added to a signal's number in a status
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


def _has_ended(launcher: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        launcher.wait(seconds)
    return launcher.returncode is not None


def _end(launcher: subprocess.Popen[bytes]) -> None:
    """Make the launcher end its ranks, and kill it if it then waits for a host that is gone."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(launcher.pid, number)
        if _has_ended(launcher, 3 * timeouts().tick):
            return


def _watch(launcher: subprocess.Popen[bytes], path: Path) -> None:
    """Wait for the launcher, and end it soon after rank 0's verdict or after its long silence."""
    touched_at, silence = None, 0.0
    while not _has_ended(launcher, timeouts().tick):
        facts = journal.read_attempts(path)[-1]
        if "status" in facts:
            if not _has_ended(launcher, max(timeouts().heartbeat, 2)):
                _end(launcher)
            return
        if "host" not in facts:  # the ranks have not met yet
            continue
        with suppress(OSError):
            before, touched_at = touched_at, path.stat().st_mtime_ns
            silence = silence + timeouts().tick if touched_at == before else 0.0
        if silence > timeouts().job + timeouts().heartbeat:  # the workers notice first, if their word gets through
            complain(f"hpclss: rank 0 on {facts['host']} gave no sign of life for {silence:.0f} s")
            journal.append(path, status=STOPPED)


def _launch(words: Sequence[str], path: Path, interrupted: threading.Event) -> int:
    """Run the launcher once, and return the job's status."""
    journal.append(path, **{journal.NEW_ATTEMPT: time.time()})
    started = time.monotonic()
    try:
        environment = os.environ | {journal.VARIABLE: str(path)}
        launcher = subprocess.Popen(words, stdin=subprocess.DEVNULL, env=environment, process_group=0)
    except OSError as error:
        raise InputError(f"cannot start {words[0]}: {error.strerror}") from None

    def pass_on(*_: object) -> None:
        interrupted.set()
        launcher.send_signal(signal.SIGUSR1)  # Open MPI's mpirun answers any other with a kill

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    _watch(launcher, path)

    facts = journal.read_attempts(path)[-1]
    status = launcher.returncode if launcher.returncode is not None else -signal.SIGKILL
    if "status" in facts:
        return facts["status"]
    if status == STOPPED and "host" not in facts and time.monotonic() - started > timeouts().job:
        journal.append(path, unseen=True)  # rank 0 cannot reach the journal, so its progress is not known
    was_killed = not 0 <= status < _SIGNALLED or time.monotonic() - started > timeouts().start
    if status in (FINISHED, STOPPED) or not ("host" in facts or was_killed):
        return status
    complain(f"hpclss: {words[0]} ended with status {status} before the job was over: a rank or a host was lost")
    return STOPPED


def _why_futile(attempts: Sequence[dict[str, Any]]) -> str | None:
    """Return why another launch would be of no use, if the latest ones stored nothing."""

    def is_fruitless(facts: dict[str, Any]) -> bool:
        if "folder" in facts:
            return facts["state"] == journal.stored_state(Path(facts["folder"]))
        return "unseen" not in facts

    fruitless = list(takewhile(is_fruitless, reversed(attempts)))
    if sum(facts.get("out_of_time", False) for facts in fruitless) >= _MOST_OUT_OF_TIME:
        cause = "the time limit came before any task was finished. Give the job more time"
    elif len(fruitless) >= _MOST_FRUITLESS:
        cause = "each was stopped or killed first, as the messages above show. A rank may have run out of memory"
    else:
        return None
    return f"the last {len(fruitless)} launches made no progress, so there will be no other: {cause}"


def supervise(words: Sequence[str], restart: bool) -> int:
    """Run a launcher's command line, and return the job's status. It is 75 only if another launch is of use.

    Args:
        restart: Whether to make those launches here. If not, the journal is kept for the requeued Slurm job.
    """
    timeouts()
    job = os.environ.get("SLURM_JOB_ID") if not restart else None
    folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
    path = folder / f".hpclss-{job or f'{os.uname().nodename}-{os.getpid()}'}.journal"
    interrupted = threading.Event()
    is_requeued = False
    if reason := journal.read_attempts(path)[-1].get("abandoned"):
        complain(f"hpclss: the last launch was requeued because {reason}")
    try:
        status = None
        while not (futility := _why_futile(journal.read_attempts(path))):
            if status == STOPPED and not restart:
                is_requeued = job is not None
                return status
            status = _launch(words, path, interrupted)
            if status != STOPPED or interrupted.is_set():
                return status
        complain(f"hpclss: error: {futility}")
        return FAILED
    finally:
        if not is_requeued:
            path.unlink(missing_ok=True)
