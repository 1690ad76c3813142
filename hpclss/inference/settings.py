"""The choices that define a sampler."""

from pydantic import Field

from hpclss.schema import Section


class SamplerSettings(Section):
    """How the posterior is sampled."""

    name: str | None = None
    """multinest or emcee. Left out: MultiNest where its library loads, and emcee elsewhere."""
    seed: int = Field(default=1, ge=0)
    """Seeds every random number of the fit."""
    runs: int | None = Field(default=None, ge=1, le=4096)
    """Independent runs, which are merged. Left out: one a rank, from 4 to 64."""
    live_points: int = Field(default=500, ge=50, le=20_000)
    """MultiNest's live points in each run."""
    efficiency: float = Field(default=0.05, gt=0, le=1)
    """MultiNest's sampling efficiency. Higher values bias the evidence."""
