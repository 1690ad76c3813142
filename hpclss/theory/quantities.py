"""BAO distances and ShapeFit parameters at a redshift, by the names that published results use."""

from hpclss.cosmology.linear import HUBBLE_DISTANCE, LinearTheory
from hpclss.theory.shapefit import compress

DISTANCES = (
    *("DM_over_rd", "DH_over_rd", "DV_over_rd", "DM_over_DH"),
    *("qpar", "qper", "qiso", "qap", "alpha_par", "alpha_perp"),
)
OF_SHAPE = ("df", "dm", "fsigma8", "m")
AT_REDSHIFT = (*DISTANCES, *OF_SHAPE)


def acoustic_scales(
    theory: LinearTheory, fiducial: LinearTheory, z: float, template: LinearTheory | None = None
) -> dict[str, float]:
    """Return the distances at `z` over r_d, and their ratios to those of `fiducial` over the r_d of any `template`."""
    row = theory.redshifts.tolist().index(z)
    across, along = theory.distance[row], HUBBLE_DISTANCE / theory.expansion_rate[row]
    sound_horizon = theory.r_drag / (template or fiducial).r_drag
    q_par, q_perp = (q / sound_horizon for q in theory.distortion(fiducial, z))
    return {
        "DM_over_rd": across / theory.r_drag,
        "DH_over_rd": along / theory.r_drag,
        "DV_over_rd": (z * across**2 * along) ** (1 / 3) / theory.r_drag,
        "DM_over_DH": across / along,
        "alpha_par": q_par,
        "alpha_perp": q_perp,
        "qpar": q_par,
        "qper": q_perp,
        "qiso": (q_par * q_perp**2) ** (1 / 3),
        "qap": q_par / q_perp,
    }


def at_redshift(
    theory: LinearTheory, fiducial: LinearTheory, template: LinearTheory, z: float, dewiggle: str
) -> dict[str, float]:
    """Return `AT_REDSHIFT`: BAO distances, and ShapeFit's parameters in DESI's notation and in Lai et al.'s."""
    shape = compress(theory, fiducial, template, z, dewiggle)
    return shape | acoustic_scales(theory, fiducial, z, template) | {"dm": shape["m"]}
