"""Published values and their covariance, against what the quantities that they are named as can be."""

from collections.abc import Sequence

import numpy as np

from hpclss.consistency.linear import distances
from hpclss.core import Array
from hpclss.cosmology.derived import from_densities
from hpclss.cosmology.linear import HUBBLE_DISTANCE
from hpclss.cosmology.parameters import CosmologyParameters
from hpclss.theory.quantities import DISTANCES

# Data may be of the universe that we live in, however far from it the fiducial cosmology is.
PLANCK = CosmologyParameters(h=0.6736, omega_b=0.02237, omega_cdm=0.12, ln10As=3.044, n_s=0.9649, m_nu=0.06)

_SOUND_HORIZON = 100.0  # Mpc/h, roughly
_R_DRAG = 147.0  # Mpc
_DISTANCE_FACTOR = 1.4  # within which a distance must be the usual one
_DENSITY_FACTOR = 2.0  # the same for a density or the Hubble constant; Ω and ω differ by 2.2
_MISTAKEN_FOR = {
    "h": "H0",
    "H0": "h",
    "omega_cdm": "Ω_c, without its h²",
    "Omega_m": "Ω_m h²",
    "Omega_b": "Ω_b h²",
}
_ALONG_AND_ACROSS = (("qpar", "qper"), ("alpha_par", "alpha_perp"), ("DH_over_rd", "DM_over_rd"))
_ERROR_RATIO = 6.0  # between the relative errors along and across the line of sight; DESI's are 0.85 to 2
_USEFUL_ERROR = 0.25  # of a distance


def _is_near(value: float, error: float, usual: Sequence[float], factor: float) -> bool:
    return any(each / factor - 3 * error < value < each * factor + 3 * error for each in usual)


def _usual_distance(name: str, z: float, cosmology: CosmologyParameters) -> float:
    along, across = distances(cosmology, z) * [1, z] * HUBBLE_DISTANCE / _SOUND_HORIZON
    usual = {"DH_over_rd": along, "DM_over_rd": across, "DM_over_DH": across / along}
    usual["DV_over_rd"] = np.cbrt(z * across**2 * along)
    return float(usual.get(name, 1.0))


def check_distance(name: str, z: float, value: float, error: float, fiducial: CosmologyParameters) -> None:
    """Refuse a BAO parameter that is far from its value at both the `fiducial` cosmology and Planck's."""
    usual = [_usual_distance(name, z, cosmology) for cosmology in (fiducial, PLANCK)]
    if not _is_near(value, error, usual, _DISTANCE_FACTOR):
        raise ValueError(
            f"{name} is {value:.4g} at z = {z:g}, where about {usual[0]:.3g} is expected: are the quantities named "
            "rightly and in the right order, and divided by the sound horizon?"
        )


def check_parameter(name: str, value: float, error: float, fiducial: CosmologyParameters) -> None:
    """Refuse a density, a Hubble constant or a sound horizon that has the wrong power of h or of 100."""
    if name == "r_drag" and not _is_near(value, error, [_R_DRAG], _DISTANCE_FACTOR):
        raise ValueError(f"r_drag = {value:g}, where about {_R_DRAG:g} Mpc is expected: is it in Mpc/h?")
    if name in _MISTAKEN_FOR:
        usual = [from_densities(cosmology)[name] for cosmology in (fiducial, PLANCK)]
        if not _is_near(value, error, usual, _DENSITY_FACTOR):
            raise ValueError(
                f"{name} = {value:g}, where about {usual[0]:.3g} is expected: is it {_MISTAKEN_FOR[name]}?"
            )


def check_not_normalised(matrix: Array) -> None:
    """Refuse a correlation matrix."""
    if np.allclose(np.diag(matrix), 1, atol=1e-3) and np.triu(matrix, 1).any():
        raise ValueError("every variance is 1: is it a correlation matrix? Give the covariance")


def check_distance_errors(entries: Sequence[tuple[str, float | None]], values: Array, matrix: Array) -> None:
    """Refuse a `matrix` of correlated BAO distances that is their inverse covariance, or has its rows in another order.

    Args:
        entries: The name and the redshift of each of the `values`, which may include other quantities.
    """
    rows = [row for row, (name, _) in enumerate(entries) if name in DISTANCES]
    if not rows or not np.triu(matrix, 1).any():
        return
    as_read, as_inverse = (
        np.sqrt(np.diag(each))[rows] / np.abs(values[rows]) for each in (matrix, np.linalg.inv(matrix))
    )
    if np.median(as_read) > 5 * np.median(as_inverse) and as_read.max() > _USEFUL_ERROR > as_inverse.max():
        raise ValueError(
            f"it gives the distances errors of up to {as_read.max():.0%}: is it a precision matrix? Give its inverse"
        )
    relative = {entries[row]: error for row, error in zip(rows, as_read, strict=True) if error < _USEFUL_ERROR}
    for (name, z), error in relative.items():
        across = dict(_ALONG_AND_ACROSS).get(name, "")
        other = relative.get((across, z), error)
        if not 1 / _ERROR_RATIO < error / other < _ERROR_RATIO:
            raise ValueError(
                f"at z = {z:g} it gives {name} an error of {error:.2%} and {across} one of {other:.2%}, where the two "
                "are alike: are its rows in the order of the values?"
            )
