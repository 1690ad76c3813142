"""Sets of mocks: generated, read as catalogues, or measured elsewhere."""

from pydantic import PositiveFloat

from hpclss.config.base import Section


class Suite(Section):
    """A set of mocks, and how each is measured."""

    box_size: PositiveFloat | None = None
    """The side of the periodic box, Mpc/h."""
