"""Figures of the posterior: contours, profiles, correlations and the agreement between independent runs."""

from collections.abc import Sequence

import numpy as np
from getdist import MCSamples, plots
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hpclss.core import Record
from hpclss.names import identifiers, label, symbol
from hpclss.parameters import tracer_of
from hpclss.report.data_figures import draw_correlation
from hpclss.report.style import COLOURS, panels
from hpclss.result import Result

_DEGENERATE = 0.995  # a correlation beyond which contours are a line
_IN_TRIANGLE = ("Omega_m", "sigma8")  # of the derived parameters
_DENSITY_SETTINGS = {"fine_bins_2D": 128}  # GetDist's default takes longer, for contours that look the same


def triangle_parameters(run: Result) -> dict[str, list[str]]:
    """Return the parameters of each triangle by tracer. A derived one is left out if it only repeats another."""
    groups: dict[str, list[str]] = {}
    for name in run.main:
        chosen = groups.setdefault(tracer_of(name), [])
        if name in run.priors or (
            name in _IN_TRIANGLE and np.abs(run.correlation([name, *chosen])[0, 1:]).max() < _DEGENERATE
        ):
            chosen.append(name)
    return groups


def _samples(run: Result, names: Sequence[str]) -> MCSamples:
    """Return GetDist's samples of those of `names` that vary in `run`."""
    valid = identifiers(names)
    names = [name for name in names if name in run.varying]
    # Resampling repeats rows, which GetDist would take for independent samples, and so smooth too little.
    rows, index = np.unique([run.posterior["samples"][name] for name in names], axis=1, return_inverse=True)
    return MCSamples(
        samples=rows.T,
        weights=np.bincount(index.ravel(), run.weights),
        names=[valid[name] for name in names],
        labels=list(map(symbol, names)),
        ranges={valid[name]: run.bounds[name] for name in names if name in run.bounds},
        sampler="uncorrelated",
        settings=_DENSITY_SETTINGS,
    )


def triangle_figure(runs: Sequence[Result], names: list[str]) -> Figure:
    """Draw GetDist's 68% and 95% contours of each run, with the first one's best fit and fiducial values."""
    first = runs[0]
    valid = identifiers(names)
    shown = {run: COLOURS[n % len(COLOURS)] for n, run in enumerate(runs) if set(names) & set(run.varying)}
    plotter = plots.get_subplot_plotter(width_inch=min(9.0, 2.4 + 1.05 * len(names)), scaling=False)
    plotter.settings.tight_layout = False
    plotter.settings.axes_fontsize = 8
    plotter.settings.axes_labelsize = 11
    plotter.settings.axis_marker_color = "0.45"
    plotter.settings.line_labels = False
    plotter.triangle_plot(
        [_samples(run, names) for run in shown],
        [valid[name] for name in names],
        filled=[run is first for run in shown],
        contour_colors=list(shown.values()),
        contour_ls=["-"] * len(shown),
        contour_lws=[1.2] * len(shown),
        legend_labels=[],
        markers={valid[name]: first.summary["fiducial"][name] for name in names if name in first.summary["fiducial"]},
    )
    figure = plotter.fig
    best = [first.parameters[name]["best_fit"] for name in names]
    pyplot.close(figure)  # GetDist registers it with pyplot, which would keep it for ever
    cross: Record = {"marker": "+", "color": "black", "linestyle": "none", "markersize": 6, "zorder": 10}
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        plotter.subplots[row, column].plot(best[column], best[row] if row > column else 0.04, **cross)

    keys = [(Line2D([], [], color=colour, linewidth=2.5), run.name) for run, colour in shown.items() if len(runs) > 1]
    keys.append((Line2D([], [], **cross), "best fit"))
    if set(names) & set(first.summary["fiducial"]):
        keys.append((Line2D([], [], color="0.45", linestyle="--", linewidth=0.7), "fiducial"))
    # Matplotlib drops a label that starts with an underscore, so the texts are set afterwards.
    legend = figure.legend([line for line, _ in keys], ["-"] * len(keys), fontsize=9, title=tracer_of(names[0]))
    for text, (_, words) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=words, parse_math=False)
    legend.get_title().set(parse_math=False, fontsize=11)
    margin = 0.75 / figure.get_figwidth()
    figure.subplots_adjust(left=margin, bottom=margin, right=0.98, top=0.98)
    if len(names) == 1:  # there is no empty corner for the legend
        figure.set_figwidth(1.7 * figure.get_figwidth())
        figure.subplots_adjust(left=0.03, right=0.6)
    return figure


def profile_figure(run: Result) -> Figure:
    """Draw each profile's Δχ², with the posterior's intervals behind it."""
    figure, stacks = panels(len(run.summary["profiles"]), (1.9,), top=0.12)
    for (name, profile), (axes,) in zip(run.summary["profiles"].items(), stacks, strict=True):
        for interval, opacity in (("interval_95", 0.12), ("interval_68", 0.2)):
            axes.axvspan(*run.parameters[name][interval], color=COLOURS[0], alpha=opacity, linewidth=0)
        for level in (1, 3.84):
            axes.axhline(level, color="0.5", linewidth=0.6, linestyle=":")
        axes.plot(profile["values"], profile["delta_chi2"], "o-", color="black", markersize=2.5)
        axes.set(xlabel=f"${label(name)}$", ylabel=r"$\Delta\chi^2$", ylim=(0, 9))
        axes.locator_params(nbins=5)
    return figure


def _room_for_labels(names: Sequence[str]) -> float:
    """Return the margin that the labels of `names` need, in inches."""
    return max(0.9, 0.3 + 0.08 * max(len(tracer_of(name)) for name in names))


def correlation_figure(run: Result) -> Figure:
    """Draw the correlations of the sampled and derived parameters."""
    names = [name for name in run.varying if name in run.sampled or name in _IN_TRIANGLE]
    side = min(9.0, max(2.2, 0.27 * len(names)))
    room = _room_for_labels(names)
    figure, ((axes,),) = panels(1, (side,), side, left=room, bottom=room, right=0.45 + 0.07 * side, top=0.1)
    draw_correlation(axes, run.correlation(names))
    labels = [f"${label(name)}$" for name in names]
    size = min(9, 45 * side / len(names))
    axes.set_xticks(range(len(names)), labels, rotation=90, fontsize=size)
    axes.set_yticks(range(len(names)), labels, fontsize=size)
    return figure


def convergence_figure(run: Result) -> Figure:
    """Draw each independent run's mean of each sampled parameter."""
    shifts = run.run_shifts()
    width = min(9.5, max(2.65, 0.45 * len(shifts)))
    figure, ((axes,),) = panels(1, (1.6,), width, bottom=_room_for_labels(run.sampled), top=0.1)
    table = np.array(list(shifts.values()))
    axes.axhspan(-0.1, 0.1, color="0.92", zorder=0)
    axes.plot(np.repeat(range(len(table)), table.shape[1]), table.ravel(), "o", color=COLOURS[0], markersize=3)
    labels = [f"${label(name)}$" for name in shifts]
    reach = max(0.25, 1.15 * np.abs(table).max())
    axes.set_xticks(range(len(shifts)), labels, rotation=90, fontsize=min(9, 45 * width / len(shifts)))
    axes.set(xlim=(-0.6, len(shifts) - 0.4), ylim=(-reach, reach), ylabel=r"shift of the mean / $\sigma$")
    return figure
