"""A figure as a list of shapes, which Matplotlib's renderers write as PDF, SVG or PNG.

Matplotlib's own axes take longer to build and draw than all else in a report, which can have hundreds. So shapes go
straight to the renderer, and each text is turned into outlines once, for every figure and format.
"""

import io
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context, rcParamsDefault
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, Bbox

from hpclss.core import Array

POINT = 1 / 72  # inches
DASHED, DOTTED, DASH_DOTTED = (3.7, 1.6), (1.0, 1.65), (6.4, 1.6, 1.0, 1.6)  # in widths of the line
DOT = Path.unit_circle().transformed(Affine2D().scale(0.5))
CROSS = Path([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)], [Path.MOVETO, Path.LINETO] * 2)

_FONT = FontProperties(
    family=["DejaVu Sans"],
    style="normal",
    variant="normal",
    weight="normal",
    stretch="normal",
    math_fontfamily="dejavusans",
)
_CAPITAL_HEIGHT = 0.73  # of the font's size
_PNG_DPI = 130
_CANVASES = {"pdf": FigureCanvasPdf, "svg": FigureCanvasSVG, "png": FigureCanvasAgg}
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_SETTINGS: dict[Any, Any] = {
    **{key: rcParamsDefault[key] for key in rcParamsDefault if key.startswith(("figure.", "savefig.", "svg."))},
    "svg.hashsalt": "hpclss",  # the same run gives the same bytes
}


@dataclass(frozen=True)
class Style:
    """How a shape is drawn.

    Attributes:
        width: Of its line, in points. Zero draws none.
        filled: Whether its inside has the colour too.
        marker: A shape of unit size that stands at each of its points, `size` points large, in place of a line.
    """

    colour: str = "black"
    width: float = 1.2
    dashes: tuple[float, ...] = ()
    filled: bool = False
    opacity: float = 1.0
    marker: Path | None = None
    size: float = 1.0


def dots(colour: str, size: float) -> Style:
    """Return the style of round markers, `size` points across."""
    return Style(colour, width=0, filled=True, marker=DOT, size=size)


def shading(colour: str, opacity: float = 1.0) -> Style:
    """Return the style of an area with no outline."""
    return Style(colour, width=0, filled=True, opacity=opacity)


@dataclass(frozen=True)
class Shape:
    """A `path` that `to_inches` puts on the figure, where it is cut to any `clip`."""

    path: Path
    style: Style
    to_inches: Affine2D = field(default_factory=Affine2D)
    clip: Bbox | None = None

    def draw(self, renderer: Any, inch: Affine2D) -> None:
        style, transform = self.style, self.to_inches + inch
        colour = to_rgba(style.colour, style.opacity)
        fill = colour if style.filled else None
        context = renderer.new_gc()
        context.set_foreground(colour, isRGBA=True)
        context.set_linewidth(style.width)
        context.set_snap(False)
        if style.dashes:
            context.set_dashes(0, [length * style.width for length in style.dashes])
        if self.clip is not None:
            context.set_clip_rectangle(self.clip.transformed(inch))
        if style.marker is None:
            renderer.draw_path(context, self.path, transform, fill)
        else:
            scale = Affine2D().scale(renderer.points_to_pixels(style.size))
            renderer.draw_markers(context, style.marker, scale, self.path, transform, fill)
        context.restore()


@dataclass(frozen=True)
class Image:
    """Coloured `pixels`, of shape (rows from the bottom, columns, 4), that fill a `box` in inches."""

    pixels: Array
    box: Bbox

    def draw(self, renderer: Any, inch: Affine2D) -> None:
        box = self.box.transformed(inch)
        context = renderer.new_gc()
        renderer.draw_image(context, box.x0, box.y0, self.pixels, Affine2D().scale(box.width, box.height))
        context.restore()


def coloured(fractions: Array, colour_map: str) -> Array:
    """Return the pixels of an `Image` for values between 0 and 1. NaN is transparent."""
    return colormaps[colour_map](fractions, bytes=True)


@cache
def _outline(text: str, is_plain: bool) -> Path:
    """Return a text's outline in units of the font's size. Unless it `is_plain`, dollar signs enclose mathematics."""
    vertices, codes = text_to_path.get_text_path(_FONT, text, ismath=not is_plain and "$" in text)
    return Path(np.reshape(vertices, (-1, 2)) / text_to_path.FONT_SCALE, codes)


def text_width(text: str, size: float, is_plain: bool = False) -> float:
    """Return the inches that a text of `size` points takes."""
    return size * POINT * np.asarray(_outline(text, is_plain).vertices)[:, 0].max(initial=0)


class Drawing(Artist):
    """A figure of `width` × `height` inches. Places on it are in inches from its lower left corner."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__()
        self.width = width
        self.height = height
        self.shapes: list[Shape | Image] = []  # the later ones lie on top

    def write(
        self, text: str, x: float, y: float, size: float, align: float = 0.5, angle: float = 0, is_plain: bool = False
    ) -> None:
        """Add a text of `size` points, whose capitals are centred on a line through (x, y) at `angle` degrees.

        Args:
            align: The share of the text that lies before that point.
            is_plain: Whether dollar signs stand for themselves.
        """
        if not text.strip():
            return
        start = (-align * text_width(text, size, is_plain), -_CAPITAL_HEIGHT / 2 * size * POINT)
        place = Affine2D().rotate_deg(angle).translate(x, y).transform([start])
        outline = _outline(text, is_plain).transformed(Affine2D().rotate_deg(angle))
        self.shapes.append(Shape(Path(place), Style(width=0, filled=True, marker=outline, size=size)))

    def legend(
        self, keys: dict[str, Style], x: float, y: float, align: float = 1.0, size: float = 8, is_plain: bool = False
    ) -> None:
        """Add a row of samples of styles, each with its words. See `write` for the arguments."""
        sample, gap = 0.2, 0.07
        widths = [sample + 2 * gap + text_width(words, size, is_plain) for words in keys]
        x -= align * sum(widths)
        for (words, style), width in zip(keys.items(), widths, strict=True):
            points = [(x + sample - gap, y)] if style.marker else [(x, y), (x + sample, y)]
            self.shapes.append(Shape(Path(points), style))
            self.write(words, x + sample + gap / 2, y, size, align=0, is_plain=is_plain)
            x += width

    def draw(self, renderer: Any) -> None:
        inch = Affine2D().scale(renderer.points_to_pixels(1 / POINT))
        for shape in self.shapes:
            shape.draw(renderer, inch)

    def saved(self, kind: str) -> bytes:
        """Return the file of a `kind`: pdf, svg or, with no `Image`, png. No style of the user's applies."""
        buffer = io.BytesIO()
        with rc_context(_SETTINGS):
            figure = Figure((self.width, self.height))
            figure.artists.append(self)
            _CANVASES[kind](figure).print_figure(buffer, format=kind, dpi=_PNG_DPI, metadata=_UNDATED[kind])
        return buffer.getvalue()
