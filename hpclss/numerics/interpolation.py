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


@kernel
def interpolate(nodes: Array, values: Array, points: Array) -> Array:
    """Return `values`, which are tabulated at `nodes`, at each of `points`, by the cubic through the nearest four."""
    result = np.zeros(len(points))
    weights = np.empty(4)
    for n in range(len(points)):
        first = lagrange_stencil(nodes, points[n], weights)
        for i in range(4):
            result[n] += weights[i] * values[first + i]
    return result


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
