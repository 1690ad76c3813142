"""The report's files: one page that holds everything, and beside it the figures as PDF and the table as LaTeX."""

import base64
import io
import json
from collections.abc import Iterator, Sequence

import jinja2
import yaml
from getdist import chains
from matplotlib import style
from matplotlib.figure import Figure

from hpclss.inference.wording import rounded
from hpclss.report import data_figures, posterior_figures
from hpclss.report.findings import LARGE_PROJECTION, findings, run_scatter
from hpclss.report.names import html_symbol, identifiers
from hpclss.report.parameters import latex_table, rows_by_tracer
from hpclss.report.run import Run
from hpclss.report.style import SETTINGS

chains.print_load_details = False


def _figures(run: Run, overlays: Sequence[Run]) -> Iterator[tuple[str, Figure]]:
    """Those that apply to this run, with their files' stems."""
    triangles = posterior_figures.triangle_parameters(run)
    stems = identifiers(f"triangle {tracer}" for tracer in triangles)
    for tracer, names in triangles.items():
        yield stems[f"triangle {tracer}"], posterior_figures.triangle_figure([run, *overlays], names)
    if run.summary["profiles"]:
        yield "profiles", posterior_figures.profile_figure(run)
    if tracers := run.posterior["tracers"]:
        yield "best_fit", data_figures.fit_figure(tracers)
        yield "data_correlation", data_figures.covariance_figure(tracers)
    if quantities := run.posterior["quantities"]:
        yield "quantities", data_figures.quantities_figure(quantities)
    if errors := run.summary["theory_error"]:
        yield "envelope", data_figures.envelope_figure(tracers, errors)
    if len(run.sampled) > 1:
        yield "parameter_correlation", posterior_figures.correlation_figure(run)
    if run_scatter(run) is not None:
        yield "convergence", posterior_figures.convergence_figure(run)


def _saved(figure: Figure, kind: str, date_key: str) -> bytes:
    """The figure's file, undated so that the same run gives the same bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={date_key: None})
    return buffer.getvalue()


def _html(run: Run, overlays: Sequence[Run], images: dict[str, str]) -> str:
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
        triangles=[stem for stem in images if stem.startswith("triangle")],
        findings=findings(run),
        main=rows_by_tracer(run.main, run, overlays),
        nuisance=rows_by_tracer([name for name in run.varying if name not in run.main], run, overlays),
        large_projection=LARGE_PROJECTION,
        scatter=run_scatter(run),
        runs=len(run.posterior["run_means"][run.sampled[0]]),
        versions=json.loads(run.posterior["package_versions"]),
        hashes=json.loads(run.posterior["input_hashes"]),
        settings_text=yaml.safe_dump(run.settings, sort_keys=False, allow_unicode=True, default_flow_style=None),
    )


def report_files(run: Run, overlays: Sequence[Run]) -> tuple[bytes, dict[str, bytes]]:
    """The page, and the other files by name."""
    files, images = {"parameters.tex": latex_table(run, overlays).encode()}, {}
    with style.context(["default", SETTINGS]):  # a user's own style may ask for TeX, which would read names as code
        for stem, figure in _figures(run, overlays):
            files[f"{stem}.pdf"] = _saved(figure, "pdf", "CreationDate")
            images[stem] = base64.b64encode(_saved(figure, "svg", "Date")).decode()
    return _html(run, overlays, images).encode(), files
