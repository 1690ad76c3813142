"""The fiducial cosmology, and what varies around it."""

from typing import Any, Self

from pydantic import Field, model_validator

from hpclss.cosmology.parameters import ALTERNATIVES, TABLE, CosmologyParameters
from hpclss.cosmology.parametrisation import Parametrisation, check_alternative, parametrise, still_free
from hpclss.errors import check_choice, error_context, nearest
from hpclss.parameters import Prior
from hpclss.schema import Section


class CosmologySettings(Section):
    """The fiducial cosmology, and what varies around it."""

    fiducial: CosmologyParameters
    """Converts redshifts to distances, centres the grid, calibrates theoretical error and seeds generated mocks."""
    vary: dict[str, Prior] = Field(default_factory=dict)
    """The prior of each parameter to fit. The others stay at their fiducial values."""
    fixed: tuple[str, ...] = ()
    """Alternative parameters, such as Omega_m, to hold at their fiducial values. Left out: those in `fiducial`."""

    @property
    def parametrisation(self) -> Parametrisation:
        """The coordinates of the fit."""
        return parametrise(self.fiducial, self.vary, self.fixed)

    @model_validator(mode="before")
    @classmethod
    def _hold_what_the_fiducial_names(cls, settings: Any) -> Any:
        if not isinstance(settings, dict) or not isinstance(settings.get("fiducial"), dict) or "fixed" in settings:
            return settings
        varied = settings["vary"] if isinstance(settings.get("vary"), dict) else {}
        return settings | {"fixed": still_free([name for name in ALTERNATIVES if name in settings["fiducial"]], varied)}

    def _check_end_of_prior(self, name: str, end: float) -> None:
        if name in ALTERNATIVES:
            check_alternative(name, end)
        else:
            self.fiducial.replacing({name: end})

    @model_validator(mode="after")
    def _vary_known_parameters(self) -> Self:
        if self.fiducial.w0 + self.fiducial.wa >= 0:
            raise ValueError("fiducial: w0 + wa must be negative, so that matter dominates early on")
        for name in self.fixed:
            check_choice("fixed", name, TABLE)
            if name in self.vary:
                raise ValueError(f"{name} cannot both vary and be fixed")
        for name, prior in self.vary.items():
            if name not in TABLE:
                raise ValueError(f"vary: unknown parameter '{name}'; {nearest(name, list(TABLE))}")
            try:
                for end in prior.span:
                    self._check_end_of_prior(name, end)
            except ValueError as error:
                message = f"vary.{name}: the prior reaches too far; {error}"
                if prior.normal:
                    message += ". To cut a normal prior short, give a uniform one here and the normal under 'external'"
                raise ValueError(message) from None
        with error_context("vary"):
            fiducial = self.parametrisation.values({})
        for name, prior in self.vary.items():
            if prior.uniform and not prior.uniform[0] <= fiducial[name] <= prior.uniform[1]:
                raise ValueError(
                    f"vary.{name}: the fiducial value {fiducial[name]:g} is outside the prior {list(prior.uniform)}"
                )
        return self
