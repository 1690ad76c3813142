"""A posterior as a nested sampler sees it: a likelihood on the unit cube, with the same evidence.

The prior is repartitioned (Chen, Hobson & Feroz 2019): the cube maps to a `Proposal` that is wider than the pilot's
posterior, and that is divided out of the likelihood. There is then far less volume to compress.

Ellipsoids clip a posterior of many dimensions, so the cube holds only the parameters that the tracers share. Each
tracer's own are integrated at each point from a few draws, which are a randomly shifted lattice. That estimate is
unbiased, so posterior and evidence stay exact (Andrieu & Roberts 2009), and one draw chosen by its weight completes the
sample.
"""

from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from hpclss.core import Array
from hpclss.inference.chain import MOST_NOISE, Chain
from hpclss.inference.proposal import Proposal, fit_proposal, from_cube
from hpclss.likelihood.posterior import Posterior
from hpclss.numerics.jit import expecting, integers, kernel, reals
from hpclss.numerics.lanes import LANES

WIDE, _CLOSE = 1.1, 1.0  # the proposal's scale for parameters in the cube, and for those that are integrated
_DRAWS = (8, 16, 24, 32, 48, 64, 96, 128, 256, 512)
_WANTED_NOISE = 0.1  # below which more draws cost more than they save
_LOWEST = -1e300
_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_MIXER = np.uint64(0xD6E8FEB86659FD93)  # odd, with no pattern in its bits


@cache
def _lattice(draws: int, dimensions: int) -> Array:
    """Return an even set of points of the unit torus, shape (dimensions, draws).

    It is a rank-1 lattice, whose generator is chosen one coordinate at a time to minimise the error of integration
    (Sloan & Reztsov 2002).
    """
    candidates = np.outer([step for step in range(1, draws + 1) if np.gcd(step, draws) == 1], range(draws))
    candidates = candidates % draws / draws
    factors = 1 + 6 * (candidates**2 - candidates + 1 / 6)
    product, chosen = np.ones(draws), []
    for _ in range(dimensions):
        chosen.append(np.argmin(np.round(factors @ product / product.sum(), 9)))
        product = product * factors[chosen[-1]]
    return candidates[chosen]


@expecting(reals(2), reals(2))
@kernel
def _fill_uniform(positions: Array, numbers: Array) -> None:
    """Fill each row of `numbers` with a point of the cube, and then random ones, seeded by its last digits."""
    half = np.uint64(32)
    for row in range(len(positions)):
        state = np.uint64(positions[row, 0] * 2.0**52)
        for i in range(numbers.shape[1]):
            state += _STRIDE
            bits = state
            for _ in range(3):
                bits = (bits ^ (bits >> half)) * _MIXER
            numbers[row, i] = positions[row, i] if i < positions.shape[1] else (bits >> np.uint64(11)) * 2.0**-53


@expecting(reals(3), reals(2), reals(2), integers(1), reals(2), reals(2))
@kernel
def _integrate(logs: Array, parts: Array, numbers: Array, owners: Array, points: Array, samples: Array) -> bool:
    """Fill in the `UnitCube.samples` from draws whose ln weight is `logs` + `parts`, and return whether any is NaN.

    The likelihood is the product over blocks of the mean weight. Each block's parameters are those of one draw, chosen
    by weight with one of the last `numbers`.
    """
    draws, has_nan = len(points) // len(samples), False
    for row in range(len(samples)):
        samples[row, -1] = 0.0
        for block in range(logs.shape[1]):
            highest = _LOWEST
            for n in range(draws):
                logs[row, block, n] += parts[row * draws + n, block]
                if logs[row, block, n] > highest:
                    highest = logs[row, block, n]
            weight = 0.0
            for n in range(draws):
                weight += np.exp(logs[row, block, n] - highest)
                logs[row, block, n] = weight
            samples[row, -1] += highest + np.log(weight / draws)
            has_nan |= np.isnan(weight)
            chosen = 0
            while chosen < draws - 1 and logs[row, block, chosen] <= weight * numbers[row, -1 - block]:
                chosen += 1
            logs[row, block, 0] = row * draws + chosen
        for i in range(len(owners)):
            samples[row, i] = points[int(logs[row, owners[i], 0]), i]
    return has_nan


