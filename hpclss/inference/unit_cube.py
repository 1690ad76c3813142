"""A posterior as a nested sampler sees it: a likelihood on the unit cube, with the same evidence.

The prior is repartitioned (Chen, Hobson & Feroz 2019): the cube maps to a `Proposal` that is wider than the pilot's
posterior, and that is divided out of the likelihood. There is then far less volume to compress.

Ellipsoids clip a posterior of many dimensions, so the cube holds only the parameters that the tracers share. Each
tracer's own are integrated at each point from a few random draws. That estimate is unbiased, so posterior and evidence
stay exact (Andrieu & Roberts 2009), and one draw chosen by its weight completes the sample.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol

import numpy as np

from hpclss.core import Array
from hpclss.inference.chain import MOST_NOISE, Chain
from hpclss.inference.proposal import Proposal, fit_proposal, from_cube
from hpclss.likelihood.posterior import Posterior
from hpclss.numerics.jit import kernel

_WIDE, _CLOSE = 1.4, 1.0  # the proposal's scale for parameters in the cube, and for those that are integrated
_DRAWS = (4, 8, 16, 32, 64, 128, 256, 512)


class UnitCube(Protocol):
    @property
    def dimensions(self) -> int: ...

    @property
    def noise(self) -> float:
        """The variance of `log_likelihood` about its true value."""

    @property
    def cost(self) -> int:
        """Of one likelihood, roughly, in evaluations of one tracer."""

    def log_likelihood(self, cube: Array) -> float:
        """At one point of the cube."""

    def point(self, cube: Array) -> Array:
        """All parameters of the sample there."""


@dataclass(frozen=True, eq=False)
class _Joint:
    posterior: Posterior
    proposal: Proposal
    dimensions: int
    noise: float = 0.0

    @property
    def cost(self) -> int:
        return self.posterior.cost

    def log_likelihood(self, cube: Array) -> float:
        point = np.empty(self.dimensions)
        value = from_cube(cube, point, None, *self.proposal) + self.posterior.likelihood(point)
        if value != value:
            raise self.posterior.not_a_number(point)
        return value

    def point(self, cube: Array) -> Array:
        from_cube(cube, point := np.empty(self.dimensions), None, *self.proposal)
        return point


@kernel
def _complete(cube: Array, draws: int, shares: int, *proposal: Array) -> tuple[Array, Array]:
    """Points that all begin at `cube`, and ln(prior / proposal) of each by share.

    The rest of each is from a Latin hypercube, seeded by the digits of `cube` that no physics depends on.
    """
    np.random.seed(int(cube[0] * 2.0**44) & 0xFFFFFFFF)  # noqa: NPY002 (Numba's own generator)
    cubes = np.empty((draws, len(proposal[0])))
    for i in range(cubes.shape[1]):
        for n in range(draws):
            other = np.random.randint(n + 1)  # noqa: NPY002
            cubes[n, i] = cubes[other, i]
            cubes[other, i] = cube[i] if i < len(cube) else (n + np.random.random()) / draws  # noqa: NPY002
    points, logs = np.empty_like(cubes), np.zeros((draws, shares))
    for n in range(draws):
        from_cube(cubes[n], points[n], logs[n], *proposal)
    return points, logs


@kernel
def _log_product_of_means(logs: Array) -> float:
    """ln of the product over columns of the mean of exp(`logs`) down each."""
    total = 0.0
    for column in range(logs.shape[1]):
        highest, mean = logs[:, column].max(), 0.0
        if highest == -np.inf:
            return highest
        for value in logs[:, column]:
            mean += np.exp(value - highest) / len(logs)
        total += highest + np.log(mean)
    return total


@dataclass(frozen=True, eq=False)
class PseudoMarginal:
    posterior: Posterior
    proposal: Proposal
    dimensions: int
    shares: int
    draws: int
    noise: float = 0.0

    @property
    def cost(self) -> int:
        return max(self.draws * self.shares, self.posterior.cost)

    def _weighted(self, cube: Array) -> tuple[Array, Array]:
        points, logs = _complete(cube, self.draws, self.shares, *self.proposal)
        return points, logs + self.posterior.checked(self.posterior.blocks.by_block, points)

    def log_likelihood(self, cube: Array) -> float:
        return _log_product_of_means(self._weighted(cube)[1])

    def point(self, cube: Array) -> Array:
        points, logs = self._weighted(cube)
        chosen = np.argmax(logs + np.random.default_rng(cube.view(np.uint64)).gumbel(size=logs.shape), axis=0)
        return points[chosen[self.posterior.blocks.owners], np.arange(points.shape[1])]


def _with_enough_draws(collapsed: PseudoMarginal) -> PseudoMarginal:
    """Noise costs efficiency alone, so it is judged roughly: at a few places, between points that differ in seed."""
    random = np.random.default_rng(0)
    places = random.uniform(0.15, 0.85, (16, 1, collapsed.dimensions)) + 1e-7 * random.random((16, 5, 1))
    for draws in _DRAWS:
        collapsed = replace(collapsed, draws=draws)
        values = [[collapsed.log_likelihood(cube) for cube in cubes] for cubes in places]
        noise = float(np.quantile(np.var(values, axis=1, ddof=1), 0.7))
        if noise < MOST_NOISE:
            break
    return replace(collapsed, noise=noise)


@lru_cache(maxsize=1)  # every step of every run asks for the same one
def unit_cube(posterior: Posterior, pilot: Chain) -> UnitCube:
    """The form that suits `posterior`."""
    owners = posterior.blocks.owners
    if owners.all() or not owners.any():
        return _Joint(posterior, fit_proposal(posterior, pilot, np.full(len(owners), _WIDE)), len(owners))
    proposal, shares = fit_proposal(posterior, pilot, np.where(owners, _CLOSE, _WIDE)), posterior.blocks.by_block
    count = shares(posterior.points(pilot.z[:1])).shape[1]
    return _with_enough_draws(PseudoMarginal(posterior, proposal, int(np.sum(owners == 0)), count, _DRAWS[0]))
