"""The test of an emulator against the exact model, on the posterior that it gave."""

import numpy as np

from hpclss.core import Array
from hpclss.emulator.design import needs_class
from hpclss.emulator.exact import ExactModel
from hpclss.inference.chain import Chain, resample
from hpclss.inference.target import Target
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.chart import early_equation_of_state
from hpclss.numerics.surface import Surface
from hpclss.pipeline.exact import exact_terms
from hpclss.pipeline.problems import DERIVED, Problem
from hpclss.pipeline.workspace import Workspace

TEST_SAMPLES = 24


def _test_points(exact: ExactModel, points: Array, weights: Array, random: np.random.Generator) -> Array:
    """Posterior samples, with what CLASS needs moved by under one conditional σ, so that similar fits share runs."""
    chosen, costly = points[resample(weights, TEST_SAMPLES, random)], np.flatnonzero(needs_class(exact.names))
    if not costly.size:
        return chosen
    covariance = np.atleast_2d(np.cov(points[:, : len(exact.names)].T, aweights=weights))
    conditional = np.diag(np.linalg.inv(covariance)) ** -0.5
    moved = chosen.copy()
    for column in costly:
        step, (lower, upper) = 2 ** np.ceil(np.log2(conditional[column])), exact.priors[exact.names[column]].span
        rounded = np.round(chosen[:, column] / step) * step
        moved[:, column] = np.where((lower < rounded) & (rounded < upper), rounded, chosen[:, column])
    if exact.chart.size:
        return np.where(early_equation_of_state(moved, exact.chart)[:, None] < 0, moved, chosen)
    return moved


def emulator_chi2(
    problem: Problem, workspace: Workspace, emulator: Surface, likelihood: Likelihood, chain: Chain
) -> float:
    """The 95th percentile, over posterior samples of all parameters, of the χ² of exact model less emulator.

    The derived parameters count too, in units of their spread over the samples.
    """
    random = np.random.default_rng(0)
    points = _test_points(problem.exact, Target(likelihood, likelihood.priors).points(chain.z), chain.weights, random)
    samples = likelihood.complete(points, random)
    terms = exact_terms(problem.exact, workspace, points[:, : len(problem.exact.names)])
    chi2 = np.zeros(len(points))
    if DERIVED in terms:
        emulated, exact = (
            problem.exact.split(emulator(points[:, : emulator.inputs]))[DERIVED][:, 0],
            terms[DERIVED][:, 0],
        )
        chi2 += np.sum(((emulated - exact) / np.maximum(exact.std(axis=0), 1e-4 * exact[0])) ** 2, axis=1)
    for n in range(len(points)):
        values = {name: column[n] for name, column in samples.items()}
        for block in likelihood.blocks:
            chi2[n] += block.chi2(block.model(values, terms[block.tracer][n]) - block.model(values))
    return float(np.percentile(chi2, 95))
