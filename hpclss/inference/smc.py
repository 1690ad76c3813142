"""A quick first look at the whole posterior, which tells the samplers where to look and the emulator where to hold.

Particles start from the prior, and are cooled to the emulator's region by sequential Monte Carlo (Del Moral, Doucet &
Jasra 2006). Given the cosmology, tracers are independent, so importance sampling in the cosmology alone can take them
on to the posterior; see `refinement`. That follows one mode of each tracer's biases, so their prior is then searched
for others.

Where that fails, or nothing factorises, the particles are cooled all the way, which copes with any shape. Each step
then moves either the cosmology, or every tracer's own parameters on their own merits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import chdtri

from hpclss.core import Array
from hpclss.inference.chain import Chain, resample, tempering_step
from hpclss.inference.proposal import regression_order
from hpclss.inference.refinement import refine, settle_blocks
from hpclss.inference.triangular_map import TriangularMap, fit_triangular_map
from hpclss.likelihood.posterior import Posterior

_PARTICLES = 600
_GUIDED = 300  # particles from which importance sampling starts
_SNAPSHOTS = 3
_SURVIVING = 0.5  # the effective fraction of particles kept in each step of cooling
_MOST_SWEEPS_A_DIMENSION = 10
_SCALES = np.array([0.15, 0.5, 1.0])  # of the best step for a Gaussian; the short ones serve curved posteriors
_OUTGROWN = 1.2  # times a pilot's width, which scatters by about 0.05
_MODE_LOST = 3.0  # times the refined samples' width; particles that lie so far off are in another mode
_HOPPING = 0.2  # the fraction of a tracer's steps that span the whole way between two particles, and so between modes
_SCOUTS, _SCOUTING_SWEEPS, _SCOUTING_BETA = 800, 3, 0.6
_RARE = 1e-5  # the share of a Gaussian mode's scouts that would be taken for those of another
_SMALLEST_MODE = 0.02  # of the scouts, which favour the lesser modes


@dataclass(frozen=True, eq=False)
class _Path:
    """The densities prior × exp(start + β change), from β = 0 to 1.

    Attributes:
        logs: Gives, at rows of z, the start in column 0 and then the change by block.
    """

    posterior: Posterior
    logs: Callable[[Array], Array]

    @property
    def owners(self) -> Array:
        return self.posterior.blocks.owners


def _differences(z: Array, random: np.random.Generator) -> Array:
    """Return the steps of differential evolution (ter Braak 2006), before scaling."""
    return z[random.integers(len(z), size=len(z))] - z[random.integers(len(z), size=len(z))]


def _move_shared(
    path: _Path, z: Array, logs: Array, beta: float, straightening: TriangularMap, random: np.random.Generator
) -> None:
    """Take a Metropolis step in the parameters without an owner, in place. The others follow their regression."""
    scale = random.choice(_SCALES, (len(z), 1)) * 2.38 / np.sqrt(2 * len(straightening.shared))
    residuals = straightening.residuals(z)
    proposed = straightening.restore(residuals + scale * (path.owners == 0) * _differences(residuals, random))
    proposed_logs = path.logs(proposed)
    gain = (proposed_logs - logs) @ np.append(1, np.full(logs.shape[1] - 1, beta))
    gain += (path.posterior.log_priors(proposed) - path.posterior.log_priors(z)).sum(axis=1)
    accept = np.log(random.uniform(size=len(z))) < gain
    z[accept] = proposed[accept]
    logs[accept] = proposed_logs[accept]


def _move_owned(
    path: _Path, z: Array, logs: Array, beta: float | Array, scatter: Array, random: np.random.Generator
) -> None:
    """Take a Metropolis step in each block's own parameters, in place, all for the price of one likelihood.

    Args:
        beta: One for all blocks, or one for each column of the change in `logs`.
        scatter: The particles less their regression on the shared parameters. Their differences are the steps.
    """
    shape = (len(z), logs.shape[1] - 1)
    owned = path.owners > 0
    membership = (path.owners[:, None] == np.arange(shape[1])) & owned[:, None]
    scales = random.choice(_SCALES, shape) * 2.38 / np.sqrt(2 * membership.sum(axis=0).clip(min=1))
    scales[random.uniform(size=shape) < _HOPPING] = 1
    proposed = z + scales[:, path.owners] * owned * _differences(scatter, random)
    proposed_logs = path.logs(proposed)
    gain = (
        beta * (proposed_logs - logs)[:, 1:]
        + (path.posterior.log_priors(proposed) - path.posterior.log_priors(z)) @ membership
    )
    accept = np.log(random.uniform(size=shape)) < gain
    np.copyto(z, proposed, where=accept[:, path.owners])
    np.copyto(logs[:, 1:], proposed_logs[:, 1:], where=accept)


def _mix(path: _Path, z: Array, logs: Array, beta: float, memory: float, random: np.random.Generator) -> None:
    """Take steps until no parameter's correlation with its start is above `memory`, so a curved posterior gets more."""
    shared = path.owners == 0
    straightening = fit_triangular_map(z, regression_order(path.posterior)[: shared.sum()])
    start = straightening.residuals(z)
    for sweep in range(_MOST_SWEEPS_A_DIMENSION * np.bincount(path.owners).max()):
        now = straightening.residuals(z)
        moved = (sweep >= 2) & (np.mean((now - start) ** 2, axis=0) > 2 * (1 - memory) * now.var(axis=0))
        if moved.all():
            return
        if not moved[shared].all():
            _move_shared(path, z, logs, beta, straightening, random)
        if not moved[~shared].all():
            _move_owned(path, z, logs, beta, straightening.std * straightening.residuals(z), random)


