"""Resummation by damping the wiggles (Blas et al. 2016; Ivanov & Sibiryakov 2018), with one rule for every term.

With P = P_nw + P_w, E = exp(−k²Σ²(μ)) and the loops as a bilinear form B:

    tree = P_nw + (1 + k²Σ²) E P_w      counterterms ∝ P_nw + E P_w      loops = B[nw, nw] + 2 E B[nw, w]
"""

from functools import cache, lru_cache

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import spherical_jn

from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError
from hpclss.numerics.interpolation import interpolate
from hpclss.numerics.legendre import half_gauss, projector
from hpclss.theory.loops import GRID, loop_integrals
from hpclss.theory.no_wiggle import by_sine_transform
from hpclss.theory.profile import Profile, per_profile, split_amplitude
from hpclss.theory.shapes import MU_POWERS, TREE, Nodes, clustering_shapes, growth_of_shapes

K_SEPARATION = 0.2  # h/Mpc: displacements from longer modes are resummed
_MU_NODES = 12
_MULTIPOLES = 6  # ℓ ≤ 10; only the Alcock-Paczynski distortion brings those above 4 into view


@cache
def _long_modes() -> tuple[Array, Array]:
    """Return nodes and weights for ∫ dq up to `K_SEPARATION`, crowded towards the turnover."""
    nodes, weights = leggauss(32)
    t = (nodes + 1) / 2
    return K_SEPARATION * t**2, K_SEPARATION * t * weights


@per_profile
def _split(profile: Profile) -> tuple[Array, Array]:
    """Return the smooth part of a profile and its wiggles, on `GRID`."""
    if profile.r_drag is None:
        raise InputError("the wiggle resummation needs the linear spectrum's r_drag")
    power = profile.on_log_grid(profile.p)
    if profile.no_wiggle is None:
        smooth = by_sine_transform(power, profile.r_drag)
    else:
        smooth = profile.on_log_grid(profile.no_wiggle)
    return smooth, power - smooth


def split_wiggles(linear: LinearSpectrum) -> tuple[Array, Array]:
    """Return P_nw and P_w on `GRID`, in (Mpc/h)³."""
    amplitude, profile = split_amplitude(linear)
    smooth, wiggles = _split(profile)
    return amplitude * smooth, amplitude * wiggles


@lru_cache(maxsize=4)
def _displacement_weights(r_drag: float) -> Array:
    """Return what turns P_nw at `_long_modes` into the two variances Σ² and δΣ², shape (2, nodes)."""
    q, weights = _long_modes()
    j2 = spherical_jn(2, q * r_drag)
    return weights / (2 * np.pi**2) * np.array([(1 - np.sinc(q * r_drag / np.pi) + 2 * j2) / 3, j2])


@per_profile
def _variances(profile: Profile) -> list[float]:
    """Return Σ² and δΣ² of a profile (Ivanov & Sibiryakov 2018)."""
    smooth, _ = _split(profile)
    ln_q = np.log(_long_modes()[0]).clip(min=GRID.ln_k[0])
    return list(_displacement_weights(profile.r_drag) @ np.exp(interpolate(GRID.ln_k, np.log(smooth), ln_q)))


def damping_coefficients(amplitude: float, profile: Profile, f: float) -> Array:
    """Return the coefficients of μ⁰, μ² and μ⁴ in Σ²(μ), in (Mpc/h)², for the growth rate `f`."""
    isotropic, along = _variances(profile)
    return amplitude * np.array([isotropic, f * (2 + f) * isotropic - f**2 * along, f**2 * along])


@per_profile
def _shapes(profile: Profile) -> Array:
    """Return the smooth shapes of a profile and their wiggles, shape (2, len(CLUSTERING), GRID.size)."""
    parts = _split(profile)
    return np.array(list(map(clustering_shapes, parts, loop_integrals(*parts))))


@cache
def _mu_powers() -> Array:
    """Return the powers of μ² at each node in μ, shape (nodes, MU_POWERS)."""
    return half_gauss(_MU_NODES)[0][:, None] ** (2 * np.arange(MU_POWERS))


def resum(linear: LinearSpectrum, weights: Array, nodes: Nodes, displacement: Array) -> Array:
    """Return each term's resummed multipoles ℓ = 0 to 10, shape (terms, 6, len(nodes.k))."""
    amplitude, profile = split_amplitude(linear)
    smooth, wiggles = growth_of_shapes(amplitude)[:, None] * nodes.from_log_grid(_shapes(profile))
    powers = _mu_powers()
    project = projector(_MULTIPOLES, _MU_NODES)
    exponent = np.outer(powers[:, :3] @ damping_coefficients(amplitude, profile, linear.f), displacement * nodes.k**2)

    wiggly = powers @ (weights @ wiggles)
    wiggly += (weights[..., TREE] @ powers.T)[..., None] * (exponent * wiggles[TREE])
    wiggly *= np.exp(-exponent)
    return project @ wiggly + project @ powers @ (weights @ smooth)
