"""Weighted samples of a posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array

MOST_NOISE = 0.5  # the variance of an estimate of ln L, above which a sampler's weights are too uneven


@dataclass(frozen=True, eq=False)
class Chain:
    """What a sampler returns.

    Attributes:
        z: Samples in the coordinates of `posterior`, shape (samples, parameters).
        weights: They sum to 1.
        effective_samples: How many independent samples these are worth.
        log_evidence, log_evidence_error: ln Z and its error, if the sampler finds them.
        run: In a merged chain, the number of each sample's run, from 0.
        noise: The variance of the estimate of ln L that was sampled, if it was not exact.
        refuted_log_evidence: The sampler's own ln Z, if importance sampling disagreed and replaced it.
    """

    z: Array
    weights: Array
    effective_samples: float
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    run: Array | None = None
    noise: float = 0.0
    refuted_log_evidence: float | None = None

    def moments(self) -> tuple[Array, Array]:
        """Return the mean of z, and its covariance."""
        mean = self.weights @ self.z
        return mean, (self.z - mean).T * self.weights @ (self.z - mean)


def resample(weights: Array, count: int, random: np.random.Generator) -> Array:
    """Return `count` indices in proportion to `weights`, by systematic resampling."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (random.uniform() + np.arange(count)) / count * cumulative[-1])


def tempering_step(logs: Array, most: float, surviving: float) -> float:
    """Return the power, up to `most`, at which weights exp(`logs`) keep a share of the samples' effective number."""
    finite = logs[np.isfinite(logs)]
    below_best = finite - finite.max()

    def is_even(power: float) -> bool:
        weights = np.exp(power * below_best)
        return bool(weights.sum() ** 2 >= surviving * len(finite) * (weights @ weights))

    if is_even(most):
        return most
    low, high = -200.0, np.log(most)
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if is_even(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def merge(runs: Sequence[Chain]) -> Chain:
    """Return independent runs of one posterior as one chain, whose evidence's error is at least their scatter's."""
    count = len(runs)
    z = np.concatenate([run.z for run in runs])
    weights = np.concatenate([run.weights for run in runs]) / count
    effective = count**2 / sum(1 / run.effective_samples for run in runs)
    numbers = np.repeat(np.arange(count), [len(run.weights) for run in runs])
    kept = weights > 0  # the others can lie far beyond the emulator, where derived parameters are not numbers
    z, weights, numbers = z[kept], weights[kept], numbers[kept]
    noise = max(run.noise for run in runs)
    if runs[0].log_evidence is None:
        return Chain(z, weights, effective, run=numbers, noise=noise)
    evidences, errors = np.array([(run.log_evidence, run.log_evidence_error) for run in runs]).T
    variance = max(np.mean(errors**2), np.var(evidences, ddof=1) if count > 1 else 0)
    evidence = float(np.logaddexp.reduce(evidences) - np.log(count))
    return Chain(z, weights, effective, evidence, float(np.sqrt(variance / count)), numbers, noise)
