"""A smooth true spectrum that explains a measured one, from which to make its covariance."""

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.survey.spectrum import SurveySpectrum
from hpclss.survey.window import SurveyWindow, for_fit

_K_A_TERM = 0.1  # h/Mpc of the measured range for each power of k beyond the constant
_MOST_TERMS = 4


def smooth_spectrum(window: SurveyWindow, spectrum: SurveySpectrum, linear: LinearSpectrum) -> Array:
    """Return P0, P2 and P4 at `window.theory_k`, without window or shot noise, shape (3, nodes).

    Each is the `linear` spectrum times a polynomial in k, fitted to `spectrum` through the window. A covariance from
    the measured values themselves would give most weight to the bins that happen to be low. `spectrum` must have P0,
    and any other multipole that it lacks is zero.
    """
    data, bands = for_fit(window, spectrum)
    assert bands.matrix is not None and data.modes is not None
    k = window.theory_k
    k_max = spectrum.edges[-1]
    terms = min(1 + round(k_max / _K_A_TERM), _MOST_TERMS, np.count_nonzero(data.modes))
    basis = np.interp(k, linear.k, linear.p) * np.minimum(k / k_max, 1) ** np.arange(terms)[:, None]
    measured = np.array(data.ells) // 2
    design = (bands.matrix[:, :, measured] @ basis.T).reshape(data.poles.size, -1)

    shape = np.interp(data.k, linear.k, linear.p)
    amplitude = max(np.sum(data.modes * data.poles[0]) / np.sum(data.modes * shape), 0)
    weights = np.sqrt(data.modes / (4 * measured[:, None] + 1)) / (amplitude * shape + data.shot_noise)
    coefficients = np.linalg.lstsq(design * weights.reshape(-1, 1), (data.poles * weights).ravel())[0]
    poles = np.zeros((3, len(k)))
    poles[measured] = coefficients.reshape(len(measured), terms) @ basis
    poles[0] = np.maximum(poles[0], 0)
    return poles
