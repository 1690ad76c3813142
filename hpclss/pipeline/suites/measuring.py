"""Measure the mocks of the planned suites."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hpclss.config.analysis import Analysis
from hpclss.errors import error_context
from hpclss.pipeline.file_tasks import CONTENTS, adopt_moved_files, runnable
from hpclss.pipeline.inputs.tracers import TracerInputs, tracer_inputs
from hpclss.pipeline.suites.mock_sets import (
    Mocks,
    MockSet,
    collect_mocks,
    mean_of,
    plan_suites,
    require_mock_memory,
    tasks_of,
)
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner


@dataclass(frozen=True, eq=False)
class Measured:
    """Some suites, their `mocks`, and a hash of the `contents` of the files that those were measured from."""

    sets: Mapping[str, MockSet]
    mocks: Mapping[str, Mocks]
    contents: str

    def inputs(self, analysis: Analysis) -> dict[str, TracerInputs]:
        """Return each tracer's inputs, for an analysis that selects no other mocks."""
        return tracer_inputs(analysis, self.sets, self.mocks)


def _with_survey_covariances(
    sets: Mapping[str, MockSet], mocks: Mapping[str, Mocks], runner: Runner
) -> dict[str, MockSet]:
    """Give each auto-spectrum on the sky the Gaussian covariance of the mean of its `mocks`."""
    geometries = {name: each.geometry for name, each in sets.items() if each.geometry and not each.geometry.is_cross}
    tasks = []
    for name, geometry in geometries.items():
        mean = replace(mean_of(list(mocks[name].values())), mocks=len(mocks[name]))
        tasks.append(geometry.covariance_task(name, mean, runner.executor.threads))
    completed = dict(sets)
    for name, result in zip(geometries, runner.map("covariance", tasks) if tasks else (), strict=True):
        completed[name] = replace(sets[name], geometry=geometries[name].with_covariance(result))
    return completed


def measure(analysis: Analysis, runner: Runner, unused_too: bool = False) -> Measured:
    """Measure the mocks that the tracers select and, if `unused_too`, every suite that no tracer uses."""
    planned = plan_suites(analysis, runner.executor.threads)
    sets = {name: each for name, each in planned.items() if each.used or unused_too}
    for name, each in sets.items():
        if each.memory:
            with error_context(f"suites.{name}"):
                require_mock_memory(each.memory, runner.executor.memory_limits, len(each.tasks))

    tasks = tasks_of(sets.values())
    adopt_moved_files(runner, "mocks", tasks)
    results = runner.map("mocks", [runnable(task) for task in tasks])
    records = {}
    contents = []
    for name, each in sets.items():
        described = [next(results)] if each.geometry_task else []
        records[name] = {number: next(results) for number in each.tasks}
        if described:
            from hpclss.pipeline.suites.surveys.geometry import Geometry  # brings in the survey's estimator

            sets[name] = replace(each, geometry=Geometry(described[0]))
        if each.used:
            contents += [record.get(CONTENTS) for record in (*described, *records[name].values())]
    mocks = {name: collect_mocks(each, records[name]) for name, each in sets.items()}
    return Measured(_with_survey_covariances(sets, mocks, runner), mocks, key_of(contents))
