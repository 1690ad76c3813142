"""The report's files: one page that holds everything, and beside it the figures as PDF and the table as LaTeX."""

import base64
import json
from collections.abc import Sequence

import jinja2
import yaml

from hpclss.cautions import UNTRUSTWORTHY
from hpclss.inference.diagnostics import LARGE_PROJECTION, findings, run_scatter
from hpclss.names import html_symbol
from hpclss.parameters import full_name
from hpclss.report.figures import figure_tasks
from hpclss.report.parameters import latex_table, rows_by_tracer
from hpclss.result import Result
from hpclss.runner.runner import Runner
from hpclss.wording import rounded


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


def report_files(run: Result, overlays: Sequence[Result], runner: Runner) -> tuple[bytes, dict[str, bytes]]:
    """Return the page, and the other files by name."""
    tasks = figure_tasks(run, overlays)
    files = {"parameters.tex": latex_table(run, overlays).encode()}
    images = {}
    for stem, drawn in zip(tasks, runner.map_uncached("figures", list(tasks.values()), quiet=True), strict=True):
        files[f"{stem}.pdf"] = drawn["pdf"]
        images[stem] = base64.b64encode(drawn["svg"]).decode()
    return _html(run, overlays, images).encode(), files
