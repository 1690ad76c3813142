"""What an analysis will take, and how much of it is done. Nothing here writes to the output folder."""

from collections.abc import Iterable

from hpclss.config.analysis import Analysis
from hpclss.inference.samplers import choose_sampler
from hpclss.stages import suites
from hpclss.stages.calibrate import calibration_keys
from hpclss.stages.checks import check_analysis
from hpclss.stages.exact import class_task, class_tasks
from hpclss.stages.fit import TEST_SAMPLES
from hpclss.stages.grid import emulator_key, first_design
from hpclss.stages.inputs import check_inputs, load_inputs
from hpclss.stages.methods import spectrum_problems
from hpclss.stages.pipeline import analysis_key
from hpclss.stages.problems import Problem, shapefit_cosmologies
from hpclss.stages.published import SUMMARY, current_summary
from hpclss.stages.sampling import run_count
from hpclss.stages.workspace import Workspace, is_running

_BASE_MEMORY = 450e6  # bytes of one rank with Numba, CLASS and a sampler at work


def _outline(analysis: Analysis) -> list[Problem]:
    if not analysis.only_measures:
        return check_analysis(analysis)
    check_inputs(analysis)
    return []


def _class_keys(problems: list[Problem]) -> set[str]:
    return {task.key for p in problems for task in class_tasks(p.exact, first_design(p.exact, p.grid).points)}


def _lines(rows: dict[str, str]) -> str:
    return "\n".join(f"{stage:<11}{text}" for stage, text in rows.items())


def plan(analysis: Analysis, ranks: int) -> str:
    """Check the analysis, and describe its stages."""
    problems, rows, memory = _outline(analysis), {}, 0
    if mocks := suites.suite_tasks(analysis):
        rows["mocks"], memory = f"{len(mocks)} to make or read, and measure", suites.task_memory(analysis)
    if problems:
        designs = [first_design(problem.exact, problem.grid) for problem in problems]
        memory = max(memory, *(3 * design.cardinal.coefficients.nbytes for design in designs))
        points = sum(len(design.points) for design in designs)
        rows["grid"] = f"{len(_class_keys(problems))} CLASS runs for {points} points ({analysis.grid.design} design)"
        rows["calibrate"] = f"{sum(len(calibration_keys(problem)) for problem in problems)} tracer(s)"
        runs = f"{run_count(analysis.sampler, ranks)} {choose_sampler(analysis.sampler.name)} runs"
        rows["fit"] = (
            f"{len(problems)} posterior(s), each from {runs}, and {TEST_SAMPLES} exact models to test the emulator"
        )
    rows["memory"] = f"about {(_BASE_MEMORY + memory) / 1e9:.1f} GB a rank"
    return f"The settings and inputs are valid.\n{_lines(rows)}"


def _progress(workspace: Workspace, label: str, keys: Iterable[str]) -> str:
    wanted, shelf = set(keys), workspace.finished(label)
    left = len(wanted - set(shelf))
    if left == len(wanted) > 0:
        return "stale" if shelf else "left"
    return f"{left} of {len(wanted)} left" if left else "done"


def status(analysis: Analysis) -> str:
    """One line for each stage: done, running, stale, or what is left."""
    problems, workspace, states = _outline(analysis), Workspace(analysis.output), {}
    if mocks := suites.suite_tasks(analysis):
        states["mocks"] = _progress(workspace, suites.LABEL, [task.key for task in mocks])
    if problems:
        states["CLASS"] = _progress(workspace, "linear", _class_keys(problems))
        templates = [
            c
            for name in analysis.tracers
            for c in shapefit_cosmologies(analysis, name)
            if analysis.method == "shapefit"
        ]
        known = _progress(workspace, "linear", [class_task(c, problems[0].exact.redshifts).key for c in templates])
        if workspace.once(lambda: states.get("mocks", "done") == known == "done"):  # then the next line only reads
            exact = spectrum_problems(analysis, workspace, load_inputs(analysis, workspace))
            problems[: len(exact)] = exact
        states["grid"] = _progress(
            workspace, "emulator", [emulator_key(p.exact, first_design(p.exact, p.grid)) for p in problems]
        )
        if keys := [key for problem in problems for key in calibration_keys(problem).values()]:
            states["calibrate"] = _progress(workspace, "calibrate", keys)
        unfinished = "stale" if (analysis.output / SUMMARY).exists() else "left"
        states["fit"] = "done" if current_summary(analysis.output, analysis_key(analysis)) else unfinished
    if is_running(workspace) and (first := next((stage for stage in states if states[stage] != "done"), None)):
        states[first] = f"running: {states[first]}".removesuffix(": left")
    return _lines(states)
