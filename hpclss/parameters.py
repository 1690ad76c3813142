"""The parameters of a fit: their priors, and their names."""

from dataclasses import dataclass
from math import inf
from typing import Literal, Self

from pydantic import PositiveFloat, model_validator

from hpclss.schema import Section


class Prior(Section):
    """Exactly one of `uniform`, `normal` and `flat`."""

    uniform: tuple[float, float] | None = None
    """Lower and upper bound."""
    normal: tuple[float, PositiveFloat] | None = None
    """Mean and standard deviation."""
    flat: bool = False
    """true for no bound at all, which only a parameter that is marginalised analytically can have."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(map(bool, (self.uniform, self.normal, self.flat))) != 1:
            raise ValueError("give exactly one of 'uniform: [lower, upper]', 'normal: [mean, sigma]' and 'flat: true'")
        if self.uniform and self.uniform[0] >= self.uniform[1]:
            raise ValueError(f"the lower bound {self.uniform[0]} must be below the upper bound {self.uniform[1]}")
        return self

    @property
    def span(self) -> tuple[float, float]:
        """The bounds of a uniform prior, or five standard deviations either side of a normal one's mean."""
        if self.normal:
            return self.normal[0] - 5 * self.normal[1], self.normal[0] + 5 * self.normal[1]
        return self.uniform or (-inf, inf)


# What a change of a parameter costs: a new CLASS run, only a rescaling of one, or nothing in linear theory.
Role = Literal["boltzmann", "primordial", "nuisance"]


@dataclass(frozen=True)
class Traits:
    """What the emulator and the samplers need to know of a parameter before any fit.

    Attributes:
        width: About the posterior's standard deviation for one survey-sized sample. The first emulator covers it.
        step: The spacing of the full Taylor grid.
        degenerate_width: The width in its place where dark energy, curvature or the neutrino mass varies.
        only_in_history: Whether it acts on the spectrum through the history of expansion and growth alone.
        precedence: Parameters that open degeneracies have a high one. Proposals take the others as functions of them.
    """

    role: Role
    width: float
    step: float
    degenerate_width: float | None = None
    only_in_history: bool = False
    precedence: int = 0


@dataclass(frozen=True)
class Parameter:
    """An input of the emulator: a cosmological parameter, or one of a tracer on which its terms depend non-linearly.

    Attributes:
        name: Its full name, such as `h` or `LRG.Sigma`.
        fiducial: The value at the centre of the first emulator.
    """

    name: str
    prior: Prior
    fiducial: float
    traits: Traits


def full_name(tracer: str, parameter: str) -> str:
    """Return the name that a tracer's parameter has in a whole analysis, such as `LRG.b1`."""
    return f"{tracer}.{parameter}"


def tracer_of(name: str) -> str:
    """Return `LRG` of `LRG.b1`, and an empty string for a cosmological parameter."""
    return name.rpartition(".")[0]


def own_name(name: str) -> str:
    """Return a parameter's name without any tracer: `b1` of `LRG.b1`."""
    return name.rpartition(".")[2]
