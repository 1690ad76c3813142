"""A smooth density through posterior samples: a mixture of Gaussians, fitted by expectation-maximisation."""

from dataclasses import dataclass

import numpy as np

from hpclss.core import Array

_COMPONENTS = 6
_ITERATIONS = 200
_FLOOR = 0.01  # the weight of the samples' own Gaussian, which keeps the tails from falling faster than that


@dataclass(frozen=True, eq=False)
class Mixture:
    """A weighted sum of Gaussians in n dimensions.

    Attributes:
        means: Shape (components, n).
        whitenings: Inverse Cholesky factors of the covariances, shape (components, n, n).
        weights: They sum to 1. The first component is the samples' own Gaussian.
    """

    means: Array
    whitenings: Array
    weights: Array

    def log_components(self, points: Array) -> Array:
        """Return ln of each weight times its density, up to one constant, shape (len(points), components)."""
        whitened = np.einsum("cij,pcj->pci", self.whitenings, points[:, None] - self.means)
        normalisations = np.log(self.weights * np.einsum("cii->ci", self.whitenings).prod(axis=1))
        return normalisations - (whitened * whitened).sum(axis=-1) / 2

    def log_ratio(self, points: Array) -> Array:
        """Return ln of the mixture's density over that of the samples' Gaussian, at each row of `points`."""
        logs = self.log_components(points)
        return np.logaddexp.reduce(logs, axis=1) - logs[:, 0] + np.log(self.weights[0])


def fit_mixture(samples: Array, weights: Array) -> Mixture:
    """Return the mixture for `samples` of shape (count, n), whose `weights` sum to 1."""
    overall = np.cov(samples.T, aweights=weights, ddof=0)

    def from_memberships(memberships: Array) -> Mixture:
        masses = np.column_stack([weights, memberships * weights[:, None]]).T
        means = masses @ samples / masses.sum(axis=1, keepdims=True)
        covariances = np.array([np.cov(samples.T, aweights=mass, ddof=0) for mass in masses])
        covariances[1:] += 0.01 * overall  # so that no component collapses on a few samples
        component_weights = np.append(_FLOOR, (1 - _FLOOR) * masses[1:].sum(axis=1))
        return Mixture(means, np.linalg.inv(np.linalg.cholesky(covariances)), component_weights)

    whitened = np.linalg.solve(np.linalg.cholesky(overall), (samples - weights @ samples).T).T
    logs = 3 * whitened @ np.random.default_rng(0).standard_normal((samples.shape[1], _COMPONENTS))
    for _ in range(_ITERATIONS):
        mixture = from_memberships(np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)))
        logs = mixture.log_components(samples)[:, 1:]
    return mixture
