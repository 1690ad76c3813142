"""The command line. Heavy packages are imported inside the commands, so that `--help` answers at once."""

import os
import sys
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpclss.parallel.job import run_job

if TYPE_CHECKING:
    from hpclss.config.analysis import Analysis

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


def _on_all_ranks(
    file: Path, output: Path | None, overrides: list[str] | None, work: Callable[["Analysis"], object]
) -> None:
    """Run `work` on the checked parameter file, on every rank."""

    def load_and_work() -> None:
        from hpclss.config.load import load_analysis
        from hpclss.parallel.world import on_root

        work(on_root(lambda: load_analysis(file, overrides or (), output)))

    run_job(load_and_work)


def _stage_command(name: str, function: str, description: str) -> None:
    @app.command(name, help=description)
    def command(file: File, output: Output = None, overrides: Overrides = None) -> None:
        def work(analysis: "Analysis") -> None:
            from hpclss.stages import pipeline

            getattr(pipeline, function)(analysis)

        _on_all_ranks(file, output, overrides, work)


_stage_command("run", "run_all", "Run every stage that FILE needs. Resumes, and redoes only what is stale.")
_stage_command("mocks", "run_measure", "Generate the mocks, each measured as it is made.")
_stage_command("measure", "run_measure", "Measure every mock, and write the spectra.")
_stage_command("covariance", "run_covariance", "Estimate the covariances, and write them.")
_stage_command("grid", "run_grid", "Compute the grid of one-loop models and its emulator.")
_stage_command("calibrate", "run_calibrate", "Calibrate the theoretical error.")
_stage_command("fit", "run_fit", "Sample the posterior.")


@app.command()
def check(file: File, output: Output = None, overrides: Overrides = None) -> None:
    """Validate the inputs, and print the plan with its task counts and memory."""

    def work(analysis: "Analysis") -> None:
        from hpclss.parallel import progress, world
        from hpclss.stages.plan import plan

        progress.say(world.on_root(lambda: plan(analysis, world.SIZE)))

    _on_all_ranks(file, output, overrides, work)


@app.command()
def status(file: File, output: Output = None, overrides: Overrides = None) -> None:
    """Say what is done, running, stale or left."""

    def work(analysis: "Analysis") -> None:
        from hpclss.parallel import progress
        from hpclss.stages import plan

        progress.say(plan.status(analysis))

    _on_all_ranks(file, output, overrides, work)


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
