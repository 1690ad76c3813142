"""How much of an analysis is done. The model is imported only when the answer needs it, as that takes seconds."""

import json
from contextlib import suppress

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.parallel.progress import say
from hpclss.parallel.world import on_root
from hpclss.pipeline.published import SUMMARY, analysis_key, current_summary
from hpclss.pipeline.tables import describe
from hpclss.pipeline.workspace import Workspace, is_running
from hpclss.store.files import write_atomically

_NOTE = "tasks.json"
_LABELS = {"mocks": "mocks", "CLASS": "linear", "grid": "emulator", "calibrate": "calibrate"}  # of a stage's tasks


def fit_unless_current(analysis: Analysis) -> None:
    """Run every stage that is stale, and show the posterior."""
    summary: Record | None = on_root(lambda: current_summary(analysis))
    if summary:
        say(f"Nothing to do: {analysis.output} is up to date.")
    else:
        from hpclss.pipeline.stages import run_fit

        summary = run_fit(analysis)
    say(f"\n{describe(analysis, summary)}")


def noted_tasks(workspace: Workspace, key: str) -> dict[str, list[str]]:
    """What the last job left with `note_tasks`, if it ran the analysis of this `key`."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((workspace.work / _NOTE).read_bytes())[key]
    return {}


def note_tasks(workspace: Workspace, key: str, tasks: dict[str, list[str]]) -> None:
    """Leave the keys of a job's tasks for `status`. They replace those of the same labels alone."""
    write_atomically(workspace.work / _NOTE, json.dumps({key: noted_tasks(workspace, key) | tasks}).encode())


def _stages(analysis: Analysis) -> list[str]:
    error, fits = analysis.theory_error, not analysis.only_measures
    calibrates = error and not error.file and analysis.tracers
    sources = [
        each for tracer in analysis.tracers.values() for each in (tracer.data, tracer.covariance, tracer.calibration)
    ]
    mocks = analysis.only_measures or any(source and source.suite for source in sources)
    needed = {"mocks": mocks, "CLASS": fits, "grid": fits, "calibrate": calibrates, "fit": fits}
    return [stage for stage in needed if needed[stage]]


def _progress(workspace: Workspace, label: str, keys: list[str]) -> str:
    wanted, shelf = set(keys), workspace.finished(label)
    left = len(wanted - set(shelf))
    if left == len(wanted) > 0:
        return "stale" if shelf else "left"
    return f"{left} of {len(wanted)} left" if left else "done"


def stage_states(analysis: Analysis) -> dict[str, str]:
    """Each stage's state: done, running, stale, or what is left."""
    workspace, key = Workspace(analysis.output), on_root(lambda: analysis_key(analysis))
    finished = on_root(lambda: current_summary(analysis, key))
    states = dict.fromkeys(_stages(analysis), "done" if finished else "left")
    if not finished and on_root(workspace.work.exists):
        if not (tasks := on_root(lambda: noted_tasks(workspace, key))):
            from hpclss.pipeline.plan import task_keys_so_far

            tasks = task_keys_so_far(analysis, workspace)
        states |= {
            stage: _progress(workspace, label, tasks[label]) for stage, label in _LABELS.items() if stage in states
        }
    if not finished and "fit" in states and (analysis.output / SUMMARY).exists():
        states["fit"] = "stale"
    if is_running(workspace) and (first := next((stage for stage in states if states[stage] != "done"), None)):
        states[first] = f"running: {states[first]}".removesuffix(": left")
    return states
