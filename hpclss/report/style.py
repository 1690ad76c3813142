"""What the report's figures share."""

from matplotlib.transforms import Bbox

from hpclss.report.drawing import Drawing

# Okabe and Ito's colours, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
WAVENUMBER = "$k$ [$h$/Mpc]"
TRIANGLE = "triangle, in order of $k_1$, $k_2$, $k_3$"
_MARGINS = {"left": 0.72, "right": 0.12, "bottom": 0.5, "top": 0.3}  # inches


def grid(
    count: int, heights: tuple[float, ...] = (2.2,), width: float = 2.65, most_columns: int = 3, **margins: float
) -> tuple[Drawing, list[list[Bbox]]]:
    """Return a drawing, and a grid on it of `count` stacks of boxes, each from the top down. Sizes are in inches."""
    margins = _MARGINS | margins
    columns = 2 if count == 4 and most_columns > 1 else min(count, most_columns)
    rows = -(-count // columns)
    across = margins["left"] + width + margins["right"]
    down = margins["top"] + sum(heights) + margins["bottom"]
    stacks = []
    for number in range(count):
        left = number % columns * across + margins["left"]
        top = (rows - number // columns) * down - margins["top"]
        stack = []
        for height in heights:
            top -= height
            stack.append(Bbox.from_bounds(left, top, width, height))
        stacks.append(stack)
    return Drawing(columns * across, rows * down), stacks
