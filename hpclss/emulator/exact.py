"""The exact model of one fit, as a single vector-valued function of the emulator's inputs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hpclss.core import Array
from hpclss.cosmology import LinearTheory
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.cosmology.parametrisation import Coordinates, Parametrisation, with_primordial
from hpclss.emulator.features import ExpansionHistory, history_of
from hpclss.emulator.polynomial import Emulator
from hpclss.observables.base import Observable, Theory
from hpclss.parameters import Parameter, Prior

References = Mapping[CosmologyParameters, LinearTheory]


@dataclass(frozen=True, eq=False)
class ExactModel:
    """The map from a point to every observable's terms, laid end to end, and then the scales of their priors.

    Attributes:
        varied: The cosmological parameters that vary. They come first in a point, before the observables' own inputs.
        redshifts: All those at which any observable needs linear theory.
        fitted: The indices of the fitted values, for each observable that predicts more than those.
    """

    cosmology: Parametrisation
    varied: tuple[Parameter, ...]
    observables: Mapping[str, Observable]
    redshifts: tuple[float, ...]
    fitted: Mapping[str, Array] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> tuple[Parameter, ...]:
        """The columns of a point."""
        own = {each.name: each for observable in self.observables.values() for each in observable.inputs}
        return (*self.varied, *own.values())

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.inputs)

    @property
    def priors(self) -> dict[str, Prior]:
        return {each.name: each.prior for each in self.inputs}

    @property
    def centre(self) -> Array:
        """The fiducial point."""
        return np.array([each.fiducial for each in self.inputs])

    @property
    def needs_class(self) -> Array:
        """Which inputs change the transfer functions. Points that differ only in the others share one CLASS run."""
        return np.array([each.traits.role == "boltzmann" for each in self.inputs], bool)

    @property
    def needs_spectrum(self) -> bool:
        """Whether CLASS must solve the perturbations, and not just the background and recombination."""
        return any(observable.needs_spectrum for observable in self.observables.values())

    @property
    def references(self) -> list[CosmologyParameters]:
        """The fixed cosmologies that the observables need."""
        return list(dict.fromkeys(each for observable in self.observables.values() for each in observable.references))

    @property
    def identity(self) -> object:
        """Everything but the point that the vector depends on."""
        return self.cosmology, self.names, [(name, each.identity) for name, each in self.observables.items()]

    @cached_property
    def history(self) -> ExpansionHistory | None:
        """The features that its emulator needs, where dark energy, curvature or the neutrino mass varies."""
        return history_of(self.names, self.cosmology, self.redshifts)

    def early_equation_of_state(self, points: Array) -> Array:
        """Return w0 + wa at each row of `points`. CLASS and the prior need it to be negative."""
        values = self.cosmology.values(dict(zip(self.names, points.T, strict=False)))
        return np.broadcast_to(values["w0"] + values["wa"], len(points))

    def class_runs(self, points: Array) -> dict[Coordinates, list[int]]:
        """Return the rows of `points` by the CLASS run that serves them."""
        rows = defaultdict(list)
        for row, values in enumerate(points[:, self.needs_class].tolist()):
            rows[tuple(values)].append(row)
        names = np.array(self.names)[self.needs_class].tolist()
        spectra = self.needs_spectrum
        return {self.cosmology.class_run(dict(zip(names, key, strict=True)), spectra): rows[key] for key in rows}

    def theory(self, point: Array, run: LinearTheory, references: References) -> Theory:
        """Return the theory at `point`, from its CLASS run and the linear theory of `self.references`."""
        inputs = dict(zip(self.names, point.tolist(), strict=True))
        return Theory(with_primordial(run, self.cosmology.values(inputs)), references, inputs)

    def vector(self, point: Array, run: LinearTheory, references: References) -> Array:
        """Return the vector at `point`. The arguments are those of `theory`."""
        theory = self.theory(point, run, references)
        terms = [observable.terms(theory).ravel() for observable in self.observables.values()]
        return np.concatenate([*terms, [observable.scales(theory)[name] for name, observable in self._scaled.items()]])

    @cached_property
    def _scaled(self) -> dict[str, Observable]:
        """An observable that can compute each scale that any needs."""
        return {name: each for each in self.observables.values() if each.ties for name in each.ties.scales}

    def scales(self, emulator: Emulator, points: Array) -> dict[str, Array]:
        """Return the scales of the priors at each row of `points`, by full name, from an `emulator` of the vector."""
        first = emulator.coefficients.shape[-1] - len(self._scaled)
        values = emulator.with_coefficients(emulator.coefficients[:, first:])(points)
        return dict(zip(self._scaled, values.T, strict=True))

    def on_fitted(self, name: str, terms: Array) -> Array:
        """Return the `terms` of the observable `name` on its fitted values, which are along the last axis."""
        return terms[..., self.fitted[name]] if name in self.fitted else terms

    def fitted_terms(self, name: str, theory: Theory) -> Array:
        """Return the terms of the observable `name` under one `theory`, shape (monomials, fitted values)."""
        observable = self.observables[name]
        return self.on_fitted(name, observable.terms(theory).reshape(-1, observable.size))

    def split(self, vectors: Array) -> dict[str, Array]:
        """Cut the last axis into each observable's terms, of shape (…, monomials, fitted values)."""
        shapes = {name: (len(each.monomials), each.size) for name, each in self.observables.items()}
        pieces = np.split(vectors, np.cumsum([rows * size for rows, size in shapes.values()]), axis=-1)[:-1]
        return {
            name: self.on_fitted(name, piece.reshape(*piece.shape[:-1], *shapes[name]))
            for name, piece in zip(shapes, pieces, strict=True)
        }
