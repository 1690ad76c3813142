"""The schema of the parameter file. `docs/parameters.md` is generated from it."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from hpclss.config.base import Section, expand_variables
from hpclss.config.cosmology import CosmologySettings
from hpclss.config.inputs import CovarianceSource, DataSource
from hpclss.config.suites import Suite

MOST_TRACERS = 64


class ModelSettings(Section):
    """The one-loop model and the priors on its nuisance parameters."""

    basis: Literal["westcoast"] = "westcoast"
    """The bias basis."""
    resummation: Literal["lagrangian"] | None = "lagrangian"
    """The infrared resummation; null for none."""
    priors: Literal["boss_maxf"] = "boss_maxf"
    """The set of priors on bias, counterterms and stochastic terms."""
    km: PositiveFloat = 0.7
    """The scale k_M of c_ct and of the stochastic terms, h/Mpc."""
    kr: PositiveFloat = 0.7
    """The scale k_r of c_r1 and c_r2, h/Mpc."""


class Tracer(Section):
    """One sample at one redshift. Tracers are independent of each other."""

    z: float = Field(ge=0, le=10)
    """Redshift."""
    nbar: PositiveFloat | None = None
    """Number density, (h/Mpc)³. Needed by generated mocks and by a Gaussian covariance."""
    data: DataSource
    """What is fitted."""
    covariance: CovarianceSource
    """The covariance of the data."""
    calibration: DataSource | None = None
    """A mean of mocks at the fiducial cosmology, from which theoretical error is calibrated."""
    ells: tuple[Literal[0, 2, 4], ...] = Field(default=(0, 2), min_length=1)
    """The multipoles to fit."""
    range: tuple[NonNegativeFloat, PositiveFloat]
    """Fit the bins whose centres lie inside, ends included."""

    @field_validator("ells")
    @classmethod
    def _in_order(cls, ells: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(ells)))

    @model_validator(mode="after")
    def _range_increases(self) -> Self:
        if self.range[0] >= self.range[1]:
            raise ValueError(f"range: the lower end {self.range[0]} must be below the upper end {self.range[1]}")
        return self


class TheoryErrorSettings(Section):
    """Theoretical error, as in Chudaykin, Ivanov & Simonović (2021), section 2."""

    envelope: Literal["calibrated"] = "calibrated"
    """Where the mean and the envelope come from."""
    k_fid: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Where the model is still trusted, h/Mpc: one value, or one a tracer. Found from the χ² profile unless given."""
    delta_k: PositiveFloat = 0.1
    """Coherence length in k, h/Mpc."""
    delta_ell: PositiveFloat = 2.0
    """Coherence length between multipoles."""


class GridSettings(Section):
    """The exact models from which the emulator is made."""

    design: Literal["auto", "full"] = "auto"
    """`auto` computes only the points needed. `full` computes 9 a parameter and their third-order Taylor series."""
    steps: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Steps of the full grid by parameter, in place of those of Lai et al. (2024)."""


class SamplerSettings(Section):
    """How the posterior is sampled."""

    name: Literal["multinest", "emcee"] | None = None
    """Left out: MultiNest where its library loads, and emcee elsewhere."""
    seed: int = Field(default=1, ge=0)
    """Seeds every random number of the fit."""
    runs: int | None = Field(default=None, ge=1, le=4096)
    """Independent runs, which are merged. Left out: one a rank, and at least 4."""
    live_points: int = Field(default=400, ge=50, le=20_000)
    """MultiNest's live points in each run."""
    efficiency: float = Field(default=0.05, gt=0, le=1)
    """MultiNest's sampling efficiency. Higher values bias the evidence."""


class Analysis(Section):
    """One parameter file."""

    output: Annotated[Path, AfterValidator(expand_variables)]
    """The folder for results, relative to the working directory."""
    cosmology: CosmologySettings
    """The fiducial cosmology, and what varies."""
    method: Literal["full"] = "full"
    """`full` fits cosmological parameters directly."""
    model: ModelSettings = ModelSettings()
    """The one-loop model."""
    suites: dict[str, Suite] = Field(default_factory=dict)
    """Sets of mocks by name, from which tracers can take their data, calibration and covariance."""
    tracers: dict[str, Tracer] = Field(default_factory=dict, max_length=MOST_TRACERS)
    """The samples to fit, by name."""
    theory_error: TheoryErrorSettings | None = None
    """Left out or null: a sharp cut at the end of each tracer's range."""
    grid: GridSettings = GridSettings()
    """The design of the emulator."""
    sampler: SamplerSettings = SamplerSettings()
    """The sampler."""

    @field_validator("tracers", "suites")
    @classmethod
    def _usable_names(cls, named: dict[str, object]) -> dict[str, object]:
        for name in named:
            if not name.strip(". ") or "/" in name or not name.isprintable() or len(name) > 64:
                raise ValueError(f"the name {name!r} must be 1 to 64 printable characters, with no '/'")
        return named
