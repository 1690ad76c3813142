"""The functions of k from which every term is built, and the symbols with which a basis names them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import wrightomega

from hpclss.core import Array
from hpclss.numerics.interpolation import interpolation_matrix
from hpclss.numerics.polynomial import variables
from hpclss.theory.loops import GRID, INTEGRALS

CLUSTERING = ("P", "k2P", "k4P", *INTEGRALS)  # these are resummed
STOCHASTIC = ("k0", "k2", "shot")  # these are not; "shot" is a constant that is not even distorted
SHAPES = CLUSTERING + STOCHASTIC
TREE = 0
IS_LOOP = np.isin(CLUSTERING, INTEGRALS)
MU_POWERS = 5  # μ⁰ to μ⁸

P, k2P, k4P, k0, k2, shot, f, mu2 = variables("P k2P k4P k0 k2 shot f mu2")

# Terms are tabulated on one fixed ladder of wavenumbers: steps in ln k for the turnover, in k for the wiggles.
_LN_STEP, _STEP = 0.25, 0.008
_LADDER = _STEP / _LN_STEP * wrightomega(_LN_STEP * np.arange(-21, 680))


def clustering_shapes(power: Array, integrals: Array) -> Array:
    """`CLUSTERING` on `GRID`, from a linear spectrum and its loop integrals."""
    return np.concatenate([[power, GRID.k**2 * power, GRID.k**4 * power], integrals])


@dataclass(frozen=True)
class Nodes:
    """The rungs `first` to `last` − 1 of the ladder."""

    first: int
    last: int

    @property
    def k(self) -> Array:
        return _LADDER[self.first : self.last]

    def from_log_grid(self, values: Array) -> Array:
        """Interpolate the last axis from `GRID`."""
        columns, matrix = _from_log_grid(self)
        return values[..., columns] @ matrix


@cache
def _from_log_grid(nodes: Nodes) -> tuple[slice, Array]:
    matrix = interpolation_matrix(GRID.ln_k, np.log(nodes.k), width=10)
    used = np.flatnonzero(matrix.any(axis=0))
    columns = slice(used[0], used[-1] + 1)
    return columns, np.ascontiguousarray(matrix[:, columns].T)


def nodes_spanning(k_min: float, k_max: float) -> Nodes:
    """Enough rungs to interpolate in the range, rounded out to fours so that nearby ranges share their tables."""
    first, last = np.searchsorted(_LADDER, [k_min, k_max])
    return Nodes(max(0, (int(first) - 3) // 4 * 4), min(len(_LADDER), (int(last) + 6) // 4 * 4))
