"""Whether two blocks of a joint covariance are correlated, or only share the noise of a finite number of mocks."""

import numpy as np
from scipy.special import gammaincc, ndtr

from hpclss.core import Array

_FALSE_ALARM = 1e-7
_HARMLESS = 0.02  # a canonical correlation this small changes no error by more than 1%
_SIGMA_PER_DEVIATION = 1.4826  # a Gaussian's standard deviation over its median absolute deviation


def _whitening(covariance: Array) -> Array:
    """Return W, such that W C Wᵀ is the identity. Each row of W stays as near to one value of the data as it can."""
    errors = np.sqrt(np.diag(covariance))
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    return vectors / np.sqrt(eigenvalues.clip(min=1e-12)) @ vectors.T / errors


def are_correlated(matrix: Array, first: Array, second: Array, mocks: int | None) -> bool:
    """Say whether the rows `first` and `second` of a covariance are correlated beyond its sampling noise.

    Two statistics of the whitened cross block decide: its largest element, and the sum of its squares, which is
    Pillai's trace. For p and q independent values and n + 1 mocks, the trace has the mean p q / n and the variance
    2 p q (n − p)(n − q) / [n² (n − 1)(n + 2)].

    Noise spreads over all elements alike, and a true correlation over a few. So their median scatter bounds the
    noise too, and gives it where the number of `mocks` is unknown.
    """
    variances = np.diag(matrix)
    second = second[np.isfinite(variances[second]) & (variances[second] > 0)]
    cross = np.nan_to_num(matrix[np.ix_(first, second)])
    if not cross.any():
        return False
    cross = _whitening(matrix[np.ix_(first, first)]) @ cross @ _whitening(matrix[np.ix_(second, second)]).T
    if np.linalg.norm(cross, 2) < _HARMLESS:
        return False

    p, q = cross.shape
    scatter = _SIGMA_PER_DEVIATION * np.median(np.abs(cross - np.median(cross)))
    noise = scatter * (1 + 8 / np.sqrt(cross.size))  # the most that it could be, given so few elements
    n = max(1 / max(noise, 1e-6) ** 2, (mocks or 0) - 1, max(p, q) + 2)
    mean = p * q / n
    variance = 2 * p * q * (n - p) * (n - q) / (n**2 * (n - 1) * (n + 2))
    chance_of_trace = gammaincc(mean**2 / variance, np.sum(cross**2) * mean / variance)
    chance_of_largest = 2 * cross.size * ndtr(-np.abs(cross).max() * np.sqrt(n))
    return bool(min(chance_of_trace, chance_of_largest) < _FALSE_ALARM)
