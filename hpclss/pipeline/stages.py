"""The stages in order. Each runs the ones that it needs, and each skips the tasks that are already stored."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from hpclss.config.analysis import Analysis
from hpclss.core import Record
from hpclss.emulator.training import train
from hpclss.errors import InputError
from hpclss.inference.conversion import compressed_data
from hpclss.inference.exact_likelihood import ExactTerms, GuardedLikelihood
from hpclss.inference.fit import exact_terms_of, final_errors, fit, proven_likelihood
from hpclss.inference.results import Provenance, result_of
from hpclss.inference.samplers import choose_sampler
from hpclss.numerics.jit import compile_expected, yet_to_compile
from hpclss.pipeline.checks import check_problems
from hpclss.pipeline.exports import check_exports_spare_inputs, export
from hpclss.pipeline.inputs.tracers import TracerInputs, check_inputs
from hpclss.pipeline.outputs import (
    contents_key,
    input_files,
    input_hash,
    output_of,
    set_aside,
    status_key,
    stored_result,
)
from hpclss.pipeline.plan import grid_keys, solved_problems, task_keys
from hpclss.pipeline.problems import converts, cosmology_problem, tracer_sample, with_conversion
from hpclss.pipeline.status import note_tasks
from hpclss.pipeline.suites.measuring import Measured, measure
from hpclss.problem import Problem
from hpclss.result import THEORY_ERROR, Result, to_json
from hpclss.runner.folder import open_runner
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Executor, Task
from hpclss.storage import write_atomically
from hpclss.theory_error.stored import to_records


def with_sampler(analysis: Analysis) -> Analysis:
    """Return the analysis with its sampler named."""
    sampler = analysis.sampler.model_copy(update={"name": choose_sampler(analysis.sampler.name)})
    return analysis.model_copy(update={"sampler": sampler})


def compile_ahead(runner: Runner) -> None:
    """Have the workers compile the fit's kernels, if none has yet, while this rank goes on to the model and its own."""
    if runner.ranks > 1:
        tasks = [Task("", f"compiling {name}", partial(compile_expected, name)) for name in yet_to_compile()]
        runner.executor.delegate(tasks)


@contextmanager
def _started(
    analysis: Analysis, executor: Executor, only_caches: bool = False, checked: Mapping[str, TracerInputs] | None = None
) -> Iterator[tuple[Runner, str]]:
    """Check the analysis, take its output folder, and yield a runner with the analysis's `status_key`.

    Args:
        checked: What `check_inputs` has returned, if it was called.
    """
    outline = check_problems(analysis, check_inputs(analysis) if checked is None else checked)
    key = status_key(analysis)
    with open_runner(executor, analysis.output, only_caches) as runner:
        note_tasks(runner, key, lambda: task_keys(analysis, outline), replacing=False)  # an earlier job knew more
        yield runner, key


def _keyed(problems: Sequence[Problem], key: str) -> list[Problem]:
    return [replace(problem, key=key_of(key, number)) for number, problem in enumerate(problems)]


def _problems(analysis: Analysis, runner: Runner, key: str) -> tuple[list[Problem], Measured]:
    """Measure the mocks, which settles what the later tasks are, and return the problems of the tracers' data."""
    measured = measure(analysis, runner)
    problems = solved_problems(analysis, runner, measured.inputs(analysis))
    note_tasks(runner, key, lambda: task_keys(analysis, with_conversion(analysis, problems)))
    return _keyed(problems, contents_key(analysis, measured.contents)), measured


def _set_aside(analysis: Analysis, runner: Runner) -> None:
    if analysis.output and (folder := set_aside(analysis)):
        runner.say(f"The results here do not match these settings, inputs and code, and have moved to {folder}")


def run_measure(analysis: Analysis, executor: Executor, with_covariances: bool) -> None:
    """Make or read every mock, measure it, and export the spectra and, if asked for, the covariances."""
    check_inputs(analysis)
    if with_covariances:
        check_exports_spare_inputs(analysis)
    with open_runner(executor, output_of(analysis)) as runner:
        if analysis.only_measures:
            note_tasks(runner, status_key(analysis), lambda: task_keys(analysis, []))
        export(analysis, measure(analysis, runner, unused_too=True), with_covariances)


def run_grid(analysis: Analysis, executor: Executor) -> None:
    """Compute the first emulator of each fit. It needs the bins alone, so as a rule no mock is measured."""
    on_sky = [name for name, suite in analysis.suites.items() if suite.on_sky]  # whose window the model needs
    needs_data = any(each.mode_averaged or each.data.suite in on_sky for each in analysis.observables.values())
    with _started(analysis, executor) as (runner, key):
        inputs = measure(analysis, runner).inputs(analysis) if needs_data else check_inputs(analysis)
        problems = with_conversion(analysis, solved_problems(analysis, runner, inputs))
        note_tasks(runner, key, lambda: grid_keys(problems))
        for problem in problems:
            emulator = train(problem.exact, runner, problem.first_training_set)
            design = f"degree {emulator.degree}, from {len(problem.first_training_set.points)} exact models"
            runner.say(f"The emulator is ready in {', '.join(problem.exact.names)}: {design}")


