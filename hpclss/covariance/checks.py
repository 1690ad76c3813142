"""Checks that a matrix is a covariance."""

import numpy as np

from hpclss.core import Array

_ASYMMETRY = 1e-4  # of a correlation coefficient: what rounding in a text file leaves
_SMALLEST_EIGENVALUE = 1e-12  # of the correlation matrix; below it, rounding decides the sign


def checked_covariance(matrix: Array) -> Array:
    """Return `matrix` made exactly symmetric, or raise ValueError if it is not a covariance."""
    if not np.isfinite(matrix).all():
        raise ValueError("the covariance holds NaN or infinity in the fitted bins")
    if np.diag(matrix).min() <= 0:
        raise ValueError(f"the covariance is not positive definite: a fitted variance is {np.diag(matrix).min():g}")
    correlation = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    if (asymmetry := np.abs(correlation - correlation.T).max()) > _ASYMMETRY:
        raise ValueError(f"the covariance is not symmetric: its correlations differ by up to {asymmetry:.2g}")
    if (smallest := np.linalg.eigvalsh(correlation)[0]) < _SMALLEST_EIGENVALUE:
        raise ValueError(
            f"the covariance is not positive definite on the fitted bins: its correlation matrix has the eigenvalue "
            f"{smallest:.2g}"
        )
    return (matrix + matrix.T) / 2
