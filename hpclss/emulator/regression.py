"""The default design: a least-squares polynomial through the few points that pin it down best over some samples."""

from collections.abc import Sequence
from math import comb

import numpy as np
from scipy import linalg
from scipy.special import ndtr, ndtri

from hpclss.core import Array
from hpclss.cosmology.history import AFTER_EPOCHS
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.features import NO_FEATURES, Amplitude, ExpansionHistory, amplitude_of, with_features
from hpclss.emulator.polynomial import Emulator, constant_emulator, monomial_factors
from hpclss.emulator.training import TrainingSet
from hpclss.parameters import Parameter

_SAMPLE_COUNT = 2000
_OVERDRAW = 50  # where most draws are thrown away
_PASSES = 2  # points, or else CLASS runs, for each coefficient that depends on them
_CHECKS = 4  # CLASS runs that test an interpolation
_RIDGE = 5e-4  # a history's features are nearly dependent, so their coefficients need holding down


def _bounds(exact: ExactModel) -> Array:
    return np.array([each.prior.span for each in exact.inputs]).reshape(-1, 2).T


def _first_width(parameter: Parameter, with_history: bool) -> float:
    traits, prior = parameter.traits, parameter.prior
    width = (traits.degenerate_width if with_history else None) or traits.width
    return min(width, 2 * prior.normal[1] if prior.normal else float(np.ptp(prior.span)))


def first_samples(exact: ExactModel) -> Array:
    """Return samples of a typical posterior about the fiducial, cut to the priors. They do not depend on the data.

    Where there is an expansion history they start wide, and are cut down to the points that a survey could not tell
    from the fiducial. So they follow the degeneracies of dark energy and curvature.
    """
    lower, upper = _bounds(exact)
    centre, history = np.clip(exact.centre, lower, upper), exact.history
    widths = np.array([_first_width(each, history is not None) for each in exact.inputs])
    random = np.random.default_rng(0)
    shape = (_SAMPLE_COUNT * (_OVERDRAW if history else 1), len(centre))
    quantiles = random.uniform(ndtr((lower - centre) / widths), ndtr((upper - centre) / widths), shape)
    samples = centre + widths * ndtri(quantiles)
    if not history:
        return samples

    samples = samples[exact.early_equation_of_state(samples) < 0]
    changes = with_features(samples, history.table) - with_features(centre[None], history.table)
    changes = changes[:, len(centre) :] / history.detectable_changes
    surprise = np.mean(changes[:, :-AFTER_EPOCHS] ** 2, axis=1) - random.gumbel(size=len(samples))
    return samples[np.argsort(surprise)[:_SAMPLE_COUNT]]


def widened(exact: ExactModel, samples: Array, covariance: Array) -> Array:
    """Return `samples` with Gaussian offsets of this `covariance` added, cut to the priors."""
    lower, upper = _bounds(exact)
    random, count = np.random.default_rng(0), _OVERDRAW * _SAMPLE_COUNT
    moved = random.choice(samples, count) + random.multivariate_normal(0 * lower, covariance, count, method="cholesky")
    allowed = ((lower < moved) & (moved < upper)).all(axis=1) & (exact.early_equation_of_state(moved) < 0)
    return moved[allowed][:_SAMPLE_COUNT]


def _in_unit_ball(centre: Array, offsets: Array, scaling: Array, degree: int, features: Array) -> Emulator:
    """Return an emulator without coefficients, in whose unit ball lie all but the furthest of `offsets`."""
    reach = np.quantile(np.linalg.norm(offsets @ scaling.T, axis=1), 0.995)
    return Emulator(centre, scaling / reach, monomial_factors(len(scaling), degree), np.zeros(0), features)


def _whitening_frame(samples: Array, degree: int, amplitude: Amplitude | None = None) -> Emulator:
    """Coordinates in which the samples are round, with any `amplitude` standing in for its parameter."""
    extended = with_features(samples, amplitude.table) if amplitude else samples
    centre = extended.mean(axis=0)
    offsets = extended - centre
    kept = np.delete(np.eye(len(centre)), [amplitude.column] if amplitude else [], axis=0)
    scaling = np.linalg.solve(np.linalg.cholesky(kept @ offsets.T @ offsets @ kept.T / len(samples)), kept)
    return _in_unit_ball(centre, offsets, scaling, degree, amplitude.table if amplitude else NO_FEATURES.copy())


def _history_frame(samples: Array, degree: int, inputs: Sequence[Parameter], history: ExpansionHistory) -> Emulator:
    """Take the principal axes of point and history, two more than the inputs, none finer than is detectable."""
    extended = with_features(samples, history.table)
    centre = extended.mean(axis=0)
    offsets = extended - centre
    widths = [np.inf if each.traits.only_in_history else each.traits.width for each in inputs]
    units = np.append(widths, history.detectable_changes)
    _, spreads, axes = np.linalg.svd(offsets / units / np.sqrt(len(samples)), full_matrices=False)
    scaling = (axes / np.maximum(spreads, 1)[:, None] / units)[: len(inputs) + 2]
    return _in_unit_ball(centre, offsets, scaling, degree, history.table)


