"""Which training set a fit starts with, and which replaces it if its emulator fails the test."""

from dataclasses import replace

import numpy as np

from hpclss.core import Array
from hpclss.cosmology.parameters import TABLE
from hpclss.emulator import taylor
from hpclss.emulator.evaluation import anchors_for
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.regression import check_points, first_samples, regression_set, widened
from hpclss.emulator.settings import GridSettings
from hpclss.emulator.training import TrainingSet
from hpclss.errors import InputError, check_choice
from hpclss.parameters import own_name
from hpclss.theory.model import DAMPING

HIGHEST_DEGREE = 6


def _first_degree(exact: ExactModel) -> int:
    """Without CLASS runs to pay for, points are cheap."""
    return 3 if exact.needs_class.any() or len(exact.names) > 5 else 5


def _training_set(exact: ExactModel, samples: Array, degree: int, interpolated: bool = True) -> TrainingSet:
    if not (interpolated and exact.needs_class.any()):
        return regression_set(exact, samples, degree)
    training = regression_set(exact, samples, degree, interpolated=True)
    return replace(training, anchors=anchors_for(exact, training.points), checks=check_points(exact, samples))


def first_training_set(exact: ExactModel, settings: GridSettings) -> TrainingSet:
    """Return the set that the settings ask for. It does not depend on the data, so many fits can share it."""
    for name in settings.steps:
        check_choice("grid.steps", name, [*TABLE, DAMPING])
    if settings.design != "full" or not exact.names:
        return _training_set(exact, first_samples(exact), _first_degree(exact))
    if len(exact.names) > taylor.MOST_PARAMETERS:
        raise InputError(f"grid.design: a full grid is limited to {taylor.MOST_PARAMETERS} parameters; use 'auto'")
    steps = [settings.steps.get(own_name(each.name), each.traits.step) for each in exact.inputs]
    return taylor.taylor_set(exact.centre, np.array(steps))


def training_set_around(exact: ExactModel, samples: Array, failures: int, interpolated: bool = True) -> TrainingSet:
    """Return a set over the posterior `samples`, of higher degree the more `failures` such sets have had."""
    return _training_set(exact, samples, min(_first_degree(exact) + failures, HIGHEST_DEGREE), interpolated)


def training_set_towards(exact: ExactModel, training: TrainingSet, samples: Array) -> TrainingSet:
    """Return the next set on the way to a posterior that `training` cannot reach.

    The `samples` are pressed against its edge, so their spread says nothing. That of its own points is used.
    """
    return training_set_around(exact, widened(exact, samples, np.atleast_2d(np.cov(training.points.T))), 0)
