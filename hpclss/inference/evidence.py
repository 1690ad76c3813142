"""The evidence by importance sampling: a check that shares nothing with nested sampling but the likelihood."""

import numpy as np
from scipy.special import gammaln

from hpclss.inference.chain import Chain
from hpclss.inference.target import Target

_DEGREES_OF_FREEDOM = 5
_BATCH = 10_000
_MOST_BATCHES = 100
_WANTED_ERROR = 0.02


def importance_evidence(target: Target, chain: Chain, seed: int) -> tuple[float, float]:
    """ln Z and its error, from draws of a Student t with the chain's mean and shape."""
    random, nu = np.random.default_rng(seed), _DEGREES_OF_FREEDOM
    mean, lower = chain.moments()
    n = len(mean)
    log_peak = gammaln((nu + n) / 2) - gammaln(nu / 2) - n / 2 * np.log(nu * np.pi) - np.log(np.diag(lower)).sum()
    log_weights = np.zeros(0)
    for batch in range(_MOST_BATCHES):
        t = random.standard_normal((_BATCH, n)) * np.sqrt(nu / random.chisquare(nu, (_BATCH, 1)))
        log_density = log_peak - (nu + n) / 2 * np.log1p(np.sum(t**2, axis=1) / nu)
        log_weights = np.append(log_weights, sum(target.evaluate(mean + t @ lower.T)) - log_density)
        weights = np.exp(log_weights - log_weights.max())
        error = weights.std() / weights.mean() / np.sqrt(len(weights))
        if batch >= 2 and error < _WANTED_ERROR:
            break
    return float(log_weights.max() + np.log(weights.mean())), float(error)
