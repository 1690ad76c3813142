"""The tasks that an analysis will take. Nothing here writes to the output folder."""

from hpclss.config.analysis import Analysis
from hpclss.inference.samplers import choose_sampler
from hpclss.pipeline.accuracy import TEST_SAMPLES
from hpclss.pipeline.calibrate import calibration_keys
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.exact import class_task, class_tasks
from hpclss.pipeline.grid import emulator_key
from hpclss.pipeline.inputs import check_inputs
from hpclss.pipeline.measuring import load_inputs
from hpclss.pipeline.methods import spectrum_problems
from hpclss.pipeline.mock_sets import examine_catalogues, plan_suites, tasks_of
from hpclss.pipeline.problems import Problem, shapefit_cosmologies, with_conversion
from hpclss.pipeline.sampling import run_count
from hpclss.pipeline.workspace import Workspace

_BASE_MEMORY = 450e6  # bytes of one rank with Numba, CLASS and a sampler at work


def _outline(analysis: Analysis) -> list[Problem]:
    if not analysis.only_measures:
        return check_analysis(analysis)
    check_inputs(analysis)
    return []


def grid_keys(problems: list[Problem]) -> dict[str, list[str]]:
    """The keys of the grids' tasks, by their label in the workspace."""
    return {
        "linear": sorted({task.key for p in problems for task in class_tasks(p.exact, p.design.points)}),
        "emulator": [emulator_key(problem.exact, problem.design) for problem in problems],
    }


def task_keys(analysis: Analysis, problems: list[Problem]) -> dict[str, list[str]]:
    """The same for all the tasks that come before the fit."""
    suites = [each for each in plan_suites(analysis).values() if each.used or analysis.only_measures]
    return grid_keys(problems) | {
        "mocks": [task.key for task in tasks_of(suites)],
        "calibrate": [key for problem in problems for key in calibration_keys(problem).values()],
    }


def task_keys_so_far(analysis: Analysis, workspace: Workspace) -> dict[str, list[str]]:
    """The same after checking the analysis, as exactly as the stored mocks and ShapeFit templates allow."""
    problems = _outline(analysis)
    keys = task_keys(analysis, problems)
    templates = [
        class_task(cosmology, problems[0].exact.redshifts).key
        for name in analysis.tracers
        for cosmology in shapefit_cosmologies(analysis, name)
        if analysis.method == "shapefit"
    ]
    stored = workspace.once(lambda: {*workspace.finished("mocks"), *workspace.finished("linear")})
    if not problems or not stored.issuperset(keys["mocks"] + templates):
        return keys
    return task_keys(
        analysis, with_conversion(spectrum_problems(analysis, workspace, load_inputs(analysis, workspace)))
    )


def plan(analysis: Analysis, ranks: int) -> str:
    """Check the analysis, and describe its stages."""
    problems = _outline(analysis)
    examine_catalogues(analysis)
    keys, rows = task_keys(analysis, problems), {}
    memory = [each.memory for each in plan_suites(analysis).values()]
    if keys["mocks"]:
        rows["mocks"] = f"{len(keys['mocks'])} to make or read, and measure"
    if problems:
        memory += [3 * problem.design.cardinal.coefficients.nbytes for problem in problems]
        points = sum(len(problem.design.points) for problem in problems)
        rows["grid"] = f"{len(keys['linear'])} CLASS runs for {points} points ({analysis.grid.design} design)"
        rows["calibrate"] = f"{len(keys['calibrate'])} tracer(s)"
        runs = f"{run_count(analysis.sampler, ranks)} {choose_sampler(analysis.sampler.name)} runs"
        rows["fit"] = (
            f"{len(problems)} posterior(s), each from {runs}, and {TEST_SAMPLES} exact models to test the emulator"
        )
    rows["memory"] = f"about {(_BASE_MEMORY + max(memory)) / 1e9:.1f} GB a rank"
    return "\n".join(["The settings and inputs are valid.", *(f"{stage:<11}{text}" for stage, text in rows.items())])
