"""Numbers that follow from the cosmology alone: BAO distances, ShapeFit's parameters, or the compressed CMB."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpclss.core import Array
from hpclss.cosmology.derived import FROM_SPECTRUM, today
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.observables.base import Observable, Theory
from hpclss.theory.quantities import OF_SHAPE, acoustic_scales, at_redshift

Entry = tuple[str, float | None]  # a quantity's name, and its redshift if it has one


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantities(Observable):
    """One term with no nuisance parameters. Its references are the fiducial and the template, if it needs any.

    Attributes:
        dewiggle: How the smooth spectrum, whose slope gives m, is found.
    """

    entries: tuple[Entry, ...]
    dewiggle: str

    @property
    def labels(self) -> list[str]:
        """Each entry as a parameter file would write it."""
        return [name if z is None else f"{name}({z:g})" for name, z in self.entries]

    @property
    def needs_spectrum(self) -> bool:
        return any(name in (*FROM_SPECTRUM, *OF_SHAPE) for name, _ in self.entries)

    def _all_at(self, z: float | None, theory: Theory) -> dict[str, float]:
        if z is None:
            return today(theory.linear)
        fiducial, template = (theory.references[cosmology] for cosmology in self.references)
        if not self.needs_spectrum:
            return acoustic_scales(theory.linear, fiducial, z, template)
        return at_redshift(theory.linear, fiducial, template, z, self.dewiggle)

    def terms(self, theory: Theory) -> Array:
        by_redshift = {z: self._all_at(z, theory) for z in {z for _, z in self.entries}}
        return np.array([by_redshift[z][name] for name, z in self.entries])


def quantities(
    entries: Sequence[Entry], references: tuple[CosmologyParameters, ...] = (), dewiggle: str = ""
) -> Quantities:
    """Return the observable of `entries`. Those with a redshift need the fiducial and the template as `references`."""
    return Quantities(size=len(entries), entries=tuple(entries), references=references, dewiggle=dewiggle)
