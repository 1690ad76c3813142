"""The parameters of a fit: their priors, and their names."""

from math import inf
from typing import Self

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


def tracer_of(name: str) -> str:
    """`LRG` of `LRG.b1`, and nothing for a cosmological parameter."""
    return name.rpartition(".")[0]


def own_name(name: str) -> str:
    """A parameter's name without any tracer: `b1` of `LRG.b1`."""
    return name.rpartition(".")[2]
