"""The stages in order. Each runs the ones that it needs, and each skips the tasks that are already stored."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from hpclss.stages import suites
from hpclss.stages.calibrate import calibrate_tracers
from hpclss.stages.checks import check_analysis
from hpclss.stages.exact import linear_theories
from hpclss.stages.fit import fit
from hpclss.stages.grid import build_emulator, first_design
from hpclss.stages.inputs import TracerInputs, check_inputs, load_inputs
from hpclss.stages.likelihoods import TheoryError, emulated_likelihood, fitted_data, iterated_tracers
from hpclss.stages.methods import run_method, spectrum_problems
from hpclss.stages.problems import Problem, outline
from hpclss.stages.profiles import profiles
from hpclss.stages.published import current_summary, set_aside
from hpclss.stages.results import describe_errors, fiducial_values, publish, write_errors
from hpclss.stages.self_calibration import settle
from hpclss.stages.tables import calibration_table, describe
from hpclss.stages.workspace import Task, Workspace, open_workspace
from hpclss.store.keys import file_hash, key_of


def _by_contents(settings: Any) -> Any:
    """Settings with each file's hash in place of its path, so that moving the files changes nothing."""
    if isinstance(settings, dict):
        return {key: _by_contents(value) for key, value in settings.items()}
    return file_hash(settings) if isinstance(settings, Path) else settings


def analysis_key(analysis: Analysis, mocks: Sequence[Task] | None = None) -> str:
    """Everything that the posterior depends on: the settings, the files' contents, and the tasks of its `mocks`."""
    settings = _by_contents(analysis.model_dump(exclude={"output", "suites"}))
    about_suites = {name: (suite.box_size, suite.cosmology) for name, suite in analysis.suites.items()}
    return key_of(
        settings, about_suites, [task.key for task in (suites.suite_tasks(analysis) if mocks is None else mocks)]
    )


def checked_key(analysis: Analysis) -> str:
    """Check the analysis, and return its key. Not collective."""
    check_analysis(analysis)
    return analysis_key(analysis)


def with_sampler(analysis: Analysis) -> Analysis:
    """The analysis with its sampler named. Collective."""
    name = on_root(lambda: choose_sampler(analysis.sampler.name))
    return analysis.model_copy(update={"sampler": analysis.sampler.model_copy(update={"name": name})})


@contextmanager
def _problems(analysis: Analysis) -> Iterator[tuple[Workspace, list[Problem]]]:
    on_root(lambda: checked_key(analysis))
    with open_workspace(analysis.output) as workspace:
        yield workspace, spectrum_problems(analysis, workspace, load_inputs(analysis, workspace))


def run_measure(analysis: Analysis) -> None:
    """Make or read every mock, and measure it."""
    on_root(lambda: check_inputs(analysis))
    with open_workspace(analysis.output) as workspace:
        suites.export_measurements(analysis, workspace)


def run_covariance(analysis: Analysis) -> None:
    """Estimate the covariances."""
    on_root(lambda: check_inputs(analysis))
    with open_workspace(analysis.output) as workspace:
        suites.export_covariances(analysis, workspace)


def build_grids(analysis: Analysis, workspace: Workspace, inputs: Mapping[str, TracerInputs]) -> list[str]:
    """Compute every first grid, the conversion's included, and describe them. Collective."""
    problems = spectrum_problems(analysis, workspace, inputs)
    descriptions = []
    for problem in problems + outline(analysis, inputs)[len(problems) :]:
        design = first_design(problem.exact, problem.grid)
        build_emulator(problem.exact, workspace, design)
        descriptions.append(
            f"{', '.join(problem.exact.names)}: degree {design.degree}, from {len(design.points)} exact models"
        )
    return descriptions


def run_grid(analysis: Analysis) -> None:
    """Compute the grid and its emulator. It needs the bins alone, so no mock is measured."""
    on_root(lambda: checked_key(analysis))
    needs_data = any(tracer.mode_averaged for tracer in analysis.tracers.values())
    with open_workspace(analysis.output) as workspace:
        inputs = load_inputs(analysis, workspace) if needs_data else on_root(lambda: check_inputs(analysis))
        for description in build_grids(analysis, workspace, inputs):
            say(f"The emulator is ready in {description}")


def _final_errors(problem: Problem, workspace: Workspace) -> Mapping[str, TheoryError]:
    if iterated_tracers(problem):
        return fit(problem, workspace, problem.analysis.sampler.model_copy(update={"name": None})).errors
    return calibrate_tracers(problem, workspace)


