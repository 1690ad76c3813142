"""The posterior in unbounded coordinates z, where no sampler meets a hard edge.

A parameter with a uniform prior is lower + width / (1 + e⁻ᶻ); one with a normal prior is mean + σ z.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logit

from hpclss.config.cosmology import Prior
from hpclss.core import Array
from hpclss.numerics.jit import kernel


@kernel
def _to_parameters(z: Array, priors: Array, point: Array) -> float:
    """Fill in the `point` at `z`, and return ln of the prior density of z. See `Target.table` for `priors`."""
    density = 0.0
    for i in range(len(z)):
        if priors[0, i]:
            decay = np.exp(-abs(z[i]))
            point[i] = priors[1, i] + priors[2, i] * (1.0 if z[i] > 0 else decay) / (1 + decay)
            density -= abs(z[i]) + 2 * np.log1p(decay)
        else:
            point[i] = priors[1, i] + priors[2, i] * z[i]
            density -= (z[i] ** 2 + np.log(2 * np.pi)) / 2
    return density


@kernel
def _rows_to_parameters(z: Array, priors: Array) -> tuple[Array, Array]:
    points, densities = np.empty_like(z), np.empty(len(z))
    for n in range(len(z)):
        densities[n] = _to_parameters(z[n], priors, points[n])
    return points, densities


@dataclass(frozen=True, eq=False)
class Target:
    """A likelihood, which takes one point or rows of them, and the priors of its parameters in order."""

    likelihood: Callable[[Array], Any]
    priors: Mapping[str, Prior]

    @cached_property
    def table(self) -> Array:
        """Rows: whether the prior is uniform; its lower bound or mean; its width or σ."""
        rows = [
            (0, *prior.normal) if prior.normal else (1, prior.span[0], prior.span[1] - prior.span[0])
            for prior in self.priors.values()
        ]
        return np.ascontiguousarray(np.array(rows, float).reshape(-1, 3).T)

    def points(self, z: Array) -> Array:
        """The parameters at each row of `z`."""
        return _rows_to_parameters(np.ascontiguousarray(z), self.table)[0]

    def coordinates(self, points: Array) -> Array:
        """The inverse of `points`."""
        scaled = (points - self.table[1]) / self.table[2]
        return np.where(self.table[0], logit(scaled.clip(1e-15, 1 - 1e-15)), scaled)

    def evaluate(self, z: Array) -> tuple[Array, Array]:
        """ln L, and ln of the prior density of z, at each row."""
        points, log_prior = _rows_to_parameters(np.ascontiguousarray(z), self.table)
        log_likelihood = self.likelihood(points)
        if np.isnan(log_likelihood).any():
            raise self.not_a_number(points[np.isnan(log_likelihood)][0])
        return log_likelihood, log_prior

    def not_a_number(self, point: Array) -> FloatingPointError:
        """The error for a NaN, which samplers would take for a rejection that silently changes the prior."""
        return FloatingPointError(f"the likelihood is NaN at {dict(zip(self.priors, point.tolist(), strict=True))}")

    def draw_prior(self, count: int, random: np.random.Generator) -> Array:
        """`count` rows of z from the prior."""
        shape = (count, len(self.priors))
        return np.where(self.table[0], logit(random.uniform(size=shape)), random.standard_normal(shape))
