"""The likelihood with the exact model at every call, and the emulated one that turns to it outside its range."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from hpclss.core import Array
from hpclss.data import DataVector
from hpclss.emulator.evaluation import solve_run
from hpclss.emulator.exact import References
from hpclss.emulator.polynomial import RIM, Emulator
from hpclss.errors import InputError
from hpclss.likelihood.block import Block
from hpclss.likelihood.gaussian import Likelihood, Points, coordinate_map, stack
from hpclss.likelihood.kernels import Distinct
from hpclss.problem import Problem

_RARE = 1e-6  # the share of a Gaussian posterior that lies outside the emulator's range
_MARGIN = 1.15  # beyond the furthest of the samples, for a posterior with longer tails


@dataclass(frozen=True, eq=False)
class ExactTerms:
    """One problem's `data`, as the likelihood uses them, and the linear theory of its fixed cosmologies."""

    problem: Problem
    data: Sequence[DataVector]
    references: References

    def blocks_at(self, values: Mapping[str, float]) -> list[Block]:
        """Return the blocks with the exact terms at `values`. An impossible cosmology raises an InputError."""
        exact = self.problem.exact
        point = np.array([values[name] for name in exact.names])
        if exact.early_equation_of_state(point[None])[0] >= 0 or values.get("sigma8", 1) <= 0:
            raise InputError("w0 + wa must be negative, and sigma8 positive")
        (run,) = exact.class_runs(point[None])
        vector = exact.vector(point, solve_run(run, exact.redshifts), self.references)
        return self.problem.constant_blocks(self.data, exact.split(vector))


class ExactLikelihood:
    """The twin of an `emulated` likelihood that computes the model of `parts` anew at each value of their inputs."""

    def __init__(self, emulated: Likelihood, parts: Sequence[ExactTerms]) -> None:
        self._emulated = emulated
        self._parts = parts
        self.inputs = sum(len(part.problem.exact.names) for part in parts)
        self._last: tuple[list[float], Likelihood | None] | None = None

    def at(self, point: Array) -> Likelihood | None:
        """Return the likelihood of the rest of `point` given its first `inputs`, or None if those are impossible."""
        inputs = point[: self.inputs].tolist()
        if self._last is None or self._last[0] != inputs:
            values = dict(zip(self._emulated.names, inputs, strict=False))
            try:
                blocks = [block for part in self._parts for block in part.blocks_at(values)]
                self._last = inputs, Likelihood(blocks, {}, self._parts[0].problem.jeffreys)
            except InputError:
                self._last = inputs, None
        return self._last[1]

    def by_block(self, rows: Array, _distinct: Distinct | None = None) -> Array:
        """See `Likelihood.by_block`. The emulator stands in at impossible points, where samplers add a vast penalty."""
        parts = []
        for row in rows[:, None]:
            given_inputs = self.at(row[0])
            parts.append(given_inputs.by_block(row[:, self.inputs :]) if given_inputs else self._emulated.by_block(row))
        return np.concatenate(parts)

    def __call__(self, x: Array) -> Any:
        values = self.by_block(np.atleast_2d(x)).sum(axis=1)
        return values[0] if x.ndim == 1 else values


def _range_of(emulator: Emulator, inputs: Sequence[str], samples: Array, names: Sequence[str]) -> list[Array]:
    """Return two ellipsoids: where the emulator was trained, and around the `samples` on which it was tested."""
    if not inputs:
        return []
    to_coordinates = coordinate_map(emulator, inputs, names)[1:]
    trained = to_coordinates / max(RIM, _MARGIN * emulator.radii(samples).max())

    coordinates = emulator.coordinates(samples)
    mean = coordinates.mean(axis=0)
    whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(coordinates.T))))
    furthest = np.linalg.norm((coordinates - mean) @ whitening.T, axis=1).max()
    to_coordinates[:, 0] -= mean
    tested = whitening @ to_coordinates / max(np.sqrt(chdtri(len(mean), _RARE)), _MARGIN * furthest)
    return [trained, tested]


class GuardedLikelihood(Likelihood):
    """A likelihood that is right everywhere. Far from the posterior it takes the exact model, which is much slower.

    `hpclss.load_likelihood` makes it. Call it with one point, as a dict or in the order of `names`, or with an array
    that has a point in each row. It returns ln L with the linear parameters marginalised, and without the `priors` of
    `names`. It is −∞ at an impossible cosmology, such as one of negative density.

    Args:
        parts: The independent problems that it joins, each with its emulator and equally weighted posterior samples
            of that emulator's inputs.
    """

    def __init__(self, parts: Sequence[tuple[ExactTerms, Emulator, Array]]) -> None:
        shared = {name: prior for terms, _, _ in parts for name, prior in terms.problem.exact.priors.items()}
        blocks = [
            block for terms, emulator, _ in parts for block in terms.problem.emulated_blocks(terms.data, emulator)
        ]
        super().__init__(blocks, shared, parts[0][0].problem.jeffreys)
        self._exact = ExactLikelihood(self, [terms for terms, _, _ in parts])
        ellipsoids = [
            ellipsoid
            for terms, emulator, samples in parts
            for ellipsoid in _range_of(emulator, terms.problem.exact.names, samples, self.names)
        ]
        if ellipsoids:
            self._ellipsoids = stack(ellipsoids)

    def contains(self, x: Points) -> Any:
        """Return whether the emulator serves one point, or an array of that for several."""
        return ~np.isnan(super()._evaluate(x, *self._marginalised))

    def _exact_at(self, point: Array) -> Likelihood | None:
        if not np.isfinite(point).all():
            raise InputError(f"the parameters must be finite, not {dict(zip(self.names, point.tolist(), strict=True))}")
        warnings.warn(
            "outside its emulator's range the likelihood runs CLASS at each new cosmology, which is slow. To move the "
            "range, give the data that pull the posterior there under 'external'",
            stacklevel=1,
        )
        return self._exact.at(point)

    def _evaluate(self, x: Points, determinant_weight: float, constant: float) -> Any:
        values = super()._evaluate(x, determinant_weight, constant)
        if values.ndim == 0 and values == values:  # not NaN, in a tenth of the time that NumPy takes to say so
            return values
        points, values = self._as_array(x), np.atleast_1d(values)
        for row in np.flatnonzero(np.isnan(values)):
            point = np.atleast_2d(points)[row]
            if exact := self._exact_at(point):
                is_profile = (determinant_weight, constant) != self._marginalised
                values[row] = (exact.profile if is_profile else exact)(point[self._exact.inputs :])
            else:
                values[row] = -np.inf
        return values[0] if points.ndim == 1 else values

    def by_block(self, rows: Array, distinct: Distinct | None = None) -> Array:
        parts = super().by_block(rows, distinct)
        for row in np.flatnonzero(~self.contains(rows)):
            exact = self._exact_at(rows[row])
            parts[row] = exact.by_block(rows[None, row, self._exact.inputs :]) if exact else -np.inf
        return parts

    def complete(self, x: Points, random: np.random.Generator | None = None) -> dict[str, Array]:
        points = np.atleast_2d(self._as_array(x))
        columns = super().complete(points, random)
        for row in np.flatnonzero(~self.contains(points)):
            if not (exact := self._exact_at(points[row])):
                raise InputError(f"there is no model at {dict(zip(self.names, points[row].tolist(), strict=True))}")
            at_point = exact.complete(points[row, self._exact.inputs :], random)
            for name in self.linear_names:
                columns[name][row] = at_point[name][0]
        return columns
