"""Whole analyses from Python. The command line is a caller of the same functions."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hpclss.config.analysis import Analysis
from hpclss.config.load import load_analysis
from hpclss.errors import InputError
from hpclss.pipeline.outputs import CHAINS, REPORT, current_result, output_of
from hpclss.pipeline.released import load_result
from hpclss.report import folders
from hpclss.result import Result
from hpclss.runner.folder import open_runner
from hpclss.runner.garbage import rare_collections
from hpclss.runner.progress import say
from hpclss.runner.tasks import Executor, SerialExecutor, preload
from hpclss.runner.threads import limited_threads, thread_count

if TYPE_CHECKING:
    from hpclss.inference.exact_likelihood import GuardedLikelihood

T = TypeVar("T")
Source = str | os.PathLike[str] | Mapping[str, Any]
FIT_MODULE = "hpclss.inference.fit"  # it brings in all that a fit's tasks need
_DRAWING_MODULE = "hpclss.report.posterior_figures"
_MOST_RANKS_DRAWING = 8  # about the number of figures


@rare_collections()
def with_executor(comm: Any, work: Callable[[Executor], T]) -> T:
    """Call `work` in this process, or on rank 0 of the communicator `comm` with the others executing its tasks."""
    if comm is None:
        threads = thread_count()
        with limited_threads(threads):
            return work(SerialExecutor(threads))
    from hpclss.runner.mpi import drive

    return drive(comm, work)


def fit(analysis: Analysis, executor: Executor, before_report: bool = False) -> Result:
    """Return the result of a checked analysis: from its output folder if that is current, and else by fitting.

    If that is `before_report`, the workers of a small job import what draws it while they wait for their first tasks.
    """
    if result := current_result(analysis):
        say(f"Nothing to do: {analysis.output} is up to date.")
        result.save(output_of(analysis))  # which writes only a file that was lost
        return result
    preload(executor, FIT_MODULE)
    if before_report and len(executor.hosts) <= _MOST_RANKS_DRAWING:
        preload(executor, _DRAWING_MODULE)
    from hpclss.pipeline.stages import run_fit

    return run_fit(analysis, executor)


def report(analysis: Analysis, result: Result, executor: Executor, overlays: Sequence[Result] = ()) -> None:
    """Write the report of `result` beside any `overlays`, and its chains, to the analysis's output folder."""
    output = output_of(analysis)
    with open_runner(executor, output) as runner:
        folders.write_chains(output / CHAINS, result)
        folders.write_report(output / REPORT, result, overlays, runner)
    say(f"\nThe report is {output / REPORT / folders.PAGE}, and the chains are in {output / CHAINS}")


def has_current_report(analysis: Analysis, result: Result) -> bool:
    """Return whether the output folder has the whole report and chains of `result`."""
    return all(folders.is_current(output_of(analysis) / name, result) for name in (REPORT, CHAINS))


def _run(source: Source, overrides: Sequence[str], executor: Executor) -> Result:
    analysis = load_analysis(source, overrides)
    result = fit(analysis, executor, before_report=analysis.output is not None)
    if analysis.output and not has_current_report(analysis, result):
        report(analysis, result, executor)
    for caution in result.cautions:
        say(f"Caution: {caution.message}")
    return result


def _checked_overrides(overrides: Sequence[str]) -> list[str]:
    if isinstance(overrides, str | Mapping):
        raise InputError("overrides: must be a list of texts, such as ['theory_error=null']")
    return list(overrides)


def run(analysis: Source, overrides: Sequence[str] = (), comm: Any = None) -> Result:
    """Run an analysis to its posterior, as `hpclss run` does.

    Args:
        analysis: A parameter file, or a dict with its keys, in which `array` may stand in place of any `file`. With
            an `output` the results and the report go there, and a later call resumes. Without one, nothing is written.
        overrides: Changes to it, each as after `--set`.
        comm: An mpi4py communicator, all of whose ranks make this call and get the result. Rank 0's arguments count.
            Without one the analysis is serial, and MPI is not loaded.

    Returns:
        The result, even if the fit failed: see its `trusted` and `cautions`.

    Raises:
        InputError: Naming the key or file that is wrong, and the cause.
    """
    return with_executor(comm, partial(_run, analysis, _checked_overrides(overrides)))


def load(folder: str | os.PathLike[str]) -> Result:
    """Return the result in an output folder, which any released version of hpclss may have written.

    Raises:
        InputError: If the folder holds no finished fit.
    """
    return load_result(Path(folder).expanduser(), with_samples=True)


def _likelihood(source: Source, overrides: Sequence[str], executor: Executor) -> "GuardedLikelihood":
    analysis = load_analysis(source, overrides)
    preload(executor, FIT_MODULE)
    from hpclss.pipeline.stages import guarded_likelihood

    return guarded_likelihood(analysis, executor)


def load_likelihood(path: Source, overrides: Sequence[str] = (), comm: Any = None) -> "GuardedLikelihood":
    """Return the likelihood of an analysis's data, with an emulator that has passed its test on the posterior.

    The arguments are those of `run`. Any `output` is used only to keep finished tasks: this waits for another job that
    holds the folder, and only reads one that cannot be written.
    """
    return with_executor(comm, partial(_likelihood, path, _checked_overrides(overrides)))
