"""The report's files: one page that holds everything, and beside it the figures as PDF and the table as LaTeX."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from functools import partial

import jinja2
import yaml
from getdist import chains
from matplotlib import style
from matplotlib.figure import Figure

from hpclss.cautions import UNTRUSTWORTHY
from hpclss.core import Record
from hpclss.inference.diagnostics import LARGE_PROJECTION, findings, run_scatter
from hpclss.names import html_symbol, identifiers
from hpclss.parameters import full_name
from hpclss.report import data_figures, posterior_figures, survey_figures
from hpclss.report.parameters import latex_table, rows_by_tracer
from hpclss.report.style import SETTINGS
from hpclss.result import Result
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task
from hpclss.wording import rounded

chains.print_load_details = False


def _figures(run: Result, overlays: Sequence[Result]) -> dict[str, Callable[[], Figure]]:
    """Return a function that draws each figure which applies to this run, by its files' stem."""
    triangles = posterior_figures.triangle_parameters(run)
    stems = identifiers(f"triangle {tracer}" for tracer in triangles).values()
    figures: dict[str, Callable[[], Figure]] = {
        stem: partial(posterior_figures.triangle_figure, [run, *overlays], names)
        for stem, names in zip(stems, triangles.values(), strict=True)
    }
    if tracers := {name: each for name, each in run.posterior["tracers"].items() if each["observable"] != "bao"}:
        figures["best_fit"] = partial(data_figures.fit_figure, tracers)
        joint = run.posterior.get("joint", {})
        figures["data_correlation"] = partial(data_figures.covariance_figure, run.posterior["tracers"], joint)
    if surveys := run.posterior.get("surveys"):
        figures["footprint"] = partial(survey_figures.footprint_figure, surveys)
        figures["redshifts"] = partial(survey_figures.redshift_figure, surveys)
        figures["window"] = partial(survey_figures.window_figure, surveys, tracers)
    if errors := run.summary["theory_error"]:
        figures["envelope"] = partial(data_figures.envelope_figure, tracers, errors)
    if run_scatter(run) is not None:
        figures["convergence"] = partial(posterior_figures.convergence_figure, run)
    if len(run.sampled) > 1:
        figures["parameter_correlation"] = partial(posterior_figures.correlation_figure, run)
    if quantities := run.posterior["quantities"]:
        figures["quantities"] = partial(data_figures.quantities_figure, quantities)
    if run.summary["profiles"]:
        figures["profiles"] = partial(posterior_figures.profile_figure, run)
    return figures


def _saved(figure: Figure, kind: str, date_key: str) -> bytes:
    """Return the figure's file, undated so that the same run gives the same bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={date_key: None})
    return buffer.getvalue()


def _extents(run: Result) -> dict[str, tuple[float, str]]:
    """Return the redshift of each tracer's observable, and its range in words."""
    extents = {}
    for tracer_name, tracer in run.settings["tracers"].items():
        named = {full_name(tracer_name, own): each for own, each in tracer.get("observables", {}).items()}
        for name, settings in {tracer_name: tracer, **named}.items():
            if name in run.posterior["tracers"]:
                ranges = settings["range"] if isinstance(settings["range"], dict) else {"": settings["range"]}
                unit = "Mpc/h" if run.posterior["tracers"][name]["observable"] == "xi" else "h/Mpc"
                words = [
                    f"{span[0]:g} to {span[1]:g} {unit}" + (f" (ℓ = {ell})" if ell else "")
                    for ell, span in ranges.items()
                    if span
                ]
                extents[name] = tracer["z"] if settings["z"] is None else settings["z"], ", ".join(words)
    return extents


def _html(run: Result, overlays: Sequence[Result], images: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpclss.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"symbol": html_symbol, "rounded": rounded, "minus": lambda text: text.replace("-", "−")}
    return environment.get_template("report.html").render(
        run=run,
        summary=run.summary,
        settings=run.settings,
        overlays=overlays,
        images=images,
        extents=_extents(run),
        triangles=[stem for stem in images if stem.startswith("triangle")],
        findings=[finding for finding in findings(run) if not finding.kind],
        untrustworthy=UNTRUSTWORTHY,
        main=rows_by_tracer(run.main, run, overlays),
        nuisance=rows_by_tracer([name for name in run.varying if name not in run.main], run, overlays),
        large_projection=LARGE_PROJECTION,
        scatter=run_scatter(run),
        runs=len(run.posterior["run_means"][run.sampled[0]]),
        versions=json.loads(run.posterior["package_versions"]),
        hashes=json.loads(run.posterior["input_hashes"]),
        settings_text=yaml.safe_dump(run.settings, sort_keys=False, allow_unicode=True, default_flow_style=None),
    )


def _drawn(draw: Callable[[], Figure]) -> Record:
    with style.context(["default", SETTINGS]):  # a user's own style may ask for TeX, which would read names as code
        figure = draw()
        return {"pdf": _saved(figure, "pdf", "CreationDate"), "svg": _saved(figure, "svg", "Date")}


def report_files(run: Result, overlays: Sequence[Result], runner: Runner) -> tuple[bytes, dict[str, bytes]]:
    """Return the page, and the other files by name."""
    figures = _figures(run, overlays)
    tasks = [Task("", f"the figure {stem}", partial(_drawn, draw)) for stem, draw in figures.items()]
    files = {"parameters.tex": latex_table(run, overlays).encode()}
    images = {}
    for stem, drawn in zip(figures, runner.map_uncached("figures", tasks, quiet=True), strict=True):
        files[f"{stem}.pdf"] = drawn["pdf"]
        images[stem] = base64.b64encode(drawn["svg"]).decode()
    return _html(run, overlays, images).encode(), files
