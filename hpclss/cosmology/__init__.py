"""Linear theory from CLASS."""

from hpclss.cosmology.boltzmann import Cosmology, solve, solve_once
from hpclss.cosmology.linear import LinearTheory

__all__ = ["Cosmology", "LinearTheory", "solve", "solve_once"]
