"""The bias-free functions of a triangle from which the tree-level bispectrum is built.

With the loop engine's biases, one pair of sides gives 2 Z2(1, 2) Z1(1) Z1(2) P(1) P(2) (Scoccimarro, Couchman & Frieman
1999). Z2 has four parts, which multiply b1, b2, b4 and 1. The product of the Z1, each less c1 μ² (k/k_NL)², has five to
first order in c1, which multiply b1², b1, 1, c1 b1 and c1. The shapes are their twenty products, summed over the three
pairs; then the sums over the sides of P, f μ² P and f² μ⁴ P; and last a constant.
"""

from functools import lru_cache
from itertools import product
from math import ceil

import numpy as np

from hpclss.core import Array, LinearSpectrum
from hpclss.errors import InputError
from hpclss.numerics.exponential import decay
from hpclss.numerics.interpolation import interpolate
from hpclss.numerics.jit import kernel
from hpclss.numerics.legendre import projector
from hpclss.numerics.triangles import Triangles, line_of_sight_parts
from hpclss.theory.loops import GRID, on_log_grid
from hpclss.theory.profile import split_amplitude
from hpclss.theory.resummations.wiggle import damping_coefficients, split_wiggles

SHAPES = 24
K_NONLINEAR = 0.3  # h/Mpc, the scale in c1's term (Ivanov et al. 2022)
_ROOT_STEP = 4e-4  # of the tables in √k, which then resolve both the turnover and the wiggles to 1e-4
_BLOCK = 200  # oriented triangles at a time, whose working arrays fit in the first-level cache
_COLUMNS = 3 * _BLOCK

# The working arrays are flat, with rows at constant offsets, since only then can the compiler vectorise over them.
_SQUARE, _INVERSE, _ALONG, _POWER, _PLACE = range(0, 5 * _BLOCK, _BLOCK)  # k², 1/k², kμ, P(k, μ), the table's row
# Each shape but the constant is the product of two rows of `_pair_factors`. Row 7 holds ones.
_FACTORS = np.array([*product(range(5), range(5, 9)), *product(range(9, 12), [7])]) * _COLUMNS


@lru_cache(maxsize=4)
def _orientations(sides: bytes, angles: int) -> tuple[Array, Array]:
    """Return k² and kμ of each side in each orientation, which runs over the triangles and then their azimuths.

    The shapes are (3, orientations) and (nodes of μ₁, 3, orientations).
    """
    lengths = np.frombuffer(sides).reshape(-1, 3)
    along = line_of_sight_parts(lengths, angles, angles).transpose(1, 3, 0, 2).reshape(angles, 3, -1)
    return np.ascontiguousarray(np.repeat(lengths.T**2, angles, axis=1)), np.ascontiguousarray(along)


def observed_shapes(
    linear: LinearSpectrum, resummed: bool, triangles: Triangles, angles: int, q_par: float, q_perp: float
) -> Array:
    """Return the multipoles ℓ = 0, 2, 4 of each shape, distorted and binned; shape (SHAPES, 3, len(triangles)).

    Args:
        linear: The linear spectrum at the tracer's redshift.
        resummed: Whether P(k, μ) is P_nw + exp(−k²Σ²(μ)) P_w, or the linear spectrum itself.
        triangles: The observed triangles.
        angles: The number of nodes in μ₁, and of azimuths.
        q_par, q_perp: The Alcock-Paczynski factors.
    """
    k_max = triangles.sides.max() / min(q_par, q_perp)
    k = (_ROOT_STEP * np.arange(ceil(np.sqrt(k_max) / _ROOT_STEP) + 2)) ** 2
    ln_k = np.log(k.clip(min=GRID.k[0]))
    if resummed:
        if linear.r_drag is None:
            raise InputError("the bispectrum's resummation needs the linear spectrum's r_drag; or set resummation=None")
        smooth, wiggles = split_wiggles(linear)
        damping = tuple(damping_coefficients(*split_amplitude(linear), linear.f).tolist())
    else:
        smooth, wiggles = on_log_grid(linear.k, linear.p), np.zeros(GRID.size)
        damping = 0.0, 0.0, 0.0
    table = np.array([interpolate(GRID.ln_k, part, ln_k) for part in (smooth, wiggles)])

    squares, along = _orientations(triangles.sides.tobytes(), angles)
    weights = np.repeat(triangles.weights / angles, angles)
    distortion = 1 / float(q_par), 1 / float(q_perp)
    sums = np.zeros((len(triangles), angles, SHAPES))
    sums[..., -1] = triangles.mean(np.ones(len(triangles.sides)))[:, None]
    scratch = np.empty((3, 5 * _BLOCK)), np.empty(12 * _COLUMNS)
    starts = angles * triangles.starts
    _sum_shapes(squares, along, weights, starts, distortion, float(linear.f), table, damping, *scratch, sums)
    return (projector(3, angles) @ sums).T / (q_par * q_perp**2) ** 2


