"""The full grid of Lai et al. (2024), section 3.4: nine points a parameter, and a third-order Taylor series."""

from itertools import product

import numpy as np
from numpy.polynomial import polynomial

from hpclss.core import Array
from hpclss.emulator.design import Design
from hpclss.numerics.surface import Surface, monomial_factors

ORDER = 3
MOST_PARAMETERS = 6
# The paper's steps; it does not vary the last four.
STEPS = {
    "ln10As": 0.25,
    "h": 0.03,
    "omega_cdm": 0.01,
    "omega_b": 0.001,
    "w0": 0.075,
    "Omega_k": 0.0625,
    "wa": 0.15,
    "n_s": 0.025,
    "m_nu": 0.0125,
    "Sigma": 0.5,
}
_OFFSETS = np.arange(-4, 5)


def _stencils() -> Array:
    """Row n gives the nth Taylor coefficient at 0 from the values at `_OFFSETS`, in units of the outermost offset."""
    nodes = _OFFSETS / _OFFSETS[-1]
    others = [np.delete(nodes, i) for i in range(len(nodes))]
    lagrange = [polynomial.polyfromroots(rest) / np.prod(node - rest) for node, rest in zip(nodes, others, strict=True)]
    return np.array(lagrange).T


def taylor_design(centre: Array, steps: Array) -> Design:
    """9ᴺ points around `centre`, `steps` apart."""
    indices = np.array(list(product(range(len(_OFFSETS)), repeat=len(centre))), int)
    factors, stencils = monomial_factors(len(centre), ORDER), _stencils()
    orders = (factors[:, :, None] == 1 + np.arange(len(centre))).sum(axis=1)
    weights = np.array([stencils[order, indices].prod(axis=1) for order in orders])
    scaling = np.diag(1 / (steps * _OFFSETS[-1]))
    return Design(centre + steps * _OFFSETS[indices], Surface(centre, scaling, factors, weights))
