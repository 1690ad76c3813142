"""A map from the unit cube to a distribution like the pilot's posterior, with heavier tails.

Each parameter in turn is a Student t with two degrees of freedom about its regression on the earlier ones, cut to its
prior's bounds. The regression is quadratic in the first few, so the map follows a curved degeneracy; where it loses
one, the heavy tails still reach it.
"""

from typing import NamedTuple

import numpy as np

from hpclss.core import Array
from hpclss.inference.chain import Chain
from hpclss.inference.target import Target
from hpclss.numerics.jit import kernel

# Parameters that open degeneracies come first, because the others are smooth functions of them and not the reverse.
_LEADING = ("w0", "wa", "Omega_k", "m_nu", "n_s", "omega_b", "omega_cdm", "h")
_CURVED = 7  # how many of the first parameters enter quadratically
_SATURATION = 4.0  # standard deviations, beyond which a curve goes on straight


class Proposal(NamedTuple):
    """The regressions are between parameters in units of their standard deviations from their means."""

    order: Array  # the parameters' indices in a point; the other arrays are in this order
    owners: Array  # see `Structure`
    priors: Array  # see `Target.table`
    moments: Array  # rows: mean, standard deviation, and the Student t's scale in those
    slopes: Array  # (parameter, regressor)


@kernel
def _add_regressors(index: int, value: float, soft: Array, regressors: Array, count: int) -> int:
    """Append those that the parameter at `index` brings, and return the new count."""
    regressors[count] = value
    if index >= _CURVED:
        return count + 1
    soft[index] = value / np.sqrt(1 + (value / _SATURATION) ** 2)
    for earlier in range(index + 1):
        regressors[count + 1 + earlier] = soft[index] * soft[earlier]
    return count + index + 2


@kernel
def _regressors(standard: Array, counts: Array) -> Array:
    """All of them at each row; `counts` gets how many precede each parameter."""
    table, soft = np.ones((len(standard), 1 + standard.shape[1] + _CURVED * (_CURVED + 1) // 2)), np.empty(_CURVED)
    for row in range(len(standard)):
        count = 1
        for i in range(standard.shape[1]):
            counts[i] = count
            count = _add_regressors(i, standard[row, i], soft, table[row], count)
    return table


def fit_proposal(target: Target, pilot: Chain, scales: Array) -> Proposal:
    """`scales` are those of each parameter's Student t, in units of its regression's scatter."""
    order = np.argsort([(*_LEADING, name).index(name) for name in target.priors], kind="stable")
    points, root_weights = target.points(pilot.z)[:, order], np.sqrt(pilot.weights)
    mean = pilot.weights @ points
    std = np.sqrt(pilot.weights @ (points - mean) ** 2)
    standard, counts = np.ascontiguousarray((points - mean) / std), np.zeros(len(mean), np.int64)
    table = _regressors(standard, counts) * root_weights[:, None]
    slopes, scatter = np.zeros((len(mean), table.shape[1])), np.empty(len(mean))
    owners = target.known.owners[order]
    for i, count in enumerate(counts):
        # Given the cosmology, other tracers' parameters say nothing. NaN marks the regressors that they enter.
        others = np.where((owners == 0) | (owners == owners[i]), 0, np.nan)
        used = np.flatnonzero(np.isfinite(_regressors(others[None], counts)[0, :count]))
        slopes[i, used] = np.linalg.lstsq(table[:, used], standard[:, i] * root_weights)[0]
        scatter[i] = np.linalg.norm(table @ slopes[i] - standard[:, i] * root_weights)
    moments = np.array([mean, std, scales[order] * scatter])
    return Proposal(order, owners, np.ascontiguousarray(target.table[:, order]), moments, slopes)


@kernel
def from_cube(
    cube: Array,
    point: Array,
    shares: Array | None,
    order: Array,
    owners: Array,
    priors: Array,
    moments: Array,
    slopes: Array,
) -> float:
    """Fill in the `point` at `cube`, and return ln(prior density / the density from which it was drawn).

    Each parameter's part of that is also added to its owner's place in `shares`, if given.
    """
    regressors, soft = np.ones(slopes.shape[1]), np.empty(_CURVED)
    count, log_ratio = 1, 0.0
    for i in range(len(cube)):
        centre = 0.0
        for n in range(count):
            centre += slopes[i, n] * regressors[n]
        centre, scale = moments[0, i] + moments[1, i] * centre, moments[1, i] * moments[2, i]
        first, last = -1.0, 1.0  # 2F − 1 at the bounds, where F is the distribution function
        if priors[0, i]:
            lower, upper = (priors[1, i] - centre) / scale, (priors[1, i] + priors[2, i] - centre) / scale
            first, last = lower / np.sqrt(2 + lower**2), upper / np.sqrt(2 + upper**2)
        u = min(max(first + (last - first) * cube[i], 1e-12 - 1), 1 - 1e-12)
        t = u * np.sqrt(2 / (1 - u**2))
        point[order[i]] = value = centre + scale * t
        part = np.log(scale * (last - first) / 2 * (2 + t**2) * np.sqrt(2 + t**2) / priors[2, i])
        if not priors[0, i]:
            part -= (((value - priors[1, i]) / priors[2, i]) ** 2 + np.log(2 * np.pi)) / 2
        log_ratio += part
        if shares is not None:
            shares[owners[i]] += part
        count = _add_regressors(i, (value - moments[0, i]) / moments[1, i], soft, regressors, count)
    return log_ratio
