"""Estimates of the two-loop term from perturbation theory (Chudaykin, Ivanov & Simonović 2021, eq. A.3)."""

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.covariance.gaussian import kaiser_multipoles
from hpclss.numerics.interpolation import log_interpolate

_K_NONLINEAR = 0.45  # h/Mpc


def tree_level(observable: str, ell: Array, k: Array, linear: LinearSpectrum, b1: float) -> Array:
    """Return the linear prediction for each entry (ℓ, k) of a data vector."""
    power = log_interpolate(linear.k, linear.p, k)
    if observable == "multipoles":
        return kaiser_multipoles(power, b1, linear.f)[ell // 2, np.arange(len(k))]
    return b1 ** observable.count("g") * power


def envelope1(k: Array, tree: Array, growth_factor: float) -> Array:
    """Return a fit to the two-loop matter spectrum. `tree` is at the tracer's redshift, so holds D² of the D⁶."""
    return growth_factor**4 * (k / _K_NONLINEAR) ** 3.3 * tree


def on_true_wavenumbers(ell: Array, k: Array, fraction: Array, true_k: Array) -> Array:
    """Return a smooth `fraction` of the tree level at the entries (ℓ, k) as one of P0, P2 and P4 at `true_k`.

    It stays level beyond the entries, and a multipole that they lack takes their first one's.
    """
    rows = [ell == (multipole if multipole in ell else ell[0]) for multipole in (0, 2, 4)]
    return np.array([np.interp(true_k, k[each], fraction[each]) for each in rows])


def envelope2(ell: Array, k: Array, tree: Array, one_loop_model: Array) -> Array:
    """Return the square of the one-loop term, counterterms included, over the tree level.

    Their ratio is smoothed with a quartic that vanishes at k = 0, since an envelope with wiggles would absorb the BAO.
    """
    ratio = one_loop_model / tree - 1
    for multipole in np.unique(ell):
        rows = ell == multipole
        ratio[rows] = np.polynomial.Polynomial.fit(k[rows], ratio[rows], [1, 2, 3, 4], domain=[-k.max(), k.max()])(
            k[rows]
        )
    return ratio**2 * tree
