"""A tracer's nuisance parameters: which are free, and what the others are tied to."""

from collections.abc import Mapping

from hpclss.config.fitting import ModelSettings
from hpclss.errors import check_choice
from hpclss.numerics.polynomial import Polynomial
from hpclss.parameters import Prior
from hpclss.theory.bases import BASES
from hpclss.theory.basis import Rule, Sample


def nuisance_rules(settings: ModelSettings, sample: Sample, by_hand: Mapping[str, Prior | float]) -> dict[str, Rule]:
    """A rule for every parameter of the basis: from `by_hand`, else `settings.nuisance`, else the named set."""
    check_choice("model.basis", settings.basis, BASES)
    basis = BASES[settings.basis]
    sets = {function.__name__: function for function in basis.priors}
    chosen = settings.priors or basis.priors[0].__name__
    check_choice("model.priors", chosen, sets)
    given = {**settings.nuisance, **by_hand}
    for name in given:
        check_choice("nuisance", name, basis.parameters)
    rules = dict.fromkeys(basis.parameters, 0.0) | sets[chosen](sample) | given
    fixed = {name: rule for name, rule in rules.items() if isinstance(rule, float)}
    return {name: rule.substitute(fixed) if isinstance(rule, Polynomial) else rule for name, rule in rules.items()}
