"""Profile likelihoods: intervals that no volume of other parameters can move."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from scipy.interpolate import CubicSpline

from hpclss.core import Array, Record
from hpclss.inference.optimiser import best_fit, prior_chi2
from hpclss.inference.region import confined
from hpclss.pipeline.exact import exact_terms
from hpclss.pipeline.fit import Fit
from hpclss.pipeline.likelihoods import nuisance_likelihood
from hpclss.pipeline.workspace import Task, Workspace
from hpclss.store.keys import key_of

_OFFSETS = np.linspace(-3.5, 3.5, 11)  # from the best fit, in standard deviations of the posterior
_LEVELS = {"interval_68": 1.0, "interval_95": 3.841}  # of Δχ²
_STARTS = 4


def _intervals(values: Array, chi2: Array) -> Record:
    """Where the profile crosses each level; None on a side that reaches the end of the prior, or of `values`, first."""
    fine = np.linspace(values[0], values[-1], 2001)
    curve = CubicSpline(values, chi2)(fine)
    found = {"values": values.tolist(), "delta_chi2": (chi2 - curve.min()).tolist()}
    for label, level in _LEVELS.items():
        ends = np.flatnonzero(curve - curve.min() <= level)[[0, -1]]
        found[label] = [float(fine[end]) if 0 < end < len(fine) - 1 else None for end in ends]
    return found


def profiles(fit: Fit, workspace: Workspace) -> Mapping[str, Record]:
    """The profile of each parameter of this fit that the settings list. Collective.

    The emulator finds each maximum and the exact model gives its height, since a profile can leave the posterior.
    """
    likelihood, exact, found = fit.likelihood, fit.problem.exact, {}
    datasets = {block.tracer: block.data for block in likelihood.blocks}
    target = confined(likelihood, exact.base, fit.emulator, likelihood.profile)
    for name in [name for name in fit.problem.analysis.profile if name in likelihood.names]:
        index, points = likelihood.names.index(name), fit.points
        values = np.unique((fit.peak[index] + _OFFSETS * fit.widths[index]).clip(*likelihood.priors[name].span))
        covariance = np.atleast_2d(np.cov(points.T, aweights=fit.chain.weights))
        likely = np.vstack([fit.peak, points[np.argsort(target.likelihood(points))[-50 * _STARTS :: 50]]])

        def maximise(
            value: float,
            index: int = index,
            starts: Array = likely,
            slope: Array = covariance[index] / covariance[index, index],
        ) -> Record:
            return {
                "point": best_fit(target, starts + (value - starts[:, index, None]) * slope, fit.widths, held=index)
            }

        tasks = [
            Task(
                key_of(likelihood.identity, likely, name, value),
                f"profile at {name} = {value:g}",
                partial(maximise, value),
            )
            for value in values
        ]
        shelf = workspace.complete("profile", tasks)
        maxima = np.array([shelf[task.key]["point"] for task in tasks])
        inputs = len(exact.names)
        terms = exact_terms(exact, workspace, maxima[:, :inputs])
        heights = [
            nuisance_likelihood(fit.problem, datasets, {part: t[n] for part, t in terms.items()}).profile(
                point[inputs:]
            )
            for n, point in enumerate(maxima)
        ]
        found[name] = _intervals(values, prior_chi2(target, maxima) - 2 * np.array(heights))
    return found
