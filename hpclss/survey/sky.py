"""From RA, Dec and redshift to positions and weights, and back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.survey.density import squared_window
from hpclss.survey.points import Points, PointSource, sample_points

HUBBLE_DISTANCE = 2997.92458  # c / H0, Mpc/h
HIGHEST_REDSHIFT = 10.0
_ENOUGH_ROWS = 100  # for the range of a column to say what it is


@dataclass(frozen=True, eq=False)
class Distances:
    """A fiducial cosmology's comoving distance, Mpc/h, at equal steps of ln(1 + z) up to `HIGHEST_REDSHIFT`."""

    redshifts: Array
    distances: Array

    def distance(self, z: ArrayLike) -> Array:
        """The comoving distance to the redshift `z`."""
        place = np.log1p(z) / np.log1p(self.redshifts[1])
        below = np.minimum(place.astype(int), len(self.distances) - 2)
        return self.distances[below] + (place - below) * np.diff(self.distances)[below]

    def redshift(self, distance: ArrayLike) -> Array:
        """The redshift at the comoving `distance`."""
        return np.expm1(np.interp(np.asarray(distance), self.distances, np.log1p(self.redshifts)))


@dataclass(frozen=True, eq=False)
class SkyCatalogue:
    """Objects on the sky, with columns of shape (n,).

    Attributes:
        ra, dec: Degrees.
        z: The redshift.
        weights: For completeness and systematics, without FKP's; None stands for ones.
        nbar: The density that the FKP weight is made from, (h/Mpc)³, where known.
    """

    ra: Array
    dec: Array
    z: Array
    weights: Array | None = None
    nbar: Array | None = None


def tabulate_distances(expansion_rate: Callable[[Array], Array]) -> Distances:
    """The distances of a flat cosmology, from its E(z) = H(z) / H0."""
    ln_a = np.linspace(0, np.log1p(HIGHEST_REDSHIFT), 1 << 14)
    coarse = np.expm1(np.linspace(0, ln_a[-1], 256))
    integrand = CubicSpline(np.log1p(coarse), HUBBLE_DISTANCE * (1 + coarse) / expansion_rate(coarse))
    return Distances(np.expm1(ln_a), integrand.antiderivative()(ln_a))


def flat_distances(Omega_m: float, w0: float = -1.0, wa: float = 0.0) -> Distances:
    """The distances of a flat cosmology of matter, massive neutrinos included, and dark energy."""
    if not 0 < Omega_m <= 1:
        raise InputError(f"Omega_m must be above 0 and at most 1; got {Omega_m}")

    def expansion_rate(z: Array) -> Array:
        dark_energy = (1 + z) ** (3 * (1 + w0 + wa)) * np.exp(-3 * wa * z / (1 + z))
        return np.sqrt(Omega_m * (1 + z) ** 3 + (1 - Omega_m) * dark_energy)

    return tabulate_distances(expansion_rate)


def fkp_weights(nbar: ArrayLike, power: float) -> Array:
    """1 / (1 + n̄ P), for densities in (h/Mpc)³ and a `power` in (Mpc/h)³ (Feldman, Kaiser & Peacock 1994)."""
    nbar = np.asarray(nbar, float)
    if not 0 <= power < np.inf:
        raise InputError(f"the FKP power must be finite and not negative; got {power}")
    if nbar.size and not (nbar.min() >= 0 and nbar.max() < 10):
        raise InputError(f"nbar must be a density in (h/Mpc)³; it runs from {nbar.min():.3g} to {nbar.max():.3g}")
    return 1 / (1 + nbar * power)