@dataclass(frozen=True, eq=False)
class UnitCube:
    """What a nested sampler needs of a posterior.

    Attributes:
        dimensions: How many of the proposal's first parameters the cube holds. The others are integrated.
        columns: How many the likelihood has by block, the common one included.
        lattice: The draws of the integrals before their random shift; see `from_cube`.
        noise: The variance of ln L about its true value.
    """

    posterior: Posterior
    proposal: Proposal
    dimensions: int
    columns: int
    draws: int
    lattice: Array
    noise: float = 0.0

    @property
    def cost(self) -> int:
        """The rough cost of one sample, in evaluations of one tracer."""
        return max(self.columns * (1 + self.draws // (4 * LANES)), self.posterior.cost)

    def samples(self, positions: Array) -> Array:
        """Return, at each row of `positions`, all parameters and then ln(likelihood × prior / proposal)."""
        blocks, count, (parameters, padded) = self.posterior.blocks, len(positions), self.lattice.shape
        numbers = np.empty((count, parameters + self.columns))
        points = np.empty((count * self.draws, parameters))
        logs = np.zeros((count, self.columns, padded))
        samples = np.empty((count, parameters + 1))
        _fill_uniform(positions, numbers)
        from_cube(numbers, self.lattice, points, logs, *self.proposal)
        parts = np.ascontiguousarray(blocks.by_block(points))
        if _integrate(logs, parts, numbers, blocks.owners, points, samples):
            raise self.posterior.not_a_number(points[np.isnan(parts).any(axis=1).argmax()])
        return samples


def _with_draws(cube: UnitCube, draws: int) -> UnitCube:
    lattice = np.zeros((len(cube.lattice), draws + -draws % LANES))
    steps = cube.proposal.places[cube.dimensions :] - cube.dimensions
    lattice[cube.dimensions :, :draws] = _lattice(draws, int(steps.max()) + 1)[steps]
    return replace(cube, draws=draws, lattice=lattice)


def _with_enough_draws(cube: UnitCube, most: int) -> UnitCube:
    """Return `cube` with the fewest draws that keep its noise low, and with that noise.

    Noise costs efficiency alone, so it is judged roughly: at a few places, between points that differ in seed.
    """
    random = np.random.default_rng(0)
    places = random.uniform(0.15, 0.85, (16, 1, cube.dimensions)) + 1e-7 * random.random((16, 5, 1))
    for draws in _DRAWS:
        cube = _with_draws(cube, draws)
        values = cube.samples(places.reshape(-1, cube.dimensions))[:, -1].reshape(places.shape[:2])
        noise = float(np.quantile(np.var(values, axis=1, ddof=1), 0.7))
        if noise < min(_WANTED_NOISE * np.sqrt(draws / LANES), MOST_NOISE) or draws >= most:
            break
    return replace(cube, noise=noise)


def fit_unit_cube(posterior: Posterior, pilot: Chain, most_draws: int = _DRAWS[-1]) -> UnitCube:
    """Return the cube of the shared parameters of `posterior`, or of all its parameters if they are of one kind."""
    owners = posterior.blocks.owners
    is_integrated = (owners > 0) & (not owners.all())
    proposal = fit_proposal(posterior, pilot, np.where(is_integrated, _CLOSE, WIDE))
    columns = posterior.blocks.by_block(posterior.points(pilot.z[:1])).shape[1]
    joint = UnitCube(posterior, proposal, int(np.sum(~is_integrated)), columns, 1, np.zeros((len(owners), LANES)))
    if not is_integrated.any():
        return joint
    return _with_enough_draws(joint, most_draws)


unit_cube = lru_cache(maxsize=1)(fit_unit_cube)  # every step of every run asks for the same one
