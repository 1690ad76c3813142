"""The best fit: the maximum of likelihood × Gaussian priors, without the marginalisation's determinant."""

import numpy as np
from scipy.optimize import minimize

from hpclss.core import Array
from hpclss.inference.target import Target

_STEP = 1e-3  # of finite differences, in units of `scales`


def best_fit(target: Target, starts: Array, scales: Array) -> Array:
    """The highest point reached from any row of `starts`. `scales` are rough widths, one a parameter."""
    uniform, origin, width = target.table
    bounds = np.where(uniform, [origin, origin + width], [[-np.inf], [np.inf]]) / scales
    offsets = _STEP * np.concatenate([np.zeros((1, len(scales))), np.eye(len(scales)), -np.eye(len(scales))])

    def cost_and_gradient(scaled: Array) -> tuple[float, Array]:
        points = (scaled + offsets) * scales
        costs = np.sum((1 - uniform) * ((points - origin) / width) ** 2, axis=1) / 2 - target.likelihood(points)
        forward, backward = np.split(costs[1:], 2)
        return costs[0], (forward - backward) / (2 * _STEP)

    if not len(scales):
        return starts[0]
    options = {"ftol": 1e-14, "gtol": 1e-5, "maxcor": 30}
    results = [
        minimize(cost_and_gradient, start / scales, jac=True, method="L-BFGS-B", bounds=bounds.T, options=options)
        for start in starts
    ]
    return min(results, key=lambda result: result.fun).x * scales
