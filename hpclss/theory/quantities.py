"""BAO distances and ShapeFit parameters at a redshift, by the names that published results use."""

from hpclss.cosmology.linear import HUBBLE_DISTANCE, LinearTheory
from hpclss.theory.shapefit import compress

AT_REDSHIFT = (
    *("DM_over_rd", "DH_over_rd", "DV_over_rd", "DM_over_DH"),
    *("qpar", "qper", "qiso", "qap", "df", "dm"),
    *("alpha_par", "alpha_perp", "fsigma8", "m"),
)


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