def _most_informative(samples: Array, frame: Emulator, count: int) -> Array:
    """Choose `count` rows a pass that determine a polynomial well: approximate Fekete points, by pivoted QR."""
    radii, monomials = frame.radii(samples), frame.monomials(samples)
    nearly_dependent = len(frame.scaling) > frame.inputs
    basis = monomials if nearly_dependent else linalg.qr(monomials, mode="economic")[0]
    basis = basis * np.exp(-2 * radii**2)[:, None]
    remaining, chosen = np.flatnonzero(radii <= 1), []
    for _ in range(_PASSES):
        order = linalg.qr(basis[remaining].T, mode="r", pivoting=True)[1]
        chosen.append(remaining[order[:count]])
        remaining = remaining[order[count:]]
    return np.concatenate(chosen)


def _repeated_runs(runs: Array, samples: Array, cheap: Array, copies: int) -> Array:
    """Repeat each CLASS run at several values of the `cheap` inputs, such as A_s and n_s, which need no new run."""
    precision = np.linalg.inv(np.cov(samples.T))
    conditional_covariance = np.linalg.inv(precision[np.ix_(cheap, cheap)])
    slopes = -conditional_covariance @ precision[np.ix_(cheap, ~cheap)]
    centre, points = samples.mean(axis=0), np.repeat(runs, copies, axis=0)
    offsets = np.random.default_rng(0).uniform(-3, 3, (len(points), cheap.sum()))
    offsets = offsets @ np.linalg.cholesky(conditional_covariance).T
    points[:, cheap] = centre[cheap] + (points - centre)[:, ~cheap] @ slopes.T + offsets
    return points


def check_points(exact: ExactModel, samples: Array) -> Array:
    """Choose a few samples far from the middle and from each other, though within the nearest nine tenths."""
    costly = samples[:, exact.needs_class]
    coordinates = _whitening_frame(costly, 1).coordinates(costly)
    distances = np.linalg.norm(coordinates, axis=1)
    distances[distances > np.quantile(distances, 0.9)] = 0
    early = exact.early_equation_of_state(samples)
    chosen = [np.argsort(early)[int(0.95 * len(early))]] if np.ptp(early) else []  # where dark energy starts soonest
    while len(chosen) < _CHECKS:
        if chosen:
            distances = np.minimum(distances, np.linalg.norm(coordinates - coordinates[chosen[-1]], axis=1))
        chosen.append(np.argmax(distances))
    return samples[chosen]


def _training_points(exact: ExactModel, samples: Array, frame: Emulator, interpolated: bool) -> Array:
    cheap, degree = ~exact.needs_class, frame.degree
    coefficients = comb(len(cheap) + degree, degree)
    if interpolated or cheap.all() or not cheap.any():
        return samples[_most_informative(samples, frame, coefficients)]
    costly_coefficients = comb(int(np.sum(~cheap)) + degree, degree)
    if exact.history:
        runs = _most_informative(samples, frame, costly_coefficients)
    else:
        costly = samples[:, ~cheap]
        runs = _most_informative(costly, _whitening_frame(costly, degree), costly_coefficients)
    return _repeated_runs(samples[runs], samples, cheap, max(degree + 1, 4 * coefficients // len(runs)))


def regression_set(exact: ExactModel, samples: Array, degree: int, interpolated: bool = False) -> TrainingSet:
    """Return a training set for a polynomial of this `degree` over the region that `samples` of the inputs fill.

    Unless their linear theory will be `interpolated`, the points share as few CLASS runs as they can.
    """
    if not exact.inputs:
        return TrainingSet(samples[:1], constant_emulator(np.ones(1)))
    samples = np.unique(samples, axis=0)
    if exact.history:
        frame = _history_frame(samples, degree, exact.inputs, exact.history)
    else:
        frame = _whitening_frame(samples, degree, amplitude_of(exact.names))
    points = _training_points(exact, samples, frame, interpolated)

    # The middle, where most of the posterior lies, counts for more than the rim.
    emphasis = np.exp(-2 * np.sum(frame.coordinates(points) ** 2, axis=1).clip(max=1))
    ridge = (_RIDGE if exact.history else 0.0) * np.eye(len(frame.factors))[1:]
    system = np.vstack([frame.monomials(points) * emphasis[:, None], ridge])
    fit_matrix = frame.with_coefficients(np.linalg.pinv(system)[:, : len(points)] * emphasis)
    return TrainingSet(points, fit_matrix)
