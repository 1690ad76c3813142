"""What each command does, on every rank. A command imports the model or Matplotlib only if it comes to need them."""

import os
from collections.abc import Sequence
from pathlib import Path

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.errors import InputError
from hpclss.parallel.progress import say
from hpclss.parallel.world import SIZE, on_root
from hpclss.pipeline.published import CHAINS, POSTERIOR, REPORT, read_summary
from hpclss.pipeline.status import fit_unless_current, stage_states
from hpclss.pipeline.workspace import open_workspace
from hpclss.report import folders
from hpclss.report.run import Run, read_run

_MOST_PAINTERS = 8  # ranks that draw the report's figures


def _read_runs(outputs: Sequence[Path]) -> list[Run]:
    """Finished runs, each named by as much of its path as tells it from the others."""
    shared = os.path.commonpath([output.resolve().parent for output in outputs])
    return [read_run(os.path.relpath(o.resolve(), shared), read_summary(o), o / POSTERIOR) for o in outputs]


def _write_report(output: Path, overlays: Sequence[Path] = ()) -> None:
    with open_workspace(output) as workspace:
        run, *others = on_root(lambda: _read_runs([output, *overlays]))
        painters = min(workspace.ranks, _MOST_PAINTERS)

        def draw(rank: int) -> Record:
            if rank >= painters:
                return {}
            from hpclss.report.page import draw_figures

            return draw_figures(run, others, slice(rank, None, painters))

        drawn = {stem: files for share in workspace.each(draw) for stem, files in share.items()}
        on_root(lambda: folders.write_chains(output / CHAINS, run))
        on_root(lambda: folders.write_report(output / REPORT, run, others, drawn))
    say(f"\nThe report is {output / REPORT / folders.PAGE}, and the chains are in {output / CHAINS}")


def _plot_scan(results: Record) -> None:
    say(f"\nThe plot is {on_root(lambda: folders.write_scan_plot(Path(results['folder']) / 'scan', results))}")


def run(analysis: Analysis) -> None:
    if analysis.only_measures:
        return covariance(analysis)
    fit(analysis)
    output = analysis.output
    if not on_root(lambda: all(folders.is_current(output / name, read_summary(output)) for name in (REPORT, CHAINS))):
        _write_report(output)


def measure(analysis: Analysis) -> None:
    from hpclss.pipeline.stages import run_measure

    run_measure(analysis)


mocks = measure  # no catalogue is kept, so making one is measuring it
fit = fit_unless_current


def covariance(analysis: Analysis) -> None:
    from hpclss.pipeline.stages import run_covariance

    run_covariance(analysis)


def grid(analysis: Analysis) -> None:
    from hpclss.pipeline.stages import run_grid

    run_grid(analysis)


def calibrate(analysis: Analysis) -> None:
    from hpclss.pipeline.stages import run_calibrate

    errors = run_calibrate(analysis)
    say(f"\nThe plot is {on_root(lambda: folders.write_calibration_plot(analysis.output / 'theory_error', errors))}")


def convert(analysis: Analysis) -> None:
    """The ShapeFit fits do not depend on what varies, so stored ones are used again."""
    if not analysis.cosmology.vary or (analysis.tracers and analysis.method != "shapefit"):
        raise InputError("convert needs parameters in cosmology.vary, and 'method: shapefit' or only 'external' data")
    fit(analysis)


def report(analysis: Analysis, overlays: Sequence[Path]) -> None:
    if analysis.output.resolve() in map(Path.resolve, overlays):
        raise InputError(f"--overlay: {analysis.output} is this run's own folder; its earlier results go to previous/N")
    if overlays:
        on_root(lambda: len(_read_runs(overlays)))  # refuse a wrong folder before any fitting
    fit(analysis)
    _write_report(analysis.output, overlays)


def scan(analysis: Analysis, file: Path, overrides: Sequence[str], setting: str, values: Sequence[str]) -> None:
    from hpclss.pipeline.scan import run_scan

    _plot_scan(run_scan(file, overrides, analysis, setting, values))


def stability(analysis: Analysis, file: Path, overrides: Sequence[str]) -> None:
    from hpclss.pipeline.stability import run_stability

    _plot_scan(run_stability(file, overrides, analysis))


def check(analysis: Analysis) -> None:
    from hpclss.pipeline.plan import plan

    say(on_root(lambda: plan(analysis, SIZE)))


def status(analysis: Analysis) -> None:
    say("\n".join(f"{stage:<11}{state}" for stage, state in stage_states(analysis).items()))
