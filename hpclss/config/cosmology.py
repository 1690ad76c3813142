"""Cosmological parameters, and priors on any parameter."""

from math import inf
from typing import Self

from pydantic import Field, PositiveFloat, model_validator

from hpclss.config.base import Section, nearest


class CosmologyParameters(Section):
    """One cosmology. N_eff is 3.046, with or without a massive neutrino."""

    h: float = Field(gt=0.1, lt=2)
    """H0 / (100 km/s/Mpc)."""
    omega_b: float = Field(gt=0.005, lt=0.039)
    """Ω_b h², within the range of CLASS's nucleosynthesis table."""
    omega_cdm: float = Field(gt=0, lt=1)
    """Ω_cdm h²."""
    ln10As: float = Field(gt=-5, lt=10)
    """ln(10¹⁰ A_s) at k = 0.05/Mpc."""
    n_s: float = Field(gt=0, lt=2)
    """Scalar spectral index."""
    m_nu: float = Field(default=0.0, ge=0, le=10)
    """Mass of one massive neutrino species in eV; 0 for none."""
    w0: float = Field(default=-1.0, lt=0)
    """Dark-energy equation of state today."""
    wa: float = 0.0
    """Its evolution: w(a) = w0 + wa (1 − a)."""
    Omega_k: float = Field(default=0.0, gt=-1, lt=1)
    """Curvature density today."""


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


class CosmologySettings(Section):
    """The fiducial cosmology, and what varies around it."""

    fiducial: CosmologyParameters
    """Converts redshifts to distances, centres the grid, calibrates theoretical error and seeds generated mocks."""
    vary: dict[str, Prior] = Field(default_factory=dict)
    """The prior of each parameter to fit. The others stay at their fiducial values."""

    @model_validator(mode="after")
    def _vary_known_parameters(self) -> Self:
        known = list(CosmologyParameters.model_fields)
        for name, prior in self.vary.items():
            if name not in known:
                raise ValueError(f"vary: unknown parameter '{name}'; {nearest(name, known)}")
            value = getattr(self.fiducial, name)
            if prior.uniform and not prior.uniform[0] <= value <= prior.uniform[1]:
                raise ValueError(f"vary.{name}: the fiducial value {value} is outside the prior {list(prior.uniform)}")
        return self
