"""Infrared resummations. To add one, write a module with a `resum` function and list it here.

`resum(linear, weights, nodes)` takes terms as weights of shape (terms, MU_POWERS, len(CLUSTERING)), and returns their
multipoles ℓ = 0, 2, … at `nodes`, of shape (terms, multipoles, len(nodes.k)).
"""

from collections.abc import Callable

from hpclss.core import Array, LinearSpectrum
from hpclss.theory.resummations import lagrangian, unresummed
from hpclss.theory.shapes import Nodes

RESUMMATIONS: dict[str | None, Callable[[LinearSpectrum, Array, Nodes], Array]] = {
    None: unresummed.resum,
    "lagrangian": lagrangian.resum,
}
