"""Figures of the posterior: contours, profiles, correlations and the agreement between independent runs."""

from collections.abc import Sequence

import numpy as np
from contourpy import contour_generator
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from hpclss.core import Array
from hpclss.names import label, symbol
from hpclss.parameters import tracer_of
from hpclss.report.data_figures import draw_correlation
from hpclss.report.density import grid_nodes, marginal_density
from hpclss.report.drawing import CROSS, DASHED, DOTTED, Drawing, Style, dots, shading, text_width
from hpclss.report.panel import Panel, Scale, linear_scale, named_scale, scale_around
from hpclss.report.style import COLOURS, grid
from hpclss.result import Result

_SHARES = (0.95, 0.68)
_OPACITIES = (0.4, 1.0)
_BEST_FIT = Style(width=1, marker=CROSS, size=6)
_FIDUCIAL = Style("0.45", 0.5, DASHED)
_MARGIN, _RIM = 0.75, 0.15  # inches, on the sides of a triangle that have labels and on the others
_HEIGHT = Scale(0, 1.1, {})  # of a one-dimensional density


class _Marginals:
    """One run's distinct samples of those of `names` that vary in it, to be drawn in `colour`."""

    def __init__(self, run: Result, names: Sequence[str], colour: str, is_filled: bool) -> None:
        names = [name for name in names if name in run.varying]
        _, rows, row_of = np.unique(sum(run.samples[name] for name in names), return_index=True, return_inverse=True)
        self.name = run.name
        self.colour = colour
        self.is_filled = is_filled
        self.weights = np.bincount(row_of, run.weights)
        self.samples = {name: run.samples[name][rows] for name in names}
        self.nodes = {name: grid_nodes(self.samples[name], self.weights, run.bounds.get(name)) for name in names}

    def draw(self, panel: Panel, names: Sequence[str]) -> None:
        """Draw the density of one parameter, or the contours of two, if the run has them."""
        if not self.samples.keys() >= set(names):
            return
        nodes = [self.nodes[name] for name in names]
        density = marginal_density([self.samples[name] for name in names], self.weights, nodes)
        if len(names) == 1:
            panel.plot(nodes[0], density.values, Style(self.colour))
            return
        contours = contour_generator(nodes[0], nodes[1], density.values.T, fill_type="OuterCode")
        for level, opacity in zip(density.levels(_SHARES), _OPACITIES, strict=True):
            for points, codes in zip(*contours.filled(level, np.inf), strict=True):
                if self.is_filled:
                    panel.add(Path(points, codes), shading(self.colour, opacity))
                panel.add(Path(points, codes), Style(self.colour, 0.6 if self.is_filled else 1.2))


def _triangle_scale(nodes: Array, side: float) -> Scale:
    """Return a scale that spans the `nodes` of all runs, with as many ticks as fit along `side` inches."""
    scale = linear_scale(nodes.min(), nodes.max(), 4, inset=0.1)
    ticks = list(scale.ticks.items())
    spacing = side * np.diff(list(scale.ticks)).min(initial=np.inf) / (scale.end - scale.start)
    is_crowded = max(text_width(words, 8) for _, words in ticks) > 0.8 * spacing
    return Scale(scale.start, scale.end, dict(ticks[::2] if is_crowded and len(ticks) > 2 else ticks), size=8)


def _triangle_keys(runs: Sequence[_Marginals], has_fiducial: bool) -> list[tuple[str, Style]]:
    keys = [(run.name, Style(run.colour, 2.5)) for run in runs if len(runs) > 1]
    keys.append(("best fit", _BEST_FIT))
    return [*keys, ("fiducial", _FIDUCIAL)] if has_fiducial else keys


