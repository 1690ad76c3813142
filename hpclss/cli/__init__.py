"""The command line's words and options. The work is imported only when it starts, so `--help` answers at once."""

import atexit
import gc
import os
import sys
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpclss.runner.garbage import rare_collections
from hpclss.runner.job import exit_status, run_job
from hpclss.runner.launcher import launched_as

if TYPE_CHECKING:
    from hpclss.config.analysis import Analysis
    from hpclss.runner.tasks import Executor

app = typer.Typer(
    help="Full-shape galaxy clustering under MPI. Exit status: 0 finished, 2 bad input, 3 finished but not to be "
    "trusted, 75 stopped with work left.",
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


def _load(file: Path, output: Path | None, overrides: list[str] | None) -> "Analysis":
    """Return the checked parameter file. Unlike a call from Python, every command needs it to have an output."""
    from hpclss.config.load import load_analysis
    from hpclss.errors import error_context
    from hpclss.pipeline.outputs import output_of

    analysis = load_analysis(file, overrides or (), output)
    with error_context(str(file)):
        output_of(analysis)
    return analysis


def _on_all_ranks(
    command: str, file: Path, output: Path | None, overrides: list[str] | None, time_limit: str | None, *more: object
) -> None:
    """Start MPI, and call one of `commands` with the checked parameter file, the ranks, and any `more` arguments."""

    def work(executor: "Executor") -> int | None:
        from hpclss.runner.tasks import preload

        preload(executor, "hpclss.api")
        from hpclss.cli import commands

        return getattr(commands, command)(_load(file, output, overrides), executor, *more)

    run_job(work, time_limit)


def _without_mpi(command: str, file: Path, output: Path | None, overrides: list[str] | None) -> None:
    """Call one of `commands` that a login node must be able to run. Under a launcher, only rank 0 does."""
    rank, ranks = launched_as()

    def work() -> None:
        from hpclss.cli import commands

        getattr(commands, command)(_load(file, output, overrides), ranks)

    if rank == 0:
        raise typer.Exit(exit_status(work))


def _add_stage(name: str, description: str) -> None:
    @app.command(name, help=description)
    def stage(file: File, output: Output = None, overrides: Overrides = None, time_limit: TimeLimit = None) -> None:
        _on_all_ranks(name, file, output, overrides, time_limit)


_add_stage("run", "Run every stage that FILE needs, to the report. Resumes, and redoes only what is stale.")
_add_stage("mocks", "Generate the mocks, each measured as it is made.")
_add_stage("measure", "Measure every mock, and write the spectra.")
_add_stage("covariance", "Estimate the covariances, and write them.")
_add_stage("grid", "Compute the grid of one-loop models and its emulator.")
_add_stage("calibrate", "Calibrate the theoretical error; tabulate and plot it.")
_add_stage("fit", "Sample the posterior.")
_add_stage("convert", "Convert ShapeFit's results, or published ones, to cosmology.")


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
    _on_all_ranks("report", file, output, overrides, time_limit, overlay or ())


@app.command(context_settings={"ignore_unknown_options": True})
def scan(
    file: File,
    setting: Annotated[str, typer.Argument(help="k_max, s_min, k_fid, priors, mock, or any a.b.c of --set.")],
    values: Annotated[list[str], typer.Argument(help="One for each fit; for mock, also ranges such as 1-25.")],
    output: Output = None,
    overrides: Overrides = None,
    time_limit: TimeLimit = None,
) -> None:
    """Fit once for each value of a setting; tabulate and plot the results."""
    if mistyped := [value for value in (setting, *values) if value.startswith("--")]:  # negative numbers are values
        raise typer.BadParameter(f"no such option: {mistyped[0]}")
    _on_all_ranks("scan", file, output, overrides, time_limit, file, overrides or (), setting, values)


@app.command()
def stability(file: File, output: Output = None, overrides: Overrides = None, time_limit: TimeLimit = None) -> None:
    """Refit with the theoretical error calibrated at other cosmologies and other k_fid."""
    _on_all_ranks("stability", file, output, overrides, time_limit, file, overrides or ())


@app.command()
def check(file: File, output: Output = None, overrides: Overrides = None) -> None:
    """Validate the inputs, and print the plan with its task counts and memory."""
    _without_mpi("check", file, output, overrides)


@app.command()
def status(file: File, output: Output = None, overrides: Overrides = None) -> None:
    """Say what is done, running, stale or left."""
    _without_mpi("status", file, output, overrides)


@app.command()
def supervise(
    words: Annotated[list[str], typer.Argument(metavar="-- LAUNCHER...", help="Such as: srun hpclss run FILE")],
    restart: Annotated[bool, typer.Option("--restart", help="Launch it again in place of exiting with 75.")] = False,
) -> None:
    """Run mpirun or srun, end it if ranks are lost, and exit with 75 only if another launch is of use."""
    from hpclss.runner import supervisor

    raise typer.Exit(exit_status(lambda: supervisor.supervise(words, restart)))


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="DIR")], second: Annotated[Path, typer.Argument(metavar="DIR")]
) -> None:
    """Compare the parameters of two finished runs, in standard deviations."""
    from hpclss.errors import InputError
    from hpclss.report.tables import comparison_table
    from hpclss.result import read_summary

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
    """Run the command that this process was started with."""
    for library in ("OPENBLAS", "MKL"):  # before they load, or each rank starts a thread for every core
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # which spares Python several searches of all objects as it ends
    with rare_collections():
        app()
