"""The functions of k from which every term is built, and the symbols with which a basis names them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import wrightomega

from hpclss.core import Array
from hpclss.numerics.interpolation import interpolation_matrix
from hpclss.numerics.polynomial import variables
from hpclss.theory.loops import GRID, INTEGRALS, loop_integrals
from hpclss.theory.profile import Profile, per_profile

CLUSTERING = ("P", "k2P", "k4P", *INTEGRALS)  # these are resummed
STOCHASTIC = ("k0", "k2", "shot")  # these are not; "shot" is a constant that is not even distorted
SHAPES = CLUSTERING + STOCHASTIC
TREE = 0
IS_LOOP = np.isin(CLUSTERING, INTEGRALS)
MU_POWERS = 5  # μ⁰ to μ⁸
_TREE_FACTORS = GRID.k ** np.array([[0], [2], [4]])

P, k2P, k4P, k0, k2, shot, f, mu2 = variables("P k2P k4P k0 k2 shot f mu2")

# Terms are tabulated on one fixed sequence of wavenumbers: steps in ln k for the turnover, in k for the wiggles.
_LN_STEP, _STEP = 0.25, 0.008
_WAVENUMBERS = _STEP / _LN_STEP * wrightomega(_LN_STEP * np.arange(-21, 680))


def clustering_shapes(power: Array, integrals: Array) -> Array:
    """Return the functions named in `CLUSTERING` on `GRID`, from a linear spectrum and its loop integrals."""
    return np.concatenate([power * _TREE_FACTORS, integrals])


@per_profile
def shapes_of(profile: Profile) -> Array:
    """Return the `clustering_shapes` of a profile. The result is shared, and must not be changed."""
    power = profile.on_log_grid(profile.p)
    return clustering_shapes(power, loop_integrals(power)[0])


def growth_of_shapes(amplitude: float) -> Array:
    """Return the factor by which each of `CLUSTERING` grows when the linear spectrum is multiplied by `amplitude`."""
    return np.where(IS_LOOP, amplitude**2, amplitude)


@dataclass(frozen=True)
class Nodes:
    """The wavenumbers at which terms are tabulated: numbers `first` to `last` − 1 of one fixed sequence."""

    first: int
    last: int

    @property
    def k(self) -> Array:
        """The wavenumbers, h/Mpc."""
        return _WAVENUMBERS[self.first : self.last]

    def from_log_grid(self, values: Array) -> Array:
        """Interpolate the last axis of `values` from `GRID` to these wavenumbers."""
        columns, matrix = _from_log_grid(self)
        return values[..., columns] @ matrix


@cache
def _from_log_grid(nodes: Nodes) -> tuple[slice, Array]:
    """Return the columns of `GRID` that `nodes` depend on, and the matrix that interpolates from them."""
    matrix = interpolation_matrix(GRID.ln_k, np.log(nodes.k), width=10)
    used = np.flatnonzero(matrix.any(axis=0))
    columns = slice(used[0], used[-1] + 1)
    return columns, np.ascontiguousarray(matrix[:, columns].T)


def nodes_spanning(k_min: float, k_max: float) -> Nodes:
    """Return enough nodes to interpolate between `k_min` and `k_max`, in h/Mpc.

    The ends are rounded out to multiples of four, so that nearby ranges share their tables.
    """
    first, last = _WAVENUMBERS.searchsorted((k_min, k_max))
    return Nodes(max(0, (int(first) - 3) // 4 * 4), min(len(_WAVENUMBERS), (int(last) + 6) // 4 * 4))
