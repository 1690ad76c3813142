"""The schema of the parameter file. `docs/parameters.md` is generated from it."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from hpclss.config.cosmology import CosmologySettings
from hpclss.config.desi import with_desi_samples
from hpclss.config.fitting import External, ShapeFitSettings, TheoryErrorSettings
from hpclss.config.paths import expand_variables
from hpclss.config.suites import Suite, linked_suites
from hpclss.config.tracers import Tracer, TracerObservable, observables_of
from hpclss.emulator.settings import GridSettings
from hpclss.errors import check_choice
from hpclss.inference.settings import SamplerSettings
from hpclss.parameters import full_name
from hpclss.schema import Section
from hpclss.theory.settings import ModelSettings

MOST_TRACERS = 64


class Analysis(Section):
    """One parameter file."""

    output: Annotated[Path, AfterValidator(expand_variables)] | None = None
    """The folder for results, relative to the working directory. The command line needs it, here or as `--output`."""
    cosmology: CosmologySettings
    """The fiducial cosmology, and what varies."""
    method: Literal["full", "shapefit"] = "full"
    """`full` fits cosmological parameters directly. `shapefit` compresses each tracer, then converts to them."""
    shapefit: ShapeFitSettings = ShapeFitSettings()
    """The settings of `method: shapefit`."""
    model: ModelSettings = ModelSettings()
    """The one-loop model."""
    suites: dict[str, Suite] = Field(default_factory=dict)
    """Sets of mocks by name, from which tracers can take their data, calibration and covariance."""
    tracers: dict[str, Tracer] = Field(default_factory=dict, max_length=MOST_TRACERS)
    """The samples to fit, by name."""
    external: dict[str, External] = Field(default_factory=dict)
    """Gaussian information from elsewhere, by name. With no tracers, it alone is fitted."""
    theory_error: TheoryErrorSettings | None = None
    """Left out or null: a sharp cut at the end of each tracer's range."""
    profile: tuple[str, ...] = ()
    """Sampled parameters, such as w0 or LRG.m, for which to find profile-likelihood intervals."""
    grid: GridSettings = GridSettings()
    """The design of the emulator."""
    sampler: SamplerSettings = SamplerSettings()
    """The sampler."""

    @property
    def only_measures(self) -> bool:
        """Whether there are mocks to measure and nothing to fit."""
        return bool(self.suites and not self.tracers and not self.external)

    @property
    def observables(self) -> dict[str, TracerObservable]:
        """The observables of all tracers, by the names that results give them."""
        return {each.name: each for name, tracer in self.tracers.items() for each in observables_of(name, tracer)}

    @model_validator(mode="before")
    @classmethod
    def _read_desi_samples(cls, settings: Any, info: ValidationInfo) -> Any:
        return with_desi_samples(settings, info.context)

    @property
    def redshifts(self) -> set[float]:
        """Those of the tracers, and of any of their observables that has its own."""
        return {each.z for each in self.tracers.values()} | {each.z for each in self.observables.values()}

    @model_validator(mode="after")
    def _tracers_refer_to_others(self) -> Self:
        for name, tracer in self.tracers.items():
            others = [other for other in self.tracers if other != name]
            for key, named in (("share", tracer.share), ("cross", tracer.cross or ())):
                for other in named:
                    check_choice(f"tracers.{name}.{key}", other, others)
            if tracer.cross and (len(set(tracer.cross)) < 2 or any(self.tracers[each].cross for each in tracer.cross)):
                raise ValueError(f"tracers.{name}.cross: name two different tracers, of which neither is a cross")
            if crosses := [other for other in tracer.share if self.tracers[other].cross]:
                raise ValueError(f"tracers.{name}.share: {crosses[0]} is a cross-spectrum; name one of its tracers")
            for own in tracer.observables:
                if full_name(name, own) in {*self.tracers, *self.external}:
                    raise ValueError(f"tracers.{name}.observables.{own}: the name {full_name(name, own)} is taken")
        try:
            TopologicalSorter({name: tracer.share for name, tracer in self.tracers.items()}).prepare()
        except CycleError as error:
            raise ValueError(f"tracers: {' and '.join(error.args[1][1:])} each 'share' from another of them") from None
        return self

    @field_validator("suites")
    @classmethod
    def _linked(cls, suites: dict[str, Suite]) -> dict[str, Suite]:
        return linked_suites(suites)

    @field_validator("tracers", "suites", "external")
    @classmethod
    def _usable_names(cls, named: dict[str, object]) -> dict[str, object]:
        for name in named:
            if not name.strip(". ") or "/" in name or not name.isprintable() or len(name) > 64:
                raise ValueError(f"the name {name!r} must be 1 to 64 printable characters, with no '/'")
        return named