def to_points(
    catalogue: SkyCatalogue,
    distances: Distances,
    z_range: tuple[float, float] | None = None,
    fkp_power: float | None = None,
) -> Points:
    """The objects with z in `z_range`, [lo, hi), as positions; with FKP weights from their `nbar` if given a power.

    Raises:
        InputError: For columns that cannot be RA, Dec and z. `check_degrees` does what needs a whole catalogue.
    """
    columns = {name: np.asarray(values, float) for name, values in vars(catalogue).items() if values is not None}
    if len({values.shape for values in columns.values()}) > 1 or columns["z"].ndim != 1:
        raise InputError(f"the columns must have one length; got { {name: v.shape for name, v in columns.items()} }")
    if z_range is not None:
        if not 0 <= z_range[0] < z_range[1]:
            raise InputError(f"the range of redshifts must increase from 0 or more; got {z_range}")
        inside = (columns["z"] >= z_range[0]) & (columns["z"] < z_range[1])
        columns = {name: values[inside] for name, values in columns.items()}
    _check_columns(columns)
    weights = columns.get("weights")
    if fkp_power is not None:
        if "nbar" not in columns:
            raise InputError("FKP weights need the column nbar")
        weights = columns.get("weights", 1.0) * fkp_weights(columns["nbar"], fkp_power)
    return Points(distances.distance(columns["z"])[:, None] * unit_vectors(columns["ra"], columns["dec"]), weights)


def check_degrees(ra: Array, dec: Array) -> None:
    """Raise InputError if a whole catalogue's angles are in radians, or swapped."""
    if len(ra) < _ENOUGH_ROWS:
        return
    _check_angles(np.asarray(ra), np.asarray(dec))
    # In degrees that would be under 30 deg² at RA = Dec = 0, or a colatitude.
    if np.abs(ra).max() <= 2 * np.pi + 1e-6 and np.abs(dec).max() <= np.pi + 1e-6:
        raise InputError(
            f"RA and Dec look like radians: RA runs from {np.min(ra):.3g} to {np.max(ra):.3g}, and Dec from "
            f"{np.min(dec):.3g} to {np.max(dec):.3g}; give them in degrees"
        )


def unit_vectors(ra: Array, dec: Array) -> Array:
    """(cos δ cos α, cos δ sin α, sin δ) for angles in degrees, shape (n, 3)."""
    ra, dec = np.radians(ra), np.radians(dec)
    across = np.cos(dec)
    return np.column_stack([across * np.cos(ra), across * np.sin(ra), np.sin(dec)])


def sky_angles(vectors: Array) -> tuple[Array, Array]:
    """The RA in [0, 360) and the Dec of `vectors`, shape (n, 3), in degrees."""
    x, y, z = vectors.T
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def effective_redshift(randoms: PointSource, distances: Distances, other_randoms: PointSource | None = None) -> float:
    """∫ W² z / ∫ W², in one pass through the `randoms`. With a second tracer's, W² is the two windows' product."""
    sample = sample_points(randoms, 1 << 21)
    others = sample if other_randoms is None else sample_points(other_randoms, 1 << 21)
    squared = squared_window(sample.take(slice(0, None, 2)), others.take(slice(1, None, 2)))
    if not squared.weights.sum() > 0:
        raise InputError("too few randoms for an effective redshift: no two are within 20 Mpc/h of each other")
    return float(np.average(distances.redshift(squared.distances), weights=squared.weights))


def _check_columns(columns: dict[str, Array]) -> None:
    for name, values in columns.items():
        if not np.isfinite(values).all():
            raise InputError(f"{name} is NaN or infinite in {np.sum(~np.isfinite(values))} of {len(values)} rows")
    z = columns["z"]
    if z.size:
        _check_angles(columns["ra"], columns["dec"])
        if not (z.min() >= 0 and z.max() <= HIGHEST_REDSHIFT):
            raise InputError(
                f"z runs from {z.min():.4g} to {z.max():.4g}; it must be a redshift up to {HIGHEST_REDSHIFT:g}, not "
                "a distance or a velocity. A range of redshifts drops the flags of failed ones"
            )


def _check_angles(ra: Array, dec: Array) -> None:
    if np.abs(dec).max() > 90:
        cause = "RA and Dec look swapped" if np.abs(ra).max() <= 90 else "Dec must lie between −90 and 90 degrees"
        raise InputError(f"{cause}: Dec runs from {dec.min():.4g} to {dec.max():.4g}")
    if ra.min() < -360 or ra.max() > 720:
        raise InputError(f"RA must be in degrees; it runs from {ra.min():.4g} to {ra.max():.4g}")
