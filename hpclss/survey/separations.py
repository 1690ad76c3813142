"""The Hankel transforms between a spectrum and sums over pairs, on one grid of separations."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hpclss.core import Array
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.interpolation import interpolation_matrix, lagrange_stencil
from hpclss.numerics.jit import kernel
from hpclss.survey.harmonics import spherical_bessels, stored_sign

_FINEST_SHARE = 0.08  # of the step, at zero separation
_FINE_NODES = 30  # over which the step grows to its full size


@dataclass(frozen=True, eq=False)
class Separations:
    """Nodes `s` and their `widths`, Mpc/h, for integrals over the separation."""

    s: Array
    widths: Array

    def share(self, separations: Array, sums: Array) -> Array:
        """Move `sums` at `separations`, on the last axis, to the nodes, keeping any smooth function's sum."""
        columns, weights = _stencils(self.s, separations)
        starts = weights.shape[1] * np.arange(len(separations) + 1)
        matrix = csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(separations), len(self.s)))
        return (sums.reshape(-1, len(separations)) @ matrix).reshape(*sums.shape[:-1], len(self.s))


def separations_to(largest: float, k_end: float) -> Separations:
    """A grid out to `largest`, Mpc/h, that resolves wavenumbers up to `k_end`, h/Mpc, and is finer near zero."""
    step = 1.2 / k_end
    index = np.arange(int(largest / step) + _FINE_NODES + 4) + 0.5
    bend = np.tanh(index / _FINE_NODES)
    s = step * (index - (1 - _FINEST_SHARE) * _FINE_NODES * bend)
    return Separations(s, step * (1 - (1 - _FINEST_SHARE) * (1 - bend**2)))


def to_bins(s: Array, k: Array, shares: Array, highest: int) -> Array:
    """(2ℓ + 1) (−i)^ℓ j_ℓ(ks), averaged with `shares` over the `k` of each bin, both of shape (bins, nodes).

    Returns:
        Shape (`highest` + 1, bins, len(s)). For odd ℓ it is the imaginary part.
    """
    factors = np.array([(2 * ell + 1) * stored_sign(ell) for ell in range(highest + 1)])
    rows = [weights @ spherical_bessels(highest, np.outer(nodes, s)) for nodes, weights in zip(k, shares, strict=True)]
    return factors[:, None, None] * np.stack(rows, axis=1)


def to_correlation(s: Array, theory_k: Array, k_end: float) -> Array:
    """From P_ℓ at `theory_k` to ξ_ℓ(s), for ℓ = 0, 2 and 4, shape (3, len(s), len(theory_k)).

    The spectrum is interpolated between its nodes, and faded out over the last 0.2 h/Mpc before `k_end`.
    """
    step = min(1.5 / s[-1], 0.001)
    k = np.arange(step / 2, k_end, step)
    measure = k**2 * step / (2 * np.pi**2) * fade_out(k, k_end - 0.1, 0.035)
    from_nodes = measure[:, None] * interpolation_matrix(theory_k, k, width=6)
    parts = [spherical_bessels(4, np.outer(part, k))[::2] @ from_nodes for part in np.array_split(s, 1 + len(s) // 32)]
    return np.concatenate(parts, axis=1) * np.array([1, -1, 1])[:, None, None]


@kernel
def _stencils(nodes: Array, points: Array) -> tuple[Array, Array]:
    columns = np.empty((len(points), 6), np.int64)
    weights = np.empty((len(points), 6))
    for i in range(len(points)):
        first = lagrange_stencil(nodes, points[i], weights[i])
        for j in range(6):
            columns[i, j] = first + j
    return columns, weights
