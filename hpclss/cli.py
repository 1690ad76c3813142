"""The command line. Heavy packages are imported inside the commands, so that `--help` answers at once."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpclss.parallel.job import run_job

if TYPE_CHECKING:
    from hpclss.config.analysis import Analysis
    from hpclss.report.run import Run

app = typer.Typer(
    help="Full-shape galaxy clustering under MPI. Exit status: 0 finished, 2 bad input, 75 stopped with work left.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[Path, typer.Argument(help="The parameter file.", metavar="FILE")]
Output = Annotated[Path | None, typer.Option("--output", metavar="DIR", help="The folder for results.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="a.b.c=VALUE", help="Change a setting; * stands for every key.")
]
TimeLimit = Annotated[
    str | None, typer.Option(metavar="[D-]HH:MM:SS", help="Stop cleanly within this time. Default: Slurm's limit.")
]


def _on_all_ranks(
    work: Callable[["Analysis"], object],
    file: Path,
    output: Path | None,
    overrides: list[str] | None,
    time_limit: str | None = None,
) -> None:
    """Run `work` on the checked parameter file, on every rank."""

    def load_and_work() -> None:
        from hpclss.config.load import load_analysis
        from hpclss.parallel.world import on_root

        work(on_root(lambda: load_analysis(file, overrides or (), output)))

    run_job(load_and_work, time_limit)


def _draw(figure: str, results: Any, path: Path) -> None:
    """Save one of `report.checks`' figures as PDF and PNG."""
    from hpclss.parallel import progress, world

    def save() -> None:
        from hpclss.report import checks

        drawn = getattr(checks, figure)(results)
        for suffix in (".pdf", ".png"):
            drawn.savefig(path.with_suffix(suffix), dpi=130)

    world.on_root(save)
    progress.say(f"\nThe plot is {path.with_suffix('.pdf')}")


def _read_runs(folders: Sequence[Path]) -> list["Run"]:
    """Finished runs, each named by as much of its path as tells it from the others."""
    from hpclss.report.run import read_run
    from hpclss.stages.published import POSTERIOR, read_summary

    shared = os.path.commonpath([folder.resolve().parent for folder in folders])
    return [read_run(os.path.relpath(f.resolve(), shared), read_summary(f), f / POSTERIOR) for f in folders]


def _write_report(output: Path, overlays: Sequence[Path] = ()) -> None:
    from hpclss.parallel import progress, world
    from hpclss.report import folders
    from hpclss.stages.published import CHAINS, REPORT
    from hpclss.stages.workspace import open_workspace

    def write() -> None:
        run, *others = _read_runs([output, *overlays])
        folders.write_chains(output / CHAINS, run)
        folders.write_report(output / REPORT, run, others)

    with open_workspace(output):
        world.on_root(write)
    progress.say(f"\nThe report is {output / REPORT / folders.PAGE}, and the chains are in {output / CHAINS}")


@app.command()
def run(file: File, output: Output = None, overrides: Overrides = None, time_limit: TimeLimit = None) -> None:
    """Run every stage that FILE needs, to the report. Resumes, and redoes only what is stale."""

    def work(analysis: "Analysis") -> None:
        from hpclss.parallel.world import on_root
        from hpclss.report.folders import is_current
        from hpclss.stages import pipeline
        from hpclss.stages.published import CHAINS, REPORT, read_summary

        if analysis.only_measures:
            return pipeline.run_covariance(analysis)
        pipeline.run_fit(analysis)
        folder = analysis.output
        if not on_root(lambda: all(is_current(folder / name, read_summary(folder)) for name in (REPORT, CHAINS))):
            _write_report(folder)

    _on_all_ranks(work, file, output, overrides, time_limit)


def _stage_command(name: str, function: str, description: str) -> None:
    @app.command(name, help=description)
    def command(file: File, output: Output = None, overrides: Overrides = None, time_limit: TimeLimit = None) -> None:
        def work(analysis: "Analysis") -> None:
            from hpclss.stages import pipeline

            results = getattr(pipeline, function)(analysis)
            if name == "calibrate":
                _draw("calibration_figure", results, analysis.output / "theory_error")

        _on_all_ranks(work, file, output, overrides, time_limit)


