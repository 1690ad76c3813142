"""A quick first look at the whole posterior, by sequential Monte Carlo (Del Moral, Doucet & Jasra 2006).

Particles start from the prior and are cooled to the posterior, so no starting guess can hide a mode. They tell the
samplers where to look, and the emulator where it must hold.
"""

import numpy as np
from scipy.optimize import brentq

from hpclss.core import Array
from hpclss.inference.chain import Chain, resample
from hpclss.inference.target import Target

_SURVIVING = 0.5  # the effective share of particles kept in each step of cooling
_MOST_SWEEPS_A_DIMENSION = 10
_SCALES = np.array([0.15, 0.5, 1.0])  # of the best step for a Gaussian; the short ones serve curved posteriors


def _cooling_step(log_likelihood: Array, most: float) -> float:
    finite = log_likelihood[np.isfinite(log_likelihood)]

    def surplus(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * (finite - finite.max()))
        return weights.sum() ** 2 / np.sum(weights**2) - _SURVIVING * len(finite)

    return most if surplus(np.log(most)) >= 0 else float(np.exp(brentq(surplus, -200, np.log(most), xtol=0.01)))


def _mix(target: Target, z: Array, logs: Array, beta: float, memory: float, random: np.random.Generator) -> None:
    """Differential-evolution Metropolis steps on likelihoodᵝ × prior, in place. `logs` holds ln L and ln prior.

    They go on until no parameter's correlation with its start is above `memory`, so a curved posterior gets more.
    """
    (count, dimensions), start = z.shape, z.copy()
    for sweep in range(_MOST_SWEEPS_A_DIMENSION * dimensions):
        first, second = random.integers(count, size=(2, count))
        scale = random.choice(_SCALES, (count, 1)) * 2.38 / np.sqrt(2 * dimensions)
        proposed = z + scale * (z[first] - z[second])
        proposed_logs = np.column_stack(target.evaluate(proposed))
        accept = np.log(random.uniform(size=count)) < (proposed_logs - logs) @ [beta, 1]
        z[accept], logs[accept] = proposed[accept], proposed_logs[accept]
        if sweep >= 2 and np.all(np.mean((z - start) ** 2, axis=0) > 2 * (1 - memory) * z.var(axis=0)):
            return


def explore(target: Target, seed: int) -> Chain:
    """Equally weighted, roughly independent samples."""
    random, count = np.random.default_rng(seed), max(600, 40 * len(target.priors))
    z = target.draw_prior(count, random)
    logs, remaining = np.column_stack(target.evaluate(z)), 1.0
    while remaining > 0:
        step = _cooling_step(logs[:, 0], remaining)
        remaining -= step
        chosen = resample(np.exp(step * (logs[:, 0] - logs[:, 0].max())), count, random)
        z, logs = z[chosen], logs[chosen]
        _mix(target, z, logs, 1 - remaining, 0.92, random)

    snapshots = []
    for _ in range(3):
        _mix(target, z, logs, 1.0, 0.6, random)
        snapshots.append(z.copy())
    return Chain(np.concatenate(snapshots), np.full(3 * count, 1 / (3 * count)), effective_samples=count)
