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
    """What a nested sampler needs of a posterior."""

    @property
    def dimensions(self) -> int: ...

    @property
    def noise(self) -> float:
        """The variance of `log_likelihood` about its true value."""

    @property
    def cost(self) -> int:
        """The rough cost of one likelihood, in evaluations of one tracer."""

    def log_likelihood(self, cube: Array) -> float:
        """Return ln(likelihood × prior / proposal) at one point of the cube."""

    def point(self, cube: Array) -> Array:
        """Return all parameters of the sample at one point of the cube."""


@dataclass(frozen=True, eq=False)
class _Joint:
    """The `UnitCube` that holds every parameter."""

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
        point = np.empty(self.dimensions)
        from_cube(cube, point, None, *self.proposal)
        return point


@kernel
def _complete(cube: Array, draws: int, columns: int, *proposal: Array) -> tuple[Array, Array]:
    """Return points that all begin at `cube`, and ln(prior / proposal) of each by block.

    The rest of each is from a Latin hypercube, seeded by the digits of `cube` that no physics depends on.
    """
    np.random.seed(int(cube[0] * 2.0**44) & 0xFFFFFFFF)  # noqa: NPY002 (Numba's own generator)
    cubes = np.empty((draws, len(proposal[0])))
    for i in range(cubes.shape[1]):
        for n in range(draws):
            other = np.random.randint(n + 1)  # noqa: NPY002
            cubes[n, i] = cubes[other, i]
            cubes[other, i] = cube[i] if i < len(cube) else (n + np.random.random()) / draws  # noqa: NPY002
    points = np.empty_like(cubes)
    logs = np.zeros((draws, columns))
    for n in range(draws):
        from_cube(cubes[n], points[n], logs[n], *proposal)
    return points, logs


@kernel
def _log_product_of_means(logs: Array) -> float:
    """Return ln of the product over columns of the mean of exp(`logs`) down each."""
    total = 0.0
    for column in range(logs.shape[1]):
        highest = logs[:, column].max()
        mean = 0.0
        if highest == -np.inf:
            return highest
        for value in logs[:, column]:
            mean += np.exp(value - highest) / len(logs)
        total += highest + np.log(mean)
    return total


@dataclass(frozen=True, eq=False)
class PseudoMarginal:
    """The `UnitCube` that holds the shared parameters alone, and integrates each block's own.

    Attributes:
        columns: How many the likelihood has by block, the common one included.
        draws: How many values of each block's parameters the integrals take.
    """

    posterior: Posterior
    proposal: Proposal
    dimensions: int
    columns: int
    draws: int
    noise: float = 0.0

    @property
    def cost(self) -> int:
        return max(self.draws * self.columns, self.posterior.cost)

    def _weighted(self, cube: Array) -> tuple[Array, Array]:
        points, logs = _complete(cube, self.draws, self.columns, *self.proposal)
        return points, logs + self.posterior.checked(self.posterior.blocks.by_block, points)

    def log_likelihood(self, cube: Array) -> float:
        return _log_product_of_means(self._weighted(cube)[1])

    def point(self, cube: Array) -> Array:
        points, logs = self._weighted(cube)
        chosen = np.argmax(logs + np.random.default_rng(cube.view(np.uint64)).gumbel(size=logs.shape), axis=0)
        return points[chosen[self.posterior.blocks.owners], np.arange(points.shape[1])]


def _with_enough_draws(estimator: PseudoMarginal) -> PseudoMarginal:
    """Return `estimator` with the fewest draws that keep its noise low, and with that noise.

    Noise costs efficiency alone, so it is judged roughly: at a few places, between points that differ in seed.
    """
    random = np.random.default_rng(0)
    places = random.uniform(0.15, 0.85, (16, 1, estimator.dimensions)) + 1e-7 * random.random((16, 5, 1))
    for draws in _DRAWS:
        estimator = replace(estimator, draws=draws)
        values = [[estimator.log_likelihood(cube) for cube in cubes] for cubes in places]
        noise = float(np.quantile(np.var(values, axis=1, ddof=1), 0.7))
        if noise < MOST_NOISE:
            break
    return replace(estimator, noise=noise)


@lru_cache(maxsize=1)  # every step of every run asks for the same one
def unit_cube(posterior: Posterior, pilot: Chain) -> UnitCube:
    """Return the pseudo-marginal form of `posterior`, or the joint one if its parameters are all of one kind."""
    owners = posterior.blocks.owners
    if owners.all() or not owners.any():
        return _Joint(posterior, fit_proposal(posterior, pilot, np.full(len(owners), _WIDE)), len(owners))
    proposal = fit_proposal(posterior, pilot, np.where(owners, _CLOSE, _WIDE))
    columns = posterior.blocks.by_block(posterior.points(pilot.z[:1])).shape[1]
    return _with_enough_draws(PseudoMarginal(posterior, proposal, int(np.sum(owners == 0)), columns, _DRAWS[0]))
