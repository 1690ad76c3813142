"""The best fit: the maximum of likelihood × Gaussian priors, without the marginalisation's determinant."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from hpclss.core import Array
from hpclss.likelihood.posterior import Posterior

_STEP = 1e-3  # of finite differences, in units of `scales`
_MOST_FOR_NEWTON = 8  # parameters; with more, their second derivatives cost more than they save
_MOST_NEWTON_STEPS = 30
_STEP_LENGTHS = np.array([2, 1, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4])  # in units of Newton's, which are all tried
_AT_REST = 1e-7  # a step's gain in ln L

Costs = Callable[[Array], Array]  # of points along the last axis, in units of `scales`


def prior_chi2(posterior: Posterior, points: Array) -> Array:
    """Return the χ² of the Gaussian priors at each row."""
    uniform, origin, width = posterior.table
    return np.sum((1 - uniform) * ((points - origin) / width) ** 2, axis=1)


def _newton_steps(costs_at: Costs, points: Array, bounds: Array) -> Array:
    """Return the step of Newton's method from each row, downhill where the curvature is negative too."""
    size = points.shape[1]
    unit, (i, j) = np.eye(size), np.triu_indices(size)
    offsets = np.concatenate([np.zeros((1, size)), unit, -unit, unit[i] + unit[j]])
    centre, forward, backward, corner = np.split(
        costs_at(points[:, None] + _STEP * offsets), [1, 1 + size, 1 + 2 * size], axis=1
    )
    gradient = (forward - backward) / (2 * _STEP)
    hessian = np.empty((len(points), size, size))
    hessian[:, i, j] = hessian[:, j, i] = (corner - forward[:, i] - forward[:, j] + centre) / _STEP**2
    is_free = np.where(gradient > 0, points > bounds[0], points < bounds[1])
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian) * is_free[:, None] * is_free[:, :, None])
    along_axes = np.einsum("npa,np->na", axes, gradient * is_free) / np.abs(curvatures).clip(min=1e-6)
    return -np.einsum("npa,na->np", axes, along_axes) * is_free


def _contenders(costs_at: Costs, starts: Array, bounds: Array) -> Array:
    """Descend from all `starts` at once, and return the lowest end, and any that has not come to rest."""
    points = starts.clip(*bounds)
    costs, moving = costs_at(points), np.arange(len(points))
    for _ in range(_MOST_NEWTON_STEPS):
        steps = _newton_steps(costs_at, points[moving], bounds)
        tried = (points[moving, None] + _STEP_LENGTHS[:, None] * steps[:, None]).clip(*bounds)
        tried_costs = np.nan_to_num(costs_at(tried), nan=np.inf)
        best = np.arange(len(moving)), tried_costs.argmin(axis=1)
        gains = costs[moving] - tried_costs[best]
        points[moving[gains > 0]], costs[moving[gains > 0]] = tried[best][gains > 0], tried_costs[best][gains > 0]
        moving = moving[gains > _AT_REST]
        if not len(moving):
            break
    return points[np.union1d(moving, np.argmin(costs))]


def _cost_and_gradient(posterior: Posterior, scales: Array) -> Callable[[Array], tuple[float, Array]]:
    """Return the function to minimise, of a point in units of `scales`.

    Each row of its finite differences moves one shared parameter, or one parameter of every block.
    """
    blocks, (uniform, origin, width) = posterior.blocks, posterior.table
    owners, is_shared = blocks.owners, blocks.owners == 0
    pairs = np.tril(owners[:, None] == owners, -1).sum(axis=1)  # each parameter's pair of rows
    pairs[is_shared] += pairs[~is_shared].max(initial=-1) + 1
    offsets = np.zeros((3 + 2 * pairs.max(), len(scales)))
    offsets[1 + 2 * pairs, range(len(scales))] = _STEP
    offsets[2 + 2 * pairs, range(len(scales))] = -_STEP

    def function(scaled: Array) -> tuple[float, Array]:
        parts = blocks.by_block((scaled + offsets) * scales)
        differences = (parts[1::2] - parts[2::2]) / (2 * _STEP)
        slopes = np.where(is_shared, differences.sum(axis=1)[pairs], differences[pairs, owners])
        pulls = (1 - uniform) * (scaled * scales - origin) / width
        return pulls @ pulls / 2 - parts[0].sum(), pulls * scales / width - slopes

    return function


def best_fit(posterior: Posterior, starts: Array, scales: Array, held: int | None = None) -> Array:
    """Return the highest point reached from any row of `starts`. `scales` are rough widths, one a parameter.

    The parameter at index `held` stays where the first row has it.
    """
    uniform, origin, width = posterior.table
    bounds = np.where(uniform, [origin, origin + width], [[-np.inf], [np.inf]]) / scales
    if held is not None:
        bounds[:, held] = starts[0, held] / scales[held]

    def costs_at(scaled: Array) -> Array:
        points = scaled.reshape(-1, len(scales)) * scales
        return (prior_chi2(posterior, points) / 2 - posterior.likelihood(points)).reshape(scaled.shape[:-1])

    free_count = len(scales) if held is None else len(scales) - 1
    if not free_count:
        return starts[0]
    starts = starts / scales
    if len(starts) > 1 and len(scales) <= _MOST_FOR_NEWTON:
        starts = _contenders(costs_at, starts, bounds)
    cost_and_gradient = _cost_and_gradient(posterior, scales)
    options = {"ftol": 1e-14, "gtol": 1e-5, "maxcor": 30}
    results = [
        minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds.T, options=options)
        for start in starts
    ]
    return min(results, key=lambda result: result.fun).x * scales
