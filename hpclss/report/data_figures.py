"""Figures of the data: the best fit and its residuals, the errors, and their correlations. A panel a data set."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from hpclss.core import Array, Record
from hpclss.report.style import COLOURS, TRIANGLE, WAVENUMBER, panels
from hpclss.result import correlation_of

# The symbol of each observable; {} takes ℓ.
_SYMBOLS = {
    "multipoles": "P_{}",
    "combination": "Q_{}",
    "bispectrum": "B_{}",
    "xi": r"\xi_{}",
    "Pmm": r"P_\mathrm{{mm}}",
    "Pgm": r"P_\mathrm{{gm}}",
    "Pgg": r"P_\mathrm{{gg}}",
}


def _multipoles(tracer: Record) -> Iterator[tuple[Array, str, str]]:
    """Yield the rows, from left to right, and the label and colour of each of a tracer's multipoles."""
    order = np.argsort(_axes_of(tracer).x, kind="stable")
    for ell in np.unique(tracer["ell"]):
        yield (
            order[tracer["ell"][order] == ell],
            f"${_SYMBOLS.get(tracer['observable'], 'X_{}').format(ell)}$",
            COLOURS[ell // 2],
        )


@dataclass(frozen=True)
class _Axes:
    """Where a statistic's values are drawn, what they are multiplied by, and how both are labelled."""

    x: Array
    weight: Array
    x_label: str
    y_label: str
    error_label: str


def triangle_numbers(sides: Array) -> Array:
    """Return the place of each triangle in the order of k₁, then k₂, then k₃, counted from 1."""
    return 1 + np.unique(np.round(sides, 9), axis=0, return_inverse=True)[1]


def _axes_of(tracer: Record) -> _Axes:
    centre = tracer["centre"]
    if tracer["observable"] == "xi":
        return _Axes(centre, centre**2, "$s$ [Mpc/$h$]", r"$s^2\,\xi(s)$ [(Mpc/$h$)$^2$]", "error")
    if tracer["observable"] == "bispectrum":
        sides = tracer["sides"]
        label = "$10^{-4}\\,k_1 k_2 k_3\\,B$ [(Mpc/$h$)$^3$]"
        return _Axes(triangle_numbers(sides), 1e-4 * sides.prod(axis=1), TRIANGLE, label, "error [(Mpc/$h$)$^6$]")
    letter = "Q" if tracer["observable"] == "combination" else "P"
    return _Axes(centre, centre, WAVENUMBER, f"$k\\,{letter}(k)$ [(Mpc/$h$)$^2$]", "error [(Mpc/$h$)$^3$]")


def _errors(tracer: Record) -> tuple[Array, Array]:
    """Return the statistical error, and the one that the likelihood uses."""
    return np.sqrt(tracer["statistical_covariance"].diagonal()), np.sqrt(tracer["covariance"].diagonal())


def decorrelated_residuals(tracer: Record) -> Array:
    """Return data less model, whitened from the largest scale to the smallest, so that their squares sum to χ².

    Over the total error alone a misfit would look small, since theoretical error is large but can only be smooth.
    """
    order = np.argsort(-tracer["centre"] if tracer["observable"] == "xi" else tracer["centre"], kind="stable")
    lower = np.linalg.cholesky(tracer["covariance"][np.ix_(order, order)])
    return np.linalg.solve(lower, (tracer["values"] - tracer["best_fit"])[order])[np.argsort(order)]


def _frame_residuals(axes: Axes, residuals: Array, label: str = r"residual / $\sigma$") -> None:
    reach = max(3.3, 1.15 * np.abs(residuals).max())
    axes.axhspan(-1, 1, color="0.92", zorder=0)
    axes.axhline(0, color="0.5", linewidth=0.6, zorder=1)
    axes.set(ylim=(-reach, reach), ylabel=label)


def fit_figure(tracers: Mapping[str, Record]) -> Figure:
    """Draw the measurements and the best fit, to which the theoretical error's mean is added back."""
    figure, stacks = panels(len(tracers), (2.1, 0.95, 0.95))
    for (name, tracer), (top, middle, bottom) in zip(tracers.items(), stacks, strict=True):
        frame = _axes_of(tracer)
        x, weight = frame.x, frame.weight
        statistical, total = _errors(tracer)
        residuals = (tracer["values"] - tracer["best_fit"]) / statistical
        decorrelated = decorrelated_residuals(tracer)
        model = tracer["best_fit"] + tracer["measured"] - tracer["values"]
        for rows, symbol, colour in _multipoles(tracer):
            points: Record = {"color": colour, "marker": "o", "markersize": 1.8, "linestyle": "none"}
            measured = (weight * tracer["measured"])[rows]
            error = (weight * statistical)[rows]
            top.errorbar(x[rows], measured, error, elinewidth=0.6, label=symbol, **points)
            top.plot(x[rows], (weight * model)[rows], color=colour, linewidth=0.9)
            if "envelope" in tracer:
                band = [(weight * (model + sign * total))[rows] for sign in (-1, 1)]
                top.fill_between(x[rows], *band, color=colour, alpha=0.18, linewidth=0)
            middle.plot(x[rows], residuals[rows], **points)
            bottom.plot(x[rows], decorrelated[rows], **points)
        top.set_title(name, parse_math=False)
        top.set_ylabel(frame.y_label)
        top.legend(ncols=3, columnspacing=0.8, handletextpad=0)
        bottom.set_xlabel(frame.x_label)
        _frame_residuals(middle, residuals)
        _frame_residuals(bottom, decorrelated, "decorrelated")
    return figure


def quantities_figure(quantities: Mapping[str, Record]) -> Figure:
    """Draw the residuals of external and compressed data."""
    longest = max(len(each["values"]) for each in quantities.values())
    width = min(9.0, max(2.65, 0.24 * longest))
    figure, stacks = panels(len(quantities), (1.5,), width, int(10.5 // (width + 0.8)), bottom=1.3)
    for (name, each), (axes,) in zip(quantities.items(), stacks, strict=True):
        residuals = (each["values"] - each["best_fit"]) / np.sqrt(each["covariance"].diagonal())
        axes.plot(residuals, "o", color=COLOURS[0], markersize=4)
        axes.set_xticks(range(len(residuals)), json.loads(each["names"]), rotation=90, fontsize=7.5)
        axes.set_xlim(-0.6, len(residuals) - 0.4)
        axes.set_title(name, parse_math=False)
        _frame_residuals(axes, residuals)
    return figure


def envelope_figure(tracers: Mapping[str, Record], errors: Mapping[str, Record]) -> Figure:
    """Draw each multipole's envelope of theoretical error, against its statistical and total errors."""
    figure, stacks = panels(len(errors), bottom=0.7)
    for (name, error), (axes,) in zip(errors.items(), stacks, strict=True):
        tracer = tracers[name]
        frame = _axes_of(tracer)
        k = frame.x
        statistical, total = _errors(tracer)
        for rows, symbol, colour in _multipoles(tracer):
            first, *others = tracer.get("envelopes", {"": tracer["envelope"]}).values()
            axes.plot(k[rows], np.abs(first[rows]), color=colour, linewidth=1.6, label=symbol)
            for envelope in others:
                axes.plot(k[rows], np.abs(envelope[rows]), "-.", color=colour, linewidth=1.2)
            axes.plot(k[rows], statistical[rows], "--", k[rows], total[rows], ":", color=colour, linewidth=1)
        if error["k_fid"]:
            below = tracer["centre"] <= error["k_fid"]
            axes.axvline(k[below].max() if "sides" in tracer else error["k_fid"], color="0.5", linewidth=0.7)
        axes.set(yscale="log", ylim=(statistical.min() / 10, 3 * total.max()))
        axes.set(xlabel=frame.x_label, ylabel=frame.error_label)
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_title(name, parse_math=False)
        axes.legend(ncols=3, columnspacing=0.8, handlelength=1.2, loc="upper right")
    labels: dict[Any, str] = {"-": "envelope", "--": "statistical", ":": "total"}
    if any(len(tracers[name].get("envelopes", ())) > 1 for name in errors):
        labels["-."] = "floor"
    keys = [Line2D([], [], color="0.3", linestyle=line) for line in labels]
    figure.legend(keys, list(labels.values()), ncols=4, loc="lower center", borderpad=0, columnspacing=0.8)
    return figure


def draw_correlation(axes: Axes, matrix: Array, colour_bar: bool = True) -> None:
    """Draw a correlation matrix, on the one scale of colours that the report uses."""
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, origin="lower", interpolation="none")
    axes.tick_params(length=0)
    if colour_bar:
        axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.04, 1)), ticks=[-1, 0, 1])


