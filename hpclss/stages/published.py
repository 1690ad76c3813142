"""The finished results in an output folder: whether they are current."""

import json
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.store.keys import file_hash

FORMAT_VERSION = 1
POSTERIOR, SUMMARY, THEORY_ERROR = "posterior.h5", "summary.json", "theory_error.json"
REPORT, CHAINS = "report", "chains"  # folders


def _paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel | dict):
        for item in dict(value).values():
            yield from _paths(item)


def input_files(analysis: Analysis) -> list[Path]:
    """The files that the analysis names, apart from those of suites."""
    sections = analysis.tracers, analysis.external, analysis.theory_error
    return list(dict.fromkeys(path for section in sections for path in _paths(section)))


def current_summary(output: Path, key: str) -> Record | None:
    """The summary in `output`, if it is of the analysis that `key` identifies and its posterior is intact."""
    try:
        summary = json.loads((output / SUMMARY).read_bytes())
        return (
            summary if (summary["key"], summary["posterior_sha256"]) == (key, file_hash(output / POSTERIOR)) else None
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def set_aside(analysis: Analysis) -> Path | None:
    """Move results that no longer match the settings to a numbered folder, and return it."""
    output = analysis.output
    stale = [path for name in (REPORT, CHAINS, SUMMARY, POSTERIOR) if (path := output / name).exists()]
    if not stale:
        return None
    folder = next(path for number in count(1) if not (path := output / "previous" / str(number)).exists())
    folder.mkdir(parents=True)
    if (calibration := output / THEORY_ERROR).exists():  # it stays only while it is an input
        (shutil.copy if calibration.resolve() in map(Path.resolve, input_files(analysis)) else shutil.move)(
            calibration, folder
        )
    for path in stale:
        path.rename(folder / path.name)
    return folder


def read_summary(output: Path) -> Record:
    """The summary of a finished run, whatever its settings were."""
    try:
        return json.loads((output / SUMMARY).read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{output}: holds no readable {SUMMARY}; is it the output of a finished run?") from None
