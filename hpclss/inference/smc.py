"""A quick first look at the whole posterior, by sequential Monte Carlo (Del Moral, Doucet & Jasra 2006).

Particles start from the prior and are cooled to the posterior, so no starting guess can hide a mode. They tell the
samplers where to look, and the emulator where it must hold.

Given the cosmology, tracers are independent. So each step moves either the cosmology, or every tracer's own parameters
on their own merits, and the steps needed hardly grow with the number of tracers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from hpclss.core import Array
from hpclss.inference.chain import Chain, resample
from hpclss.inference.proposal import regression_order
from hpclss.inference.triangular_map import TriangularMap, fit_triangular_map
from hpclss.likelihood.posterior import Posterior

_PARTICLES = 600
_SURVIVING = 0.5  # the effective fraction of particles kept in each step of cooling
_MOST_SWEEPS_A_DIMENSION = 10
_SCALES = np.array([0.15, 0.5, 1.0])  # of the best step for a Gaussian; the short ones serve curved posteriors
_OUTGROWN = 1.2  # times a pilot's width, which scatters by about 0.05
_HOPPING = 0.2  # the fraction of a tracer's steps that span the whole way between two particles, and so between modes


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


def _cooling_step(change: Array, most: float) -> float:
    """Return the step in β, up to `most`, after which the particles keep `_SURVIVING` of their effective number."""
    finite = change[np.isfinite(change)]

    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * (finite - finite.max()))
        return weights.sum() ** 2 / np.sum(weights**2) - _SURVIVING * len(finite)

    if surplus(np.log(most)) >= 0:
        return most
    return float(np.exp(brentq(surplus, -200, np.log(most), xtol=0.01)))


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
    path: _Path, z: Array, logs: Array, beta: float, straightening: TriangularMap, random: np.random.Generator
) -> None:
    """Take a Metropolis step in each block's own parameters, in place, all for the price of one likelihood."""
    shape = (len(z), logs.shape[1] - 1)
    owned = path.owners > 0
    membership = (path.owners[:, None] == np.arange(shape[1])) & owned[:, None]
    scales = random.choice(_SCALES, shape) * 2.38 / np.sqrt(2 * membership.sum(axis=0).clip(min=1))
    scales[random.uniform(size=shape) < _HOPPING] = 1
    proposed = z + scales[:, path.owners] * owned * straightening.std * _differences(straightening.residuals(z), random)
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
            _move_owned(path, z, logs, beta, straightening, random)


def _cool(path: _Path, z: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Take particles from β = 0 to 1, and return them with their `logs`."""
    logs = path.logs(z)
    remaining = 1.0
    while remaining > 0:
        change = logs[:, 1:].sum(axis=1)
        step = _cooling_step(change, remaining)
        remaining -= step
        chosen = resample(np.exp(step * (change - change.max())), len(z), random)
        z = z[chosen]
        logs = logs[chosen]
        _mix(path, z, logs, 1 - remaining, 0.92, random)
    return z, logs


def run_smc(posterior: Posterior, seed: int) -> Chain:
    """Return equally weighted, roughly independent samples of `posterior`. The chain has no evidence."""
    blocks = posterior.blocks
    random = np.random.default_rng(seed)
    count = max(_PARTICLES, 40 * int(np.bincount(blocks.owners).max()))

    def to_guide(z: Array) -> Array:
        logs = np.zeros((len(z), 2 + blocks.owners.max()))
        logs[:, 1] = blocks.guide(posterior.points(z))
        return logs

    def to_posterior(z: Array) -> Array:
        points = posterior.points(z)
        logs = np.column_stack([blocks.guide(points), posterior.checked(blocks.by_block, points)])
        logs[:, 1] -= logs[:, 0]
        return logs

    # On the way straight from the prior, the volume of the biases would draw the amplitude far from the posterior.
    z, _ = _cool(_Path(posterior, to_guide), posterior.draw_prior(count, random), random)
    path = _Path(posterior, to_posterior)
    z, logs = _cool(path, np.where(blocks.owners, posterior.draw_prior(count, random), z), random)

    snapshots = []
    for _ in range(3):
        _mix(path, z, logs, 1.0, 0.6, random)
        snapshots.append(z.copy())
    return Chain(np.concatenate(snapshots), np.full(3 * count, 1 / (3 * count)), effective_samples=count)


def outgrew(posterior: Posterior, chain: Chain, pilot: Chain) -> bool:
    """Return whether `chain` spreads about the pilot's mean well beyond the pilot's width in a shared parameter."""
    aim = pilot.weights @ posterior.points(pilot.z)
    spread, pilot_spread = (each.weights @ (posterior.points(each.z) - aim) ** 2 for each in (chain, pilot))
    return bool((spread > _OUTGROWN**2 * pilot_spread)[posterior.blocks.owners == 0].any())
