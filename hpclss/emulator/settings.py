"""The choices that define an emulator."""

from typing import Literal

from pydantic import Field, PositiveFloat

from hpclss.schema import Section


class GridSettings(Section):
    """The exact models from which the emulator is made."""

    design: Literal["auto", "full", "none"] = "auto"
    """`auto` computes only the points needed. `full` computes 9 a parameter and their third-order Taylor series.
    `none` samples the exact model, and uses an emulator only to aim the sampler and to summarise its samples."""
    steps: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Steps of the full grid by parameter, in place of those of Lai et al. (2024)."""
