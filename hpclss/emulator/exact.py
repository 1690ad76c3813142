"""The exact model of one fit, as a single vector-valued function of the emulator's inputs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpclss.config.cosmology import CosmologyParameters
from hpclss.core import Array
from hpclss.cosmology import LinearTheory
from hpclss.emulator.design import needs_class
from hpclss.emulator.parts import Part, Shared
from hpclss.numerics.chart import NO_CHART, make_chart
from hpclss.parameters import Prior, own_name, tracer_of


@dataclass(frozen=True, eq=False)
class ExactModel:
    """From a point to every part's terms, end to end.

    Attributes:
        base: The cosmology, but for what varies.
        priors: Those of the inputs, in the order of a point: cosmological parameters, and others such as `LRG.m`.
        centre: The fiducial point.
        redshifts: All those at which any part needs linear theory.
    """

    base: CosmologyParameters
    priors: Mapping[str, Prior]
    centre: Array
    parts: Mapping[str, Part]
    redshifts: tuple[float, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.priors)

    @property
    def references(self) -> list[CosmologyParameters]:
        return [cosmology for part in self.parts.values() for cosmology in part.references]

    @property
    def identity(self) -> Any:
        """Everything but the point that the vector depends on."""
        return self.base, self.names, [(name, part.identity, part.references) for name, part in self.parts.items()]

    @property
    def chart(self) -> Array:
        """Extra coordinates for a polynomial, where dark energy, curvature or the neutrino mass varies."""
        if not {"w0", "wa", "Omega_k", "m_nu"} & set(self.names):
            return NO_CHART
        return make_chart(self.names, self.base.model_dump(), [z for z in self.redshifts if z > 0] or [1.0])

    def class_runs(self, points: Array) -> dict[CosmologyParameters, list[int]]:
        """The rows of `points` by the CLASS run that serves them, which has the base's primordial spectrum."""
        costly, rows = needs_class(self.names), defaultdict(list)
        for row, values in enumerate(points[:, costly].tolist()):
            rows[tuple(values)].append(row)
        names = np.array(self.names)[costly].tolist()
        return {self.base.model_copy(update=dict(zip(names, values, strict=True))): rows[values] for values in rows}

    def vector(self, point: Array, run: LinearTheory, references: Sequence[LinearTheory]) -> Array:
        """The vector at `point`, from its CLASS run and the linear theory of `self.references`."""
        values, remaining, terms = dict(zip(self.names, point.tolist(), strict=True)), iter(references), []
        theory = run.with_primordial(values.get("ln10As", self.base.ln10As), values.get("n_s", self.base.n_s))
        shared: Shared = {}
        for name, part in self.parts.items():
            own = {own_name(key): value for key, value in values.items() if tracer_of(key) == name}
            terms.append(part.terms(theory, [next(remaining) for _ in part.references], own, shared).ravel())
        return np.concatenate(terms)

    def split(self, vectors: Array) -> dict[str, Array]:
        """Cut the last axis into each part's terms, of shape (…, monomials, size)."""
        shapes = {name: (len(part.monomials), part.size) for name, part in self.parts.items()}
        pieces = np.split(vectors, np.cumsum([rows * size for rows, size in shapes.values()])[:-1], axis=-1)
        return {
            name: piece.reshape(*piece.shape[:-1], *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)
        }
