"""The finished results in an output folder, and whether they are current. Nothing here needs the model."""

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
from hpclss.formats.files import file_stamp, matching_files, reading
from hpclss.store.files import write_atomically
from hpclss.store.keys import file_hash, key_of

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


def write_json(path: Path, contents: Record) -> None:
    write_atomically(path, json.dumps(contents | {"format_version": FORMAT_VERSION}, indent=1).encode())


def input_hash(path: Path) -> str:
    """The hash of an input file, or an InputError that names it."""
    with reading(path):
        return file_hash(path)


def _by_contents(settings: Any, key: str = "") -> Any:
    """Settings with each file's hash in place of its path, so that moving it changes nothing. A suite's many `files`
    are known by their stamps."""
    if isinstance(settings, dict):
        return {name: _by_contents(value, name) for name, value in settings.items()}
    if isinstance(settings, Path):
        return [file_stamp(path) for path in matching_files(settings)] if key == "files" else input_hash(settings)
    return settings


def analysis_key(analysis: Analysis) -> str:
    """Everything that the posterior depends on: the settings, and the files that they name."""
    return key_of(_by_contents(analysis.model_dump(exclude={"output"})))


def current_summary(analysis: Analysis, key: str | None = None) -> Record | None:
    """The summary in the output folder, if it has the analysis's `key` and its posterior is intact."""
    try:
        summary = read_summary(analysis.output)
        expected = key or analysis_key(analysis), file_hash(analysis.output / POSTERIOR)
        return summary if (summary["key"], summary["posterior_sha256"]) == expected else None
    except (OSError, ValueError, KeyError, TypeError):  # of a missing input, the checks will say more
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
    for path in [*stale, *(plot for kind in (".pdf", ".png") if (plot := calibration.with_suffix(kind)).exists())]:
        path.rename(folder / path.name)
    return folder


def read_summary(output: Path) -> Record:
    """The summary of a finished run, whatever its settings were."""
    try:
        summary = json.loads((output / SUMMARY).read_bytes())
        return summary | {"parameters": dict(summary["parameters"])}
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{output}: holds no readable {SUMMARY}; is it the output of a finished run?") from None
