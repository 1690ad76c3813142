"""Numbers that follow from a cosmology, by the names that parameter files and published results use."""

import numpy as np

from hpclss.config.cosmology import CosmologyParameters
from hpclss.cosmology.linear import HUBBLE_DISTANCE, LinearTheory
from hpclss.theory.shapefit import compress

TODAY = (*CosmologyParameters.model_fields, "omega_bc", "Omega_m", "sigma8", "S8", "r_drag", "theta_star", "l_A", "R")
AT_REDSHIFT = (
    *("DM_over_rd", "DH_over_rd", "DV_over_rd", "DM_over_DH"),
    *("qpar", "qper", "qiso", "qap", "df", "dm"),
    *("alpha_par", "alpha_perp", "fsigma8", "m"),
)


def today(theory: LinearTheory) -> dict[str, float]:
    """`TODAY`. r_drag is in Mpc, theta_star is 100 θ*, and l_A and R are the CMB's acoustic scale and shift."""
    cosmology, sigma8 = theory.cosmology, theory.sigma8
    return cosmology.model_dump() | {
        "omega_bc": cosmology.omega_b + cosmology.omega_cdm,
        "Omega_m": theory.Omega_m,
        "sigma8": sigma8,
        "S8": sigma8 * np.sqrt(theory.Omega_m / 0.3),
        "r_drag": theory.r_drag / cosmology.h,
        "theta_star": 100 * theory.r_star / theory.distance_star,
        "l_A": np.pi * theory.distance_star / theory.r_star,
        "R": np.sqrt(theory.Omega_m) * theory.distance_star / HUBBLE_DISTANCE,
    }


def at_redshift(
    theory: LinearTheory, fiducial: LinearTheory, template: LinearTheory, z: float, dewiggle: str
) -> dict[str, float]:
    """`AT_REDSHIFT`: BAO distances, and ShapeFit's parameters in DESI's notation and in Lai et al.'s."""
    row = theory.redshifts.tolist().index(z)
    across, along = theory.distance[row], HUBBLE_DISTANCE / theory.expansion_rate[row]
    shape = compress(theory, fiducial, template, z, dewiggle)
    return shape | {
        "DM_over_rd": across / theory.r_drag,
        "DH_over_rd": along / theory.r_drag,
        "DV_over_rd": (z * across**2 * along) ** (1 / 3) / theory.r_drag,
        "DM_over_DH": across / along,
        "qpar": shape["alpha_par"],
        "qper": shape["alpha_perp"],
        "qiso": (shape["alpha_par"] * shape["alpha_perp"] ** 2) ** (1 / 3),
        "qap": shape["alpha_par"] / shape["alpha_perp"],
        "dm": shape["m"],
    }
