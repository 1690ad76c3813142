"""The stages in order. Each runs the ones that it needs, and each skips the tasks that are already stored."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hpclss.config.analysis import Analysis
from hpclss.config.load import load_analysis
from hpclss.core import Record
from hpclss.cosmology import LinearTheory
from hpclss.errors import InputError
from hpclss.inference.samplers import choose_sampler
from hpclss.likelihood.dataset import DataSet
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.surface import Surface
from hpclss.parallel.progress import say
from hpclss.parallel.world import on_root
from hpclss.pipeline import suites
from hpclss.pipeline.calibrate import calibrate_tracers
from hpclss.pipeline.checks import check_analysis
from hpclss.pipeline.exact import linear_theories
from hpclss.pipeline.fit import fit
from hpclss.pipeline.grid import build_emulator
from hpclss.pipeline.inputs import check_inputs
from hpclss.pipeline.likelihoods import TheoryError, emulated_likelihood, fitted_data, iterated_tracers
from hpclss.pipeline.measuring import load_inputs
from hpclss.pipeline.methods import run_method, spectrum_problems
from hpclss.pipeline.plan import grid_keys, task_keys
from hpclss.pipeline.problems import Problem, with_conversion
from hpclss.pipeline.profiles import profiles
from hpclss.pipeline.published import analysis_key, current_summary, input_files, input_hash, set_aside
from hpclss.pipeline.results import fiducial_values, publish
from hpclss.pipeline.self_calibration import settle
from hpclss.pipeline.status import note_tasks, noted_tasks
from hpclss.pipeline.stored_error import as_records, write_errors
from hpclss.pipeline.tables import calibration_table
from hpclss.pipeline.workspace import Workspace, open_workspace
from hpclss.store.keys import key_of


def with_sampler(analysis: Analysis) -> Analysis:
    """The analysis with its sampler named. Collective."""
    name = on_root(lambda: choose_sampler(analysis.sampler.name))
    return analysis.model_copy(update={"sampler": analysis.sampler.model_copy(update={"name": name})})


@contextmanager
def _started(analysis: Analysis, patient: bool = False) -> Iterator[tuple[Workspace, str]]:
    """Check the analysis, take its output folder, and give that with the analysis's key."""
    tasks = on_root(lambda: task_keys(analysis, check_analysis(analysis)))
    with open_workspace(analysis.output, patient) as workspace:
        key = on_root(lambda: analysis_key(analysis))
        on_root(lambda: note_tasks(workspace, key, tasks | noted_tasks(workspace, key)))  # an earlier job knew more
        yield workspace, key


def _problems(analysis: Analysis, workspace: Workspace, key: str) -> list[Problem]:
    """Measure the mocks, which settles what the later tasks are."""
    problems = spectrum_problems(analysis, workspace, load_inputs(analysis, workspace))
    on_root(lambda: note_tasks(workspace, key, task_keys(analysis, with_conversion(problems))))
    return problems


@contextmanager
def _measuring(analysis: Analysis) -> Iterator[Workspace]:
    """Check the inputs and take the output folder, for the stages that need no model."""
    on_root(lambda: check_inputs(analysis))
    with open_workspace(analysis.output) as workspace:
        if analysis.only_measures:
            on_root(lambda: note_tasks(workspace, analysis_key(analysis), task_keys(analysis, [])))
        yield workspace


def run_measure(analysis: Analysis) -> None:
    """Make or read every mock, and measure it."""
    with _measuring(analysis) as workspace:
        suites.export_measurements(analysis, workspace)


def run_covariance(analysis: Analysis) -> None:
    """Estimate the covariances."""
    with _measuring(analysis) as workspace:
        suites.export_covariances(analysis, workspace)


def run_grid(analysis: Analysis) -> None:
    """Compute the grid and its emulator. It needs the bins alone, so no mock is measured."""
    needs_data = any(tracer.mode_averaged for tracer in analysis.tracers.values())
    with _started(analysis) as (workspace, key):
        inputs = load_inputs(analysis, workspace) if needs_data else on_root(lambda: check_inputs(analysis))
        problems = with_conversion(spectrum_problems(analysis, workspace, inputs))
        on_root(lambda: note_tasks(workspace, key, grid_keys(problems)))
        for problem in problems:
            build_emulator(problem.exact, workspace, problem.design)
            design = f"degree {problem.design.degree}, from {len(problem.design.points)} exact models"
            say(f"The emulator is ready in {', '.join(problem.exact.names)}: {design}")


