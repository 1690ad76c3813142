"""A tracer's nuisance parameters: those that all its observables have, and those that it takes from other tracers."""

from collections.abc import Collection, Mapping
from typing import Literal

from pydantic import Field

from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.errors import check_choice, error_context
from hpclss.numerics.polynomial import Polynomial, as_polynomial, variable
from hpclss.parameters import Prior, full_name, own_name, tracer_of
from hpclss.schema import Section
from hpclss.theory.bases import BASES
from hpclss.theory.basis import Rule, Sample
from hpclss.theory.bispectrum.model import OWN_PARAMETERS as BISPECTRUM_PARAMETERS
from hpclss.theory.model import DAMPING
from hpclss.theory.priors import nuisance_rules, plain_ties, with_tracer
from hpclss.theory.settings import ModelSettings, NuisanceSetting


class TracerParameters(Section):
    """All that the priors of one tracer depend on, besides the model's settings."""

    tracer: str
    """Prefixes the names of its parameters, as in `LRG.b1`."""
    z: float
    """The redshift at which its priors are scaled."""
    fiducial: CosmologyParameters | None
    """The cosmology of its distances, unless those are the true ones."""
    sample: Sample
    """Its observables taken together."""
    nuisance: dict[str, NuisanceSetting] = Field(default_factory=dict)
    """Priors and fixed values in place of the model's."""
    shared: tuple[tuple["TracerParameters", Literal["all"] | tuple[str, ...]], ...] = ()
    """Other tracers, each with the parameters that this one takes from it."""
    cross: tuple["TracerParameters", ...] = ()
    """The two tracers whose cross-spectrum this is."""

    @property
    def pair(self) -> tuple[str, str] | None:
        """The names of the two tracers whose cross-spectrum this is."""
        return (self.cross[0].tracer, self.cross[1].tracer) if self.cross else None

    @property
    def lenders(self) -> list["TracerParameters"]:
        """The tracers that it takes parameters from, directly or through others."""
        direct = [*(other for other, _ in self.shared), *self.cross]
        return [each for other in direct for each in (other, *other.lenders)]

    def _borrowed(self, model: ModelSettings, others: Mapping[str, Rule]) -> dict[str, Polynomial]:
        """Return each parameter that is not its own in the free ones of other tracers, whose rules are `others`."""

        def of(tracer: str, name: str) -> Polynomial:
            rule = others[full_name(tracer, name)]
            return variable(full_name(tracer, name)) if isinstance(rule, Prior) else as_polynomial(rule)

        basis = BASES[model.basis]
        borrowed = {}
        if self.pair:  # the priors of a cross-spectrum's own parameters may refer to the biases
            first, second = self.pair
            borrowed = {name: (of(first, name) + of(second, name)) / 2 for name in basis.field_parameters}
        own = (*basis.parameters, *(BISPECTRUM_PARAMETERS if self.sample.bispectrum else ()))
        for other, names in self.shared:
            offered = [own_name(name) for name in others if tracer_of(name) == other.tracer]
            everything = [name for name in own if name in offered and name not in self.nuisance]
            for name in everything if names == "all" else names:
                check_choice(f"share.{other.tracer}", name, offered)
                if name in borrowed:
                    raise ValueError(f"share.{other.tracer}: {name} is taken from another tracer already")
                borrowed[name] = of(other.tracer, name)
        if twice := borrowed.keys() & self.nuisance.keys():
            raise ValueError(f"nuisance.{min(twice)}: it is taken from other tracers, so its prior is theirs")
        if DAMPING in borrowed and borrowed[DAMPING].variables:
            raise ValueError(f"share: a varying {DAMPING} cannot be shared; give it its own prior in 'nuisance'")
        return borrowed

    def rules(self, model: ModelSettings) -> dict[str, Rule]:
        """Return the `nuisance_rules` of this tracer and of its `lenders`, by full name."""
        others: dict[str, Rule] = {}
        for other in (*(other for other, _ in self.shared), *self.cross):
            with error_context(f"from tracers.{other.tracer}"):
                others |= other.rules(model)
        borrowed = self._borrowed(model, others)
        # A tracer's rules are worked out in its own names, so a mark stands in for each borrowed parameter.
        marks = {name: variable(f"@{name}") if rule.variables else _number(rule) for name, rule in borrowed.items()}
        if not self.sample.bispectrum:
            usable = {name: rule for name, rule in model.nuisance.items() if not is_of_bispectrum(name)}
            model = model.model_copy(update={"nuisance": usable})
        rules = with_tracer(self.tracer, nuisance_rules(model, self.sample, {**self.nuisance, **marks}))
        meanings = {full_name(self.tracer, f"@{name}"): rule for name, rule in borrowed.items()}
        return others | {
            name: rule.substitute(meanings) if meanings and isinstance(rule, Polynomial) else rule
            for name, rule in rules.items()
        }


def is_of_bispectrum(name: str) -> bool:
    """Say whether a parameter is the bispectrum's own, or a scaled form of one such as `c1_s`."""
    return name.partition("_")[0] in BISPECTRUM_PARAMETERS


def _number(rule: Polynomial) -> float:
    return float(rule.terms.get((), 0.0))


def in_analysis(tracer: str, name: str) -> str:
    """Return the full name of a parameter of a model of `tracer`. A cross-spectrum's biases have theirs already."""
    return name if tracer_of(name) else full_name(tracer, name)


def model_ties(rules: Mapping[str, Rule], tracer: str, parameters: Collection[str]) -> dict[str, Polynomial | float]:
    """Return the `plain_ties` among `rules` by the names `parameters`, which a model of `tracer` has for them."""
    in_model = {in_analysis(tracer, name): name for name in parameters}
    renamed = {name: variable(own) for name, own in in_model.items()}
    return {
        in_model[name]: rule.substitute(renamed) if isinstance(rule, Polynomial) else rule
        for name, rule in plain_ties(rules, tuple(in_model)).items()
        if name in in_model
    }
