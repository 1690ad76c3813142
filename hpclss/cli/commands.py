"""What each command does. A command imports the model or Matplotlib only if it comes to need them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpclss import api
from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.pipeline.outputs import output_of
from hpclss.pipeline.released import load_result
from hpclss.pipeline.status import stage_states
from hpclss.report import folders, tables
from hpclss.result import Result
from hpclss.runner.job import FINISHED, UNTRUSTED
from hpclss.runner.progress import say
from hpclss.runner.tasks import Executor, preload
from hpclss.wording import extent


def _fit_and_show(analysis: Analysis, executor: Executor, before_report: bool = False) -> Result:
    result = api.fit(analysis, executor, before_report)
    say(f"\n{tables.describe(result)}")
    return result


def _conclude(result: Result) -> int:
    """Print the cautions, which come last of all, and return the exit status."""
    if result.cautions:
        say(f"\n{tables.caution_lines(result.cautions)}")
    return FINISHED if result.trusted else UNTRUSTED


def _show_scan(scan: Record) -> None:
    say(f"\n{tables.describe_scan(scan)}")
    say(f"\nThe plot is {folders.write_scan_plot(Path(scan['folder']) / 'scan', scan)}")


def run(analysis: Analysis, executor: Executor) -> int:
    """Fit and report, or only export the spectra if there is nothing to fit. Return the exit status."""
    if analysis.only_measures:
        covariance(analysis, executor)
        return FINISHED
    result = _fit_and_show(analysis, executor, before_report=True)
    if not api.has_current_report(analysis, result):
        api.report(analysis, result, executor)
    return _conclude(result)


def fit(analysis: Analysis, executor: Executor) -> int:
    """Fit, print the result, and return the exit status."""
    return _conclude(_fit_and_show(analysis, executor))


def measure(analysis: Analysis, executor: Executor, with_covariances: bool = False) -> None:
    """Make or read the mocks, and export their spectra."""
    preload(executor, "hpclss.pipeline.suites.boxes")
    from hpclss.pipeline.stages import run_measure

    run_measure(analysis, executor, with_covariances)


mocks = measure  # no catalogue is kept, so making one is measuring it


def covariance(analysis: Analysis, executor: Executor) -> None:
    """Export the spectra, their covariances, and what each tracer fits."""
    measure(analysis, executor, with_covariances=True)


def grid(analysis: Analysis, executor: Executor) -> None:
    """Compute the first emulator of each fit."""
    preload(executor, api.FIT_MODULE)
    from hpclss.pipeline.stages import run_grid

    run_grid(analysis, executor)


def calibrate(analysis: Analysis, executor: Executor) -> None:
    """Calibrate the theoretical error, and print and plot it."""
    preload(executor, api.FIT_MODULE)
    from hpclss.pipeline.stages import run_calibrate

    errors = run_calibrate(analysis, executor)
    for name, error in errors.items():
        say(f"\n{name}: {extent(error)}\n{tables.calibration_table(error)}")
    say(f"\nThe plot is {folders.write_calibration_plot(output_of(analysis) / 'theory_error', errors)}")


def convert(analysis: Analysis, executor: Executor) -> int:
    """Fit cosmology to compressed results. The ShapeFit fits do not depend on what varies, so are not redone."""
    if not analysis.cosmology.vary or (analysis.tracers and analysis.method != "shapefit"):
        raise InputError("convert needs parameters in cosmology.vary, and 'method: shapefit' or only 'external' data")
    return fit(analysis, executor)


def report(analysis: Analysis, executor: Executor, overlays: Sequence[Path]) -> int:
    """Fit and report. Each run is named by as much of its path as tells it from the others."""
    output = output_of(analysis).resolve()
    if output in map(Path.resolve, overlays):
        raise InputError(f"--overlay: {analysis.output} is this run's own folder; its earlier results go to previous/N")
    shared = os.path.commonpath([folder.resolve().parent for folder in (output, *overlays)])
    others = [load_result(folder, os.path.relpath(folder.resolve(), shared)) for folder in overlays]
    result = replace(_fit_and_show(analysis, executor, before_report=True), name=os.path.relpath(output, shared))
    api.report(analysis, result, executor, others)
    return _conclude(result)


def scan(
    analysis: Analysis, executor: Executor, file: Path, overrides: Sequence[str], setting: str, values: Sequence[str]
) -> None:
    """Fit once for each of the `values` of a `setting`, and print and plot the results."""
    preload(executor, "hpclss.pipeline.scan")
    from hpclss.pipeline.scan import run_scan

    _show_scan(run_scan(file, overrides, analysis, executor, setting, values))


def stability(analysis: Analysis, executor: Executor, file: Path, overrides: Sequence[str]) -> None:
    """Refit with the theoretical error calibrated elsewhere, and print and plot the results."""
    preload(executor, "hpclss.pipeline.scan")
    from hpclss.pipeline.stability import check_stability, run_stability

    check_stability(analysis)
    _show_scan(run_stability(file, overrides, analysis, executor, _fit_and_show(analysis, executor)))


def check(analysis: Analysis, ranks: int) -> None:
    """Check the settings and inputs, and print the plan for so many `ranks`."""
    from hpclss.pipeline.plan import plan

    stages, cautions = plan(analysis, ranks)
    say(f"The settings and inputs are valid.\n{tables.stage_lines(stages)}")
    if cautions:
        say(f"\n{tables.caution_lines(cautions)}")


def status(analysis: Analysis, _ranks: int) -> None:
    """Print the state of each stage."""
    say(tables.stage_lines(stage_states(analysis)))
