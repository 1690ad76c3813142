"""The full grid of Lai et al. (2024), section 3.4: nine points a parameter, and a third-order Taylor series."""

from itertools import product

import numpy as np
from numpy.polynomial import polynomial

from hpclss.core import Array
from hpclss.emulator.polynomial import Emulator, monomial_factors
from hpclss.emulator.training import TrainingSet

ORDER = 3
MOST_PARAMETERS = 6
_OFFSETS = np.arange(-4, 5)


def _stencils() -> Array:
    """Row n gives the nth Taylor coefficient at 0 from the values at `_OFFSETS`, in units of the outermost offset."""
    nodes = _OFFSETS / _OFFSETS[-1]
    others = [np.delete(nodes, i) for i in range(len(nodes))]
    lagrange = [polynomial.polyfromroots(rest) / np.prod(node - rest) for node, rest in zip(nodes, others, strict=True)]
    return np.array(lagrange).T


def taylor_set(centre: Array, steps: Array) -> TrainingSet:
    """Return 9ᴺ points around `centre`, `steps` apart."""
    indices = np.array(list(product(range(len(_OFFSETS)), repeat=len(centre))), int)
    factors, stencils = monomial_factors(len(centre), ORDER), _stencils()
    orders = (factors[:, :, None] == 1 + np.arange(len(centre))).sum(axis=1)
    weights = np.array([stencils[order, indices].prod(axis=1) for order in orders])
    scaling = np.diag(1 / (steps * _OFFSETS[-1]))
    return TrainingSet(centre + steps * _OFFSETS[indices], Emulator(centre, scaling, factors, weights))
