"""What an observable supplies, and what one is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hpclss.core import Array, LinearSpectrum, Measurement
from hpclss.cosmology import LinearTheory
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.numerics.polynomial import Monomial, Polynomial
from hpclss.observables.nuisance import TracerParameters
from hpclss.parameters import Parameter, Prior, full_name
from hpclss.theory.basis import REAL_SPACE, Rule
from hpclss.theory.geometry import Bands
from hpclss.theory.scales import scale_values
from hpclss.theory.settings import ModelSettings
from hpclss.theory.ties import Ties, evaluate, tie


@dataclass(frozen=True, eq=False)
class TracerSample:
    """All that the model of one tracer's measurement depends on.

    Attributes:
        parameters: Those of its tracer, which that tracer's other observables have too.
        nbar: The number density, (h/Mpc)³.
        data: The measurement, on the fitted multipoles and bins.
        fiducial: The cosmology in which the data's distances were worked out.
        window: How the true spectrum appears in the data, unless it is just averaged in bins.
        mode_averaged: Whether to move each bin to the data's mean k.
        combine: The coefficients of P0, P2 and P4 in each of the data's multipoles, if they are combinations.
        box_size: The side of the periodic cube over whose modes to average, Mpc/h. It overrides `mode_averaged`.
    """

    parameters: TracerParameters
    z: float
    nbar: float | None
    data: Measurement
    fiducial: CosmologyParameters
    model: ModelSettings
    window: Bands | None = None
    mode_averaged: bool = False
    combine: tuple[tuple[float, float, float], ...] | None = None
    box_size: float | None = None

    @property
    def tracer(self) -> str:
        """The name of its tracer."""
        return self.parameters.tracer

    def rules(self) -> dict[str, Rule]:
        """Return the rule of each nuisance parameter that its model may have, by full name."""
        return self.parameters.rules(self.model)

    @property
    def epochs(self) -> tuple["Epoch", ...]:
        """Where it is seen, and then where the priors of its parameters are scaled, if that is elsewhere.

        Spectra in real space come from simulations, whose distances are known.
        """
        own = Epoch(self.tracer, self.z, None if self.data.observable in REAL_SPACE else self.fiducial)
        scaled = [Epoch(each.tracer, each.z, each.fiducial) for each in (self.parameters, *self.parameters.lenders)]
        return tuple(dict.fromkeys([own, *scaled]))

    @property
    def references(self) -> tuple[CosmologyParameters, ...]:
        """The fixed cosmologies that its epochs need, that of its own distances first."""
        return tuple(dict.fromkeys([self.fiducial, *(epoch.fiducial for epoch in self.epochs if epoch.fiducial)]))


@dataclass(frozen=True, eq=False)
class Theory:
    """What the observables are computed from at one point.

    Attributes:
        linear: The linear theory of the point's cosmology.
        references: That of each fixed cosmology which an observable asks for.
        inputs: The point, by full name.
        shared: It starts empty, and holds what one observable computes that others may use again.
    """

    linear: LinearTheory
    references: Mapping[CosmologyParameters, LinearTheory]
    inputs: Mapping[str, float]
    shared: dict[object, Any] = field(default_factory=dict)

    def spectrum(self, z: float) -> LinearSpectrum:
        """Return the linear spectrum at one redshift, which every observable there shares."""
        if ("spectrum", z) not in self.shared:
            self.shared["spectrum", z] = self.linear.spectrum(z)
        return self.shared["spectrum", z]


@dataclass(frozen=True)
class Epoch:
    """A tracer's redshift, and the cosmology of its distances unless those are the true ones."""

    tracer: str
    z: float
    fiducial: CosmologyParameters | None

    def distortion(self, theory: Theory) -> tuple[float, float]:
        """Return the Alcock-Paczynski (q∥, q⊥) at a point."""
        return theory.linear.distortion(theory.references[self.fiducial], self.z) if self.fiducial else (1.0, 1.0)

    def scales(self, theory: Theory) -> dict[str, float]:
        """Return the tracer's `scale_values` at a point, by full name."""
        distortion = self.distortion(theory)
        key = "scales", self.z, distortion
        if key not in theory.shared:
            theory.shared[key] = scale_values(theory.spectrum(self.z), *distortion)
        return {full_name(self.tracer, name): value for name, value in theory.shared[key].items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Observable:
    """A vector that is a sum of terms, each a function of cosmology times a product of nuisance parameters.

    A subclass supplies `terms`, and keeps in its fields all else that they depend on, since those key the cache. One
    whose priors may be scaled supplies `own_terms` in their place, and is finished by `with_rules`.

    Attributes:
        size: The length of the vector.
        monomials: The full names of the nuisance parameters that multiply each term. Observables may share any.
        nuisance: Their priors.
        inputs: Its own parameters on which the terms depend, and which the emulator therefore takes.
        references: The fixed cosmologies whose linear theory `terms` needs.
        ties: How the parameters of `own_terms` follow from those of `monomials`, where they differ.
        epochs: The tracers whose scales the ties hold. Their fiducial cosmologies must be among the `references`.
    """

    size: int
    monomials: tuple[Monomial, ...] = ((),)
    nuisance: Mapping[str, Prior] = field(default_factory=dict)
    inputs: tuple[Parameter, ...] = ()
    references: tuple[CosmologyParameters, ...] = ()
    ties: Ties | None = None
    epochs: tuple[Epoch, ...] = ()

    @property
    def identity(self) -> object:
        """Everything besides the point that the terms depend on. Priors are no part of it."""
        fields = {name: value for name, value in vars(self).items() if name not in _PRIORS}
        return type(self).__name__, fields | {"ties": self.ties and self.ties.identity}

    @property
    def needs_spectrum(self) -> bool:
        """Whether its terms depend on the linear spectrum, and not just on the background."""
        return True

    def terms(self, theory: Theory) -> Array:
        """Return what multiplies each of `monomials`, in any shape that flattens to (len(monomials), size)."""
        own_terms = self.own_terms(theory)
        return self.ties.apply(own_terms, self.scales(theory)) if self.ties else own_terms

    def own_terms(self, theory: Theory) -> Array:
        """Return the terms in the basis's own parameters, before any `ties`."""
        raise NotImplementedError

    def scales(self, theory: Theory) -> dict[str, float]:
        """Return the value of each scale of its tracers, by full name."""
        return {name: value for epoch in self.epochs for name, value in epoch.scales(theory).items()}

    def in_basis(self, values: Mapping[str, float], scales: Mapping[str, float]) -> dict[str, float]:
        """Return the `values` of its free parameters with those that they and the `scales` give its tied ones."""
        rules = self.ties.rules if self.ties else {}
        return {**values, **{name: float(evaluate(rule, {**values, **scales})) for name, rule in rules.items()}}

    def with_rules(self, rules: Mapping[str, Rule], epochs: tuple[Epoch, ...]) -> Self:
        """Return it in the parameters that `rules` leave free, and with their priors.

        Args:
            rules: By full name, as `with_tracer` gives them. The fixed parameters must have left `monomials` already.
            epochs: Those of the tracers that the rules belong to.
        """
        own = {name for monomial in self.monomials for name in monomial}
        tied = {name: rule for name, rule in rules.items() if name in own and isinstance(rule, Polynomial)}
        ties = tie(self.monomials, tied) if tied else None
        monomials = ties.monomials if ties else self.monomials
        free = {name for monomial in monomials for name in monomial}
        priors = {name: rule for name, rule in rules.items() if name in free and isinstance(rule, Prior)}
        return replace(self, monomials=monomials, nuisance=priors, ties=ties, epochs=epochs)

    @property
    def error_sizes(self) -> tuple[str, ...]:
        """The parameters log10 λ of its inferred theoretical error, each called `log_…`. Without any it has none."""
        return ()

    def error_covariances(
        self, theory: Theory, values: Mapping[str, float], delta_k: float, delta_ell: float
    ) -> dict[str, Array]:
        """Return the parts of its inferred theoretical error, each a covariance of shape (size, size).

        The part named by each of `error_sizes` enters times λ², and any other as it is.

        Args:
            values: Nuisance parameters that fit the data, by full name.
            delta_k, delta_ell: The error's coherence lengths in k, h/Mpc, and between multipoles.
        """
        raise NotImplementedError


_PRIORS = ("nuisance", "inputs")
