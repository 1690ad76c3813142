"""What an analysis will take, and how much of it is done. Nothing here writes to the output folder."""

from collections.abc import Iterable

from hpclss.config.analysis import Analysis
from hpclss.inference.samplers import choose_sampler
from hpclss.stages import suites
from hpclss.stages.calibrate import calibration_keys
from hpclss.stages.checks import check_analysis
from hpclss.stages.exact import ExactModel, class_tasks
from hpclss.stages.fit import TEST_SAMPLES
from hpclss.stages.grid import emulator_key, first_design
from hpclss.stages.pipeline import analysis_key, model_and_inputs
from hpclss.stages.published import SUMMARY, current_summary, table
from hpclss.stages.sampling import run_count
from hpclss.stages.workspace import Workspace, is_running

_BASE_MEMORY = 450e6  # bytes of one rank with Numba, CLASS and a sampler at work


def plan(analysis: Analysis, ranks: int) -> str:
    """Check the analysis, and describe its stages."""
    check_analysis(analysis, fitting=bool(analysis.tracers))
    rows, memory = [], _BASE_MEMORY
    if mocks := suites.suite_tasks(analysis):
        memory += suites.task_memory(analysis)
        rows.append(("mocks", f"{len(mocks)} to make or read, and measure"))
    if analysis.tracers:
        design = first_design(analysis)
        runs = len(class_tasks(ExactModel(analysis, {}), design.points))
        memory = max(memory, _BASE_MEMORY + 3 * design.cardinal.coefficients.nbytes)
        rows.append(("grid", f"{runs} CLASS runs for {len(design.points)} points ({analysis.grid.design} design)"))
        rows.append(
            ("calibrate", f"{len(analysis.tracers)} tracer(s)" if analysis.theory_error else "none: a sharp cut")
        )
        sampling = f"{run_count(analysis.sampler, ranks)} {choose_sampler(analysis.sampler.name)} runs"
        rows.append(("fit", f"{sampling}, then {TEST_SAMPLES} exact models to test the emulator"))
    rows.append(("memory", f"about {memory / 1e9:.1f} GB a rank"))
    return "\n".join(["The settings and inputs are valid.", *(f"{stage:<11}{work}" for stage, work in rows)])


def _progress(workspace: Workspace, label: str, keys: Iterable[str]) -> str:
    wanted, shelf = set(keys), workspace.finished(label)
    done = len(wanted & set(shelf))
    if done == len(wanted):
        return "done"
    return "stale" if shelf and not done else f"{len(wanted) - done} of {len(wanted)} left"


def status(analysis: Analysis) -> str:
    """One line for each stage: done, stale, or what is left."""
    check_analysis(analysis, fitting=bool(analysis.tracers))
    workspace, states = Workspace(analysis.output), {}
    if mocks := suites.suite_tasks(analysis):
        states["mocks"] = _progress(workspace, suites.LABEL, [task.key for task in mocks])
    if analysis.tracers:
        design = first_design(analysis)
        runs = class_tasks(ExactModel(analysis, {}), design.points)
        states["CLASS"] = _progress(workspace, "linear", [task.key for task in runs])
        states |= {"grid": "left"} | ({"calibrate": "left"} if analysis.theory_error else {})
        if states.get("mocks", "done") == "done":
            exact, inputs = model_and_inputs(analysis, workspace)
            states["grid"] = _progress(workspace, "emulator", [emulator_key(exact, design)]).replace("1 of 1 ", "")
            if analysis.theory_error:
                states["calibrate"] = _progress(workspace, "calibrate", calibration_keys(exact, inputs).values())
        stale = (analysis.output / SUMMARY).exists()
        states["fit"] = (
            "done" if current_summary(analysis.output, analysis_key(analysis)) else "stale" if stale else "left"
        )
    if is_running(workspace) and (first := next((stage for stage in states if states[stage] != "done"), None)):
        states[first] = f"running: {states[first]}".removesuffix(": left")
    return table([[stage, state] for stage, state in states.items()])
