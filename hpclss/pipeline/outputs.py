"""The finished results in an output folder, and whether they are current. Nothing here needs the model."""

import shutil
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hpclss.config.analysis import Analysis
from hpclss.errors import InputError
from hpclss.formats.files import matching_files, reading
from hpclss.pipeline.file_tasks import file_status
from hpclss.result import POSTERIOR, SUMMARY, THEORY_ERROR, Result, read_result
from hpclss.runner.keys import code_key, key_of
from hpclss.storage import file_hash

REPORT, CHAINS = "report", "chains"  # folders
_RESULTS = (REPORT, CHAINS, SUMMARY, POSTERIOR)
_PATTERN = "files"  # the key of a suite's many files


def output_of(analysis: Analysis) -> Path:
    """Return the output folder, for a command that needs one."""
    if analysis.output is None:
        raise InputError("output: this key is required, unless --output is given")
    return analysis.output


def _paths(value: Any, key: str = "") -> Iterator[Path]:
    if isinstance(value, Path):
        yield from matching_files(value) if key == _PATTERN else [value]
    elif isinstance(value, BaseModel | dict):
        for name, item in dict(value).items():
            yield from _paths(item, name)
    elif isinstance(value, tuple):
        for item in value:
            yield from _paths(item, key)


def input_files(analysis: Analysis, of_suites: bool = False) -> list[Path]:
    """Return the files that the analysis names, without those of its suites unless `of_suites`."""
    sections = {name: section for name, section in analysis if name != "output" and (of_suites or name != "suites")}
    return list(dict.fromkeys(_paths(sections)))


def input_hash(path: Path) -> str:
    """Return the SHA-256 of an input file, or raise an InputError that names it."""
    with reading(path):
        return file_hash(path)


def _without_paths(settings: Any, describe_pattern: Callable[[Path], object], key: str = "") -> Any:
    """Return settings with each file's hash in place of its path, so that moving it changes nothing."""
    if isinstance(settings, dict):
        return {name: _without_paths(value, describe_pattern, name) for name, value in settings.items()}
    if isinstance(settings, tuple):
        return [_without_paths(value, describe_pattern, key) for value in settings]
    if isinstance(settings, Path):
        return describe_pattern(settings) if key == _PATTERN else input_hash(settings)
    return settings


def status_key(settings: BaseModel) -> str:
    """Return a key of the code, `settings` and inputs that is quick to find: a suite's files enter by their status."""

    def statuses(pattern: Path) -> object:
        return [file_status(path) for path in matching_files(pattern)]

    return key_of(code_key("fit"), _without_paths(settings.model_dump(exclude={"output"}), statuses))


def contents_key(analysis: Analysis, suite_contents: str) -> str:
    """Return a key of all that the posterior depends on, given the hash of the contents of the suites' files."""
    settings = _without_paths(analysis.model_dump(exclude={"output"}), lambda _: None)
    return key_of(code_key("fit"), settings, suite_contents)


def stored_result(analysis: Analysis, field: str, key: str) -> Result | None:
    """Return the result in the output folder, if it is intact and its summary has this `key` as its `field`."""
    try:
        result = read_result(analysis.output) if analysis.output else None
    except InputError:
        return None
    return result if result and result.summary.get(field) == key else None


def current_result(analysis: Analysis) -> Result | None:
    """Return the result in the output folder, if it can be seen to be current without reading any suite."""
    if not analysis.output or not (analysis.output / SUMMARY).exists():
        return None
    try:
        return stored_result(analysis, "key", status_key(analysis))
    except InputError:  # of a missing input, the checks will say more
        return None


def check_output_spares_inputs(analysis: Analysis) -> None:
    """Refuse an output folder in which an input lies where results are written."""
    if not analysis.output:
        return
    reserved = {path.resolve(): name for name in _RESULTS if (path := analysis.output / name).exists()}
    for path in input_files(analysis, of_suites=True) if reserved else ():
        if clash := reserved.keys() & {path.resolve(), *path.resolve().parents}:
            raise InputError(f"output: the input {path} lies where {reserved[clash.pop()]} is written; choose another")


def new_previous_folder(output: Path) -> Path:
    """Make the next numbered folder for stale results, and return it."""
    folder = next(path for number in count(1) if not (path := output / "previous" / str(number)).exists())
    folder.mkdir(parents=True)
    return folder


def set_aside(analysis: Analysis) -> Path | None:
    """Move any results in the output folder to a numbered one, and return that."""
    output = output_of(analysis)
    stale = [path for name in _RESULTS if (path := output / name).exists()]
    if not stale:
        return None
    folder, calibration = new_previous_folder(output), output / THEORY_ERROR
    if calibration.exists() and calibration.resolve() in map(Path.resolve, input_files(analysis)):
        shutil.copy(calibration, folder)
    else:
        stale.append(calibration)
    for path in [*stale, calibration.with_suffix(".pdf"), calibration.with_suffix(".png")]:
        if path.exists():
            path.rename(folder / path.name)
    return folder
