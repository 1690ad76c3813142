"""Better samples from rough ones, by population Monte Carlo (Cappé, Guillin, Marin & Robert 2004).

Each round weighs draws from a proposal that is fitted to the samples so far. Its heavy tails reach what the rough
samples missed, such as the far end of a degeneracy, and the weights give that its due.
"""

from dataclasses import replace
from math import ceil

import numpy as np

from hpclss.core import Array
from hpclss.inference.chain import Chain, pool, tempering_step
from hpclss.inference.unit_cube import WIDE, UnitCube, fit_unit_cube
from hpclss.likelihood.posterior import Posterior

_SAMPLES_A_ROUND = 1000
_ROWS_A_BATCH = 12_000  # of the likelihood, to bound the memory
_MOST_ROUNDS = 16
_MOST_DRAWS = 32  # of each block's own parameters at a sample
_SETTLED = 0.8  # of a proposal's scatter, over that of the round before
_WANTED_SAMPLES = 600  # effective
_FEWEST_TO_FIT = 150  # effective samples


def _samples(cube: UnitCube, positions: Array) -> Array:
    batches = np.array_split(positions, ceil(len(positions) * cube.draws / _ROWS_A_BATCH))
    return np.concatenate([cube.samples(batch) for batch in batches])


def settle_blocks(posterior: Posterior, rough: Chain, random: np.random.Generator) -> Chain:
    """Return samples spread as the `rough` ones in the shared parameters, with each block's own as those imply.

    A round keeps one of many draws of each block's parameters, by weight, so their scatter shrinks until it is true.
    """
    scatter = np.inf
    for _ in range(_MOST_ROUNDS):
        cube = fit_unit_cube(posterior, rough, _MOST_DRAWS)
        _, std, scale = cube.proposal.moments[:, cube.dimensions :]
        if np.all(std * scale > _SETTLED * scatter):
            break
        scatter = std * scale
        t = random.standard_normal((len(rough.z), cube.dimensions)) / WIDE
        samples = _samples(cube, (1 + t / np.sqrt(2 + t**2)) / 2)  # where the proposal's Student t is normal
        rough = replace(rough, z=posterior.coordinates(samples[:, :-1]))
    return rough


def _weighted_draws(cube: UnitCube, random: np.random.Generator) -> tuple[Chain, bool]:
    """Return one round, and whether its weights are true. They are tempered if too few samples would count."""
    samples = _samples(cube, random.random((_SAMPLES_A_ROUND, cube.dimensions)))
    logs = samples[:, -1] - samples[:, -1].max()
    power = tempering_step(logs, 1.0, _FEWEST_TO_FIT / _SAMPLES_A_ROUND)
    weights = np.exp(power * logs)
    weights /= weights.sum()
    return Chain(cube.posterior.coordinates(samples[:, :-1]), weights, 1 / np.sum(weights**2)), power == 1


def refine(posterior: Posterior, rough: Chain, random: np.random.Generator) -> Chain | None:
    """Return weighted samples, or None if no proposal comes close enough to `posterior`."""
    aim = rough
    rounds: list[Chain] = []
    for _ in range(_MOST_ROUNDS):
        latest, is_true = _weighted_draws(fit_unit_cube(posterior, aim, _MOST_DRAWS), random)
        usable = [*rounds, latest]
        aim = pool(usable, [chain.effective_samples for chain in usable])
        if is_true:
            if aim.effective_samples >= _WANTED_SAMPLES:
                return aim
            rounds.append(latest)
    return None
