"""Local Lagrange interpolation on increasing nodes. It is linear in the values, so it can be a matrix."""

import numpy as np

from hpclss.core import Array
from hpclss.numerics.jit import kernel


@kernel
def lagrange_stencil(nodes: Array, x: float, weights: Array) -> int:
    """Fill in the weights of the len(weights) nodes around `x`, and return the first one's index."""
    width = len(weights)
    lower, upper = 0, len(nodes)
    while lower < upper:
        middle = (lower + upper) // 2
        if nodes[middle] < x:
            lower = middle + 1
        else:
            upper = middle
    first = min(max(lower - width // 2, 0), len(nodes) - width)
    for i in range(width):
        numerator = denominator = 1.0
        for j in range(width):
            if j != i:
                numerator *= x - nodes[first + j]
                denominator *= nodes[first + i] - nodes[first + j]
        weights[i] = numerator / denominator
    return first


def interpolate(nodes: Array, values: Array, points: Array) -> Array:
    """Return `values`, which are tabulated at `nodes`, at each of `points`, by the cubic through the nearest four."""
    result = np.empty(len(points))
    _fill_cubics(nodes, values, points, result)
    return result


@kernel
def _fill_cubics(nodes: Array, values: Array, points: Array, result: Array) -> None:
    """Evaluate Newton's form of each point's cubic. The search starts at the last point's, so order makes it quick."""
    i = 0
    for n in range(len(points)):
        x = points[n]
        while i > 0 and nodes[i + 1] >= x:
            i -= 1
        while i < len(nodes) - 4 and nodes[i + 2] < x:
            i += 1
        x0, x1, x2, x3 = nodes[i], nodes[i + 1], nodes[i + 2], nodes[i + 3]
        slope0 = (values[i + 1] - values[i]) / (x1 - x0)
        slope1 = (values[i + 2] - values[i + 1]) / (x2 - x1)
        slope2 = (values[i + 3] - values[i + 2]) / (x3 - x2)
        curvature = (slope1 - slope0) / (x2 - x0)
        cubic = ((slope2 - slope1) / (x3 - x1) - curvature) / (x3 - x0)
        result[n] = values[i] + (x - x0) * (slope0 + (x - x1) * (curvature + (x - x2) * cubic))


def log_interpolate(nodes: Array, values: Array, points: Array) -> Array:
    """Return positive `values` at `points`, as power laws between the nodes and as constants beyond them."""
    return np.exp(np.interp(np.log(points), np.log(nodes), np.log(values)))


def interpolation_matrix(nodes: Array, points: Array, width: int) -> Array:
    """Return the matrix that interpolates through `width` nodes at a time, shape (len(points), len(nodes))."""
    matrix = np.zeros((len(points), len(nodes)))
    weights = np.empty(width)
    for row, x in zip(matrix, points, strict=True):
        first = lagrange_stencil(nodes, x, weights)
        row[first : first + width] = weights
    return matrix
