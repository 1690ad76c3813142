"""Cosmological parameters, and priors on any parameter."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, ValidationError, model_validator

from hpclss.errors import nearest
from hpclss.parameters import Prior
from hpclss.schema import Section


class CosmologyParameters(Section):
    """One cosmology. N_eff is 3.046, with or without a massive neutrino."""

    h: float = Field(ge=0.1, le=2)
    """H0 / (100 km/s/Mpc)."""
    omega_b: float = Field(ge=0.005, le=0.039)
    """Ω_b h², within the range of CLASS's nucleosynthesis table."""
    omega_cdm: float = Field(gt=0, le=1)
    """Ω_cdm h²."""
    ln10As: float = Field(gt=-5, lt=10)
    """ln(10¹⁰ A_s) at k = 0.05/Mpc."""
    n_s: float = Field(ge=0, le=2)
    """Scalar spectral index."""
    m_nu: float = Field(default=0.0, ge=0, le=10)
    """Mass of one massive neutrino species in eV; 0 for none."""
    w0: float = Field(default=-1.0, ge=-5, le=5)
    """Dark-energy equation of state today."""
    wa: float = Field(default=0.0, ge=-10, le=10)
    """Its evolution: w(a) = w0 + wa (1 − a)."""
    Omega_k: float = Field(default=0.0, gt=-1, lt=1)
    """Curvature density today."""

    def replacing(self, values: Mapping[str, float]) -> "CosmologyParameters":
        """A checked copy with some values changed."""
        try:
            return CosmologyParameters(**self.model_dump() | dict(values))
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"].removeprefix("Value error, ")
            raise ValueError(
                cause.replace("Input", f"{problem['loc'][0]} = {problem['input']:.4g}") if problem["loc"] else cause
            ) from None


class CosmologySettings(Section):
    """The fiducial cosmology, and what varies around it."""

    fiducial: CosmologyParameters
    """Converts redshifts to distances, centres the grid, calibrates theoretical error and seeds generated mocks."""
    vary: dict[str, Prior] = Field(default_factory=dict)
    """The prior of each parameter to fit. The others stay at their fiducial values."""

    @model_validator(mode="after")
    def _vary_known_parameters(self) -> Self:
        if self.fiducial.w0 + self.fiducial.wa >= 0:
            raise ValueError("fiducial: w0 + wa must be negative, so that matter dominates early on")
        known = list(CosmologyParameters.model_fields)
        for name, prior in self.vary.items():
            if name not in known:
                raise ValueError(f"vary: unknown parameter '{name}'; {nearest(name, known)}")
            for end in prior.span:
                try:
                    self.fiducial.replacing({name: end})
                except ValueError as error:
                    advice = (
                        ". To cut a normal prior short, give a uniform one here and the normal under 'external'"
                        * bool(prior.normal)
                    )
                    raise ValueError(f"vary.{name}: the prior reaches too far; {error}{advice}") from None
            value = getattr(self.fiducial, name)
            if prior.uniform and not prior.uniform[0] <= value <= prior.uniform[1]:
                raise ValueError(f"vary.{name}: the fiducial value {value} is outside the prior {list(prior.uniform)}")
        return self
