"""A tracer's nuisance parameters: which are free, and what the others are tied to."""

from collections.abc import Mapping
from math import prod

from hpclss.errors import check_choice
from hpclss.numerics.polynomial import Polynomial, as_polynomial, variable
from hpclss.parameters import Prior, full_name
from hpclss.theory.bases import BASES
from hpclss.theory.basis import Basis, Rule, Sample
from hpclss.theory.bispectrum.model import OWN_PARAMETERS as BISPECTRUM_PARAMETERS
from hpclss.theory.common_priors import COMMON_PRIORS, bispectrum_rules
from hpclss.theory.scales import scale
from hpclss.theory.settings import ModelSettings, ScaledPrior


def _set_names(basis: Basis) -> list[str]:
    """Return the names of the sets of priors that a basis can take, the default first."""
    return [*(COMMON_PRIORS if basis.from_amplitudes else ()), *(function.__name__ for function in basis.priors)]


def with_named_priors(settings: ModelSettings) -> ModelSettings:
    """Return the settings with the name of their basis's default priors, if they name none."""
    check_choice("model.basis", settings.basis, BASES)
    return settings.model_copy(update={"priors": settings.priors or _set_names(BASES[settings.basis])[0]})


def _named_set(settings: ModelSettings, sample: Sample) -> dict[str, Rule]:
    chosen = str(with_named_priors(settings).priors)
    basis = BASES[settings.basis]
    check_choice("model.priors", chosen, _set_names(basis))
    if basis.from_amplitudes and chosen in COMMON_PRIORS:
        amplitudes, rules = COMMON_PRIORS[chosen](sample, basis.biases)
        own = basis.from_amplitudes(amplitudes, sample.observable, settings.km, settings.kr)
        return {**own, **rules, **({"b1": 1.0} if sample.observable == "Pmm" else {})}
    return next(function for function in basis.priors if function.__name__ == chosen)(sample)


def _as_rules(name: str, setting: Rule) -> dict[str, Rule]:
    """Return the rules that one entry of `nuisance` stands for."""
    if not isinstance(setting, ScaledPrior):
        return {name: setting}
    if name == "b1" and len(setting.about) > 1:
        raise ValueError("nuisance.b1.about: the centre of b1 cannot depend on b1")
    scaled = f"{name}_scaled"
    centre = sum(coefficient * variable("b1") ** power for power, coefficient in enumerate(setting.about))
    offset = prod((scale(key, -power) for key, power in setting.times.items()), start=variable(scaled))
    return {name: centre + offset, scaled: Prior(uniform=setting.uniform, normal=setting.normal, flat=setting.flat)}


def _resolved(rule: Rule, rules: Mapping[str, Rule]) -> Rule:
    """Return a rule in the free parameters and the scales alone, and as a number if it holds neither."""
    if not isinstance(rule, Polynomial):
        return rule
    others = {name: _resolved(rules[name], rules) for name in rule.variables if name in rules}
    rule = rule.substitute({name: other for name, other in others.items() if not isinstance(other, Prior)})
    return rule if rule.variables else float(rule.terms.get((), 0.0))


def _variables(rules: Mapping[str, Rule]) -> set[str]:
    return {name for rule in rules.values() if isinstance(rule, Polynomial) for name in rule.variables}


def nuisance_rules(settings: ModelSettings, sample: Sample, by_hand: Mapping[str, Rule]) -> dict[str, Rule]:
    """Return a rule for every parameter of the basis, and a prior for each scaled parameter that those rules hold.

    Each comes from `by_hand`, else `settings.nuisance`, else the named set.
    """
    named_set = _named_set(settings, sample)
    own = (*BASES[settings.basis].parameters, *(BISPECTRUM_PARAMETERS if sample.bispectrum else ()))
    if sample.bispectrum and not named_set.keys() & set(BISPECTRUM_PARAMETERS):
        named_set |= bispectrum_rules(sample)
    rules: dict[str, Rule] = {**dict.fromkeys(own, 0.0), **named_set}
    for section in (settings.nuisance, by_hand):
        for name, setting in section.items():
            check_choice("nuisance", name, [*dict.fromkeys([*own, *named_set])])
            rules |= _as_rules(name, setting)
        if idle := sorted((section.keys() - set(own)) & (_variables(named_set) - _variables(rules))):
            raise ValueError(f"nuisance.{idle[0]}: it has no effect, since the parameter that it scales is set too")
    resolved = {name: _resolved(rules[name], rules) for name in own}
    in_use = _variables(resolved)
    return resolved | {name: rule for name, rule in rules.items() if name in in_use}


def plain_ties(rules: Mapping[str, Rule], parameters: tuple[str, ...]) -> dict[str, Polynomial | float]:
    """Return the rules that a model with these `parameters` can take in: numbers, and ties among them alone."""
    return {
        name: rule
        for name, rule in rules.items()
        if not isinstance(rule, Prior) and as_polynomial(rule).variables <= set(parameters)
    }


def with_tracer(tracer: str, rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """Return `rules` with the tracer's name before that of every parameter and scale."""

    def renamed(rule: Rule) -> Rule:
        if not isinstance(rule, Polynomial):
            return rule
        return rule.substitute({name: variable(full_name(tracer, name)) for name in rule.variables})

    return {full_name(tracer, name): renamed(rule) for name, rule in rules.items()}
