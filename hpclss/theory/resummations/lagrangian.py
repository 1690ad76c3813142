"""Lagrangian resummation of the whole correlation function (Senatore & Zaldarriaga 2015; D'Amico et al. 2021).

With a = k²X(q) [1 + f(2+f)μ²] / 2 and y = k²Y(q) (k̂·q̂ + f μ μ_q)² / 2, the linear correlation function is weighted
by e⁻ᵃ(1 + a − ay) and the one-loop one by e⁻ᵃ(1 − y). The exponential is kept whole, not expanded in k.
"""

from functools import cache
from math import ceil

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import spherical_jn

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.exponential import decay
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.interpolation import interpolation_matrix
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import even_legendre, half_gauss, multipoles_of_powers, projector
from hpclss.theory.loops import GRID
from hpclss.theory.profile import Profile, per_profile, split_amplitude
from hpclss.theory.shapes import MU_POWERS, TREE, Nodes, growth_of_shapes, shapes_of

LAMBDA_IR = 0.2  # h/Mpc: displacements from longer modes are resummed
_Q_MIN, _Q_MAX = 1.0, 300.0  # Mpc/h; the smooth tail of ξ beyond adds nothing where the weights differ from 1
_MU_NODES = 8
_SIGNS = np.array([1.0, -1.0, 1.0, -1.0])  # iⁿ for n = 0, 2, 4, 6

# The transforms to ξ take every sixth wavenumber of the grid below the turnover, and then every one up to the last.
_TURNOVER, _LAST = np.searchsorted(GRID.k, [0.008, 200.0])
_SAMPLED = np.r_[_TURNOVER % 6 : _TURNOVER : 6, _TURNOVER:_LAST]
_LONG_MODES = (np.exp(-((GRID.k / LAMBDA_IR) ** 2)) / GRID.k**2)[_SAMPLED]


@cache
def _separations(count: int) -> tuple[Array, Array, Array]:
    """Return `count` separations q, their weights in ∫ d³q, and the Bessel transforms of orders 0, 2 and 4.

    The transforms go from the `_SAMPLED` wavenumbers to _Q_MIN and then to each q, and have shape (3, 1 + count, k).
    """
    nodes, weights = leggauss(count)
    half_length = (_Q_MAX - _Q_MIN) / 2
    q = _Q_MIN + half_length * (nodes + 1)
    window = fade_out(GRID.ln_k, np.log(20.0), 0.5) * fade_out(-GRID.ln_k, -np.log(4e-4), 0.4)
    to_grid = interpolation_matrix(GRID.ln_k[_SAMPLED], GRID.ln_k[:_LAST], width=8) * window[:_LAST, None]
    transforms = [GRID.bessel_matrix(ell, np.append(_Q_MIN, q))[:, :_LAST] @ to_grid for ell in (0, 2, 4)]
    return q, 4 * np.pi * q**2 * half_length * weights * fade_out(q, 230.0, 30.0), np.array(transforms)


@cache
def _plane_waves(nodes: Nodes) -> Array:
    """Return (−i)ⁿ jₙ(kq) d³q for even n up to 6, at enough separations to resolve them; shape (k, 4, q)."""
    q, volume, _ = _separations(8 * ceil(_Q_MAX * (nodes.k[-1] + 0.6) / 32 + 1))
    bessels = spherical_jn(2 * np.arange(4)[:, None], nodes.k[:, None, None] * q)
    return np.ascontiguousarray(bessels * _SIGNS[:, None] * volume)


@per_profile
def _in_separations(profile: Profile, count: int) -> tuple[Array, Array]:
    """Return a profile's X and Y at `count` separations, shape (2, q), and its shapes' ξ_ℓ, shape (3, shapes, q)."""
    shapes = shapes_of(profile).take(_SAMPLED, axis=1)
    transforms = _separations(count)[2]
    functions = np.concatenate([shapes, [shapes[TREE] * _LONG_MODES]])
    transformed = (transforms.reshape(3 * (1 + count), -1) @ functions.T).reshape(3, 1 + count, -1)
    j0, j2, _ = transformed[..., -1]
    displacements = np.array([2 / 3 * (j0[0] - j0[1:] - j2[1:]), 2 * j2[1:]])
    return displacements, np.ascontiguousarray(transformed[:, 1:, :-1].swapaxes(1, 2)) * _SIGNS[:3, None, None]


