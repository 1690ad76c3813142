"""A map from the unit cube to a distribution like the pilot's posterior, with heavier tails.

Each parameter in turn is a Student t with two degrees of freedom about its regression on the earlier ones that are
shared or of its own tracer, cut to its prior's bounds. The regression has the products and cubes of the first few, so
the map follows a curved degeneracy; where it loses one, the heavy tails still reach it.
"""

from typing import NamedTuple

import numpy as np

from hpclss.core import Array
from hpclss.inference.chain import Chain
from hpclss.likelihood.posterior import Posterior
from hpclss.numerics.jit import kernel

_CURVED = 7  # how many of the first parameters bring products and cubes
_SATURATION = 4.0  # standard deviations, beyond which a curve goes on straight


class Proposal(NamedTuple):
    """The tables that `from_cube` takes. Its regressions are in standard deviations from each parameter's mean."""

    order: Array  # the parameters' indices in a point; the other arrays are in this order
    owners: Array  # see `BlockStructure`
    places: Array  # how many parameters each is regressed on: the shared ones before it, and its owner's
    priors: Array  # see `Posterior.table`
    moments: Array  # rows: mean, standard deviation, and the Student t's scale in those
    slopes: Array  # (parameter, regressor)


@kernel
def regressor_count(place: int) -> int:
    """Return how many regressors the first `place` parameters bring, the constant included."""
    curved = min(place, _CURVED)
    return 1 + place + curved * (curved + 3) // 2


@kernel
def _add_regressors(place: int, value: float, soft: Array, regressors: Array) -> None:
    """Fill in the regressors that the parameter at `place` brings. `soft` keeps the saturated values so far."""
    first = regressor_count(place)
    regressors[first] = value
    if place < _CURVED:
        soft[place] = value / np.sqrt(1 + (value / _SATURATION) ** 2)
        for earlier in range(place + 1):
            regressors[first + 1 + earlier] = soft[place] * soft[earlier]
        regressors[first + 2 + place] = soft[place] ** 3


@kernel
def regressors_at(standard: Array) -> Array:
    """Return every regressor at each row of standardised parameters, shape (rows, regressors)."""
    table = np.ones((len(standard), regressor_count(standard.shape[1])))
    soft = np.empty(_CURVED)
    for row in range(len(standard)):
        for place in range(standard.shape[1]):
            _add_regressors(place, standard[row, place], soft, table[row])
    return table


def regression_order(posterior: Posterior) -> Array:
    """Return the parameters' columns: the shared ones first, and then block by block."""
    precedence = np.array([posterior.precedence.get(name, 0) for name in posterior.priors])
    return np.lexsort([-precedence, posterior.blocks.owners])


def fit_proposal(posterior: Posterior, pilot: Chain, scales: Array) -> Proposal:
    """Return the proposal that follows the `pilot`'s samples.

    Args:
        scales: That of each parameter's Student t, in units of its regression's scatter.
    """
    order = regression_order(posterior)
    points = posterior.points(pilot.z)[:, order]
    owners = posterior.blocks.owners[order]
    root_weights = np.sqrt(pilot.weights)
    mean = pilot.weights @ points
    std = np.sqrt(pilot.weights @ (points - mean) ** 2)
    standard = (points - mean) / std
    earlier = [np.flatnonzero(np.isin(owners[:i], (0, owner))) for i, owner in enumerate(owners)]
    places = np.array([len(columns) for columns in earlier])
    slopes = np.zeros((len(mean), regressor_count(places.max() + 1)))
    scatter = np.empty(len(mean))
    for i, columns in enumerate(earlier):
        table = regressors_at(np.ascontiguousarray(standard[:, columns])) * root_weights[:, None]
        coefficients = np.linalg.lstsq(table, standard[:, i] * root_weights)[0]
        slopes[i, : table.shape[1]] = coefficients
        scatter[i] = np.linalg.norm(table @ coefficients - standard[:, i] * root_weights)
    moments = np.array([mean, std, scales[order] * scatter])
    return Proposal(order, owners, places, np.ascontiguousarray(posterior.table[:, order]), moments, slopes)


@kernel
def from_cube(cube: Array, point: Array, by_block: Array | None, *proposal: Array) -> float:
    """Fill in the `point` at `cube`, and return ln(prior density / the density from which it was drawn).

    Each parameter's part of that is also added to its owner's place in `by_block`, unless that is None.
    """
    order, owners, places, priors, moments, slopes = proposal
    regressors = np.ones(slopes.shape[1])
    soft = np.empty(_CURVED)
    log_ratio = 0.0
    for i in range(len(cube)):
        centre = 0.0
        for n in range(regressor_count(places[i])):
            centre += slopes[i, n] * regressors[n]
        centre = moments[0, i] + moments[1, i] * centre
        scale = moments[1, i] * moments[2, i]
        first, last = -1.0, 1.0  # 2F − 1 at the bounds, where F is the distribution function
        if priors[0, i]:
            lower = (priors[1, i] - centre) / scale
            upper = (priors[1, i] + priors[2, i] - centre) / scale
            first = lower / np.sqrt(2 + lower**2)
            last = upper / np.sqrt(2 + upper**2)
        u = min(max(first + (last - first) * cube[i], 1e-12 - 1), 1 - 1e-12)
        t = u * np.sqrt(2 / (1 - u**2))
        value = centre + scale * t
        point[order[i]] = value
        part = np.log(scale * (last - first) / 2 * (2 + t**2) * np.sqrt(2 + t**2) / priors[2, i])
        if not priors[0, i]:
            part -= (((value - priors[1, i]) / priors[2, i]) ** 2 + np.log(2 * np.pi)) / 2
        log_ratio += part
        if by_block is not None:
            by_block[owners[i]] += part
        _add_regressors(places[i], (value - moments[0, i]) / moments[1, i], soft, regressors)
    return log_ratio
