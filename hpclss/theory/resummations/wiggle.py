"""Resummation by damping the wiggles (Blas et al. 2016; Ivanov & Sibiryakov 2018), with one rule for every term.

With P = P_nw + P_w, E = exp(−k²Σ²(μ)) and the loops as a bilinear form B:

    tree = P_nw + (1 + k²Σ²) E P_w      counterterms ∝ P_nw + E P_w      loops = B[nw, nw] + 2 E B[nw, w]
"""

from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import spherical_jn

from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError
from hpclss.numerics.interpolation import interpolate
from hpclss.numerics.legendre import half_gauss, projector
from hpclss.theory.loops import GRID, loop_integrals, on_log_grid
from hpclss.theory.no_wiggle import by_sine_transform
from hpclss.theory.shapes import MU_POWERS, TREE, Nodes, clustering_shapes

K_SEPARATION = 0.2  # h/Mpc: displacements from longer modes are resummed
_MU_NODES = 12
_MULTIPOLES = 6  # ℓ ≤ 10; only the Alcock-Paczynski distortion brings those above 4 into view


@cache
def _long_modes() -> tuple[Array, Array]:
    """Return nodes and weights for ∫ dq up to `K_SEPARATION`, crowded towards the turnover."""
    nodes, weights = leggauss(32)
    t = (nodes + 1) / 2
    return K_SEPARATION * t**2, K_SEPARATION * t * weights


def split_wiggles(linear: LinearSpectrum) -> tuple[Array, Array]:
    """Return P_nw and P_w on `GRID`, in (Mpc/h)³."""
    if linear.r_drag is None:
        raise InputError("the wiggle resummation needs the linear spectrum's r_drag")
    power = on_log_grid(linear.k, linear.p)
    if linear.no_wiggle is None:
        smooth = by_sine_transform(power, linear.r_drag)
    else:
        smooth = on_log_grid(linear.k, linear.no_wiggle)
    return smooth, power - smooth


def damping_scale(smooth: Array, linear: LinearSpectrum, mu2: Array) -> Array:
    """Return Σ²(μ) in (Mpc/h)² at each of `mu2`, in which it is quadratic. `smooth` is P_nw on `GRID`."""
    r_drag, f = linear.r_drag, linear.f
    assert r_drag
    q, weights = _long_modes()
    power = weights * np.exp(interpolate(GRID.ln_k, np.log(smooth), np.log(q).clip(min=GRID.ln_k[0])))
    j2 = spherical_jn(2, q * r_drag)
    isotropic = power @ (1 - np.sinc(q * r_drag / np.pi) + 2 * j2) / (6 * np.pi**2)
    return (1 + f * (2 + f) * mu2) * isotropic + f**2 * mu2 * (mu2 - 1) * (power @ j2) / (2 * np.pi**2)


def resum(linear: LinearSpectrum, weights: Array, nodes: Nodes, displacement: Array) -> Array:
    """Return each term's resummed multipoles ℓ = 0 to 10, shape (terms, 6, len(nodes.k))."""
    smooth, wiggles = split_wiggles(linear)
    smooth_shapes = nodes.from_log_grid(clustering_shapes(smooth, loop_integrals(smooth)))
    wiggly_shapes = nodes.from_log_grid(clustering_shapes(wiggles, 2 * loop_integrals(smooth, wiggles)))

    mu2 = half_gauss(_MU_NODES)[0] ** 2
    exponent = np.outer(damping_scale(smooth, linear, mu2), displacement * nodes.k**2)
    at_mu = mu2[:, None] ** np.arange(MU_POWERS) @ weights
    wiggly = at_mu @ wiggly_shapes + at_mu[..., TREE, None] * exponent * wiggly_shapes[TREE]
    return projector(_MULTIPOLES, _MU_NODES) @ (at_mu @ smooth_shapes + np.exp(-exponent) * wiggly)
