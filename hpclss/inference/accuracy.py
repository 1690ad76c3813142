"""The test of an emulator against the exact model, on the posterior that it gave."""

import numpy as np

from hpclss.core import Array
from hpclss.emulator.evaluation import exact_terms
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.polynomial import Emulator
from hpclss.inference.chain import resample
from hpclss.likelihood.block import sum_of_terms
from hpclss.likelihood.gaussian import Likelihood
from hpclss.problem import DERIVED, Problem
from hpclss.runner.runner import Runner

TEST_SAMPLES = 24


def choose_test_points(exact: ExactModel, points: Array, weights: Array, random: np.random.Generator) -> Array:
    """Draw from weighted `points`, moving what CLASS needs by under a conditional σ so that similar fits share runs."""
    chosen = points[resample(weights, TEST_SAMPLES, random)]
    if not exact.needs_class.any():
        return chosen
    covariance = np.atleast_2d(np.cov(points[:, : len(exact.names)].T, aweights=weights))
    conditional_widths = np.diag(np.linalg.inv(covariance)) ** -0.5
    moved = chosen.copy()
    for column in np.flatnonzero(exact.needs_class):
        step = 2 ** np.ceil(np.log2(conditional_widths[column]))
        lower, upper = exact.inputs[column].prior.span
        rounded = np.round(chosen[:, column] / step) * step
        moved[:, column] = np.where((lower < rounded) & (rounded < upper), rounded, chosen[:, column])
    return np.where(exact.early_equation_of_state(moved)[:, None] < 0, moved, chosen)


def emulator_chi2(
    problem: Problem, runner: Runner, emulator: Emulator, likelihood: Likelihood, points: Array, weights: Array
) -> float:
    """Return the 95th percentile, over weighted samples of `likelihood.names`, of the χ² of exact model less emulator.

    The derived parameters count too, in units of their spread over the samples.
    """
    random = np.random.default_rng(0)
    tested = choose_test_points(problem.exact, points, weights, random)
    samples = likelihood.complete(tested, random)
    terms = exact_terms(problem.exact, runner, tested[:, : emulator.inputs])
    chi2 = np.zeros(len(tested))
    if DERIVED in terms:
        emulated = problem.exact.split(emulator(tested[:, : emulator.inputs]))[DERIVED][:, 0]
        exact = terms[DERIVED][:, 0]
        chi2 += np.sum(((emulated - exact) / np.maximum(exact.std(axis=0), 1e-4 * exact[0])) ** 2, axis=1)
    for block in likelihood.blocks:
        for row, exact_here in enumerate(problem.joint_terms(block.data.names, terms)):
            values = {name: column[row] for name, column in samples.items()}
            difference = sum_of_terms(block.monomials, values, exact_here) - block.model(values)
            chi2[row] += block.data.at_sizes(values).chi2(difference)
    return float(np.percentile(chi2, 95))
