"""One job a folder. The system releases the lock when its holder dies, so a dead job never blocks the next."""

import errno
import fcntl
import time
from pathlib import Path
from typing import IO

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_ATTEMPTS, _SECONDS_BETWEEN_ATTEMPTS = 20, 0.1  # outlasts a look by `is_locked`, and a job that is being killed


def _is_free(file: IO[bytes], kind: int) -> bool:
    """Take the lock if nobody has it. A file system without locks, such as Lustre with noflock, is always free."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    return True


def take_lock(path: Path) -> IO[bytes] | None:
    """An open file that holds the lock until it is closed, or None if another process has it."""
    file = path.open("ab")
    for _ in range(_ATTEMPTS):
        if _is_free(file, fcntl.LOCK_EX):
            return file
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    file.close()
    return None


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock. It needs no right to write."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        return not _is_free(file, fcntl.LOCK_SH)
