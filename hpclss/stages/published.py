"""The finished results in an output folder: whether they are current, and how they are shown."""

import json
from collections.abc import Iterator
from itertools import count
from math import floor, log10
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.store.keys import file_hash

FORMAT_VERSION = 1
POSTERIOR, SUMMARY = "posterior.h5", "summary.json"


def _paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel | dict):
        for item in dict(value).values():
            yield from _paths(item)


def input_files(analysis: Analysis) -> list[Path]:
    """The files that the tracers name."""
    return list(dict.fromkeys(_paths(analysis.tracers)))


def current_summary(output: Path, key: str) -> Record | None:
    """The summary in `output`, if it is of the analysis that `key` identifies and its posterior is intact."""
    try:
        summary = json.loads((output / SUMMARY).read_bytes())
        return (
            summary if (summary["key"], summary["posterior_sha256"]) == (key, file_hash(output / POSTERIOR)) else None
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


def set_aside(output: Path) -> Path | None:
    """Move results that no longer match the settings to a numbered folder, and return it."""
    stale = [path for path in (output / SUMMARY, output / POSTERIOR) if path.exists()]
    if not stale:
        return None
    folder = next(path for number in count(1) if not (path := output / "previous" / str(number)).exists())
    folder.mkdir(parents=True)
    for path in stale:
        path.rename(folder / path.name)
    return folder


def _row(name: str, numbers: Record, fiducial: float | None) -> list[str]:
    decimals = max(0, 1 - floor(log10(numbers["std"]))) if numbers["std"] > 1e-7 else 5
    row = [name, *(f"{numbers[column]:.{decimals}f}" for column in ("mean", "std", "best_fit"))]
    if fiducial is None or numbers["std"] <= 1e-7:
        return [*row, "", ""]
    return [*row, f"{fiducial:.{decimals}f}", f"{(numbers['mean'] - fiducial) / numbers['std']:+.2f}"]


def table(rows: list[list[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def describe(analysis: Analysis, summary: Record) -> str:
    """The summary as text."""
    made_here = all(
        tracer.data.suite
        and analysis.suites[tracer.data.suite].generate
        and not analysis.suites[tracer.data.suite].cosmology
        for tracer in analysis.tracers.values()
    )
    rows = [["parameter", "mean", "std", "best fit", "truth" if made_here else "fiducial", "shift/std"]]
    rows += [_row(name, numbers, summary["fiducial"].get(name)) for name, numbers in summary["parameters"].items()]
    lines = [
        table(rows),
        "",
        f"chi2 {summary['chi2']:.2f} for {summary['n_data']} data and {summary['n_parameters']} parameters",
        f"ln Z {summary['log_evidence']:.2f} +/- {summary['log_evidence_error']:.2f}"
        f" (importance sampling: {summary['importance_log_evidence']:.2f})",
        f"{summary['sampler']}: {summary['effective_samples']:.0f} effective samples;"
        f" emulator chi2 {summary['emulator_chi2']:.2g}",
    ]
    for name, found in (summary["theory_error"] or {}).items():
        source = "the fitted data, which flatters it" if found["calibrated_on_fitted_data"] else "other mocks"
        lines.append(f"{name}: theoretical error from k_fid = {found['k_fid']:g}, calibrated on {source}")
    return "\n".join(lines)
