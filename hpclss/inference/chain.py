"""Weighted samples of a posterior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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


def pool(chains: Sequence[Chain], sizes: Sequence[float]) -> Chain:
    """Return independent chains of one posterior as one, in which each counts in proportion to its size."""
    shares = np.divide(sizes, sum(sizes))
    pooled = Chain(
        z=np.concatenate([chain.z for chain in chains]),
        weights=np.concatenate([share * chain.weights for share, chain in zip(shares, chains, strict=True)]),
        effective_samples=float(1 / np.sum(shares**2 / [chain.effective_samples for chain in chains])),
        noise=max(chain.noise for chain in chains),
    )
    if chains[0].log_evidence is None:
        return pooled
    evidences, errors = np.array([(chain.log_evidence, chain.log_evidence_error) for chain in chains]).T
    log_evidence = float(np.logaddexp.reduce(evidences + np.log(shares)))
    return replace(pooled, log_evidence=log_evidence, log_evidence_error=float(np.linalg.norm(shares * errors)))


def merge(runs: Sequence[Chain]) -> Chain:
    """Return independent runs of one posterior as one chain, whose evidence's error is at least their scatter's."""
    pooled = pool(runs, [1] * len(runs))
    numbers = np.repeat(np.arange(len(runs)), [len(run.weights) for run in runs])
    kept = pooled.weights > 0  # the others can lie far beyond the emulator, where derived parameters are not numbers
    merged = replace(pooled, z=pooled.z[kept], weights=pooled.weights[kept], run=numbers[kept])
    if merged.log_evidence_error is None or len(runs) == 1:
        return merged
    scatter = np.array([run.log_evidence for run in runs]).std(ddof=1) / np.sqrt(len(runs))
    return replace(merged, log_evidence_error=max(merged.log_evidence_error, float(scatter)))