def load_problem(analysis: Analysis) -> tuple[Problem, dict[str, DataSet], list[LinearTheory]]:
    """For other codes' samplers: a full-modelling fit, its data sets, and its fixed cosmologies' theory. Collective."""
    with _problems(analysis) as (workspace, (problem,)):
        references = linear_theories(workspace, problem.exact.references, problem.exact.redshifts)
        return problem, fitted_data(problem, _final_errors(problem, workspace)), references


def run_calibrate(analysis: Analysis) -> dict[str, Record]:
    """Calibrate the theoretical error, store it, and show each tracer's χ² profile and envelopes."""
    if not analysis.theory_error or analysis.theory_error.file:
        raise InputError("theory_error: there is nothing to calibrate for a sharp cut or a stored calibration")
    described: dict[str, Record] = {}
    with _problems(analysis) as (workspace, problems):
        for problem in problems:
            described |= describe_errors(problem, _final_errors(problem, workspace))
        on_root(lambda: write_errors(analysis.output, described))
    for name, error in described.items():
        say(f"\n{name}: k_fid = {error['k_fid']:g}\n{calibration_table(error)}")
    return described


def fit_and_publish(analysis: Analysis, workspace: Workspace, inputs: Mapping[str, TracerInputs], key: str) -> Record:
    """Fit, write the results to the analysis's `output`, and return the summary. Collective."""
    if folder := workspace.once(lambda: set_aside(analysis)):
        workspace.say(f"The results here do not match these settings and inputs, and have moved to {folder}")
    fits, conversion = run_method(analysis, workspace, inputs)
    fiducial: dict[str, float] = {}
    profiled: Record = {}
    for number, each in enumerate([*fits, conversion] if conversion else fits):
        workspace.compute("proven", key_of(key, number), lambda each=each: vars(each.emulator))  # type: ignore[misc]
        fiducial |= fiducial_values(each.problem, workspace)
        profiled |= profiles(each, workspace)
    return workspace.once(lambda: publish(analysis, fits, conversion, fiducial, profiled, key))


def run_fit(analysis: Analysis) -> None:
    """Run every stage that is stale, and show the posterior."""
    key = on_root(lambda: checked_key(analysis))
    if summary := on_root(lambda: current_summary(analysis.output, key)):
        return say(f"Nothing to do: {analysis.output} is up to date.\n\n{describe(analysis, summary)}")
    analysis = with_sampler(analysis)
    with open_workspace(analysis.output) as workspace:
        names = ", ".join([*analysis.tracers, *analysis.external])
        say(f"Fitting {names} with {analysis.sampler.name} on {workspace.ranks} rank(s)")
        summary = fit_and_publish(analysis, workspace, load_inputs(analysis, workspace), key)
    say(f"\n{describe(analysis, summary)}")


def run_convert(analysis: Analysis) -> None:
    """Convert to cosmology. The ShapeFit fits do not depend on what varies, so stored ones are used again."""
    if not analysis.cosmology.vary or (analysis.tracers and analysis.method != "shapefit"):
        raise InputError("convert needs parameters in cosmology.vary, and 'method: shapefit' or only 'external' data")
    run_fit(analysis)


def load_likelihood(path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Likelihood:
    """The likelihood of a parameter file's data, with an emulator that has passed its test on the posterior.

    Whatever is missing from the file's `output` is computed first, by all ranks together. `overrides` are as `--set`.
    """
    analysis = on_root(lambda: load_analysis(Path(path), overrides))
    likelihoods = []
    with _problems(analysis) as (workspace, problems):
        key, proven = on_root(lambda: (analysis_key(analysis), workspace.finished("proven")))
        for number, problem in enumerate(problems):
            if key_of(key, number) in proven:
                emulator = Surface(**proven[key_of(key, number)])
                errors = settle(problem, workspace, emulator, calibrate_tracers(problem, workspace))
                likelihoods.append(emulated_likelihood(problem, emulator, errors))
            else:
                likelihoods.append(
                    fit(problem, workspace, analysis.sampler.model_copy(update={"name": None})).likelihood
                )
    if len(likelihoods) == 1:
        return likelihoods[0]
    shared = {name: prior for problem in problems for name, prior in problem.exact.priors.items()}
    return Likelihood([block for each in likelihoods for block in each.blocks], shared, analysis.model.jeffreys)
