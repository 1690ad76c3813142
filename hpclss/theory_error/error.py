"""A theoretical error once its size is known, and what it does to the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from hpclss.core import Array
from hpclss.data import DataVector
from hpclss.problem import ErrorRecipe, Problem
from hpclss.theory.bispectrum.envelope import COHERENCE_RATIO, error_covariance
from hpclss.theory_error.calibration import Calibration
from hpclss.theory_error.covariance import smooth_covariance
from hpclss.theory_error.inferred import InferredError, with_inferred


@dataclass(frozen=True, eq=False)
class TheoryError:
    """One observable's theoretical error.

    Attributes:
        amplitudes: Those of the calibrated curve; see `smooth_residual`.
        curves: Each kind of envelope on the entries of the data; only those in use, if it was read from a file.
        point: The varied parameters at which it was calibrated.
        on_fitted_data: Whether it was calibrated on the data that it is applied to.
        self_calibrated: Whether there were no mocks, so that `point` followed the best fit.
        calibration: How it was found, unless it was read from a file.
        covariance: That of a perturbative envelope, where a window or a box's modes mix the true multipoles.
    """

    k_fid: float
    amplitudes: Array
    curves: dict[str, Array]
    point: dict[str, float]
    on_fitted_data: bool
    self_calibrated: bool
    calibration: Calibration | None = None
    covariance: Array | None = None

    def envelopes(self, kind: str) -> dict[str, Array]:
        """Return every envelope that enters the covariance when the one of this `kind` is asked for.

        Without mocks the best fit absorbs some of the error, which shrinks the calibrated envelope, which lets it
        absorb more. Left alone that ends as a sharp cut at the highest k, so an envelope that cannot shrink is added.
        """
        kinds = [kind, "envelope1"] if self.self_calibrated else [kind]
        return {each: self.curves[each] for each in kinds}

    def covariances(self, recipe: ErrorRecipe, data: DataVector) -> list[Array]:
        """Return what it adds to the covariance of `data`."""
        if self.covariance is not None:
            return [self.covariance]
        envelopes = self.envelopes(recipe.envelope).values()
        if recipe.sides is not None:
            delta_k = COHERENCE_RATIO * recipe.delta_k
            return [error_covariance(recipe.sides, data.ell, envelope, delta_k) for envelope in envelopes]
        return [smooth_covariance(data, envelope, recipe.delta_k, recipe.delta_ell) for envelope in envelopes]


Errors = Mapping[str, TheoryError | InferredError]


def calibrated_among(errors: Errors) -> dict[str, TheoryError]:
    """Return the errors whose size is fixed before the fit."""
    return {name: error for name, error in errors.items() if isinstance(error, TheoryError)}


def inferred_among(errors: Errors) -> dict[str, InferredError]:
    """Return the errors whose size is fitted."""
    return {name: error for name, error in errors.items() if isinstance(error, InferredError)}


def with_theory_errors(problem: Problem, errors: Errors) -> list[DataVector]:
    """Return the problem's corrected data, less each error's mean (eq. 2.4) and with its covariance added."""
    vectors, calibrated = [], calibrated_among(errors)
    for vector in problem.corrected_data():
        values, covariance = vector.values.copy(), vector.covariance.copy()
        for name in calibrated.keys() & set(vector.names):
            recipe, rows = problem.theory_errors[name], vector.observable == name
            if recipe.envelope == "calibrated":
                values[rows] -= calibrated[name].curves["calibrated"]
            for added in calibrated[name].covariances(recipe, vector.of(name)):
                covariance[np.ix_(rows, rows)] += added
        vectors.append(with_inferred(replace(vector, values=values, covariance=covariance), inferred_among(errors)))
    return vectors