_stage_command("mocks", "run_measure", "Generate the mocks, each measured as it is made.")
_stage_command("measure", "run_measure", "Measure every mock, and write the spectra.")
_stage_command("covariance", "run_covariance", "Estimate the covariances, and write them.")
_stage_command("grid", "run_grid", "Compute the grid of one-loop models and its emulator.")
_stage_command("calibrate", "run_calibrate", "Calibrate the theoretical error; tabulate and plot it.")
_stage_command("fit", "run_fit", "Sample the posterior.")
_stage_command("convert", "run_convert", "Convert ShapeFit's results, or published ones, to cosmology.")


@app.command()
def report(
    file: File,
    overlay: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Another run's output, to show beside this one.")
    ] = None,
    output: Output = None,
    overrides: Overrides = None,
    time_limit: TimeLimit = None,
) -> None:
    """Write the HTML report, its figures as PDF, its table as LaTeX, and chains for GetDist and anesthetic."""

    def work(analysis: "Analysis") -> None:
        from hpclss.parallel.world import on_root
        from hpclss.stages.pipeline import run_fit

        if overlay:
            on_root(lambda: len(_read_runs(overlay)))  # refuse a wrong folder before any fitting
        run_fit(analysis)
        _write_report(analysis.output, overlay or ())

    _on_all_ranks(work, file, output, overrides, time_limit)


@app.command(context_settings={"ignore_unknown_options": True})
def scan(
    file: File,
    setting: Annotated[str, typer.Argument(help="k_max, s_min, k_fid, priors, mock, or any a.b.c of --set.")],
    values: Annotated[list[str], typer.Argument(help="One for each fit; for mock, also ranges such as 1-25.")],
    output: Output = None,
    overrides: Overrides = None,
    time_limit: TimeLimit = None,
) -> None:
    """Fit once for each value of a setting, through the farm; tabulate and plot the results."""
    if mistyped := [value for value in (setting, *values) if value.startswith("--")]:  # negative numbers are values
        raise typer.BadParameter(f"no such option: {mistyped[0]}")

    def work(analysis: "Analysis") -> None:
        from hpclss.stages.scan import run_scan

        results = run_scan(file, overrides or (), analysis, setting, values)
        _draw("scan_figure", results, Path(results["folder"]) / "scan")

    _on_all_ranks(work, file, output, overrides, time_limit)


@app.command()
def stability(file: File, output: Output = None, overrides: Overrides = None, time_limit: TimeLimit = None) -> None:
    """Refit with the theoretical error calibrated at other cosmologies and other k_fid."""

    def work(analysis: "Analysis") -> None:
        from hpclss.stages.scan import run_stability

        results = run_stability(file, overrides or (), analysis)
        _draw("scan_figure", results, Path(results["folder"]) / "scan")

    _on_all_ranks(work, file, output, overrides, time_limit)


@app.command()
def check(file: File, output: Output = None, overrides: Overrides = None) -> None:
    """Validate the inputs, and print the plan with its task counts and memory."""

    def work(analysis: "Analysis") -> None:
        from hpclss.parallel import progress, world
        from hpclss.stages.plan import plan

        progress.say(world.on_root(lambda: plan(analysis, world.SIZE)))

    _on_all_ranks(work, file, output, overrides)


@app.command()
def status(file: File, output: Output = None, overrides: Overrides = None) -> None:
    """Say what is done, running, stale or left."""

    def work(analysis: "Analysis") -> None:
        from hpclss.parallel import progress
        from hpclss.stages import plan

        progress.say(plan.status(analysis))

    _on_all_ranks(work, file, output, overrides)


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="DIR")], second: Annotated[Path, typer.Argument(metavar="DIR")]
) -> None:
    """Compare the parameters of two finished runs, in standard deviations."""
    from hpclss.errors import InputError
    from hpclss.stages.published import read_summary
    from hpclss.stages.tables import comparison_table

    try:
        print(comparison_table(read_summary(first), read_summary(second)))
    except InputError as error:
        raise typer.BadParameter(str(error)) from None


@app.command()
def example(name: Annotated[str | None, typer.Argument(help="Left out: list the names.")] = None) -> None:
    """Print a shipped parameter file."""
    shipped = {file.name.removesuffix(".yaml"): file for file in files("hpclss").joinpath("examples").iterdir()}
    if name is None:
        print("\n".join(sorted(shipped)))
    elif name in shipped:
        sys.stdout.buffer.write(shipped[name].read_bytes())
    else:
        raise typer.BadParameter(f"there is no example '{name}'; choose from {', '.join(sorted(shipped))}")


def main() -> None:
    for library in ("OPENBLAS", "MKL"):  # before they load, or each rank starts a thread for every core
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    app()