def _ticks(tracers: Mapping[str, Record], names: Sequence[str]) -> dict[float, str]:
    """Return the middle row and the label of each multipole of the observables `names`, taken end to end."""
    ticks: dict[float, str] = {}
    start = 0
    for name in names:
        tracer = tracers[name]
        if tracer["observable"] != "bao":
            ticks |= {start + rows.mean(): symbol for rows, symbol, _ in _multipoles(tracer)}
        start += len(tracer["ell"])
    return ticks


def covariance_figure(tracers: Mapping[str, Record], joint: Mapping[str, Record]) -> Figure:
    """Draw the data's correlations: the likelihood's above the diagonal, and the statistical ones below.

    The observables of each `joint` vector share a panel.
    """
    vectors = {tuple(json.loads(each["names"])): each for each in joint.values()}
    together = {name for names in vectors for name in names}
    vectors |= {(name,): tracer for name, tracer in tracers.items() if name not in together}
    figure, stacks = panels(len(vectors), (2.6,), 2.6, left=0.4, right=0.48, bottom=0.3, top=0.45 if joint else 0.3)
    for (names, vector), (axes,) in zip(vectors.items(), stacks, strict=True):
        used, statistical = correlation_of(vector["covariance"]), correlation_of(vector["statistical_covariance"])
        draw_correlation(axes, np.tril(used) + np.triu(statistical, 1), colour_bar=axes is stacks[-1][0])
        ticks = _ticks(tracers, names)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(list(ticks), list(ticks.values()))
        axes.set_title(textwrap.fill(", ".join(names), 36, max_lines=2), parse_math=False)
    return figure
