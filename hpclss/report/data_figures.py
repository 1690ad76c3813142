"""Figures of the data: the best fit and its residuals, the errors, and their correlations. A panel a data set."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.transforms import Bbox

from hpclss.core import Array, Record, correlation_of
from hpclss.report.drawing import DASH_DOTTED, DASHED, DOTTED, Drawing, Style, dots, text_width
from hpclss.report.panel import Panel, Scale, linear_scale, log_scale, named_scale, scale_around
from hpclss.report.style import COLOURS, TRIANGLE, WAVENUMBER, grid

_CORRELATIONS = Scale(-1, 1, {-1: "−1", 0: "0", 1: "1"})
_DASHES = {"envelope": (), "statistical": DASHED, "total": DOTTED, "floor": DASH_DOTTED}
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


def _residual_panel(drawing: Drawing, box: Bbox, x: Scale, residuals: Array) -> Panel:
    """Return a panel with room for `residuals` in units of σ, and with the band of ±1σ."""
    reach = max(3.3, 1.15 * np.abs(residuals).max())
    panel = Panel(drawing, box, x, linear_scale(-reach, reach, 3, inset=0.08))
    panel.band([x.start, x.end], -1, 1, "0.92")
    panel.level(0, Style("0.5", 0.6))
    return panel


def _draw_fit(drawing: Drawing, boxes: Sequence[Bbox], name: str, tracer: Record) -> None:
    frame = _axes_of(tracer)
    x = frame.x
    statistical, total = _errors(tracer)
    residuals = (tracer["values"] - tracer["best_fit"]) / statistical
    decorrelated = decorrelated_residuals(tracer)
    measured = frame.weight * tracer["measured"]
    model = frame.weight * (tracer["best_fit"] - tracer["values"]) + measured
    bars = measured + np.outer([-1, 1], frame.weight * statistical)
    band = model + np.outer([-1, 1], frame.weight * total) * ("envelope" in tracer)

    scale = scale_around(x)
    top = Panel(drawing, boxes[0], scale.without_words(), scale_around([bars, band], headroom=0.15))
    middle = _residual_panel(drawing, boxes[1], scale.without_words(), residuals)
    bottom = _residual_panel(drawing, boxes[2], scale, decorrelated)
    keys = {}
    for rows, symbol, colour in _multipoles(tracer):
        keys[symbol] = dots(colour, 2.8)
        if "envelope" in tracer:
            top.band(x[rows], band[0, rows], band[1, rows], colour, 0.18)
        top.bars(x[rows], bars[0, rows], bars[1, rows], Style(colour, 0.6))
        top.plot(x[rows], model[rows], Style(colour, 0.9))
        for panel, values in ((top, measured), (middle, residuals), (bottom, decorrelated)):
            panel.plot(x[rows], values[rows], keys[symbol])
    top.legend(keys)
    top.frame(y_label=frame.y_label, title=name)
    middle.frame(y_label=r"residual / $\sigma$")
    bottom.frame(frame.x_label, "decorrelated")


def fit_figure(tracers: Mapping[str, Record]) -> Drawing:
    """Draw the measurements and the best fit, to which the theoretical error's mean is added back."""
    drawing, stacks = grid(len(tracers), (2.1, 0.95, 0.95))
    for (name, tracer), boxes in zip(tracers.items(), stacks, strict=True):
        _draw_fit(drawing, boxes, name, tracer)
    return drawing


def quantities_figure(quantities: Mapping[str, Record]) -> Drawing:
    """Draw the residuals of external and compressed data."""
    scales = [named_scale(json.loads(each["names"]), 7.5) for each in quantities.values()]
    width = min(9.0, max(2.65, 0.24 * max(len(scale.ticks) for scale in scales)))
    room = 0.15 + max(text_width(words, 7.5, is_plain=True) for scale in scales for words in scale.ticks.values())
    drawing, stacks = grid(len(quantities), (1.5,), width, int(10.5 // (width + 0.8)), bottom=room)
    for (name, each), scale, (box,) in zip(quantities.items(), scales, stacks, strict=True):
        residuals = (each["values"] - each["best_fit"]) / np.sqrt(each["covariance"].diagonal())
        panel = _residual_panel(drawing, box, scale, residuals)
        panel.plot(range(len(residuals)), residuals, dots(COLOURS[0], 5))
        panel.outline()
        panel.label_x(angle=90, is_plain=True)
        panel.label_y(r"residual / $\sigma$")
        panel.title(name)
    return drawing


def envelope_figure(tracers: Mapping[str, Record], errors: Mapping[str, Record]) -> Drawing:
    """Draw each multipole's envelope of theoretical error, against its statistical and total errors."""
    drawing, stacks = grid(len(errors), bottom=0.7)
    for (name, error), (box,) in zip(errors.items(), stacks, strict=True):
        tracer = tracers[name]
        frame = _axes_of(tracer)
        k = frame.x
        statistical, total = _errors(tracer)
        panel = Panel(drawing, box, scale_around(k), log_scale(statistical.min() / 10, 3 * total.max()))
        first, *others = tracer.get("envelopes", {"": tracer["envelope"]}).values()
        curves = [(first, "envelope", 1.6), *((other, "floor", 1.2) for other in others)]
        curves += [(statistical, "statistical", 1.0), (total, "total", 1.0)]
        for rows, _, colour in _multipoles(tracer):
            for values, kind, width in curves:
                panel.plot(k[rows], np.abs(values[rows]), Style(colour, width, _DASHES[kind]))
        if error["k_fid"]:
            below = tracer["centre"] <= error["k_fid"]
            panel.upright(k[below].max() if "sides" in tracer else error["k_fid"], Style("0.5", 0.7))
        panel.legend({symbol: Style(colour, 1.6) for _, symbol, colour in _multipoles(tracer)})
        panel.frame(frame.x_label, frame.error_label, name)
    keys = {kind: Style("0.3", dashes=dashes) for kind, dashes in _DASHES.items()}
    if all(len(tracers[name].get("envelopes", ())) <= 1 for name in errors):
        del keys["floor"]
    drawing.legend(keys, drawing.width / 2, 0.12, align=0.5)
    return drawing


def draw_correlation(panel: Panel, matrix: Array, with_bar: bool = True) -> None:
    """Draw a correlation matrix, on the one scale of colours that the report uses."""
    panel.image(matrix, "RdBu_r", _CORRELATIONS, with_bar)
    panel.outline(tick=0)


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


def covariance_figure(tracers: Mapping[str, Record], joint: Mapping[str, Record]) -> Drawing:
    """Draw the data's correlations: the likelihood's above the diagonal, and the statistical ones below.

    The observables of each `joint` vector share a panel.
    """
    vectors = {tuple(json.loads(each["names"])): each for each in joint.values()}
    together = {name for names in vectors for name in names}
    vectors |= {(name,): tracer for name, tracer in tracers.items() if name not in together}
    drawing, stacks = grid(len(vectors), (2.6,), 2.6, left=0.4, right=0.48, bottom=0.3, top=0.45 if joint else 0.3)
    for (names, vector), (box,) in zip(vectors.items(), stacks, strict=True):
        used, statistical = correlation_of(vector["covariance"]), correlation_of(vector["statistical_covariance"])
        scale = Scale(-0.5, len(used) - 0.5, _ticks(tracers, names))
        panel = Panel(drawing, box, scale, scale)
        draw_correlation(panel, np.tril(used) + np.triu(statistical, 1), with_bar=box is stacks[-1][0])
        panel.label_x()
        panel.label_y()
        panel.title(textwrap.fill(", ".join(names), 36, max_lines=2))
    return drawing
