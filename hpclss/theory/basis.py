"""What a bias basis supplies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hpclss.config.cosmology import Prior
from hpclss.numerics.polynomial import Polynomial

# A nuisance parameter is free with a prior, fixed to a number, or tied to other parameters.
Rule = Prior | Polynomial | float


@dataclass(frozen=True)
class Basis:
    """One way to parametrise the one-loop spectrum.

    Attributes:
        parameters: Their names, in the order in which results list them.
        spectrum: From (k_M, k_r) to P(k, μ) as a polynomial in the parameters and the symbols of `shapes`.
        priors: Named sets of priors: each maps the fitted multipoles to a rule for every parameter.
    """

    parameters: tuple[str, ...]
    spectrum: Callable[[float, float], Polynomial]
    priors: Mapping[str, Callable[[tuple[int, ...]], dict[str, Rule]]]
