"""What the report's figures share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
WAVENUMBER = "$k$ [$h$/Mpc]"
TRIANGLE = "triangle, in order of $k_1$, $k_2$, $k_3$"
SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.linewidth": 0.7,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.2,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "svg.hashsalt": "hpclss",  # the same run gives the same bytes
}
_MARGINS = {"left": 0.72, "right": 0.12, "bottom": 0.5, "top": 0.3}  # inches


def panels(
    count: int, heights: tuple[float, ...] = (2.2,), width: float = 2.65, most_columns: int = 3, **margins: float
) -> tuple[Figure, list[list[Axes]]]:
    """Return a figure with a grid of `count` stacks of axes, each from the top down. Sizes are in inches.

    The margins are fixed, because Matplotlib's layout engines take as long as the drawing.
    """
    margins = _MARGINS | margins
    columns = 2 if count == 4 else min(count, most_columns)
    rows = -(-count // columns)
    across = margins["left"] + width + margins["right"]
    down = margins["top"] + sum(heights) + margins["bottom"]
    figure = Figure((columns * across, rows * down))
    stacks = []
    for number in range(count):
        left = (number % columns * across + margins["left"]) / (columns * across)
        top = (rows - number // columns) * down - margins["top"]
        stack: list[Axes] = []
        for height in heights:
            top -= height
            box = (left, top / (rows * down), width / (columns * across), height / (rows * down))
            stack.append(figure.add_axes(box, sharex=stack[0] if stack else None))
        for upper in stack[:-1]:
            upper.tick_params(labelbottom=False)
        stacks.append(stack)
    return figure, stacks
