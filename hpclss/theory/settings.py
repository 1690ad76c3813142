"""The choices that define a model. Importing them loads no kernel."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from hpclss.parameters import Prior, PriorOrValue
from hpclss.schema import Section

SHAPEFIT_PRIORS = {
    "alpha_par": Prior(uniform=(0.9, 1.1)),
    "alpha_perp": Prior(uniform=(0.9, 1.1)),
    "fsigma8": Prior(uniform=(0, 1)),
    "m": Prior(uniform=(-0.4, 0.4)),
}


class ModelSettings(Section):
    """The one-loop model and the priors on its nuisance parameters."""

    basis: str = "westcoast"
    """The bias basis: westcoast or eastcoast."""
    resummation: Annotated[str | None, BeforeValidator(lambda name: None if name in ("none", "None") else name)] = (
        "auto"
    )
    """lagrangian, wiggle, or null for none. `auto` is lagrangian for westcoast and wiggle for eastcoast."""
    priors: str | None = None
    """A set of priors on the nuisance parameters. Left out: boss_maxf for westcoast, galaxies for eastcoast."""
    nuisance: dict[str, PriorOrValue] = Field(default_factory=dict)
    """A prior or a fixed value for any nuisance parameter, in place of the set's."""
    km: float = Field(default=0.7, ge=1e-3, le=1e3)
    """The scale k_M of c_ct and of the stochastic terms, h/Mpc."""
    kr: float = Field(default=0.7, ge=1e-3, le=1e3)
    """The scale k_r of c_r1 and c_r2, h/Mpc."""
    marginalise: bool = True
    """Integrate the linear parameters out analytically. false samples them."""
    jeffreys: bool = False
    """Multiply the linear parameters' priors by a Jeffreys prior, which cancels the marginalisation's determinant."""

    @model_validator(mode="after")
    def _jeffreys_needs_marginalising(self) -> Self:
        if self.jeffreys and not self.marginalise:
            raise ValueError("'jeffreys' is a prior on the marginalised parameters, so it needs 'marginalise: true'")
        return self
