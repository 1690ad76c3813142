"""What one posterior is of: data, their model, priors and theoretical errors. Nothing here is costly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from hpclss.core import Array, Record
from hpclss.data import DataVector, apply_hartlap_percival, join
from hpclss.emulator.choice import first_training_set
from hpclss.emulator.exact import ExactModel
from hpclss.emulator.polynomial import Emulator, constant_emulator
from hpclss.emulator.settings import GridSettings
from hpclss.emulator.training import TrainingSet
from hpclss.likelihood.block import Block, marginalisable
from hpclss.likelihood.gaussian import Likelihood
from hpclss.numerics.polynomial import Monomial
from hpclss.parameters import Prior, full_name

DERIVED = "/derived"  # the name of the observable without data that gives derived parameters; no other has a slash
SIZE_PRIOR = Prior(uniform=(-1.5, 1.5))  # of log10 λ, the size of a part of an inferred theoretical error


@dataclass(frozen=True, eq=False)
class ErrorRecipe:
    """How one observable's theoretical error is to be found.

    Attributes:
        envelope: "inferred", "calibrated", or the name of an estimate from perturbation theory.
        k_fid: Where the model is still trusted, h/Mpc, unless the χ² profile is to say.
        delta_k, delta_ell: The coherence lengths in k, h/Mpc, and between multipoles.
        mock_mean: The mean of the calibration mocks, on the data's entries. Without it the data calibrate the error.
        covariance_of_mean: The covariance of whichever calibrates it.
        mocks_include_data: Whether the calibration mocks are, or include, the fitted data.
        conditions: What a calibration holds for, such as the redshift and the bias basis.
        stored: An earlier calibration to use instead, as `theory_error.stored` describes one.
        sides: Those of each entry of a bispectrum, h/Mpc, shape (n, 3).
        follows: The multipoles of the same tracer, whose k_fid a combination of multipoles takes.
    """

    envelope: str
    k_fid: float | None
    delta_k: float
    delta_ell: float
    mock_mean: Array | None
    covariance_of_mean: Array
    mocks_include_data: bool
    conditions: Record
    stored: Record | None = None
    sides: Array | None = None
    follows: str | None = None

    @property
    def follows_best_fit(self) -> bool:
        """Whether there are no mocks, so that the calibration's cosmology is iterated to the best fit."""
        return self.envelope == "calibrated" and self.mock_mean is None and self.stored is None


