"""The choices that define a model. Importing them loads no kernel."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from hpclss.parameters import Prior
from hpclss.schema import Section
from hpclss.theory.scales import Scale

SHAPEFIT_PRIORS = {
    "alpha_par": Prior(uniform=(0.9, 1.1)),
    "alpha_perp": Prior(uniform=(0.9, 1.1)),
    "fsigma8": Prior(uniform=(0, 1)),
    "m": Prior(uniform=(-0.4, 0.4)),
}


class ScaledPrior(Prior):
    """A prior on (parameter − centre) × powers of the scales. Results call that product `NAME_scaled`."""

    times: dict[Scale, Annotated[float, Field(ge=-12, le=12)]] = Field(default_factory=dict)
    """The power of each scale, such as `{sigma8: 2, A_AP: 0.5}`."""
    about: tuple[float, ...] = Field(default=(), max_length=4)
    """The centre, as the coefficients of 1, b1, b1² and b1³."""


def _kind(setting: object) -> str:
    if isinstance(setting, ScaledPrior) or (isinstance(setting, dict) and setting.keys() & {"times", "about"}):
        return "scaled prior"
    return "prior" if isinstance(setting, dict | Prior) else "value"


NuisanceSetting = Annotated[
    Annotated[ScaledPrior, Tag("scaled prior")] | Annotated[Prior, Tag("prior")] | Annotated[float, Tag("value")],
    Discriminator(_kind),
]


class ModelSettings(Section):
    """The one-loop model and the priors on its nuisance parameters."""

    basis: str = "westcoast"
    """The bias basis: westcoast or eastcoast."""
    resummation: Annotated[str | None, BeforeValidator(lambda name: None if name in ("none", "None") else name)] = (
        "auto"
    )
    """lagrangian, wiggle, or null for none. `auto` is lagrangian for westcoast and wiggle for eastcoast."""
    priors: str | None = None
    """A set of priors on the nuisance parameters. Left out: physical, which is the same in both bases."""
    nuisance: dict[str, NuisanceSetting] = Field(default_factory=dict)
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
