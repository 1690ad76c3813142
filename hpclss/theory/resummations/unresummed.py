"""Plain Eulerian perturbation theory."""

from hpclss.core import Array, LinearSpectrum
from hpclss.numerics.legendre import multipoles_of_powers
from hpclss.theory.profile import split_amplitude
from hpclss.theory.shapes import MU_POWERS, Nodes, growth_of_shapes, shapes_of


def resum(linear: LinearSpectrum, weights: Array, nodes: Nodes, displacement: Array) -> Array:
    """Return each term's multipoles ℓ = 0 to 8 without resummation, shape (terms, 5, len(nodes.k))."""
    amplitude, profile = split_amplitude(linear)
    shapes = growth_of_shapes(amplitude)[:, None] * nodes.from_log_grid(shapes_of(profile))
    return multipoles_of_powers(MU_POWERS) @ weights @ shapes
