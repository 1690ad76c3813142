"""How much of an analysis is done. The model is imported only when the answer needs it, as that takes seconds."""

import json
from collections.abc import Callable
from contextlib import suppress

from hpclss.config.analysis import Analysis
from hpclss.pipeline.outputs import output_of, status_key, stored_result
from hpclss.result import SUMMARY
from hpclss.runner.cache import Cache
from hpclss.runner.folder import is_running, stored_results
from hpclss.runner.runner import Runner
from hpclss.storage import write_atomically

_NOTE = "tasks.json"
_KINDS = {"mocks": "mocks", "CLASS": "linear", "grid": "emulator", "calibrate": "calibrate"}  # of each stage's tasks


def _noted_tasks(cache: Cache, key: str) -> dict[str, list[str]]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((cache.folder / _NOTE).read_bytes())[key] if cache.folder else {}
    return {}


def note_tasks(runner: Runner, key: str, task_keys: Callable[[], dict[str, list[str]]], replacing: bool = True) -> None:
    """Leave the keys of the tasks of the analysis of this `key` for `status`, if the runner keeps a folder.

    They replace any earlier ones of the same kinds, unless not `replacing`.
    """
    if runner.cache.folder and runner.cache.is_saved(_NOTE):
        earlier = _noted_tasks(runner.cache, key)
        noted = earlier | task_keys() if replacing else task_keys() | earlier
        write_atomically(runner.cache.folder / _NOTE, json.dumps({key: noted}).encode())


def _stages(analysis: Analysis) -> list[str]:
    sources = [each for own in analysis.observables.values() for each in (own.data, own.covariance, own.calibration)]
    used = analysis.suites.keys() if analysis.only_measures else {source.suite for source in sources if source}
    is_needed = {
        "mocks": analysis.only_measures or any(source and source.suite for source in sources),
        "windows": any(suite.on_sky for name, suite in analysis.suites.items() if name in used),
        "CLASS": not analysis.only_measures,
        "grid": not analysis.only_measures,
        "calibrate": analysis.theory_error and not analysis.theory_error.file and analysis.tracers,
        "fit": not analysis.only_measures,
    }
    return [stage for stage in is_needed if is_needed[stage]]


def _progress(cache: Cache, kind: str, keys: list[str]) -> str:
    wanted = set(keys)
    left = len(wanted - cache.keys(kind))
    if left == len(wanted) > 0:
        return "stale" if cache.folder and any((cache.folder / kind).glob("*.h5")) else "left"
    return f"{left} of {len(wanted)} left" if left else "done"


def stage_states(analysis: Analysis) -> dict[str, str]:
    """Return each stage's state: done, running, stale, or what is left."""
    output, key = output_of(analysis), status_key(analysis)
    cache, is_finished = stored_results(output), stored_result(analysis, "key", key) is not None
    states = dict.fromkeys(_stages(analysis), "done" if is_finished else "left")
    if not is_finished and cache.folder and cache.folder.exists():
        if not (tasks := _noted_tasks(cache, key)):
            from hpclss.pipeline.plan import task_keys_so_far

            tasks = task_keys_so_far(analysis, Runner(cache=cache, quiet=True))
        states |= {stage: _progress(cache, kind, tasks[kind]) for stage, kind in _KINDS.items() if stage in states}
        if "windows" in states:  # their tasks are among the mocks'
            window_state = _progress(cache, "mocks", tasks["windows"])
            states["windows"] = "left" if window_state == "stale" != states["mocks"] else window_state
    if not is_finished and "fit" in states and (output / SUMMARY).exists():
        states["fit"] = "stale"
    if is_running(output) and (first := next((stage for stage in states if states[stage] != "done"), None)):
        states[first] = f"running: {states[first]}".removesuffix(": left")
    return states
