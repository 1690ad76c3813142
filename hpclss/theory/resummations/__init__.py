"""Infrared resummations. To add one, write a module with a `resum` function and list it here.

`resum(linear, weights, nodes, displacement)` takes terms as weights of shape (terms, MU_POWERS, len(CLUSTERING)), and
returns their multipoles ℓ = 0, 2, … at `nodes`, of shape (terms, multipoles, len(nodes.k)). `displacement` multiplies
the variance of the resummed displacements at each node; it is 1 except in ShapeFit.
"""

from collections.abc import Callable

from hpclss.core import Array, LinearSpectrum
from hpclss.theory.resummations import lagrangian, unresummed, wiggle
from hpclss.theory.shapes import Nodes

RESUMMATIONS: dict[str | None, Callable[[LinearSpectrum, Array, Nodes, Array], Array]] = {
    None: unresummed.resum,
    "lagrangian": lagrangian.resum,
    "wiggle": wiggle.resum,
}
