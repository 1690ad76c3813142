"""One tracer's data as arrays, from the model itself, and the analysis that fits them in a second."""

from functools import cache

import numpy as np

import hpclss
from hpclss.theory.geometry import in_bins

FIDUCIAL = {"h": 0.68, "omega_b": 0.022, "omega_cdm": 0.12, "ln10As": 3.0, "n_s": 0.96}
BIASES = {"b1": 2.0, "b2": 0.6, "b4": 0.6}
K = np.arange(0.025, 0.2, 0.01)
MODEL = hpclss.Model(in_bins(K[:, None] + [-0.005, 0.005]), ells=(0, 2))


@cache
def linear_theory(**changes):
    return hpclss.Cosmology(**FIDUCIAL | changes).solve([0.8])


def poles(biases=BIASES, **changes):
    theory = linear_theory(**changes)
    return MODEL(theory.spectrum(0.8), biases, *theory.distortion(linear_theory(), 0.8))


def covariance(volume=2e10):
    variance = 2 * (poles()[0] + 1000) ** 2 / (volume * K**2 * 0.01 / (2 * np.pi**2))
    return np.diag(np.concatenate([variance, 5 * variance]))


def analysis(data=None, vary=None, **settings):
    tracer = {
        "z": 0.8,
        "nbar": 1e-3,
        "data": {"array": np.c_[K, (poles() if data is None else data).T], "columns": ["k", "P0", "P2"]},
        "covariance": {"array": covariance()},
        "range": [0.02, 0.2],
    }
    return {
        "cosmology": {"fiducial": FIDUCIAL, "vary": {"ln10As": {"uniform": [2, 4]}} if vary is None else vary},
        "model": {"priors": "boss_maxf"},
        "tracers": {"LRG": tracer},
        "sampler": {"runs": 2, "live_points": 100},
    } | settings
