"""The stages in order. Each runs the ones that it needs, and each skips the tasks that are already stored."""

import os
from pathlib import Path

from hpclss.config.analysis import Analysis
from hpclss.config.load import load_analysis
from hpclss.inference.samplers import choose_sampler
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.surface import Surface
from hpclss.parallel.progress import say
from hpclss.parallel.world import on_root
from hpclss.stages import suites
from hpclss.stages.calibrate import calibrate_tracers, fitted_data
from hpclss.stages.checks import check_analysis
from hpclss.stages.exact import ExactModel, exact_vectors
from hpclss.stages.fit import emulated_likelihood, fit
from hpclss.stages.grid import build_emulator, first_design
from hpclss.stages.inputs import TracerInputs, load_inputs
from hpclss.stages.published import current_summary, describe, input_files, set_aside, table
from hpclss.stages.results import publish
from hpclss.stages.workspace import Workspace, open_workspace
from hpclss.store.keys import file_hash, key_of


def analysis_key(analysis: Analysis) -> str:
    """Everything that the posterior depends on: the settings, the files' contents and the mocks."""
    files = [file_hash(path) for path in input_files(analysis)]
    return key_of(
        analysis.model_dump(mode="json", exclude={"output"}), files, [t.key for t in suites.suite_tasks(analysis)]
    )


def model_and_inputs(analysis: Analysis, workspace: Workspace) -> tuple[ExactModel, dict[str, TracerInputs]]:
    inputs = load_inputs(analysis, workspace)
    return ExactModel(analysis, {name: given.data.bins for name, given in inputs.items()}), inputs


def run_measure(analysis: Analysis) -> None:
    """Make or read every mock, and measure it."""
    on_root(lambda: check_analysis(analysis, fitting=False))
    with open_workspace(analysis.output) as workspace:
        suites.export_measurements(analysis, workspace)


def run_covariance(analysis: Analysis) -> None:
    """Estimate the covariances."""
    on_root(lambda: check_analysis(analysis, fitting=False))
    with open_workspace(analysis.output) as workspace:
        suites.export_covariances(analysis, workspace)


def run_grid(analysis: Analysis) -> None:
    """Compute the grid and its emulator."""
    on_root(lambda: check_analysis(analysis))
    with open_workspace(analysis.output) as workspace:
        design = first_design(analysis)
        build_emulator(model_and_inputs(analysis, workspace)[0], workspace, design)
    say(f"The emulator is ready: degree {design.degree}, from {len(design.points)} exact models")


def run_calibrate(analysis: Analysis) -> None:
    """Calibrate the theoretical error, and show each tracer's χ² profile."""
    on_root(lambda: check_analysis(analysis))
    if not analysis.theory_error:
        return say("There is no theory_error to calibrate: this analysis has a sharp cut")
    with open_workspace(analysis.output) as workspace:
        exact, inputs = model_and_inputs(analysis, workspace)
        calibrations = calibrate_tracers(exact, workspace, inputs)
    for name, found in calibrations.items():
        profile = [
            ["  k_max", *(f"{k:.2f}" for k in found.cuts)],
            ["  chi2/dof", *(f"{r:.2f}" for r in found.chi2 / found.dof)],
        ]
        say(f"{name}: k_fid = {found.k_fid:g}\n{table(profile)}")


def run_fit(analysis: Analysis) -> None:
    """Run every stage that is stale, and show the posterior."""
    on_root(lambda: check_analysis(analysis))
    key = on_root(lambda: analysis_key(analysis))
    if summary := on_root(lambda: current_summary(analysis.output, key)):
        return say(f"Nothing to do: {analysis.output} is up to date.\n\n{describe(analysis, summary)}")
    sampler = analysis.sampler.model_copy(update={"name": on_root(lambda: choose_sampler(analysis.sampler.name))})
    analysis = analysis.model_copy(update={"sampler": sampler})

    with open_workspace(analysis.output) as workspace:
        say(f"Fitting {', '.join(analysis.tracers)} with {sampler.name} on {workspace.ranks} rank(s)")
        exact, inputs = model_and_inputs(analysis, workspace)
        if folder := on_root(lambda: set_aside(workspace.output)):
            say(f"The results here do not match these settings and inputs, and have moved to {folder}")
        build_emulator(exact, workspace, first_design(analysis))
        calibrations = calibrate_tracers(exact, workspace, inputs)
        result = fit(exact, workspace, fitted_data(analysis, inputs, calibrations), sampler)
        workspace.compute("proven", key, lambda: vars(result.emulator))
        fiducial = exact_vectors(exact, workspace, exact.fiducial_point[None])[0]
        summary = on_root(lambda: publish(exact, workspace, inputs, calibrations, result, fiducial, key))
    say(f"\n{describe(analysis, summary)}")


def run_all(analysis: Analysis) -> None:
    """Fit the tracers; or with none, go as far as the suites' covariances."""
    (run_fit if analysis.tracers or not analysis.suites else run_covariance)(analysis)


def load_likelihood(path: str | os.PathLike[str], overrides: tuple[str, ...] = ()) -> Likelihood:
    """The likelihood of a parameter file, with an emulator that has passed its test on the posterior.

    Whatever is missing from the file's `output` is computed first, by all ranks together. `overrides` are as `--set`.
    """
    analysis = on_root(lambda: load_analysis(Path(path), overrides))
    on_root(lambda: check_analysis(analysis))
    key = on_root(lambda: analysis_key(analysis))
    with open_workspace(analysis.output) as workspace:
        exact, inputs = model_and_inputs(analysis, workspace)
        datasets = fitted_data(analysis, inputs, calibrate_tracers(exact, workspace, inputs))
        if key in (proven := on_root(lambda: workspace.finished("proven"))):
            return emulated_likelihood(exact, Surface(**proven[key]), datasets)
        return fit(exact, workspace, datasets, analysis.sampler.model_copy(update={"name": None})).likelihood
