"""Plain Eulerian perturbation theory."""

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.legendre import multipoles_of_powers
from hpclss.theory.loops import loop_integrals, on_log_grid
from hpclss.theory.shapes import MU_POWERS, Nodes, clustering_shapes


def resum(linear: LinearSpectrum, weights: Array, nodes: Nodes, displacement: Array) -> Array:
    """Return each term's multipoles ℓ = 0 to 8 without resummation, shape (terms, 5, len(nodes.k))."""
    power = on_log_grid(linear.k, linear.p)
    shapes = clustering_shapes(power, loop_integrals(power))
    return multipoles_of_powers(MU_POWERS) @ weights @ nodes.from_log_grid(shapes)
