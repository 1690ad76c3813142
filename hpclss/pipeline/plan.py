"""The tasks that an analysis will take. Nothing here writes to the output folder."""

from collections.abc import Mapping, Sequence
from functools import partial

from hpclss.cautions import Caution
from hpclss.config.analysis import Analysis
from hpclss.cosmology.parametrisation import coordinates_of
from hpclss.emulator.evaluation import class_task, class_tasks_at, linear_theories
from hpclss.emulator.training import emulator_key
from hpclss.inference.accuracy import TEST_SAMPLES
from hpclss.inference.samplers import choose_sampler
from hpclss.inference.sampling import run_count
from hpclss.pipeline.checks import check_problems
from hpclss.pipeline.file_tasks import runnable
from hpclss.pipeline.inputs.tracers import TracerInputs, check_inputs
from hpclss.pipeline.problems import all_redshifts, shapefit_cosmologies, tracer_problems, with_conversion
from hpclss.pipeline.suites.measuring import measure
from hpclss.pipeline.suites.mock_sets import MockSet, examine_catalogues, plan_suites, tasks_of
from hpclss.problem import Problem
from hpclss.runner.runner import Runner
from hpclss.theory_error.estimate import starting_keys

TaskKeys = dict[str, list[str]]  # by their kind in the cache
_BASE_MEMORY = 450e6  # bytes of one rank with Numba, CLASS and a sampler at work


def solved_problems(analysis: Analysis, runner: Runner, inputs: Mapping[str, TracerInputs]) -> list[Problem]:
    """Return the problems that fit the tracers' own data, after the CLASS runs that ShapeFit's templates need."""
    return tracer_problems(analysis, inputs, partial(linear_theories, runner, redshifts=all_redshifts(analysis)))


def _outline(analysis: Analysis, inputs: Mapping[str, TracerInputs]) -> list[Problem]:
    return [] if analysis.only_measures else check_problems(analysis, inputs)


def _suites_to_measure(analysis: Analysis) -> list[MockSet]:
    return [each for each in plan_suites(analysis).values() if each.used or analysis.only_measures]


def _class_keys(problems: Sequence[Problem]) -> list[str]:
    keys = set()
    for problem in problems:
        training = problem.first_training_set
        keys |= {task.key for task in class_tasks_at(problem.exact, training.points, training.anchors)}
    return sorted(keys)


def grid_keys(problems: Sequence[Problem]) -> TaskKeys:
    """Return the keys of the CLASS runs and emulators that `problems` start with."""
    emulators = [emulator_key(problem.exact, problem.first_training_set) for problem in problems]
    return {"linear": _class_keys(problems), "emulator": emulators}


def task_keys(analysis: Analysis, problems: Sequence[Problem]) -> TaskKeys:
    """Return the keys of the mocks, the grids and the calibrations: all the tasks that come before sampling."""
    suites = _suites_to_measure(analysis)
    return grid_keys(problems) | {
        "mocks": [runnable(task).key for task in tasks_of(suites)],
        "windows": [runnable(each.geometry_task).key for each in suites if each.geometry_task],
        "calibrate": [key for problem in problems for key in starting_keys(problem)],
    }


def task_keys_so_far(analysis: Analysis, runner: Runner) -> TaskKeys:
    """Check the analysis, and return its `task_keys` as exactly as the stored mocks and ShapeFit templates allow."""
    problems = _outline(analysis, check_inputs(analysis))
    keys = task_keys(analysis, problems)
    templates = [
        class_task(coordinates_of(cosmology), problems[0].exact.redshifts).key
        for name in analysis.observables
        for cosmology in shapefit_cosmologies(analysis, name)
        if analysis.method == "shapefit"
    ]
    if not problems or not runner.cache.keys("mocks") | runner.cache.keys("linear") >= {*keys["mocks"], *templates}:
        return keys
    inputs = measure(analysis, runner).inputs(analysis)
    return task_keys(analysis, with_conversion(analysis, solved_problems(analysis, runner, inputs)))


def plan(analysis: Analysis, ranks: int) -> tuple[dict[str, str], list[Caution]]:
    """Check the analysis, and return a description of each stage on so many `ranks`, and the cautions so far."""
    inputs = check_inputs(analysis)
    problems, suites = _outline(analysis, inputs), _suites_to_measure(analysis)
    examine_catalogues(analysis)
    stages, memory = {}, [each.memory for each in suites]
    if mocks := sum(len(each.tasks) for each in suites):
        stages["mocks"] = f"{mocks} to make or read, and measure"
    if windows := sum(bool(each.geometry_task) for each in suites):
        stages["windows"] = f"{windows} survey window(s), with the Gaussian covariance of each tracer, from the randoms"
    if problems:
        memory += [3 * problem.first_training_set.fit_matrix.coefficients.nbytes for problem in problems]
        points = sum(len(problem.first_training_set.points) for problem in problems)
        calibrations = sum(not recipe.stored for problem in problems for recipe in problem.theory_errors.values())
        runs = f"{run_count(analysis.sampler, ranks)} {choose_sampler(analysis.sampler.name)} runs"
        stages["grid"] = f"{len(_class_keys(problems))} CLASS runs for {points} points ({analysis.grid.design} design)"
        stages["calibrate"] = f"{calibrations} tracer(s)"
        stages["fit"] = (
            f"{len(problems)} posterior(s), each from {runs}, and {TEST_SAMPLES} exact models to test the emulator"
        )
    stages["memory"] = f"about {(_BASE_MEMORY + max(memory)) / 1e9:.1f} GB a rank"
    return stages, [caution for each in inputs.values() for caution in each.cautions]
