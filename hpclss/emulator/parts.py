"""The things that an emulator can stand in for. Each maps a cosmology and other inputs to terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from hpclss.config.cosmology import CosmologyParameters
from hpclss.core import Array
from hpclss.cosmology import LinearTheory
from hpclss.numerics.polynomial import Monomial
from hpclss.parameters import Prior
from hpclss.theory import quantities
from hpclss.theory.basis import REAL_SPACE
from hpclss.theory.model import DAMPING, Model
from hpclss.theory.shapefit import template_terms

Shared = dict[float, Any]  # by redshift


class Part(Protocol):
    @property
    def monomials(self) -> tuple[Monomial, ...]:
        """The nuisance parameters that multiply each term."""

    @property
    def nuisance(self) -> Mapping[str, Prior]:
        """Their priors."""

    @property
    def size(self) -> int:
        """The length of a term."""

    @property
    def references(self) -> tuple[CosmologyParameters, ...]:
        """The fixed cosmologies whose linear theory `terms` needs."""

    @property
    def identity(self) -> Any:
        """Everything else that the terms depend on."""

    def terms(
        self, theory: LinearTheory, references: list[LinearTheory], inputs: Mapping[str, float], shared: Shared
    ) -> Array:
        """Shape (len(monomials), size). `inputs` are the part's own, without its name in front.

        `shared` starts empty at each point, and holds what one part computes for others.
        """


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A tracer's clustering, modelled directly or, if `shapefit_loops` is given, from a ShapeFit template.

    Attributes:
        references: The cosmology in which the data's distances were worked out; none for ShapeFit.
        fixed: Inputs that do not vary.
    """

    model: Model
    z: float
    nuisance: Mapping[str, Prior]
    references: tuple[CosmologyParameters, ...]
    fixed: Mapping[str, float]
    shapefit_loops: str | None

    @property
    def monomials(self) -> tuple[Monomial, ...]:
        return self.model.monomials

    @property
    def size(self) -> int:
        return self.model.size

    @property
    def identity(self) -> Any:
        return self.model.identity, self.z, self.fixed, self.shapefit_loops

    def terms(
        self, theory: LinearTheory, references: list[LinearTheory], inputs: Mapping[str, float], shared: Shared
    ) -> Array:
        inputs = {**self.fixed, **inputs}
        if self.shapefit_loops:
            return template_terms(self.model, theory, self.z, inputs, self.shapefit_loops == "exact")
        # Real-space spectra come from simulations, whose distances are known.
        distortion = (1.0, 1.0) if self.model.observable in REAL_SPACE else theory.distortion(references[0], self.z)
        damping, at_redshift = inputs.get(DAMPING, 0.0), shared.setdefault(self.z, {})
        return self.model.terms(theory.spectrum(self.z), *distortion, damping, shared=at_redshift)


@dataclass(frozen=True)
class Quantities:
    """Numbers that follow from the cosmology, as one term with no nuisance parameters.

    Attributes:
        entries: Each one's name, and its redshift or None.
        references: The fiducial and the template, where any entry has a redshift.
    """

    entries: tuple[tuple[str, float | None], ...]
    references: tuple[CosmologyParameters, ...] = ()
    dewiggle: str = ""
    nuisance: Mapping[str, Prior] = field(default_factory=dict)
    monomials: ClassVar[tuple[Monomial, ...]] = ((),)

    @property
    def size(self) -> int:
        return len(self.entries)

    @property
    def identity(self) -> Any:
        return self.entries, self.dewiggle

    def terms(
        self, theory: LinearTheory, references: list[LinearTheory], inputs: Mapping[str, float], shared: Shared
    ) -> Array:
        found = {
            z: quantities.today(theory)
            if z is None
            else quantities.at_redshift(theory, references[0], references[1], z, self.dewiggle)
            for z in {z for _, z in self.entries}
        }
        return np.array([found[z][name] for name, z in self.entries])
