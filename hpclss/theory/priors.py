"""A tracer's nuisance parameters: which are free, and what the others are tied to."""

from collections.abc import Mapping

from hpclss.errors import check_choice
from hpclss.numerics.polynomial import Polynomial
from hpclss.parameters import Prior
from hpclss.theory.bases import BASES
from hpclss.theory.basis import Rule, Sample
from hpclss.theory.settings import ModelSettings


def with_named_priors(settings: ModelSettings) -> ModelSettings:
    """Return the settings with the name of their basis's default priors, if they name none."""
    check_choice("model.basis", settings.basis, BASES)
    return settings.model_copy(update={"priors": settings.priors or BASES[settings.basis].priors[0].__name__})


def nuisance_rules(settings: ModelSettings, sample: Sample, by_hand: Mapping[str, Prior | float]) -> dict[str, Rule]:
    """Return a rule for every parameter of the basis: from `by_hand`, else `settings.nuisance`, else the named set."""
    chosen = with_named_priors(settings).priors
    basis = BASES[settings.basis]
    sets = {function.__name__: function for function in basis.priors}
    check_choice("model.priors", chosen, sets)
    overrides = {**settings.nuisance, **by_hand}
    for name in overrides:
        check_choice("nuisance", name, basis.parameters)
    rules = dict.fromkeys(basis.parameters, 0.0) | sets[str(chosen)](sample) | overrides
    fixed = {name: rule for name, rule in rules.items() if isinstance(rule, float)}
    return {name: rule.substitute(fixed) if isinstance(rule, Polynomial) else rule for name, rule in rules.items()}
