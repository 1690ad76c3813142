"""The posterior in unbounded coordinates z, where no sampler meets a hard edge.

A parameter with a uniform prior is lower + width / (1 + e⁻ᶻ); one with a normal prior is mean + σ z.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from hpclss.core import Array
from hpclss.parameters import Prior


@dataclass(frozen=True, eq=False)
class BlockStructure:
    """How a likelihood factorises, which saves work in many dimensions.

    Attributes:
        by_block: Gives ln L at rows of points, split into independent blocks, shape (points, 1 + blocks). Column 0
            holds the terms that are common to all.
        owners: For each parameter, the one column that depends on it, or 0 if several may.
        guide: Gives ln of a rough weight to start from, at rows of points. It depends on no parameter with an owner.
    """

    by_block: Callable[[Array], Array]
    owners: Array
    guide: Callable[[Array], Array]


def _as_one_column(likelihood: Callable[[Array], Any], points: Array) -> Array:
    return likelihood(points)[:, None]


def _no_guide(points: Array) -> Array:
    return np.zeros(len(points))


@dataclass(frozen=True, eq=False)
class Posterior:
    """A likelihood, which takes one point or rows of them, and the priors of its parameters in order.

    Attributes:
        cost: That of one point, roughly, in emulated likelihoods of one tracer. If high, samplers save sooner.
        precedence: That of any parameters which open degeneracies; see `Traits`.
    """

    likelihood: Callable[[Array], Any]
    priors: Mapping[str, Prior]
    structure: BlockStructure | None = None
    cost: int = 1
    precedence: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def table(self) -> Array:
        """The priors in three rows: whether each is uniform, its lower bound or mean, and its width or σ."""
        rows = [
            (0, *prior.normal) if prior.normal else (1, prior.span[0], prior.span[1] - prior.span[0])
            for prior in self.priors.values()
        ]
        return np.ascontiguousarray(np.array(rows, float).reshape(-1, 3).T)

    @cached_property
    def blocks(self) -> BlockStructure:
        """The `structure` if there is one, and otherwise that of any likelihood: one column, and no guide."""
        owners = np.zeros(len(self.priors), int)
        return self.structure or BlockStructure(partial(_as_one_column, self.likelihood), owners, _no_guide)

    def points(self, z: Array) -> Array:
        """Return the parameters at each row of `z`."""
        return self.table[1] + self.table[2] * np.where(self.table[0], expit(z), z)

    def coordinates(self, points: Array) -> Array:
        """Return z at each row of `points`."""
        scaled = (points - self.table[1]) / self.table[2]
        return np.where(self.table[0], logit(scaled.clip(1e-15, 1 - 1e-15)), scaled)

    def log_priors(self, z: Array) -> Array:
        """Return ln of the prior density of each element of `z`."""
        size = np.abs(z)
        return np.where(self.table[0], -size - 2 * np.log1p(np.exp(-size)), -(z**2 + np.log(2 * np.pi)) / 2)

    def log_posterior(self, z: Array) -> Array:
        """Return ln of likelihood × the prior density of z, at each row."""
        return self.checked(self.likelihood, self.points(z)) + self.log_priors(z).sum(axis=1)

    def checked(self, function: Callable[[Array], Array], points: Array) -> Array:
        """Return `function` at rows of `points`, or raise a FloatingPointError if it is NaN at any."""
        values = function(points)
        if (wrong := np.isnan(values)).any():
            raise self.not_a_number(points[np.argwhere(wrong)[0, 0]])
        return values

    def not_a_number(self, point: Array) -> FloatingPointError:
        """Return the error for a NaN, which samplers would take for a rejection that silently changes the prior."""
        return FloatingPointError(f"the likelihood is NaN at {dict(zip(self.priors, point.tolist(), strict=True))}")

    def draw_prior(self, count: int, random: np.random.Generator) -> Array:
        """Return `count` rows of z drawn from the prior."""
        shape = (count, len(self.priors))
        return np.where(self.table[0], logit(random.uniform(size=shape)), random.standard_normal(shape))
