"""Linear theory from CLASS."""

from hpclss.cosmology.boltzmann import Cosmology, solve
from hpclss.cosmology.linear import LinearTheory

__all__ = ["Cosmology", "LinearTheory", "solve"]
