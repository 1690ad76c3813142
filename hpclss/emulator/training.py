"""What every design of an emulator comes down to: points to compute, and a linear map from them to a polynomial."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array, Record
from hpclss.emulator.anchors import Anchors
from hpclss.emulator.evaluation import exact_batches
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.polynomial import Emulator
from hpclss.runner.keys import key_of
from hpclss.runner.runner import Runner


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Where to compute the exact model, and how to turn the values into an emulator.

    Attributes:
        points: Parameter values, shape (points, parameters).
        fit_matrix: The emulator's coordinates and monomials, with coefficients of shape (monomials, points). The
            emulator's own coefficients are these times the training values.
        anchors: The CLASS runs between which the points' linear theory is interpolated. None runs CLASS at each.
        checks: Points near the edge of the region at which CLASS runs too, to test that interpolation.
    """

    points: Array
    fit_matrix: Emulator
    anchors: Anchors | None = None
    checks: Array | None = None

    def fit(self, batches: Iterable[tuple[Array, Array]]) -> Emulator:
        """Return the emulator from batches of (rows of `points`, their values), holding only one at a time."""
        weights = self.fit_matrix.coefficients
        coefficients = sum(weights[:, rows] @ values for rows, values in batches)
        return self.fit_matrix.with_coefficients(np.asarray(coefficients))


def emulator_key(exact: ExactModel, training: TrainingSet) -> str:
    """Return the key of the emulator in a runner's cache."""
    return key_of(exact.identity, training)


def train(exact: ExactModel, runner: Runner, training: TrainingSet) -> Emulator:
    """Compute the exact model on the training set, and return the polynomial that stands in for its vector."""

    def compute() -> Record:
        return vars(training.fit(exact_batches(exact, runner, training.points, training.anchors)))

    return Emulator(**runner.compute("emulator", emulator_key(exact, training), compute))
