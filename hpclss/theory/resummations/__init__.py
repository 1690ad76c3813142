"""Infrared resummations. To add one, write a module with a `resum` function and name it here.

`resum(linear, weights, nodes, displacement)` takes terms as weights of shape (terms, MU_POWERS, len(CLUSTERING)), and
returns their multipoles ℓ = 0, 2, … at `nodes`, of shape (terms, multipoles, len(nodes.k)). `displacement` multiplies
the variance of the resummed displacements at each node; it is 1 except in ShapeFit.
"""

from collections.abc import Callable
from importlib import import_module

from hpclss.core import Array, LinearSpectrum
from hpclss.theory.resummations import unresummed
from hpclss.theory.shapes import Nodes

_MODULES = ("lagrangian", "wiggle")
RESUMMATIONS: dict[str | None, Callable[[LinearSpectrum, Array, Nodes, Array], Array]] = {
    None: unresummed.resum,
    **{name: import_module(f"{__name__}.{name}").resum for name in _MODULES},
}
