"""The test of an emulator against the exact model, on the posterior that it gave."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.emulator.anchors import Anchors
from hpclss.emulator.evaluation import exact_terms
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.polynomial import Emulator
from hpclss.emulator.training import TrainingSet
from hpclss.inference.chain import resample
from hpclss.likelihood.block import sum_of_terms
from hpclss.likelihood.gaussian import Likelihood
from hpclss.problem import DERIVED, Problem
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner

EMULATOR_TOLERANCE = 0.1  # on the 95th percentile of the χ² between emulator and exact model
TEST_SAMPLES = 24
_NEGLIGIBLE = EMULATOR_TOLERANCE / 20

Terms = Mapping[str, Array]  # by observable, shape (samples, monomials, size)


@dataclass(frozen=True)
class EmulatorError:
    """The 95th percentile over a posterior of the χ² of exact model less emulator, and of one part of that."""

    chi2: float = 0.0
    of_interpolation: float = 0.0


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


def _chi2_between(
    problem: Problem, likelihood: Likelihood, samples: Mapping[str, Array], differences: Terms, exact: Terms
) -> Array:
    """Return the χ² of each of `samples` from the `differences` between two versions of its terms.

    The derived parameters count too, in units of their spread in the `exact` terms.
    """
    chi2 = np.zeros(TEST_SAMPLES)
    if DERIVED in exact:
        derived = exact[DERIVED][:, 0]
        chi2 += np.sum((differences[DERIVED][:, 0] / np.maximum(derived.std(axis=0), 1e-4 * derived[0])) ** 2, axis=1)
    for block in likelihood.blocks:
        for row, terms in enumerate(problem.joint_terms(block.data.names, differences)):
            values = {name: column[row] for name, column in samples.items()}
            chi2[row] += block.data.at_sizes(values).chi2(sum_of_terms(block.monomials, values, terms))
    return chi2


def _interpolation_errors(exact: ExactModel, runner: Runner, checks: Array, anchors: Anchors) -> Terms:
    """Return the terms with CLASS less those with interpolated linear theory, at the `checks` in turn."""
    solved, interpolated = exact_terms(exact, runner, checks), exact_terms(exact, runner, checks, anchors)
    turns = np.arange(TEST_SAMPLES) % len(checks)
    return {name: (solved[name] - interpolated[name])[turns] for name in solved}


def _checks_in_turn(problem: Problem, training: TrainingSet) -> list[Array]:
    """Return the sets of points that can test the interpolation, that which other fits will have run first.

    Without dark energy or curvature, its error is much the same throughout the box of its anchors.
    """
    first = problem.first_training_set
    is_shared = first is not training and key_of(first.anchors) == key_of(training.anchors)
    sets = [first, training] if is_shared and problem.exact.history is None else [training]
    return [each.checks for each in sets if each.checks is not None]


def emulator_error(
    problem: Problem,
    runner: Runner,
    training: TrainingSet,
    emulator: Emulator,
    likelihood: Likelihood,
    points: Array,
    weights: Array,
) -> EmulatorError:
    """Return the error of the `emulator` made from `training`, over weighted samples of `likelihood.names`.

    Where the linear theory is interpolated, each sample adds that error, as CLASS shows it near the region's edge.
    """
    exact, random = problem.exact, np.random.default_rng(0)
    tested = choose_test_points(exact, points, weights, random)
    samples, inputs = likelihood.complete(tested, random), tested[:, : emulator.inputs]
    terms, emulated = exact_terms(exact, runner, inputs, training.anchors), exact.split(emulator(inputs))
    differences = {name: terms[name] - emulated[name] for name in terms}
    of_polynomial = _chi2_between(problem, likelihood, samples, differences, terms)
    of_interpolation = np.zeros(TEST_SAMPLES)
    if training.anchors and np.percentile(of_polynomial, 95) <= EMULATOR_TOLERANCE:  # else no CLASS run can save it
        for checks in _checks_in_turn(problem, training):
            errors = _interpolation_errors(exact, runner, checks, training.anchors)
            of_interpolation = _chi2_between(problem, likelihood, samples, errors, terms)
            if of_interpolation.max() < _NEGLIGIBLE:
                break
    return EmulatorError(*np.percentile([of_polynomial + of_interpolation, of_interpolation], 95, axis=1).tolist())
