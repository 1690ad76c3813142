"""The schema of the parameter file. `docs/parameters.md` is generated from it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from hpclss.config.cosmology import CosmologySettings
from hpclss.config.fitting import External, ShapeFitSettings, TheoryErrorSettings
from hpclss.config.inputs import CovarianceSource, DataSource, WindowSource
from hpclss.config.paths import expand_variables
from hpclss.config.suites import Suite
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.emulator.settings import GridSettings
from hpclss.inference.settings import SamplerSettings
from hpclss.schema import Section
from hpclss.theory.settings import ModelSettings, NuisanceSetting

MOST_TRACERS = 64


class Tracer(Section):
    """One sample at one redshift. Tracers are independent of each other."""

    z: float = Field(ge=0, le=10)
    """Redshift."""
    nbar: PositiveFloat | None = None
    """Number density, (h/Mpc)³. It scales the priors on noise. Generated mocks and a Gaussian covariance need it."""
    data: DataSource
    """What is fitted."""
    covariance: CovarianceSource
    """The covariance of the data."""
    calibration: DataSource | None = None
    """A mean of mocks at the fiducial cosmology, from which theoretical error is calibrated.
    Left out: the fitted data calibrate it, at a cosmology that is iterated to the best fit."""
    ells: tuple[Literal[0, 2, 4], ...] = Field(default=(0, 2), min_length=1)
    """The multipoles to fit."""
    range: tuple[NonNegativeFloat, PositiveFloat]
    """Fit the bins whose centres lie inside, ends included."""
    window: WindowSource | None = None
    """The survey's window. Left out: a periodic box."""
    mode_averaged: bool = False
    """Match each bin of the model to the data's mean k. A small box's few modes matter at sub-percent errors."""
    fiducial: CosmologyParameters | None = None
    """The cosmology in which the data's distances were worked out. Left out: their suite's, or `cosmology.fiducial`."""
    nuisance: dict[str, NuisanceSetting] = Field(default_factory=dict)
    """A prior or a fixed value for any nuisance parameter of this tracer, in place of the model's."""

    @field_validator("ells")
    @classmethod
    def _in_order(cls, ells: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(ells)))

    @model_validator(mode="after")
    def _range_increases(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError(f"range: the lower end {self.range[0]} must be below the upper end {self.range[1]}")
        return self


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

    @field_validator("tracers", "suites", "external")
    @classmethod
    def _usable_names(cls, named: dict[str, object]) -> dict[str, object]:
        for name in named:
            if not name.strip(". ") or "/" in name or not name.isprintable() or len(name) > 64:
                raise ValueError(f"the name {name!r} must be 1 to 64 printable characters, with no '/'")
        return named
