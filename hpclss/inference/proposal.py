"""A map from the unit cube to a distribution like the pilot's posterior, with heavier tails.

Each parameter in turn is a Student t with two degrees of freedom about its regression on the earlier ones that are
shared or of its own tracer, cut to its prior's bounds. The regression has the products and cubes of the first few, so
the map follows a curved degeneracy; where it loses one, the heavy tails still reach it.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from hpclss.core import Array
from hpclss.inference.chain import Chain
from hpclss.likelihood.posterior import Posterior
from hpclss.numerics.jit import expecting, integers, kernel, reals
from hpclss.numerics.lanes import LANES, clip, empty_lanes, floor, full, load, log, sqrt, store

_CURVED = 7  # how many of the first parameters bring products and cubes
_SATURATION = 4.0  # standard deviations, beyond which a curve goes on straight
_RIDGE = 1e-10  # for samples with fewer distinct values than there are regressors
_LN_2PI = float(np.log(2 * np.pi))


class Proposal(NamedTuple):
    """The tables that `from_cube` takes. Its regressions are in standard deviations from each parameter's mean."""

    order: Array  # the parameters' indices in a point; the other arrays are in this order
    owners: Array  # see `BlockStructure`
    places: Array  # how many parameters each is regressed on: the shared ones before it, and its owner's
    priors: Array  # see `Posterior.table`
    moments: Array  # rows: mean, standard deviation, and the Student t's scale in those
    slopes: Array  # (parameter, regressor)
    counts: Array  # `regressor_count` of each place
    factors: Array  # (regressor, 3); see `_regressor_factors`


def regressor_count(place: int) -> int:
    """Return how many regressors the first `place` parameters bring, the constant included."""
    curved = min(place, _CURVED)
    return 1 + place + curved * (curved + 3) // 2


@cache
def _regressor_factors(places: int) -> Array:
    """Return each regressor's three factors, as indices into (1, the first parameter, its saturated value, …)."""
    factors = [(0, 0, 0)]
    for place in range(places):
        value, soft = 1 + 2 * place, 2 + 2 * place
        factors.append((value, 0, 0))
        if place < _CURVED:
            factors += [*((soft, earlier, 0) for earlier in range(2, soft + 1, 2)), (soft, soft, soft)]
    return np.array(factors)


def regressors_at(standard: Array, first: int = 0) -> Array:
    """Return the regressors from the `first` on, at each row of standardised parameters, shape (rows, regressors)."""
    values = np.ones((1 + 2 * standard.shape[1], len(standard)))
    values[1::2] = standard.T
    values[2::2] = values[1::2] / np.sqrt(1 + (values[1::2] / _SATURATION) ** 2)
    a, b, c = _regressor_factors(standard.shape[1])[first:].T
    return (values[a] * values[b] * values[c]).T


def least_squares(table: Array, targets: Array) -> Array:
    """Return the coefficients of the columns of `table` that fit `targets`, which are all of order 1."""
    normal = table.T @ table
    return np.linalg.solve(normal + _RIDGE * np.diag(np.diag(normal)), table.T @ targets)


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
        table = regressors_at(standard[:, columns]) * root_weights[:, None]
        coefficients = least_squares(table, standard[:, i] * root_weights)
        slopes[i, : table.shape[1]] = coefficients
        scatter[i] = np.linalg.norm(table @ coefficients - standard[:, i] * root_weights)
    moments = np.array([mean, std, scales[order] * scatter])
    counts = np.array([regressor_count(place) for place in range(places.max() + 2)])
    priors = np.ascontiguousarray(posterior.table[:, order])
    return Proposal(order, owners, places, priors, moments, slopes, counts, _regressor_factors(places.max() + 1))


@expecting(
    reals(2),
    reals(2),
    reals(2),
    reals(3),
    (integers(1), integers(1), integers(1), reals(2), reals(2), reals(2), integers(1), integers(2)),
)
@kernel
def from_cube(shifts: Array, lattice: Array, points: Array, logs: Array, *proposal: Array) -> None:
    """Fill in the `points` of several draws at each row of `shifts`, and add ln(prior / proposal) to `logs`.

    Args:
        shifts, lattice: Coordinate i of draw n in the cube is `shifts[row, i] + lattice[i, n]`, less its whole part.
            The lattice's draws are padded to a multiple of `LANES`.
        points: Shape (rows × draws, parameters).
        logs: Shape (rows, owners, padded draws). Each parameter's part goes to its owner.
    """
    order, owners, places, priors, moments, slopes, counts, factors = proposal
    scratch = empty_lanes(np.int64(2), 2 * len(factors))  # the regressors, and the values that are their factors
    store(scratch, (0, 0), full(1.0))
    store(scratch, (1, 0), full(1.0))
    draws, groups = len(points) // len(shifts), lattice.shape[1] // LANES
    for group in range(len(shifts) * groups):
        row, start = group // groups, group % groups * LANES
        for i in range(len(order)):
            centre, place = full(0.0), places[i]
            for n in range(counts[place]):
                centre += slopes[i, n] * load(scratch, (0, n))
            centre = moments[0, i] + moments[1, i] * centre
            scale = moments[1, i] * moments[2, i]
            first, last = full(-1.0), full(1.0)  # 2F − 1 at the bounds, where F is the distribution function
            if priors[0, i]:
                lower = (priors[1, i] - centre) * (1 / scale)
                upper = lower + priors[2, i] / scale
                first = lower / sqrt(2.0 + lower * lower)
                last = upper / sqrt(2.0 + upper * upper)
            cube = shifts[row, i] + load(lattice, (i, start))
            u = clip(first + (last - first) * (cube - floor(cube)), 1e-12 - 1, 1 - 1e-12)
            root = sqrt(2.0 / (1.0 - u * u))  # √(2 + t²)
            value = centre + scale * u * root
            part = log(scale / (2 * priors[2, i]) * (last - first) * root * root * root)
            if not priors[0, i]:
                pull = (value - priors[1, i]) * (1 / priors[2, i])
                part -= 0.5 * (pull * pull + _LN_2PI)
            store(logs, (row, owners[i], start), load(logs, (row, owners[i], start)) + part)

            store(scratch, (1, 1 + 2 * place), value)
            for n in range(start, min(start + LANES, draws)):
                points[row * draws + n, order[i]] = scratch[1, 1 + 2 * place, n - start]
            standard = (value - moments[0, i]) * (1 / moments[1, i])
            store(scratch, (1, 1 + 2 * place), standard)
            if place < _CURVED:
                store(scratch, (1, 2 + 2 * place), standard / sqrt(1.0 + standard * standard * _SATURATION**-2))
            for n in range(counts[place], counts[place + 1]):
                product = load(scratch, (1, factors[n, 0])) * load(scratch, (1, factors[n, 1]))
                store(scratch, (0, n), product * load(scratch, (1, factors[n, 2])))