def triangle_figure(runs: Sequence[Result], names: list[str]) -> Drawing:
    """Draw the 68% and 95% contours of each run, with the first one's best fit and fiducial values."""
    first = runs[0]
    shown = [
        _Marginals(run, names, COLOURS[number % len(COLOURS)], run is first)
        for number, run in enumerate(runs)
        if set(names) & set(run.varying)
    ]
    fiducial = {name: value for name, value in first.summary["fiducial"].items() if name in names}
    height = min(9.0, 2.4 + 1.05 * len(names))
    side = (height - _MARGIN - _RIM) / len(names)
    keys = _triangle_keys(shown, bool(fiducial))
    key_width = 0.4 + max(text_width(words, 9, is_plain=True) for words in [tracer_of(names[0]), *dict(keys)])
    drawing = Drawing(max(height, _MARGIN + side + key_width + 2 * _RIM), height)
    scales = [
        _triangle_scale(np.concatenate([run.nodes[name] for run in shown if name in run.nodes]), side) for name in names
    ]
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        box = Bbox.from_bounds(_MARGIN + column * side, height - _RIM - (row + 1) * side, side, side)
        panel = Panel(drawing, box, scales[column], scales[row] if row > column else _HEIGHT)
        for run in shown:
            run.draw(panel, [names[column], names[row]] if row > column else [names[column]])
        if names[column] in fiducial:
            panel.upright(fiducial[names[column]], _FIDUCIAL)
        if row > column and names[row] in fiducial:
            panel.level(fiducial[names[row]], _FIDUCIAL)
        panel.plot([first.best_fit[names[column]]], first.best_fit[names[row]] if row > column else 0.04, _BEST_FIT)
        panel.outline()
        if row == len(names) - 1:
            panel.label_x(f"${symbol(names[column])}$", 11)
        if row > column == 0:
            panel.label_y(f"${symbol(names[row])}$", 11)

    left = drawing.width - _RIM - key_width
    drawing.write(tracer_of(names[0]), left, height - _RIM, 11, align=0, is_plain=True)
    for number, (words, style) in enumerate(keys, 1):
        drawing.legend({words: style}, left, height - _RIM - 0.2 * number, align=0, size=9, is_plain=True)
    return drawing


def profile_figure(run: Result) -> Drawing:
    """Draw each profile's Δχ², with the posterior's intervals behind it."""
    drawing, stacks = grid(len(run.summary["profiles"]), (1.9,), top=0.12)
    for (name, profile), (box,) in zip(run.summary["profiles"].items(), stacks, strict=True):
        estimate = run.parameters[name]
        panel = Panel(drawing, box, scale_around([*profile["values"], *estimate["interval_95"]], 5), linear_scale(0, 9))
        for interval, opacity in (("interval_95", 0.12), ("interval_68", 0.2)):
            panel.band(estimate[interval], 0, 9, COLOURS[0], opacity)
        for level in (1, 3.84):
            panel.level(level, Style("0.5", 0.6, DOTTED))
        for style in (Style(), dots("black", 3.5)):
            panel.plot(profile["values"], profile["delta_chi2"], style)
        panel.frame(f"${label(name)}$", r"$\Delta\chi^2$")
    return drawing


def _parameter_scale(names: Sequence[str], length: float, margin: float) -> tuple[Scale, float]:
    """Return a scale of parameters along `length` inches, and the inches that its words need beside it."""
    scale = named_scale([f"${label(name)}$" for name in names], min(9, 45 * length / len(names)), margin)
    return scale, 0.15 + max(text_width(words, scale.size) for words in scale.ticks.values())


def correlation_figure(run: Result, names: Sequence[str]) -> Drawing:
    """Draw the correlations of the parameters `names`."""
    side = min(9.0, max(2.2, 0.27 * len(names)))
    scale, room = _parameter_scale(names, side, margin=0.5)
    drawing, ((box,),) = grid(1, (side,), side, left=room, bottom=room, right=0.45 + 0.07 * side, top=0.1)
    panel = Panel(drawing, box, scale, scale)
    draw_correlation(panel, run.correlation(names))
    panel.label_x(angle=90)
    panel.label_y()
    return drawing


def convergence_figure(run: Result) -> Drawing:
    """Draw each independent run's mean of each sampled parameter."""
    shifts = run.run_shifts()
    width = min(9.5, max(2.65, 0.45 * len(shifts)))
    scale, room = _parameter_scale(list(shifts), width, margin=0.6)
    drawing, ((box,),) = grid(1, (1.6,), width, bottom=room, top=0.1)
    table = np.array(list(shifts.values()))
    reach = max(0.25, 1.15 * np.abs(table).max())
    panel = Panel(drawing, box, scale, linear_scale(-reach, reach, 6))
    panel.band([scale.start, scale.end], -0.1, 0.1, "0.92")
    panel.plot(np.repeat(range(len(table)), table.shape[1]), table.ravel(), dots(COLOURS[0], 4))
    panel.outline()
    panel.label_x(angle=90)
    panel.label_y(r"shift of the mean / $\sigma$")
    return drawing
