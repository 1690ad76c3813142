"""One plot on a `Drawing`: its scales, its frame, and the shapes in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, Bbox
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.report.drawing import POINT, Drawing, Image, Shape, Style, coloured, shading, text_width

_FRAME = Style(width=0.7)
_TICK, _GAP = 3.5 * POINT, 3.5 * POINT
_LABEL_SIZE, _TITLE_SIZE = 9, 10  # points
_MOST_DECADES_MARKED = 7


@dataclass(frozen=True)
class Scale:
    """One axis, from `start` to `end`, with the words at each of its `ticks`, which are `size` points large.

    If it `is_logarithmic`, those three are in log₁₀ of the values.
    """

    start: float
    end: float
    ticks: Mapping[float, str]
    is_logarithmic: bool = False
    size: float = 9

    def places(self, values: ArrayLike) -> Array:
        """Return where `values` lie. On a logarithmic scale, zero lies below the start."""
        values = np.asarray(values, float)
        return np.log10(np.maximum(values, 10 ** (self.start - 3))) if self.is_logarithmic else values

    def without_words(self) -> "Scale":
        """Return the same scale with bare ticks."""
        return replace(self, ticks=dict.fromkeys(self.ticks, ""))


def linear_scale(start: float, end: float, most_ticks: int = 7, inset: float = 0.0) -> Scale:
    """Return a scale with round ticks, none of which is within the share `inset` of an end."""
    lower, upper = sorted((start, end))
    room = (inset - 1e-9) * (upper - lower)
    ticks = np.asarray(MaxNLocator(most_ticks, steps=[1, 2, 2.5, 5, 10]).tick_values(lower + room, upper - room))
    step = ticks[1] - ticks[0]
    decimals = next(count for count in range(20) if abs(round(step, count) - step) < 1e-4 * step)
    shown = [tick for tick in ticks.tolist() if lower + room <= tick <= upper - room]
    return Scale(start, end, {tick: f"{tick:z.{decimals}f}".replace("-", "−") for tick in shown})


def scale_around(values: ArrayLike, most_ticks: int = 7, headroom: float = 0.05) -> Scale:
    """Return a linear scale that holds `values`, with the share `headroom` of their range to spare above them."""
    values = np.asarray(values, float)
    lower, upper = values.min(), values.max()
    span = (abs(upper) or 1.0) if np.isclose(lower, upper, rtol=1e-9, atol=0) else upper - lower
    return linear_scale(lower - 0.05 * span, upper + headroom * span, most_ticks)


def log_scale(start: float, end: float) -> Scale:
    """Return a logarithmic scale between two positive values, with ticks at powers of ten."""
    powers = range(int(np.ceil(np.log10(start))), int(np.floor(np.log10(end))) + 1)
    marked = powers[:: 1 + len(powers) // (_MOST_DECADES_MARKED + 1)]
    return Scale(np.log10(start), np.log10(end), {power: f"$10^{{{power}}}$" for power in marked}, True)


def named_scale(names: Sequence[str], size: float = 9, margin: float = 0.6) -> Scale:
    """Return a scale with `names` at 0, 1, 2 and so on."""
    return Scale(-margin, len(names) - 1 + margin, dict(enumerate(names)), size=size)


def _segments(starts: Iterable[Sequence[float]], ends: Iterable[Sequence[float]]) -> Path:
    points = [point for segment in zip(starts, ends, strict=True) for point in segment]
    return Path(np.reshape(points, (-1, 2)), [Path.MOVETO, Path.LINETO] * (len(points) // 2))


class Panel:
    """A `box` of a drawing, in inches, with a scale along each side. Later shapes cover earlier ones."""

    def __init__(self, drawing: Drawing, box: Bbox, x: Scale, y: Scale) -> None:
        self.drawing = drawing
        self.box = box
        self.x = x
        self.y = y
        stretch = (box.width / (x.end - x.start), box.height / (y.end - y.start))
        self._to_inches = Affine2D().translate(-x.start, -y.start).scale(*stretch).translate(box.x0, box.y0)

    def add(self, path: Path, style: Style) -> None:
        """Add a path whose points are places on the two scales."""
        self.drawing.shapes.append(Shape(path, style, self._to_inches, self.box))

    def _points(self, x: ArrayLike, y: ArrayLike) -> Array:
        return np.column_stack(np.broadcast_arrays(self.x.places(x), self.y.places(y)))

    def plot(self, x: ArrayLike, y: ArrayLike, style: Style) -> None:
        """Add a line through the points, or the style's marker at each."""
        self.add(Path(self._points(x, y)), style)

    def bars(self, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, style: Style) -> None:
        """Add an upright line at each `x`."""
        self.add(_segments(self._points(x, lower), self._points(x, upper)), style)

    def band(self, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str, opacity: float = 1.0) -> None:
        """Shade the area between two curves, or between two levels."""
        self.add(Path(np.vstack([self._points(x, lower), self._points(x, upper)[::-1]])), shading(colour, opacity))

    def level(self, y: float, style: Style) -> None:
        """Add a line across the whole width."""
        self.plot([self.x.start, self.x.end], y, style)

    def upright(self, x: float, style: Style) -> None:
        """Add a line over the whole height."""
        self.add(Path([(x, self.y.start), (x, self.y.end)]), style)

    def image(self, values: Array, colour_map: str, scale: Scale, with_bar: bool = True) -> None:
        """Fill the panel with `values`, of shape (rows from the bottom, columns), coloured along `scale`."""
        fractions = (values - scale.start) / (scale.end - scale.start)
        self.drawing.shapes.append(Image(coloured(fractions, colour_map), self.box))
        if not with_bar:
            return
        box = Bbox.from_bounds(self.box.x1 + 0.03 * self.box.width, self.box.y0, 0.04 * self.box.width, self.box.height)
        self.drawing.shapes.append(Image(coloured(np.linspace(0, 1, 256)[:, None], colour_map), box))
        bar = Panel(self.drawing, box, Scale(0, 1, {}), scale)
        bar.outline(tick=0)
        for height, words in zip(bar._heights(), scale.ticks.values(), strict=True):
            self.drawing.write(words, box.x1 + _GAP, height, scale.size, align=0)

    def legend(self, keys: dict[str, Style], is_plain: bool = False) -> None:
        """Add a row of keys in the upper right corner."""
        self.drawing.legend(keys, self.box.x1 - _GAP, self.box.y1 - 0.15, is_plain=is_plain)

    def title(self, text: str) -> None:
        """Add plain text, of one line or more, above the panel."""
        for number, line in enumerate(reversed(text.splitlines())):
            y = self.box.y1 + (1 + 1.2 * number) * _TITLE_SIZE * POINT
            self.drawing.write(line, self.box.x0 + self.box.width / 2, y, _TITLE_SIZE, is_plain=True)

    def _lengths(self) -> Array:
        return self._to_inches.transform(np.outer(list(self.x.ticks), [1, 0]))[:, 0]

    def _heights(self) -> Array:
        return self._to_inches.transform(np.outer(list(self.y.ticks), [0, 1]))[:, 1]

    def outline(self, tick: float = _TICK) -> None:
        """Add the frame, with ticks that reach `tick` inches inwards."""
        left, bottom, right, top = self.box.extents
        corners = [(left, bottom), (right, bottom), (right, top), (left, top), (left, bottom)]
        starts = [(x, bottom) for x in self._lengths()] + [(left, y) for y in self._heights()]
        ends = [(x, bottom + tick) for x in self._lengths()] + [(left + tick, y) for y in self._heights()]
        frame = Path.make_compound_path(Path(corners, closed=True), _segments(starts, ends))
        self.drawing.shapes.append(Shape(frame, _FRAME))

    def label_x(self, label: str = "", size: float = _LABEL_SIZE, angle: float = 0, is_plain: bool = False) -> None:
        """Write the words of the lower ticks, turned by `angle` degrees, and a `label` under them."""
        line = self.x.size * POINT
        y = self.box.y0 - _GAP - np.cos(np.radians(angle)) * line / 2
        for x, words in zip(self._lengths(), self.x.ticks.values(), strict=True):
            self.drawing.write(words, x, y, self.x.size, 1 if angle else 0.5, angle, is_plain)
        longest = max((text_width(words, self.x.size, is_plain) for words in self.x.ticks.values()), default=0)
        y -= np.sin(np.radians(angle)) * longest + line / 2 + _GAP + size * POINT / 2
        self.drawing.write(label, self.box.x0 + self.box.width / 2, y, size, is_plain=is_plain)

    def label_y(self, label: str = "", size: float = _LABEL_SIZE, is_plain: bool = False) -> None:
        """Write the words of the left ticks, and a `label` beside them."""
        for y, words in zip(self._heights(), self.y.ticks.values(), strict=True):
            self.drawing.write(words, self.box.x0 - _GAP, y, self.y.size, align=1)
        longest = max((text_width(words, self.y.size) for words in self.y.ticks.values()), default=0)
        x = self.box.x0 - 2 * _GAP - longest - size * POINT / 2
        self.drawing.write(label, x, self.box.y0 + self.box.height / 2, size, angle=90, is_plain=is_plain)

    def frame(self, x_label: str = "", y_label: str = "", title: str = "") -> None:
        """Add the outline, the words of the ticks, the labels and the title."""
        self.outline()
        self.label_x(x_label)
        self.label_y(y_label)
        self.title(title)