@kernel
def _sum_shapes(
    squares: Array,
    along: Array,
    weights: Array,
    starts: Array,
    distortion: tuple[float, float],
    f: float,
    table: Array,
    damping: tuple[float, float, float],
    sides: Array,
    factors: Array,
    sums: Array,
) -> None:
    """Add each output's oriented triangles to `sums`, of shape (outputs, nodes of μ₁, SHAPES), but for the constant.

    `sides` and `factors` are working space for one block of them.
    """
    for output in range(len(sums)):
        for m in range(len(along)):
            for start in range(starts[output], starts[output + 1], _BLOCK):
                stop = min(start + _BLOCK, starts[output + 1])
                count = stop - start
                for i in range(3):
                    _true_side(squares[i, start:stop], along[m, i, start:stop], distortion, table, damping, sides[i])
                for i in range(3):
                    _pair_factors(sides[i - 2], sides[i - 1], sides[i], weights[start:stop], f, factors[i * count :])
                for shape in range(SHAPES - 1):
                    left, right = factors[_FACTORS[shape, 0] :], factors[_FACTORS[shape, 1] :]
                    total = 0.0
                    for column in range(3 * count):
                        total += left[column] * right[column]
                    sums[output, m, shape] += total


@kernel
def _true_side(
    squares: Array,
    along: Array,
    distortion: tuple[float, float],
    table: Array,
    damping: tuple[float, float, float],
    side: Array,
) -> None:
    """Map an observed side of each triangle, with these k² and kμ, to the true `side`, and look up its power."""
    for i in range(len(squares)):
        true_along = along[i] * distortion[0]
        k2 = true_along**2 + (squares[i] - along[i] ** 2) * distortion[1] ** 2
        inverse = 1 / k2
        mu2 = true_along**2 * inverse
        side[_SQUARE + i] = k2
        side[_INVERSE + i] = inverse
        side[_ALONG + i] = true_along
        side[_POWER + i] = decay(k2 * (damping[0] + mu2 * (damping[1] + mu2 * damping[2])))
        side[_PLACE + i] = np.sqrt(np.sqrt(k2)) / _ROOT_STEP
    for i in range(len(squares)):  # apart, since looking up does not vectorise
        row = np.uint32(side[_PLACE + i])
        below = table[0, row] + table[1, row] * side[_POWER + i]
        above = table[0, row + 1] + table[1, row + 1] * side[_POWER + i]
        side[_POWER + i] = below + (side[_PLACE + i] - row) * (above - below)


@kernel
def _pair_factors(first: Array, second: Array, third: Array, weights: Array, f: float, factors: Array) -> None:
    """Fill in the parts of 2 Z1 Z1 P P and of Z2 for the sides `first` and `second`, and the noise of `third`."""
    for i in range(len(weights)):
        inverse1, inverse2 = first[_INVERSE + i], second[_INVERSE + i]
        along1, along2, along3 = first[_ALONG + i], second[_ALONG + i], third[_ALONG + i]
        kaiser1 = f * along1**2 * inverse1
        kaiser2 = f * along2**2 * inverse2
        kaiser3 = f * along3**2 * third[_INVERSE + i]
        fingers1 = (along1 / K_NONLINEAR) ** 2
        fingers2 = (along2 / K_NONLINEAR) ** 2
        dot = (third[_SQUARE + i] - first[_SQUARE + i] - second[_SQUARE + i]) / 2
        cosine2 = dot**2 * inverse1 * inverse2
        shift = dot * (inverse1 + inverse2) / 2
        flow1 = -f * along3 / 2 * along1 * inverse1
        flow2 = -f * along3 / 2 * along2 * inverse2
        powers = 2 * weights[i] * first[_POWER + i] * second[_POWER + i]
        noise = weights[i] * third[_POWER + i]

        factors[i] = powers
        factors[_COLUMNS + i] = powers * (kaiser1 + kaiser2)
        factors[2 * _COLUMNS + i] = powers * kaiser1 * kaiser2
        factors[3 * _COLUMNS + i] = -powers * (fingers1 + fingers2)
        factors[4 * _COLUMNS + i] = -powers * (fingers1 * kaiser2 + fingers2 * kaiser1)

        factors[5 * _COLUMNS + i] = shift + flow1 + flow2
        factors[6 * _COLUMNS + i] = (5 + 2 * cosine2) / 7
        factors[7 * _COLUMNS + i] = 1.0
        factors[8 * _COLUMNS + i] = kaiser3 * (shift + (3 + 4 * cosine2) / 7) + flow1 * kaiser2 + flow2 * kaiser1

        factors[9 * _COLUMNS + i] = noise
        factors[10 * _COLUMNS + i] = noise * kaiser3
        factors[11 * _COLUMNS + i] = noise * kaiser3**2
