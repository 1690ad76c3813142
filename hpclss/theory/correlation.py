"""The correlation function as a linear map of the power spectrum's multipoles.

Distorting P(k) and then transforming equals transforming and then distorting ξ(s), so ξ needs no geometry of its own.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import spherical_jn

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.numerics.fftlog import fade_out
from hpclss.numerics.interpolation import interpolation_matrix
from hpclss.numerics.legendre import shell_nodes
from hpclss.theory.geometry import Bands, through_matrix
from hpclss.theory.shapes import nodes_spanning

S_LIMITS = (15.0, 400.0)  # Mpc/h


def in_separations(bins: Array, ells: Sequence[int]) -> Bands:
    """Return the bands that give ξ_ℓ(s) = iˡ ∫ k²dk/2π² P_ℓ(k) j_ℓ(ks), averaged over each bin with the weight s².

    Args:
        bins: Edges in Mpc/h, shape (n, 2). Equal edges give a point value.
        ells: Any of 0, 2 and 4.
    """
    if not S_LIMITS[0] <= bins.min(initial=np.inf) <= bins.max(initial=0) <= S_LIMITS[1]:
        raise InputError(f"the model needs separations between {S_LIMITS[0]:g} and {S_LIMITS[1]:g} Mpc/h")
    # A window this wide in k changes ξ only at separations well below the smallest.
    width = max(0.2, min(0.32, 7 / bins.min()))
    step = 0.5 / bins.max()
    k = np.arange(step / 2, 0.35 + 5.2 * width, step)
    measure = fade_out(k, 0.35 + 2.2 * width, width) * k**2 * step / (2 * np.pi**2)
    nodes = nodes_spanning(2e-3, k[-1]).k

    s, weights = shell_nodes(bins, 1 + int(np.ceil(np.diff(bins).max())))
    from_nodes = measure[:, None] * interpolation_matrix(nodes, k, width=8)
    matrix = np.zeros((len(ells), len(bins), 3, len(nodes)))
    for row, ell in zip(matrix, ells, strict=True):
        bessels = np.einsum("bp,bpk->bk", weights, spherical_jn(ell, s[..., None] * k))
        row[:, ell // 2] = (-1) ** (ell // 2) * bessels @ from_nodes
    return through_matrix(nodes, matrix)