def _final_errors(problem: Problem, workspace: Workspace, key: str) -> Mapping[str, TheoryError]:
    if iterated_tracers(problem):
        return fit(problem, workspace, key, pilot_only=True).errors
    return calibrate_tracers(problem, workspace)


def load_problem(analysis: Analysis) -> tuple[Problem, dict[str, DataSet], list[LinearTheory]]:
    """For other codes' samplers: a full-modelling fit, its data sets, and its fixed cosmologies' theory. Collective."""
    with _started(analysis, patient=True) as (workspace, key):
        (problem,) = _problems(analysis, workspace, key)
        references = linear_theories(workspace, problem.exact.references, problem.exact.redshifts)
        return problem, fitted_data(problem, _final_errors(problem, workspace, key)), references


def _set_aside(analysis: Analysis, workspace: Workspace) -> None:
    if folder := workspace.once(lambda: set_aside(analysis)):
        workspace.say(f"The results here do not match these settings and inputs, and have moved to {folder}")


def run_calibrate(analysis: Analysis) -> dict[str, Record]:
    """Calibrate the theoretical error, store it, and show each tracer's χ² profile and envelopes."""
    if not analysis.theory_error or analysis.theory_error.file:
        raise InputError("theory_error: there is nothing to calibrate for a sharp cut or a stored calibration")
    described: dict[str, Record] = {}
    with _started(analysis) as (workspace, key):
        for problem in _problems(analysis, workspace, key):
            described |= as_records(problem, _final_errors(problem, workspace, key))
        if not on_root(lambda: current_summary(analysis, key)):  # the calibration there is another posterior's
            _set_aside(analysis, workspace)
        on_root(lambda: write_errors(analysis.output, described))
    for name, error in described.items():
        say(f"\n{name}: k_fid = {error['k_fid']:g}\n{calibration_table(error)}")
    return described


def fit_and_publish(problems: Sequence[Problem], workspace: Workspace, key: str) -> Record:
    """Fit, write the results to the analysis's `output`, and return the summary. Collective."""
    analysis = problems[0].analysis
    _set_aside(analysis, workspace)
    hashes = workspace.once(lambda: {str(path): input_hash(path) for path in input_files(analysis)})
    fits, conversion = run_method(problems, workspace, key)
    fiducial: dict[str, float] = {}
    profiled: Record = {}
    for number, each in enumerate([*fits, conversion] if conversion else fits):
        workspace.compute("proven", key_of(key, number), vars(each.emulator).copy)
        fiducial |= fiducial_values(each.problem, workspace)
        profiled |= profiles(each, workspace)
    return workspace.once(lambda: publish(analysis, fits, conversion, fiducial, profiled, key, hashes))


def run_fit(analysis: Analysis) -> Record:
    """Run every stage that is stale, and return the summary."""
    named = with_sampler(analysis)
    with _started(analysis) as (workspace, key):
        names = ", ".join([*analysis.tracers, *analysis.external])
        say(f"Fitting {names} with {named.sampler.name} on {workspace.ranks} rank(s)")
        return fit_and_publish(_problems(named, workspace, key), workspace, key)


def load_likelihood(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Likelihood:
    """The likelihood of a parameter file's data, with an emulator that has passed its test on the posterior.

    Whatever is missing from the file's `output` is computed first, by all ranks together. If another job has that
    folder, this waits for it. `overrides` are as `--set`.
    """
    analysis = on_root(lambda: load_analysis(Path(path), overrides))
    likelihoods = []
    with _started(analysis, patient=True) as (workspace, key):
        problems, proven = _problems(analysis, workspace, key), on_root(lambda: workspace.finished("proven"))
        for number, problem in enumerate(problems):
            if key_of(key, number) in proven:
                emulator = Surface(**proven[key_of(key, number)])
                errors = settle(problem, workspace, emulator, calibrate_tracers(problem, workspace))
                likelihoods.append(emulated_likelihood(problem, emulator, errors))
            else:
                likelihoods.append(fit(problem, workspace, key, pilot_only=True).likelihood)
    if len(likelihoods) == 1:
        return likelihoods[0]
    shared = {name: prior for problem in problems for name, prior in problem.exact.priors.items()}
    return Likelihood([block for each in likelihoods for block in each.blocks], shared, analysis.model.jeffreys)
