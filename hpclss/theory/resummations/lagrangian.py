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
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import even_legendre, half_gauss, multipoles_of_powers, projector
from hpclss.theory.loops import GRID, loop_integrals, on_log_grid
from hpclss.theory.shapes import MU_POWERS, TREE, Nodes, clustering_shapes

LAMBDA_IR = 0.2  # h/Mpc: displacements from longer modes are resummed
_Q_MIN, _Q_MAX = 1.0, 300.0  # Mpc/h; the smooth tail of ξ beyond adds nothing where the weights differ from 1
_MU_NODES = 8
_SIGNS = np.array([1.0, -1.0, 1.0, -1.0])  # iⁿ for n = 0, 2, 4, 6
_USED = slice(*np.searchsorted(GRID.k, [1e-4, 200.0]))


@cache
def _separations(count: int) -> tuple[Array, Array, Array]:
    """Return `count` separations q, their weights in ∫ d³q, and the Bessel transforms of orders 0, 2 and 4.

    The transforms go from `GRID` to _Q_MIN and then to each q, and have shape (3, k, 1 + count).
    """
    nodes, weights = leggauss(count)
    half_length = (_Q_MAX - _Q_MIN) / 2
    q = _Q_MIN + half_length * (nodes + 1)
    window = fade_out(GRID.ln_k, np.log(20.0), 0.5) * fade_out(-GRID.ln_k, -np.log(4e-4), 0.4)
    transforms = [(GRID.bessel_matrix(ell, np.append(_Q_MIN, q)) * window)[:, _USED].T for ell in (0, 2, 4)]
    return q, 4 * np.pi * q**2 * half_length * weights * fade_out(q, 230.0, 30.0), np.array(transforms)


@cache
def _plane_waves(nodes: Nodes) -> tuple[Array, Array]:
    """Return the transforms of `_separations`, and (−i)ⁿ jₙ(kq) d³q for even n up to 6, shape (k, 4, q)."""
    q, volume, transforms = _separations(8 * ceil(_Q_MAX * (nodes.k[-1] + 0.6) / 32 + 1))
    bessels = spherical_jn(2 * np.arange(4)[:, None], nodes.k[:, None, None] * q)
    return transforms, bessels * _SIGNS[:, None] * volume


@cache
def _angular_means() -> Array:
    """Return (2n+1) ⟨Lₙ(k̂·q̂) (k̂·q̂ + f μ μ_q)² L_ℓ(μ_q)⟩ over q̂, with axes (μ node, ℓ/2, n/2, power of f)."""
    mu = half_gauss(_MU_NODES)[0][:, None, None]
    along, weights = leggauss(8)
    azimuth = np.pi * (np.arange(8) + 0.5) / 8
    mu_q = mu * along + np.sqrt((1 - mu**2) * (1 - along**2)) * np.cos(azimuth)[:, None]
    square = np.array(np.broadcast_arrays(along**2, 2 * along * mu * mu_q, (mu * mu_q) ** 2))
    waves = (4 * np.arange(4) + 1)[:, None] * even_legendre(along, 4) * weights / (2 * len(azimuth))
    return np.einsum("nc,pmac,lmac->mlnp", waves, square, even_legendre(mu_q, 3))


@cache
def _mu_tables() -> tuple[Array, Array, Array]:
    """Return the nodes in μ, L0, L2 and L4 at them, and the projection from them to those multipoles."""
    mu = half_gauss(_MU_NODES)[0]
    return mu, even_legendre(mu, 3), projector(3, _MU_NODES)


@kernel
def _decay(a: float) -> float:
    """Return e⁻ᵃ to 1e-9, in arithmetic that vectorises, which the library's exp does not."""
    x = min(a, 64.0) / 256
    value = 1 - x * (1 - x / 2 * (1 - x / 3 * (1 - x / 4 * (1 - x / 5))))
    for _ in range(8):
        value *= value
    return value


@kernel
def _correction_kernel(
    k: Array, waves: Array, x: Array, y: Array, f: float, angular: Array, mu: Array, legendre: Array, project: Array
) -> Array:
    """Return the map from ξ_ℓ'(q) to ΔP_ℓ(k), with axes (ℓ, k, linear or loop, ℓ', q)."""
    result = np.zeros((3, len(k), 2, 3, len(x)))
    a = np.empty(len(x))
    damping = np.empty(len(x))
    weighted = np.empty((2, len(x)))
    for i in range(len(k)):
        half_k2 = k[i] ** 2 / 2
        for m in range(len(mu)):
            stretch = half_k2 * (1 + f * (2 + f) * mu[m] ** 2)
            for q in range(len(x)):
                a[q] = stretch * x[q]
                damping[q] = _decay(a[q])
            for source in range(3):
                n = max(source - 1, 0)  # only Bessel orders within 2 of ℓ' contribute
                low, middle, high = angular[m, source, n], angular[m, source, n + 1], angular[m, source, n + 2]
                direct = legendre[source, m]
                for q in range(len(x)):
                    plain = direct * waves[i, source, q]
                    with_y = (
                        half_k2
                        * y[q]
                        * (low * waves[i, n, q] + middle * waves[i, n + 1, q] + high * waves[i, n + 2, q])
                    )
                    damped = damping[q] * (plain - with_y)
                    weighted[0, q] = (damping[q] - 1) * plain + a[q] * damped
                    weighted[1, q] = damped - plain
                for target in range(3):
                    weight = project[target, m]
                    for order in range(2):
                        for q in range(len(x)):
                            result[target, i, order, source, q] += weight * weighted[order, q]
    return result


def resum(linear: LinearSpectrum, weights: Array, nodes: Nodes, displacement: Array) -> Array:
    """Return each term's resummed multipoles ℓ = 0, 2, 4, shape (terms, 3, len(nodes.k)). Higher ones are dropped."""
    power = on_log_grid(linear.k, linear.p)
    shapes = clustering_shapes(power, loop_integrals(power))
    weights = multipoles_of_powers(MU_POWERS)[:3] @ weights
    transforms, waves = _plane_waves(nodes)

    long_modes = power * np.exp(-((GRID.k / LAMBDA_IR) ** 2)) / GRID.k**2
    j0, j2 = long_modes[_USED] @ transforms[:2]
    x = 2 / 3 * (j0[0] - j0[1:] - j2[1:])
    y = 2 * j2[1:]
    angular = _angular_means() @ linear.f ** np.arange(3)
    k = nodes.k * np.sqrt(displacement)  # X and Y enter only times k²
    correction = _correction_kernel(k, waves, x, y, float(linear.f), angular, *_mu_tables())

    shape_xi = (shapes[:, _USED] @ transforms)[..., 1:] * _SIGNS[:3, None, None]  # (ℓ', shape, q)
    linear_xi = weights[..., TREE, None] * shape_xi[:, TREE]
    loop_xi = (weights[..., 1:].swapaxes(0, 1) @ shape_xi[:, 1:]).swapaxes(0, 1)
    xi = np.concatenate([linear_xi, loop_xi], axis=1).reshape(len(weights), -1)
    change = xi @ correction.reshape(3 * len(nodes.k), -1).T
    return weights @ nodes.from_log_grid(shapes) + change.reshape(len(weights), 3, -1)
