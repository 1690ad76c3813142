"""The covariance of a sample of mocks."""

import numpy as np

from hpclss.core import Array


def sample_covariance(poles: Array) -> Array:
    """Return the unbiased covariance of one mock, from `poles` of shape (mocks, ells, bins)."""
    return np.atleast_2d(np.cov(poles.reshape(len(poles), -1), rowvar=False))
