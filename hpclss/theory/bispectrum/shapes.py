"""The bias-free functions of a triangle from which the tree-level bispectrum is built.

With the loop engine's biases, one pair of sides gives 2 Z2(1, 2) Z1(1) Z1(2) P(1) P(2) (Scoccimarro, Couchman & Frieman
1999). Z2 has four parts, which multiply b1, b2, b4 and 1. The product of the Z1, each less c1 μ² (k/k_NL)², has five to
first order in c1, which multiply b1², b1, 1, c1 b1 and c1. The shapes are their twenty products, summed over the three
pairs; then the sums over the sides of P, f μ² P and f² μ⁴ P; and last a constant.
"""

from math import ceil

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError
from hpclss.numerics.interpolation import interpolate
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import projector
from hpclss.numerics.triangles import Triangles
from hpclss.theory.loops import GRID, on_log_grid
from hpclss.theory.resummations.wiggle import damping_scale, split_wiggles

SHAPES = 24
K_NONLINEAR = 0.3  # h/Mpc, the scale in c1's term (Ivanov et al. 2022)
_ROOT_STEP = 4e-4  # of the tables in √k, which then resolve both the turnover and the wiggles to 1e-4

_Side = tuple[float, float, float, float, float, float]  # k², 1/k², kμ, f μ², μ² (k/k_NL)² and P(k, μ)


def observed_shapes(
    linear: LinearSpectrum, resummed: bool, triangles: Triangles, along: Array, q_par: float, q_perp: float
) -> Array:
    """Return the multipoles ℓ = 0, 2, 4 of each shape, distorted and binned; shape (SHAPES, 3, len(triangles)).

    Args:
        linear: The linear spectrum at the tracer's redshift.
        resummed: Whether P(k, μ) is P_nw + exp(−k²Σ²(μ)) P_w, or the linear spectrum itself.
        triangles: The observed triangles.
        along: Their `line_of_sight_parts`.
        q_par, q_perp: The Alcock-Paczynski factors.
    """
    k_max = triangles.sides.max() / min(q_par, q_perp)
    k = (_ROOT_STEP * np.arange(ceil(np.sqrt(k_max) / _ROOT_STEP) + 2)) ** 2
    ln_k = np.log(k.clip(min=GRID.k[0]))
    if resummed:
        if linear.r_drag is None:
            raise InputError("the bispectrum's resummation needs the linear spectrum's r_drag; or set resummation=None")
        smooth, wiggles = split_wiggles(linear)
        at_minus, at_zero, at_plus = damping_scale(smooth, linear, np.array([-1.0, 0.0, 1.0])).tolist()
        damping = at_zero, (at_plus - at_minus) / 2, (at_plus + at_minus) / 2 - at_zero  # Σ² in powers of μ²
    else:
        smooth, wiggles = on_log_grid(linear.k, linear.p), np.zeros(GRID.size)
        damping = 0.0, 0.0, 0.0
    table = np.column_stack([interpolate(GRID.ln_k, part, ln_k) for part in (smooth, wiggles)])

    f = float(linear.f)
    distortion = 1 / float(q_par), 1 / float(q_perp)
    sums = _sum_shapes(triangles.sides, triangles.weights, triangles.starts, along, distortion, f, table, damping)
    _, mu_nodes, azimuths, _ = along.shape
    return (projector(3, mu_nodes) @ sums).T / (azimuths * (q_par * q_perp**2) ** 2)


@kernel
def _true_side(
    k: float, along: float, distortion: tuple[float, float], f: float, table: Array, damping: tuple[float, float, float]
) -> _Side:
    """Map an observed side, whose line-of-sight part is `along`, to the true one, and look up its power."""
    true_along = along * distortion[0]
    k2 = true_along**2 + (k**2 - along**2) * distortion[1] ** 2
    inverse = 1 / k2
    mu2 = true_along**2 * inverse
    place = np.sqrt(np.sqrt(k2)) / _ROOT_STEP
    row = np.uint32(place)
    above = place - row
    smooth = table[row, 0] + above * (table[row + 1, 0] - table[row, 0])
    wiggles = table[row, 1] + above * (table[row + 1, 1] - table[row, 1])
    power = smooth + wiggles * np.exp(-k2 * (damping[0] + mu2 * (damping[1] + mu2 * damping[2])))
    return k2, inverse, true_along, f * mu2, (true_along / K_NONLINEAR) ** 2, power


@kernel
def _add_pair(first: _Side, second: _Side, third: _Side, f: float, weight: float, sums: Array) -> None:
    """Add the shapes of the pair `first` and `second`, and the stochastic ones of `third`, to `sums`."""
    square1, inverse1, along1, kaiser1, fingers1, power1 = first
    square2, inverse2, along2, kaiser2, fingers2, power2 = second
    square3, _, along3, kaiser3, _, power3 = third
    dot = (square3 - square1 - square2) / 2
    cosine2 = dot**2 * inverse1 * inverse2
    shift = dot * (inverse1 + inverse2) / 2
    flow1 = -f * along3 / 2 * along1 * inverse1
    flow2 = -f * along3 / 2 * along2 * inverse2
    velocity = kaiser3 * (shift + (3 + 4 * cosine2) / 7) + flow1 * kaiser2 + flow2 * kaiser1
    second_order = (shift + flow1 + flow2, (5 + 2 * cosine2) / 7, 1.0, velocity)
    first_order = (
        1.0,
        kaiser1 + kaiser2,
        kaiser1 * kaiser2,
        -fingers1 - fingers2,
        -fingers1 * kaiser2 - fingers2 * kaiser1,
    )
    powers = 2 * weight * power1 * power2
    for j in range(5):
        for i in range(4):
            sums[4 * j + i] += powers * first_order[j] * second_order[i]
    sums[20] += weight * power3
    sums[21] += weight * power3 * kaiser3
    sums[22] += weight * power3 * kaiser3**2
    sums[23] += weight / 3


@kernel
def _sum_shapes(
    sides: Array,
    weights: Array,
    starts: Array,
    along: Array,
    distortion: tuple[float, float],
    f: float,
    table: Array,
    damping: tuple[float, float, float],
) -> Array:
    """Sum the shapes over each output's triangles and azimuths; shape (outputs, nodes of μ₁, SHAPES)."""
    _, mu_nodes, azimuths, _ = along.shape
    result = np.zeros((len(starts) - 1, mu_nodes, SHAPES))
    for output in range(len(starts) - 1):
        for m in range(mu_nodes):
            sums = result[output, m]
            for row in range(starts[output], starts[output + 1]):
                first = _true_side(sides[row, 0], along[row, m, 0, 0], distortion, f, table, damping)
                for a in range(azimuths):
                    second = _true_side(sides[row, 1], along[row, m, a, 1], distortion, f, table, damping)
                    third = _true_side(sides[row, 2], along[row, m, a, 2], distortion, f, table, damping)
                    _add_pair(first, second, third, f, weights[row], sums)
                    _add_pair(second, third, first, f, weights[row], sums)
                    _add_pair(third, first, second, f, weights[row], sums)
    return result