def run_calibrate(analysis: Analysis, executor: Executor) -> dict[str, Record]:
    """Calibrate the theoretical error, store it, and return each tracer's record."""
    if not analysis.theory_error or analysis.theory_error.file:
        raise InputError("theory_error: there is nothing to calibrate for a sharp cut or a stored calibration")
    with _started(analysis, executor) as (runner, key):
        problems, measured = _problems(analysis, runner, key)
        if result := stored_result(analysis, "contents_key", contents_key(analysis, measured.contents)):
            result.save(output_of(analysis))
            return dict(result.theory_errors)
        records: dict[str, Record] = {}
        for problem in problems:
            records |= to_records(problem, final_errors(problem, runner, analysis.sampler))
        _set_aside(analysis, runner)  # the calibration there is another posterior's
        write_atomically(output_of(analysis) / THEORY_ERROR, to_json({"tracers": records}))
    return records


def _fit_problems(
    analysis: Analysis,
    inputs: Mapping[str, TracerInputs],
    problems: Sequence[Problem],
    runner: Runner,
    keys: dict[str, str],
) -> Result:
    named = with_sampler(analysis)
    hashes = {str(path): input_hash(path) for path in input_files(analysis)}
    hashes |= {f"tracers.{name}": key_of(each) for name, each in inputs.items()}
    fits = [fit(problem, runner, named.sampler) for problem in problems]
    conversion = None
    if converts(analysis):
        runner.say(f"Converting to {', '.join(analysis.cosmology.vary)}")
        compressed = {
            name: compressed_data(name, each, runner, is_gaussian=analysis.shapefit.conversion == "gaussian")
            for name, each in zip(analysis.tracers, fits, strict=True)
        }
        problem = replace(cosmology_problem(analysis, {}, compressed), key=key_of(keys["contents_key"], "conversion"))
        conversion = fit(problem, runner, named.sampler)
    provenance = Provenance(
        settings=named.model_dump_json(),
        samples={name: tracer_sample(analysis, name, inputs) for name in inputs},
        sampler=str(named.sampler.name),
        hashes=hashes,
        keys=keys,
        surveys={name: each.survey for name, each in inputs.items() if each.survey},
        cautions=tuple(caution for each in inputs.values() for caution in each.cautions),
    )
    return result_of(fits, conversion, runner, provenance, analysis.sampler.seed, analysis.profile)


def fit_and_save(
    analysis: Analysis, measured: Measured, runner: Runner, key: str, inputs: Mapping[str, TracerInputs] | None = None
) -> Result:
    """Fit the analysis whose `status_key` is `key` and whose mocks are `measured`, and save it if it has an output.

    A stored result is kept if only the status of its files has changed. The tracers' `inputs` are read unless given.
    """
    contents = contents_key(analysis, measured.contents)
    if result := stored_result(analysis, "contents_key", contents):
        runner.say(f"Nothing to do: {analysis.output} is up to date.")
        result = replace(result, summary=result.summary | {"key": key})
    else:
        inputs = inputs or measured.inputs(analysis)
        problems = _keyed(solved_problems(analysis, runner, inputs), contents)
        note_tasks(runner, key, lambda: task_keys(analysis, with_conversion(analysis, problems)))
        _set_aside(analysis, runner)
        result = _fit_problems(analysis, inputs, problems, runner, {"key": key, "contents_key": contents})
    if analysis.output:
        result.save(analysis.output)
        result = replace(result, name=analysis.output.resolve().name)
    return result


def run_fit(analysis: Analysis, executor: Executor) -> Result:
    """Run every stage that is stale, and return the result."""
    sampler = choose_sampler(analysis.sampler.name)
    checked = check_inputs(analysis)
    with _started(analysis, executor, checked=checked) as (runner, key):
        runner.say(
            f"Fitting {', '.join([*analysis.tracers, *analysis.external])} with {sampler} on {runner.ranks} rank(s)"
        )
        compile_ahead(runner)
        measured = measure(analysis, runner)
        if analysis.output:
            export(analysis, measured, only_refresh=True)
        return fit_and_save(analysis, measured, runner, key, None if analysis.suites else checked)


def guarded_likelihood(analysis: Analysis, executor: Executor) -> GuardedLikelihood:
    """Return the likelihood of the tracers' data, with an emulator that has passed its test on the posterior."""
    with _started(analysis, executor, only_caches=True) as (runner, key):
        return proven_likelihood(_problems(analysis, runner, key)[0], runner, analysis.sampler)


def exact_likelihood_terms(analysis: Analysis, executor: Executor) -> ExactTerms:
    """Return a full-modelling analysis in the form that another code's sampler needs."""
    with _started(analysis, executor, only_caches=True) as (runner, key):
        (problem,), _ = _problems(analysis, runner, key)
        return exact_terms_of(problem, runner, analysis.sampler)
