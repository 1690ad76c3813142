"""Fast approximate galaxy catalogues."""

from hpclss.mocks.generator import generate, generate_matter
from hpclss.mocks.recipe import Recipe

__all__ = ["Recipe", "generate", "generate_matter"]
