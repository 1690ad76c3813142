"""Histograms that show a patch of a survey: its footprint and its n(z)."""

import numpy as np

from hpclss.core import Record
from hpclss.survey.points import Chunk, Points
from hpclss.survey.sky import Distances, sky_angles

_RANDOMS_A_CELL = 100
_MOST_CELLS = 120  # along each angle
_SHELLS = 30


def overview(galaxies: Points, randoms: Chunk, distances: Distances) -> Record:
    """Return the randoms' weight on the sky, and the weight of both catalogues per unit redshift.

    Returns:
        `sky`, of shape (len(ra) − 1, len(dec) − 1), in cells of equal area with the edges `ra` and `dec` in degrees,
        and relative to the mean of the occupied ones; `galaxies` and `randoms` in bins with the edges `z`, both scaled
        to the galaxies' total weight; and the galaxies' `count`.
    """
    ra, dec = sky_angles(randoms.positions)
    centre = sky_angles(randoms.directions.mean(axis=0, keepdims=True))[0]
    ra = (ra - centre + 180) % 360 + centre - 180  # in one piece, for a cap that crosses RA = 0
    cells = int(np.clip(np.sqrt(len(randoms) / _RANDOMS_A_CELL), 4, _MOST_CELLS))
    sky, ra_edges, sine_edges = np.histogram2d(ra, np.sin(np.radians(dec)), cells, weights=randoms.weights)

    of_randoms, z = np.histogram(distances.redshift(randoms.distances), _SHELLS, weights=randoms.weights)
    galaxy_z = distances.redshift(np.linalg.norm(galaxies.positions, axis=1))
    of_galaxies = np.histogram(galaxy_z, z, weights=galaxies.weights)[0]
    return {
        "sky": sky / sky[sky != 0].mean(),
        "ra": ra_edges,
        "dec": np.degrees(np.arcsin(sine_edges)),
        "z": z,
        "galaxies": of_galaxies / np.diff(z),
        "randoms": of_randoms * of_galaxies.sum() / of_randoms.sum() / np.diff(z),
        "count": len(galaxies),
    }
