"""Profile likelihoods: intervals that no volume of other parameters can move."""

from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline

from hpclss.core import Array, Record
from hpclss.emulator.evaluation import exact_terms
from hpclss.inference.fit import Fit
from hpclss.likelihood.optimiser import best_fit, prior_chi2
from hpclss.likelihood.posterior import Posterior
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

_OFFSETS = np.linspace(-3.5, 3.5, 11)  # from the best fit, in standard deviations of the posterior
_LEVELS = {"interval_68": 1.0, "interval_95": 3.841}  # of Δχ²
_STARTS = 4


def _intervals(values: Array, chi2: Array) -> Record:
    """Find where the profile crosses each level. An end is None if the prior, or `values`, ends first."""
    fine = np.linspace(values[0], values[-1], 2001)
    curve = CubicSpline(values, chi2)(fine)
    profile = {"values": values.tolist(), "delta_chi2": (chi2 - curve.min()).tolist()}
    for label, level in _LEVELS.items():
        ends = np.flatnonzero(curve - curve.min() <= level)[[0, -1]]
        profile[label] = [float(fine[end]) if 0 < end < len(fine) - 1 else None for end in ends]
    return profile


def _maximum(posterior: Posterior, starts: Array, widths: Array, held: int) -> Record:
    return {"point": best_fit(posterior, starts, widths, held)}


def _maxima(fit: Fit, runner: Runner, name: str, values: Array) -> Array:
    """Return the best point at each of the `values` of one parameter, starting along its degeneracy."""
    column = fit.likelihood.names.index(name)
    covariance = np.atleast_2d(np.cov(fit.points.T, aweights=fit.chain.weights))
    slopes = covariance[column] / covariance[column, column]
    by_likelihood = np.argsort(fit.profiled.likelihood(fit.points))
    likely = np.vstack([fit.peak, fit.points[by_likelihood[-50 * _STARTS :: 50]]])
    tasks = []
    for value in values:
        starts = likely + (value - likely[:, column, None]) * slopes
        compute = partial(_maximum, fit.profiled, starts, fit.widths, column)
        tasks.append(Task(key_of(fit.key, starts, name), f"profile at {name} = {value:g}", compute))
    return np.array([record["point"] for record in runner.map("profile", tasks)])


def profile(fit: Fit, runner: Runner, name: str) -> Record:
    """Return the profile of a sampled parameter, in the form that the manual gives for `summary.json`.

    The emulator finds each maximum and the exact model gives its height, since a profile can leave the posterior.
    """
    column, inputs = fit.likelihood.names.index(name), fit.emulator.inputs
    values = np.unique((fit.peak[column] + _OFFSETS * fit.widths[column]).clip(*fit.likelihood.priors[name].span))
    maxima = _maxima(fit, runner, name, values)
    terms = exact_terms(fit.problem.exact, runner, maxima[:, :inputs])
    heights = []
    for row, point in enumerate(maxima):
        likelihood = fit.problem.nuisance_likelihood(fit.data, {key: each[row] for key, each in terms.items()})
        heights.append(likelihood.profile(point[inputs:]))
    return _intervals(values, prior_chi2(fit.profiled, maxima) - 2 * np.array(heights))
