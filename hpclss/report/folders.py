"""Write the report, the chains and the plots, and tell whether they are current. Matplotlib loads only to draw."""

import json
from collections.abc import Sequence
from pathlib import Path

from hpclss.core import Record
from hpclss.report.chains import chain_files
from hpclss.result import Result
from hpclss.runner.keys import code_key, key_of
from hpclss.runner.runner import Runner
from hpclss.storage import PARTIAL_SUFFIX, write_atomically

PAGE = "report.html"
_CONTENTS = ".contents.json"


def _contents(folder: Path) -> Record:
    """Return the key of what `folder` was written from, and the sizes of the files that were."""
    try:
        return json.loads((folder / _CONTENTS).read_bytes())
    except (OSError, ValueError):
        return {"files": []}


def _key(result: Result) -> str:
    return key_of(code_key("report"), result.summary["posterior_sha256"], result.cautions)


def is_current(folder: Path, result: Result) -> bool:
    """Return whether `folder` was written from `result` by this code, and is whole."""
    contents = _contents(folder)
    sizes = {name: path.stat().st_size for name in contents["files"] if (path := folder / name).is_file()}
    return contents == {"key": _key(result), "files": sizes}


def _write(folder: Path, files: dict[str, bytes], result: Result) -> None:
    """Replace what hpclss wrote there before. The list of contents comes last, so that it marks a whole folder."""
    ours = {_CONTENTS, *_contents(folder)["files"]}
    for path in sorted(folder.glob("*")):
        if path.name in ours or path.suffix == PARTIAL_SUFFIX:
            path.unlink()
    for name, contents in files.items():
        write_atomically(folder / name, contents)
    sizes = {name: len(contents) for name, contents in files.items()}
    write_atomically(folder / _CONTENTS, json.dumps({"key": _key(result), "files": sizes}).encode())


def write_chains(folder: Path, run: Result) -> None:
    """Write the chains for GetDist and anesthetic."""
    _write(folder, chain_files(run), run)


def write_report(folder: Path, run: Result, overlays: Sequence[Result], runner: Runner) -> None:
    """Write the page, its figures and its table. Each figure is a task."""
    from hpclss.report.page import report_files

    page, beside = report_files(run, overlays, runner)
    _write(folder, beside | {PAGE: page}, run)


def write_scan_plot(stem: Path, scan: Record) -> Path:
    """Save the plot of a scan as PNG and PDF, and return the PDF's path."""
    from hpclss.report.checks import scan_figure

    drawing = scan_figure(scan)
    for kind in ("png", "pdf"):
        write_atomically(stem.with_suffix(f".{kind}"), drawing.saved(kind))
    return stem.with_suffix(".pdf")


def write_calibration_plot(stem: Path, errors: Record) -> Path:
    """Save the plot of each tracer's calibration as PNG and PDF, and return the PDF's path."""
    from hpclss.report.checks import calibration_figure

    figure = calibration_figure(errors)
    for suffix in (".png", ".pdf"):
        figure.savefig(stem.with_suffix(suffix), dpi=130)
    return stem.with_suffix(".pdf")
