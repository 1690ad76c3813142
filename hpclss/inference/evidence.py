"""The evidence by importance sampling: a check that shares nothing with nested sampling but the likelihood.

At each cosmology drawn, every tracer's own parameters are integrated on their own, from several draws. The variance
of one joint draw would grow exponentially with the number of tracers.
"""

import numpy as np
from scipy.special import gammaln, logsumexp

from hpclss.core import Array
from hpclss.inference.chain import Chain
from hpclss.inference.target import Target

_DEGREES_OF_FREEDOM = 5
_FEWEST_INNER_DRAWS = 8
_BATCH = 8000  # likelihoods
_MOST_BATCHES = 50
_WANTED_ERROR = 0.02


def _student(covariance: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Draws of a Student t about 0 whose scale matrix is `covariance`, and ln of their density."""
    lower, n, nu = np.linalg.cholesky(covariance), len(covariance), _DEGREES_OF_FREEDOM
    t = random.standard_normal((count, n)) * np.sqrt(nu / random.chisquare(nu, (count, 1)))
    log_peak = gammaln((nu + n) / 2) - gammaln(nu / 2) - n / 2 * np.log(nu * np.pi) - np.log(np.diag(lower)).sum()
    return t @ lower.T, log_peak - (nu + n) / 2 * np.log1p(np.sum(t**2, axis=1) / nu)


def _log_weights(target: Target, mean: Array, covariance: Array, random: np.random.Generator) -> Array:
    """ln of independent estimates of Z."""
    owners = target.known.owners
    shared = owners == 0
    inner = 1 if shared.all() else max(_FEWEST_INNER_DRAWS, owners.max())
    slopes = np.linalg.solve(covariance[np.ix_(shared, shared)], covariance[shared])
    offsets, log_density = (
        np.repeat(each, inner, axis=0) for each in _student(covariance[np.ix_(shared, shared)], _BATCH // inner, random)
    )
    z, log_densities = mean + offsets @ slopes, {0: log_density}
    for owner in np.unique(owners[~shared]):
        own = owners == owner
        conditional = (covariance - covariance[:, shared] @ slopes)[np.ix_(own, own)]
        offsets, log_densities[owner] = _student(conditional, len(z), random)
        z[:, own] += offsets

    logs, log_priors = target.checked(target.known.shares, target.points(z)), target.log_priors(z)
    for owner, log_density in log_densities.items():
        logs[:, owner] += log_priors[:, owners == owner].sum(axis=1) - log_density
    return np.sum(logsumexp(logs.reshape(-1, inner, logs.shape[1]), axis=1) - np.log(inner), axis=1)


def importance_evidence(target: Target, chain: Chain, seed: int) -> tuple[float, float]:
    """ln Z and its error, from Student t distributions with the chain's mean and shape."""
    random, moments, log_weights = np.random.default_rng(seed), chain.moments(), np.zeros(0)
    for batch in range(_MOST_BATCHES):
        log_weights = np.append(log_weights, _log_weights(target, *moments, random))
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / np.sqrt(len(weights))
        if batch >= 2 and error < _WANTED_ERROR:
            break
    return float(log_weights.max() + np.log(weights.mean())), float(error)
