"""The evidence by importance sampling: a check that shares nothing with nested sampling but the likelihood.

At each cosmology drawn, every tracer's own parameters are integrated on their own, from several draws. The variance
of one joint draw would grow exponentially with the number of tracers.
"""

from functools import partial
from itertools import pairwise
from math import ceil

import numpy as np
from scipy.special import gammaln, logsumexp

from hpclss.core import Array, Record
from hpclss.inference.chain import Chain
from hpclss.likelihood.posterior import Posterior
from hpclss.numerics.lanes import LANES
from hpclss.runner.runner import Runner
from hpclss.runner.tasks import Task

_DEGREES_OF_FREEDOM = 5
_BATCH = 8000  # likelihoods
_BATCH_COUNTS = (0, 4, 6, 10, 16, 24, 36, 50)  # at which the error is looked at; the same on any number of ranks
_WANTED_ERROR = 0.02


def _student(covariance: Array, count: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Return draws of a Student t about 0 whose scale matrix is `covariance`, and ln of their density."""
    lower = np.linalg.cholesky(covariance)
    n = len(covariance)
    nu = _DEGREES_OF_FREEDOM
    t = random.standard_normal((count, n)) * np.sqrt(nu / random.chisquare(nu, (count, 1)))
    log_peak = gammaln((nu + n) / 2) - gammaln(nu / 2) - n / 2 * np.log(nu * np.pi) - np.log(np.diag(lower)).sum()
    return t @ lower.T, log_peak - (nu + n) / 2 * np.log1p(np.sum(t**2, axis=1) / nu)


def _log_weights(posterior: Posterior, mean: Array, covariance: Array, random: np.random.Generator) -> Array:
    """Return ln of independent estimates of Z, from about `_BATCH` likelihoods."""
    owners = posterior.blocks.owners
    shared = owners == 0
    inner = 1 if shared.all() else LANES * ceil(owners.max() / LANES)
    slopes = np.linalg.solve(covariance[np.ix_(shared, shared)], covariance[shared])
    offsets, log_density = _student(covariance[np.ix_(shared, shared)], _BATCH // inner, random)
    z = mean + np.repeat(offsets, inner, axis=0) @ slopes
    log_densities = {0: np.repeat(log_density, inner)}
    for owner in np.unique(owners[~shared]):
        own = owners == owner
        conditional = (covariance - covariance[:, shared] @ slopes)[np.ix_(own, own)]
        offsets, log_densities[owner] = _student(conditional, len(z), random)
        z[:, own] += offsets

    logs = posterior.checked(posterior.blocks.by_block, posterior.points(z))
    log_priors = posterior.log_priors(z)
    for owner, log_density in log_densities.items():
        logs[:, owner] += log_priors[:, owners == owner].sum(axis=1) - log_density
    return np.sum(logsumexp(logs.reshape(-1, inner, logs.shape[1]), axis=1) - np.log(inner), axis=1)


def _batch(posterior: Posterior, mean: Array, covariance: Array, seed: int, number: int) -> Record:
    return {"log_weights": _log_weights(posterior, mean, covariance, np.random.default_rng([seed, number]))}


def importance_evidence(posterior: Posterior, chain: Chain, seed: int, runner: Runner) -> tuple[float, float]:
    """Return ln Z and its error, from Student t distributions with the chain's mean and shape."""
    batch = partial(_batch, posterior, *chain.moments(), seed)
    log_weights = np.zeros(0)
    for first, last in pairwise(_BATCH_COUNTS):
        tasks = [Task("", f"importance sampling {n + 1}", partial(batch, n)) for n in range(first, last)]
        batches = runner.map_uncached("evidence", tasks, quiet=True)
        log_weights = np.concatenate([log_weights, *(each["log_weights"] for each in batches)])
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / np.sqrt(len(weights))
        if error < _WANTED_ERROR:
            break
    return float(log_weights.max() + np.log(weights.mean())), float(error)