def _cool(path: _Path, z: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Take particles from β = 0 to 1, and return them with their `logs`."""
    logs = path.logs(z)
    remaining = 1.0
    while remaining > 0:
        change = logs[:, 1:].sum(axis=1)
        step = tempering_step(change, remaining, _SURVIVING)
        remaining -= step
        chosen = resample(np.exp(step * (change - change.max())), len(z), random)
        z = z[chosen]
        logs = logs[chosen]
        _mix(path, z, logs, 1 - remaining, 0.92, random)
    return z, logs


def _guided(posterior: Posterior, count: int, random: np.random.Generator) -> Array:
    """Return particles of prior × guide.

    On the way straight from the prior, the volume of the biases would draw the amplitude far from the posterior.
    """
    z, is_shared = posterior.draw_prior(count, random), posterior.blocks.owners == 0
    if not is_shared.any():
        return z
    priors = dict(compress(posterior.priors.items(), is_shared))
    of_shared = replace(posterior, priors=priors, structure=None)
    points = posterior.points(z)

    def to_guide(shared: Array) -> Array:
        points[:, is_shared] = of_shared.points(shared)
        return np.column_stack([np.zeros(count), posterior.blocks.guide(points)])

    z[:, is_shared] = _cool(_Path(of_shared, to_guide), z[:, is_shared], random)[0]
    return z


def _equally_weighted(z: Array, effective_samples: float) -> Chain:
    return Chain(z, np.full(len(z), 1 / len(z)), effective_samples)


def _cooled(posterior: Posterior, count: int, random: np.random.Generator) -> Chain:
    """Return `count` particles of the posterior, at several moments."""

    def to_posterior(z: Array) -> Array:
        points = posterior.points(z)
        logs = np.column_stack([posterior.blocks.guide(points), posterior.checked(posterior.blocks.by_block, points)])
        logs[:, 1] -= logs[:, 0]
        return logs

    path = _Path(posterior, to_posterior)
    z, logs = _cool(path, _guided(posterior, count, random), random)
    snapshots = []
    for _ in range(_SNAPSHOTS):
        _mix(path, z, logs, 1.0, 0.6, random)
        snapshots.append(z.copy())
    return _equally_weighted(np.concatenate(snapshots), count)


def _scouts(posterior: Posterior, centre: Array, random: np.random.Generator) -> Array:
    """Return particles with the shared parameters of `centre`, and each block's own cooled from their prior.

    The blocks are then independent, so each is cooled at its own pace. They stop short of the posterior, so that a
    mode which prefers another cosmology is seen too.
    """
    owners = posterior.blocks.owners
    z = np.where(owners == 0, centre, posterior.draw_prior(_SCOUTS, random))

    def by_block(z: Array) -> Array:
        return np.column_stack([np.zeros(len(z)), posterior.checked(posterior.blocks.by_block, posterior.points(z))])

    path, logs = _Path(posterior, by_block), by_block(z)
    remaining = _SCOUTING_BETA * np.isin(np.arange(logs.shape[1] - 1), owners[owners > 0])
    while remaining.any():
        for block in np.flatnonzero(remaining):
            change = logs[:, 1 + block]
            step = tempering_step(change, remaining[block], _SURVIVING)
            remaining[block] -= step
            chosen = resample(np.exp(step * (change - change.max())), len(z), random)
            z[:, owners == block] = z[chosen][:, owners == block]
            logs[:, 1 + block] = change[chosen]
        for _ in range(_SCOUTING_SWEEPS):
            _move_owned(path, z, logs, _SCOUTING_BETA - remaining, z, random)
    return z


def _with_other_modes(posterior: Posterior, chain: Chain, random: np.random.Generator) -> Chain | None:
    """Return `chain`, refined again if a block has a mode that it lacks. That may fail, as `refine` does."""
    mean, covariance = chain.moments()
    scouts, owners = _scouts(posterior, mean, random), posterior.blocks.owners
    z, is_found = chain.z[resample(chain.weights, _PARTICLES, random)], False
    for block in np.unique(owners[owners > 0]):
        own = np.flatnonzero(owners == block)
        offsets = scouts[:, own] - mean[own]
        distances2 = np.sum(offsets * np.linalg.solve(covariance[np.ix_(own, own)], offsets.T).T, axis=1)
        elsewhere = scouts[distances2 > chdtri(len(own), _RARE) / _SCOUTING_BETA][:, own]
        if len(elsewhere) > _SMALLEST_MODE * len(scouts):
            rows = random.choice(len(z), len(z) // 5, replace=False)
            z[np.ix_(rows, own)] = random.choice(elsewhere, len(rows))
            is_found = True
    return refine(posterior, _equally_weighted(z, len(z)), random) if is_found else chain


def run_smc(posterior: Posterior, seed: int) -> Chain:
    """Return equally weighted, roughly independent samples of `posterior`. The chain has no evidence."""
    random, owners = np.random.default_rng(seed), posterior.blocks.owners
    count = max(_PARTICLES, 40 * int(np.bincount(owners).max()))
    refined = None
    if owners.any() and not owners.all():
        guided = _equally_weighted(_guided(posterior, _GUIDED, random), _GUIDED)
        refined = refine(posterior, settle_blocks(posterior, guided, random), random)
        refined = refined and _with_other_modes(posterior, refined, random)
    if refined is None:
        cooled = _cooled(posterior, count, random)
        refined = refine(posterior, cooled, random)
        if refined is None or outgrew(posterior, cooled, refined, _MODE_LOST):
            return cooled
    return _equally_weighted(
        refined.z[resample(refined.weights, _SNAPSHOTS * count, random)], refined.effective_samples
    )


def outgrew(posterior: Posterior, chain: Chain, pilot: Chain, factor: float = _OUTGROWN) -> bool:
    """Return whether `chain` spreads about the pilot's mean beyond a `factor` of its width in a shared parameter."""
    aim = pilot.weights @ posterior.points(pilot.z)
    spread, pilot_spread = (each.weights @ (posterior.points(each.z) - aim) ** 2 for each in (chain, pilot))
    return bool((spread > factor**2 * pilot_spread)[posterior.blocks.owners == 0].any())
