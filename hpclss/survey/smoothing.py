"""A smooth true spectrum that explains a measured one, from which to make its covariance."""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.optimize import least_squares

from hpclss.core import Array, LinearSpectrum, Measurement
from hpclss.numerics.legendre import half_gauss
from hpclss.theory.geometry import Bands

_PIVOT = 0.2  # h/Mpc
_START = np.array([1.5, 0.0, 0.0, 0.0, 0.0])  # b, a0, a1, a2 and d
_PRIOR_WIDTHS = np.array([10.0, 0.2, 0.2, 0.2, 0.5])  # which matter only where the data say little


def smooth_spectrum(data: Measurement, bands: Bands, linear: LinearSpectrum) -> Array:
    """Return P0, P2 and P4 at the wavenumbers of `bands`, without window or shot noise, shape (3, nodes).

        P(k, μ) = [b + (f − d x²) μ²]² P_linear(k) exp(a0 + a1 x + a2 x²),    x = k / (0.2 h/Mpc)

    is fitted through the window to `data`, which may be a mean of `data.mocks`. The measured values would not serve:
    their noise can make P(k, μ) negative, and gives most weight to the bins that happen to be low.
    """
    assert bands.matrix is not None and data.modes is not None
    matrix = bands.matrix
    k = np.ravel(bands.k)
    x = np.minimum(k, data.bins.max()) / _PIVOT
    power = np.interp(k, linear.k, linear.p)
    mu, mu_weights = half_gauss(3)
    to_poles = np.array([[1], [5], [9]]) * legvander(mu, 4).T[::2] * mu_weights

    def poles(parameters: Array) -> Array:
        b, a0, a1, a2, d = parameters
        kaiser = (b + np.outer(mu**2, linear.f - d * x**2)) ** 2  # of degree 4, so its three multipoles hold all of it
        return to_poles @ (kaiser * power * np.exp(a0 + a1 * x + a2 * x**2))

    shape = np.interp(data.k, linear.k, linear.p)
    amplitude = max(np.sum(data.modes * data.poles[0]) / np.sum(data.modes * shape), 0)
    pairs = (data.mocks or 1) * data.modes / 2
    weights = np.sqrt(pairs / (2 * np.array(data.ells)[:, None] + 1)) / (amplitude * shape + data.shot_noise)

    def residuals(parameters: Array) -> Array:
        difference = np.tensordot(matrix, poles(parameters), axes=2) - data.poles
        return np.concatenate([(weights * difference).ravel(), (parameters - _START) / _PRIOR_WIDTHS])

    return poles(least_squares(residuals, _START).x)
