"""Measure the mocks of the planned suites."""

import platform
from collections.abc import Mapping
from functools import partial

from hpclss.config.analysis import Analysis
from hpclss.errors import error_context
from hpclss.parallel.world import from_all, on_root
from hpclss.pipeline.inputs import TracerInputs, tracer_inputs
from hpclss.pipeline.mock_sets import Mocks, MockSet, collect_mocks, plan_suites, require_mock_memory, tasks_of
from hpclss.pipeline.workspace import Workspace


def measure_suites(sets: Mapping[str, MockSet], workspace: Workspace) -> dict[str, Mocks]:
    """Measure the mocks that are not stored yet, and return them all. Collective."""
    neighbours = from_all(platform.node()).count(platform.node())
    for name, each in sets.items():
        if each.memory:
            with error_context(f"suites.{name}"):
                on_root(partial(require_mock_memory, each.memory, min(neighbours, len(each.tasks))))
    shelf = workspace.complete("mocks", tasks_of(sets.values()))
    return on_root(lambda: {name: collect_mocks(each, shelf) for name, each in sets.items()})


def load_mocks(analysis: Analysis, workspace: Workspace) -> tuple[dict[str, MockSet], dict[str, Mocks]]:
    """Measure the mocks that the tracers need, and return what `tracer_inputs` takes. Collective."""
    planned = on_root(lambda: plan_suites(analysis, workspace.threads))
    sets = {name: each for name, each in planned.items() if each.used}
    return sets, measure_suites(sets, workspace)


def load_inputs(analysis: Analysis, workspace: Workspace) -> dict[str, TracerInputs]:
    """Each tracer's inputs, the same on every rank, after measuring the mocks that they need. Collective."""
    mocks = load_mocks(analysis, workspace)
    return on_root(lambda: tracer_inputs(analysis, *mocks))