@cache
def _angular_means() -> Array:
    """Return (2n+1) ⟨Lₙ(k̂·q̂) (k̂·q̂ + f μ μ_q)² L_ℓ(μ_q)⟩ over q̂, with axes (ℓ/2, n/2, μ node, power of f)."""
    mu = half_gauss(_MU_NODES)[0][:, None, None]
    along, weights = leggauss(8)
    azimuth = np.pi * (np.arange(8) + 0.5) / 8
    mu_q = mu * along + np.sqrt((1 - mu**2) * (1 - along**2)) * np.cos(azimuth)[:, None]
    square = np.array(np.broadcast_arrays(along**2, 2 * along * mu * mu_q, (mu * mu_q) ** 2))
    waves = (4 * np.arange(4) + 1)[:, None] * even_legendre(along, 4) * weights / (2 * len(azimuth))
    return np.einsum("nc,pmac,lmac->lnmp", waves, square, even_legendre(mu_q, 3))


@cache
def _mu_tables() -> tuple[Array, Array, Array]:
    """Return the nodes in μ, L0, L2 and L4 at them, and the projection from them to those multipoles."""
    mu = half_gauss(_MU_NODES)[0]
    return mu, even_legendre(mu, 3), projector(3, _MU_NODES)


@kernel
def _resummed_waves(
    half_k2: Array,
    waves: Array,
    displacements: Array,
    tree_xi: Array,
    stretch: Array,
    angular: Array,
    legendre: Array,
    project: Array,
    scratch: Array,
    loop_map: Array,
    tree_change: Array,
) -> None:
    """Fill in what resummation adds to the spectrum, from each multipole ℓ' of ξ.

    `loop_map` takes any one-loop ξ to the change in the multipoles ℓ, and has axes (ℓ, k, ℓ', q). `tree_change` is the
    change that `tree_xi` brings, with axes (ℓ', μ node, k). `scratch` has shape (2, μ nodes, q).
    """
    separations = waves.shape[2]
    for i in range(len(half_k2)):
        for m in range(_MU_NODES):
            rate = half_k2[i] * stretch[m]
            for q in range(separations):
                scratch[0, m, q] = decay(rate * displacements[0, q])
        for source in range(3):
            n = source // 2  # only Bessel orders within 2 of ℓ' contribute
            for m in range(_MU_NODES):
                rate = half_k2[i] * stretch[m]
                direct = legendre[source, m]
                low = half_k2[i] * angular[source, n, m]
                middle = half_k2[i] * angular[source, n + 1, m]
                high = half_k2[i] * angular[source, n + 2, m]
                tree = 0.0
                for q in range(separations):
                    damping = scratch[0, m, q]
                    plain = direct * waves[i, source, q]
                    with_y = low * waves[i, n, q] + middle * waves[i, n + 1, q] + high * waves[i, n + 2, q]
                    damped = damping * (plain - displacements[1, q] * with_y)
                    tree += (damping * plain - plain + rate * displacements[0, q] * damped) * tree_xi[source, q]
                    scratch[1, m, q] = damped - plain
                tree_change[source, m, i] = tree
            for target in range(3):
                for q in range(separations):
                    total = 0.0
                    for m in range(_MU_NODES):
                        total += project[target, m] * scratch[1, m, q]
                    loop_map[target, i, source, q] = total


def resum(linear: LinearSpectrum, weights: Array, nodes: Nodes, displacement: Array) -> Array:
    """Return each term's resummed multipoles ℓ = 0, 2, 4, shape (terms, 3, len(nodes.k)). Higher ones are dropped."""
    amplitude, profile = split_amplitude(linear)
    waves = _plane_waves(nodes)
    wavenumbers, _, separations = waves.shape
    displacements, shape_xi = _in_separations(profile, separations)

    mu, legendre, project = _mu_tables()
    half_k2 = amplitude / 2 * displacement * nodes.k**2  # X and Y enter only times k²
    stretch = 1 + linear.f * (2 + linear.f) * mu**2
    angular = _angular_means() @ np.array([1, linear.f, linear.f**2])
    scratch = np.empty((2, _MU_NODES, separations))
    loop_map = np.empty((3, wavenumbers, 3, separations))
    tree_change = np.empty((3, _MU_NODES, wavenumbers))
    tree_xi = shape_xi[:, TREE].copy()
    _resummed_waves(
        half_k2, waves, displacements, tree_xi, stretch, angular, legendre, project, scratch, loop_map, tree_change
    )

    weights = multipoles_of_powers(MU_POWERS)[:3] @ weights * growth_of_shapes(amplitude)  # (terms, ℓ', shapes)
    loop_xi = (weights[..., 1:].swapaxes(0, 1) @ shape_xi[:, 1:]).swapaxes(0, 1).reshape(len(weights), -1)
    change = loop_xi @ loop_map.reshape(3 * wavenumbers, -1).T
    change += weights[..., TREE] @ (project @ tree_change).reshape(3, -1)
    return weights @ nodes.from_log_grid(shapes_of(profile)) + change.reshape(len(weights), 3, -1)
