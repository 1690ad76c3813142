"""The best fit: the maximum of likelihood × Gaussian priors, without the marginalisation's determinant."""

import numpy as np
from scipy.optimize import minimize

from hpclss.core import Array
from hpclss.likelihood.posterior import Posterior

_STEP = 1e-3  # of finite differences, in units of `scales`


def prior_chi2(posterior: Posterior, points: Array) -> Array:
    """Return the χ² of the Gaussian priors at each row."""
    uniform, origin, width = posterior.table
    return np.sum((1 - uniform) * ((points - origin) / width) ** 2, axis=1)


def best_fit(posterior: Posterior, starts: Array, scales: Array, held: int | None = None) -> Array:
    """Return the highest point reached from any row of `starts`. `scales` are rough widths, one a parameter.

    The parameter at index `held` stays where the first row has it.
    """
    uniform, origin, width = posterior.table
    bounds = np.where(uniform, [origin, origin + width], [[-np.inf], [np.inf]]) / scales
    if held is not None:
        bounds[:, held] = starts[0, held] / scales[held]
    offsets = _STEP * np.concatenate([np.zeros((1, len(scales))), np.eye(len(scales)), -np.eye(len(scales))])

    def cost_and_gradient(scaled: Array) -> tuple[float, Array]:
        points = (scaled + offsets) * scales
        costs = prior_chi2(posterior, points) / 2 - posterior.likelihood(points)
        forward, backward = np.split(costs[1:], 2)
        return costs[0], (forward - backward) / (2 * _STEP)

    free_count = len(scales) if held is None else len(scales) - 1
    if not free_count:
        return starts[0]
    options = {"ftol": 1e-14, "gtol": 1e-5, "maxcor": 30}
    results = [
        minimize(cost_and_gradient, start / scales, jac=True, method="L-BFGS-B", bounds=bounds.T, options=options)
        for start in starts
    ]
    return min(results, key=lambda result: result.fun).x * scales
