"""How long this job may run."""

import os
import re
import subprocess
import time

from hpclss.errors import InputError
from hpclss.runner.progress import complain

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_FORMS = (
    r"(?P<m>\d+)(:(?P<s>\d+))?",
    r"(?P<h>\d+):(?P<m>\d+):(?P<s>\d+)",
    r"(?P<d>\d+)-(?P<h>\d+)(:(?P<m>\d+)(:(?P<s>\d+))?)?",
    "".join(rf"((?P<{unit}>\d+(\.\d+)?){unit})?" for unit in _SECONDS),
)
_LONGEST = 1e9  # seconds; timers overflow not far above


def _parse(text: str) -> float | None:
    if text and (match := next(filter(None, (re.fullmatch(form, text) for form in _FORMS)), None)):
        return min(_LONGEST, sum(_SECONDS[unit] * float(number or 0) for unit, number in match.groupdict().items()))
    return None


def given_seconds(time_limit: str) -> float:
    """A limit in one of Slurm's forms, in which a bare number is minutes, or with units as in 1h30m."""
    if not (seconds := _parse(time_limit)):
        raise InputError(
            f"--time-limit: expected a time above zero such as 90s, 1h30m, 45 (minutes), 12:00:00 or 2-00:00:00, "
            f"not {time_limit!r}"
        )
    return seconds


def _seconds_by_squeue() -> float | None:
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return None
    try:
        query = ["squeue", "--noheader", f"--jobs={job}", "--format=%A %L"]
        rows = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20).stdout.splitlines()
    except (OSError, subprocess.SubprocessError) as error:
        complain(f"hpclss: Slurm did not give the time left: {error}")
        return None
    # The number of an array's last task also selects all the others.
    return next((_parse(row.split()[-1]) for row in rows if row.startswith(f"{job} ")), None)


def slurm_seconds() -> float | None:
    """What is left of the Slurm job that this process runs in; None outside one, or if it is unlimited."""
    end = os.environ.get("SLURM_JOB_END_TIME", "")  # from Slurm 23.02
    if not end.isdecimal():
        return _seconds_by_squeue()
    if (seconds := min(_LONGEST, int(end) - time.time())) > 0:
        return seconds
    if extended := _seconds_by_squeue():  # the variable does not follow a change of the limit
        return extended
    complain(f"hpclss: SLURM_JOB_END_TIME passed {-seconds:.0f} s ago. Unset it, or give --time-limit, to run anyway")
    return seconds