@dataclass(frozen=True, eq=False)
class Problem:
    """One posterior. Full modelling has one; ShapeFit has one a tracer, and another for the conversion.

    Attributes:
        data: Vectors with no covariance between them, which together hold each fitted observable of `exact` once.
        marginalise: Whether the linear parameters are integrated out analytically.
        jeffreys: Whether they also have a Jeffreys prior.
        percival: Whether covariances from mocks take Percival's factor, which depends on the model, beside Hartlap's.
        theory_errors: The recipe for each observable that has one.
        calibration_point: Inputs at which to calibrate those, or to start iterating, in place of the fiducial ones.
        key: Identifies the settings and inputs on any processor, so that a restart on another kind keeps its samples.
    """

    exact: ExactModel
    data: tuple[DataVector, ...]
    grid: GridSettings = field(default_factory=GridSettings)
    marginalise: bool = True
    jeffreys: bool = False
    theory_errors: Mapping[str, ErrorRecipe] = field(default_factory=dict)
    calibration_point: Mapping[str, float] = field(default_factory=dict)
    key: str = ""
    percival: bool = True

    @cached_property
    def first_training_set(self) -> TrainingSet:
        return first_training_set(self.exact, self.grid)

    def data_of(self, name: str) -> DataVector:
        """Return the data of one observable."""
        return next(vector.of(name) for vector in self.data if name in vector.names)

    def nuisance(self, names: Sequence[str]) -> dict[str, Prior]:
        """Return the priors of the nuisance parameters of some observables."""
        return {key: prior for name in names for key, prior in self.exact.observables[name].nuisance.items()}

    @cached_property
    def inferred(self) -> list[str]:
        """The observables whose theoretical error's size is fitted."""
        return [name for name, recipe in self.theory_errors.items() if recipe.envelope == "inferred"]

    def error_sizes(self, names: Sequence[str]) -> list[str]:
        """Return the parameters log10 λ of the inferred theoretical errors of some observables."""
        observables = self.exact.observables
        return [
            full_name(name, size) for name in names if name in self.inferred for size in observables[name].error_sizes
        ]

    def monomials(self, names: Sequence[str]) -> tuple[Monomial, ...]:
        """Return the distinct products of nuisance parameters in some observables."""
        return tuple(dict.fromkeys(each for name in names for each in self.exact.observables[name].monomials))

    @cached_property
    def _independent_data(self) -> list[DataVector]:
        return [part for vector in self.data for part in vector.independent_parts()]

    def _grouped(self, vectors: Sequence[DataVector]) -> list[list[DataVector]]:
        """Gather independent vectors into the smallest groups that share no nuisance parameter."""
        parameters = [self.nuisance(vector.names).keys() for vector in vectors]
        count, labels = connected_components(np.array([[bool(a & b) for a in parameters] for b in parameters]))
        return [[vectors[index] for index in np.flatnonzero(labels == label).tolist()] for label in range(count)]

    def calibrated_together(self) -> list[tuple[str, ...]]:
        """Return the sets of observables to calibrate that share nuisance parameters, and so need one fit of them."""
        names = [name for name, recipe in self.theory_errors.items() if not recipe.stored and name not in self.inferred]
        groups = self._grouped([self.data_of(name) for name in names]) if names else []
        return [tuple(vector.names[0] for vector in group) for group in groups if len(group) > 1]

    def blocks(self) -> list[tuple[str, ...]]:
        """Return the observables of each independent factor of the likelihood."""
        return [
            tuple(name for vector in group for name in vector.names) for group in self._grouped(self._independent_data)
        ]

    @property
    def sampled(self) -> dict[str, Prior]:
        """The prior of each parameter that is not marginalised, in the order of the likelihood's points."""
        priors = self.exact.priors
        for names in self.blocks():
            nuisance = self.nuisance(names)
            linear = marginalisable(self.monomials(names), nuisance) if self.marginalise else ()
            priors |= {name: prior for name, prior in nuisance.items() if name not in linear}
            priors |= dict.fromkeys(self.error_sizes(names), SIZE_PRIOR)
        return priors

    def parameter_count(self, names: Sequence[str]) -> int:
        """Return how many parameters the model of some observables depends on."""
        inputs = {each.name for name in names for each in self.exact.observables[name].inputs}
        return len(self.exact.varied) + len(inputs) + len(self.nuisance(names))

    def corrected_data(self) -> list[DataVector]:
        """Return the independent parts of the data, each with its Hartlap and Percival factors."""
        return [
            apply_hartlap_percival(part, self.parameter_count(part.names) if self.percival else None)
            for part in self._independent_data
        ]

    def joint_terms(self, names: Sequence[str], terms: Mapping[str, Array]) -> Array:
        """Lay the `terms` of some observables side by side, shape (…, len(self.monomials(names)), total size)."""
        if len(names) == 1:
            return terms[names[0]]
        rows, pieces = {monomial: row for row, monomial in enumerate(self.monomials(names))}, []
        for name in names:
            pieces.append(np.zeros((*terms[name].shape[:-2], len(rows), terms[name].shape[-1])))
            pieces[-1][..., [rows[each] for each in self.exact.observables[name].monomials], :] = terms[name]
        return np.concatenate(pieces, axis=-1)

    def block(self, data: DataVector, terms: Emulator, marginalise: bool = True) -> Block:
        """Return the factor of the likelihood for `data`, given its joint `terms`: an emulator's, or constant ones."""
        monomials, priors = self.monomials(data.names), self.nuisance(data.names)
        linear = marginalisable(monomials, priors) if marginalise else ()
        priors |= dict.fromkeys(data.scaled, SIZE_PRIOR)
        return Block(data, self.exact.names[: terms.inputs], terms, monomials, priors, linear)

    def emulated_blocks(self, data: Sequence[DataVector], emulator: Emulator) -> list[Block]:
        """Return the factors of the likelihood of `data`, which are `corrected_data` with any theoretical error."""
        terms = self.exact.split(emulator.coefficients)
        return [
            self.block(joint, emulator.with_coefficients(self.joint_terms(joint.names, terms)), self.marginalise)
            for joint in map(join, self._grouped(data))
        ]

    def emulated_likelihood(self, data: Sequence[DataVector], emulator: Emulator) -> Likelihood:
        """Return the product of `emulated_blocks`."""
        return Likelihood(self.emulated_blocks(data, emulator), self.exact.priors, self.jeffreys)

    def constant_blocks(self, data: Sequence[DataVector], terms: Mapping[str, Array]) -> list[Block]:
        """Return the factors of the likelihood of the nuisance parameters alone, given the terms at one point."""
        return [
            self.block(joint, constant_emulator(self.joint_terms(joint.names, terms)), self.marginalise)
            for joint in map(join, self._grouped(data))
        ]

    def nuisance_likelihood(self, data: Sequence[DataVector], terms: Mapping[str, Array]) -> Likelihood:
        """Return the likelihood of the nuisance parameters alone, given each observable's terms at one point."""
        return Likelihood(self.constant_blocks(data, terms), {}, self.jeffreys)
