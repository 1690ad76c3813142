"""Write the report, the chains and the plots, and tell whether they are current. Matplotlib loads only to draw."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hpclss.core import Record
from hpclss.report.chains import chain_files
from hpclss.report.run import Run
from hpclss.store.files import PARTIAL_SUFFIX, write_atomically
from hpclss.store.keys import key_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "report.html"
_CONTENTS = ".contents.json"


def _contents(folder: Path) -> Record:
    """The key of the summary from which `folder` was written, and the sizes of the files that were."""
    try:
        return json.loads((folder / _CONTENTS).read_bytes())
    except (OSError, ValueError):
        return {"summary": None, "files": []}


def is_current(folder: Path, summary: Record) -> bool:
    """Whether `folder` was written from `summary`, and is whole."""
    contents = _contents(folder)
    sizes = {name: path.stat().st_size for name in contents["files"] if (path := folder / name).is_file()}
    return contents == {"summary": key_of(summary), "files": sizes}


def _write(folder: Path, files: dict[str, bytes], summary: Record) -> None:
    """Replace what hpclss wrote there before. The list of contents comes last, so that it marks a whole folder."""
    ours = {_CONTENTS, *_contents(folder)["files"]}
    for path in sorted(folder.glob("*")):
        if path.name in ours or path.suffix == PARTIAL_SUFFIX:
            path.unlink()
    for name, contents in files.items():
        write_atomically(folder / name, contents)
    sizes = {name: len(contents) for name, contents in files.items()}
    write_atomically(folder / _CONTENTS, json.dumps({"summary": key_of(summary), "files": sizes}).encode())


def write_chains(folder: Path, run: Run) -> None:
    _write(folder, chain_files(run), run.summary)


def write_report(folder: Path, run: Run, overlays: Sequence[Run], drawn: Mapping[str, tuple[bytes, bytes]]) -> None:
    """`drawn` is from `page.draw_figures`."""
    from hpclss.report.page import report_files

    page, beside = report_files(run, overlays, drawn)
    _write(folder, beside | {PAGE: page}, run.summary)


def _write_plot(stem: Path, figure: "Figure") -> Path:
    for suffix in (".png", ".pdf"):
        figure.savefig(stem.with_suffix(suffix), dpi=130)
    return stem.with_suffix(".pdf")


def write_scan_plot(stem: Path, scan: Record) -> Path:
    """Save it as PNG and PDF, and return the PDF."""
    from hpclss.report.checks import scan_figure

    return _write_plot(stem, scan_figure(scan))


def write_calibration_plot(stem: Path, errors: Record) -> Path:
    """Save it as PNG and PDF, and return the PDF."""
    from hpclss.report.checks import calibration_figure

    return _write_plot(stem, calibration_figure(errors))
