"""Which figures a run has, each as a task. Only the process that draws one imports Matplotlib."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import numpy as np

from hpclss.core import Record
from hpclss.inference.diagnostics import run_scatter
from hpclss.names import identifiers
from hpclss.parameters import tracer_of
from hpclss.result import Result
from hpclss.runner.tasks import Task

_DEGENERATE = 0.995  # a correlation beyond which contours are a line
_FEW_OBSERVABLES = 8  # whose figures one worker draws in less time than rank 0 needs to import Matplotlib
_DERIVED_SHOWN = ("Omega_m", "sigma8")


def triangle_parameters(run: Result) -> dict[str, list[str]]:
    """Return the parameters of each triangle by tracer. A derived one is left out if it only repeats another."""
    groups: dict[str, list[str]] = {}
    for name in run.main:
        chosen = groups.setdefault(tracer_of(name), [])
        if name in run.priors or (
            name in _DERIVED_SHOWN and np.abs(run.correlation([name, *chosen])[0, 1:]).max() < _DEGENERATE
        ):
            chosen.append(name)
    return groups


def _files(function: str, *arguments: object) -> Record:
    drawing = resolve_name(f"hpclss.report.{function}")(*arguments)
    return {kind: drawing.saved(kind) for kind in ("pdf", "svg")}


def figure_tasks(run: Result, overlays: Sequence[Result]) -> dict[str, Task]:
    """Return a task for each figure that applies to `run`, by its files' stem. Each gives the `pdf` and the `svg`."""
    tasks = {}
    is_short = len(run.posterior["tracers"]) <= _FEW_OBSERVABLES

    def add(stem: str, function: str, *arguments: object) -> None:
        tasks[stem] = Task("", f"the figure {stem}", partial(_files, function, *arguments), suits_workers=is_short)

    run, *overlays = (replace(each, posterior_file=b"") for each in (run, *overlays))  # which would double a message
    triangles = triangle_parameters(run)
    stems = identifiers(f"triangle {tracer}" for tracer in triangles).values()
    for stem, names in zip(stems, triangles.values(), strict=True):
        add(stem, "posterior_figures:triangle_figure", [run, *overlays], names)
    if tracers := {name: each for name, each in run.posterior["tracers"].items() if each["observable"] != "bao"}:
        add("best_fit", "data_figures:fit_figure", tracers)
        joint = run.posterior.get("joint", {})
        add("data_correlation", "data_figures:covariance_figure", run.posterior["tracers"], joint)
    if surveys := run.posterior.get("surveys"):
        add("footprint", "survey_figures:footprint_figure", surveys)
        add("redshifts", "survey_figures:redshift_figure", surveys)
        add("window", "survey_figures:window_figure", surveys, tracers)
    if errors := run.summary["theory_error"]:
        add("envelope", "data_figures:envelope_figure", tracers, errors)
    if run_scatter(run) is not None:
        add("convergence", "posterior_figures:convergence_figure", run)
    if len(run.sampled) > 1:
        names = [name for name in run.varying if name in run.sampled or name in _DERIVED_SHOWN]
        add("parameter_correlation", "posterior_figures:correlation_figure", run, names)
    if quantities := run.posterior["quantities"]:
        add("quantities", "data_figures:quantities_figure", quantities)
    if run.summary["profiles"]:
        add("profiles", "posterior_figures:profile_figure", run)
    return tasks
