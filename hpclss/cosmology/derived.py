"""Numbers that follow from a cosmology and need no redshift, by the names that parameter files use."""

import numpy as np

from hpclss.cosmology.linear import HUBBLE_DISTANCE, NEUTRINO_MASS_PER_DENSITY, LinearTheory
from hpclss.cosmology.parameters import TABLE, CosmologyParameters

TODAY = (*TABLE, "omega_bc", "S8", "r_drag", "theta_star_rad", "l_A", "R")
FROM_SPECTRUM = ("sigma8", "S8", "ln10As", "n_s")  # those of them that the background does not settle


def s8(sigma8: float, Omega_m: float) -> float:
    """Return S8 = σ8 √(Ω_m / 0.3). It takes arrays too."""
    return sigma8 * np.sqrt(Omega_m / 0.3)


def from_densities(cosmology: CosmologyParameters) -> dict[str, float]:
    """Return CLASS's inputs, and the quantities that follow from them by arithmetic alone."""
    omega_bc = cosmology.omega_b + cosmology.omega_cdm
    return cosmology.model_dump() | {
        "H0": 100 * cosmology.h,
        "omega_bc": omega_bc,
        "f_b": cosmology.omega_b / omega_bc,
        "Omega_b": cosmology.omega_b / cosmology.h**2,
        "Omega_m": (omega_bc + cosmology.m_nu / NEUTRINO_MASS_PER_DENSITY) / cosmology.h**2,
    }


def today(theory: LinearTheory) -> dict[str, float]:
    """Return all of `TODAY`. r_drag is in Mpc, theta_star is 100 θ*, and l_A and R are the CMB's scale and shift."""
    sigma8 = theory.sigma8
    return from_densities(theory.cosmology) | {
        "Omega_m": theory.Omega_m,
        "sigma8": sigma8,
        "S8": s8(sigma8, theory.Omega_m),
        "r_drag": theory.r_drag / theory.cosmology.h,
        "theta_star": 100 * theory.r_star / theory.distance_star,
        "theta_star_rad": theory.r_star / theory.distance_star,
        "l_A": np.pi * theory.distance_star / theory.r_star,
        "R": np.sqrt(theory.Omega_m) * theory.distance_star / HUBBLE_DISTANCE,
    }
