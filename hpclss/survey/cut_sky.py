"""Mock surveys and their randoms, cut from periodic boxes for a HEALPix footprint and an n(z)."""

from dataclasses import dataclass

import ducc0
import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array, Catalogue
from hpclss.errors import InputError
from hpclss.measure.catalogue import check_catalogue, velocity_conversion
from hpclss.survey.lattice import fit_cube
from hpclss.survey.points import Points, bounds, enclosing, private_generator
from hpclss.survey.sky import Distances, SkyCatalogue, fkp_weights, sky_angles

_FINEST = 1 << 24  # HEALPix's nside at which a pixel stands for a point


@dataclass(frozen=True, eq=False)
class Footprint:
    """The `completeness`, from 0 to 1, of every HEALPix pixel in nested order and equatorial coordinates."""

    completeness: Array

    @property
    def sky(self) -> ducc0.healpix.Healpix_Base:
        """The pixelisation."""
        return ducc0.healpix.Healpix_Base(round(np.sqrt(len(self.completeness) / 12)), "NEST")

    @property
    def solid_angle(self) -> float:
        """The area weighted by completeness, in steradians."""
        return float(4 * np.pi * self.completeness.mean())

    def at(self, vectors: Array) -> Array:
        """The completeness in the direction of each of `vectors`, shape (n, 3)."""
        return self.completeness[self.sky.vec2pix(vectors)]


@dataclass(frozen=True, eq=False)
class Selection:
    """Which galaxies a survey sees.

    Attributes:
        footprint: Where on the sky.
        z: Increasing redshifts. Nothing is seen outside them.
        nbar: The density at `z` where the survey is complete, (h/Mpc)³. It is linear between them.
        distances: The cosmology that turns a mock's distances into redshifts.
    """

    footprint: Footprint
    z: Array
    nbar: Array
    distances: Distances

    def __post_init__(self) -> None:
        z, nbar = np.asarray(self.z, float), np.asarray(self.nbar, float)
        if z.ndim != 1 or z.size < 2 or z.shape != nbar.shape or not (z[0] >= 0 and np.all(np.diff(z) > 0)):
            raise InputError("n(z) needs two or more increasing redshifts, and a density at each")
        if z[-1] > self.distances.redshifts[-1]:
            raise InputError(f"the first column of n(z) must be redshifts; it reaches {z[-1]:g}")
        if not (nbar.min() >= 0 and 0 < nbar.max() < 10):
            raise InputError(f"n(z) must be a density in (h/Mpc)³, not counts; it reaches {nbar.max():g}")
        object.__setattr__(self, "z", z)
        object.__setattr__(self, "nbar", nbar)

    def density(self, z: Array) -> Array:
        """n̄ at the redshifts `z`, (h/Mpc)³."""
        return np.interp(z, self.z, self.nbar, left=0, right=0)

    def cumulative(self) -> tuple[Array, Array]:
        """Fine steps of distance, Mpc/h, and the number of galaxies that is expected within each."""
        nearest, farthest = self.distances.distance(self.z[[0, -1]])
        radii = np.linspace(nearest, farthest, 4097)
        density = self.density(self.distances.redshift((radii[1:] + radii[:-1]) / 2))
        counts = self.footprint.solid_angle * density * np.diff(radii**3) / 3
        return radii, np.concatenate([[0], np.cumsum(counts)])


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a survey lies in a cube: its `axes` in rows, and the `extent` of the survey along them, shape (2, 3)."""

    axes: Array
    extent: Array

    @property
    def side(self) -> float:
        """The smallest cube that holds the survey, Mpc/h."""
        return float(np.ptp(self.extent, axis=0).max())


@dataclass(frozen=True, eq=False)
class Directions:
    """Unit `vectors` of shape (n, 3), and the footprint's `completeness` at each."""

    vectors: Array
    completeness: Array


def healpix_footprint(nside: int, pixels: ArrayLike, completeness: ArrayLike, nested: bool = False) -> Footprint:
    """The footprint with this `completeness` in these `pixels`, which are in ring order unless `nested`."""
    pixels, values = np.asarray(pixels), np.asarray(completeness, float)
    if not 1 <= nside <= 8192 or nside & (nside - 1):
        raise InputError(f"nside must be a power of two, at most 8192; got {nside}")
    if pixels.ndim != 1 or pixels.size == 0 or pixels.shape != values.shape:
        raise InputError("a footprint needs one or more pixels, and a completeness for each")
    if np.any(pixels % 1) or pixels.min() < 0 or pixels.max() >= 12 * nside**2:
        raise InputError(f"with nside = {nside}, pixels are whole numbers below {12 * nside**2}; got {pixels.max()}")
    if not (values.min() >= 0 and 0 < values.max() <= 1):
        raise InputError(f"completeness must lie from 0 to 1; it runs from {values.min():g} to {values.max():g}")
    whole = np.zeros(12 * nside**2)
    pixels = pixels.astype(np.int64)
    whole[pixels if nested else ducc0.healpix.Healpix_Base(nside, "RING").ring2nest(pixels)] = values
    return Footprint(whole)


def simple_footprint(ra: tuple[float, float] = (150, 210), dec: tuple[float, float] = (0, 45)) -> Footprint:
    """A rectangle in degrees, with a completeness that ripples between 0.7 and 1, and a hole in one pixel of 50."""
    sky = ducc0.healpix.Healpix_Base(64, "NEST")
    pixels = np.arange(sky.npix())
    pixel_ra, pixel_dec = sky_angles(sky.pix2vec(pixels))
    inside = np.random.default_rng(0).random(len(pixels)) > 0.02
    completeness = 0.85 + 0.15 * np.sin(np.radians(12 * pixel_ra)) * np.cos(np.radians(15 * pixel_dec))
    return part_of(healpix_footprint(64, pixels[inside], completeness[inside], nested=True), ra, dec)


def part_of(footprint: Footprint, ra: tuple[float, float], dec: tuple[float, float]) -> Footprint:
    """The pixels of `footprint` whose centres lie in these ranges, in degrees."""
    if not (0 < ra[1] - ra[0] <= 360 and -90 <= dec[0] < dec[1] <= 90):
        raise InputError(f"RA and Dec must be increasing ranges in degrees, such as −30 to 30; got {ra} and {dec}")
    pixels = np.flatnonzero(footprint.completeness)
    pixel_ra, pixel_dec = sky_angles(footprint.sky.pix2vec(pixels))
    inside = ((pixel_ra - ra[0]) % 360 < ra[1] - ra[0]) & (pixel_dec >= dec[0]) & (pixel_dec < dec[1])
    if not inside.any():
        raise InputError(f"no pixel has its RA in {list(ra)} and its Dec in {list(dec)} degrees")
    completeness = np.zeros_like(footprint.completeness)
    completeness[pixels[inside]] = footprint.completeness[pixels[inside]]
    return Footprint(completeness)


def place_survey(selection: Selection, beside: Placement | None = None) -> Placement:
    """Turn the survey so that it fits in as small a cube as can be found.

    A second tracer of the same boxes is placed `beside` the first: it keeps those axes, and the extent holds both.
    """
    sky = selection.footprint.sky
    directions = sky.pix2vec(np.flatnonzero(selection.footprint.completeness))
    radii = selection.distances.distance(selection.z[[0, -1]])
    outline = np.concatenate([radius * directions for radius in radii])
    axes = beside.axes if beside else fit_cube(outline)
    extent = bounds(outline, axes) + radii[1] * sky.max_pixrad() * np.array([[-1], [1]])
    return Placement(axes, enclosing(extent, beside.extent) if beside else extent)


def check_box_holds(placement: Placement, box_size: float) -> None:
    """Raise InputError unless a cube of side `box_size`, Mpc/h, holds the survey."""
    if placement.side > box_size:
        raise InputError(
            f"the box does not hold the survey, which needs a side of {np.ceil(placement.side):.0f} Mpc/h and has "
            f"{box_size:g}; use a larger box, a smaller footprint or a narrower range of redshifts"
        )


def cut_sky(
    catalogue: Catalogue,
    box_size: float,
    selection: Selection,
    placement: Placement,
    velocity_to_distance: float | None,
    seed: int,
) -> SkyCatalogue:
    """Observe a periodic box. Each galaxy moves along its own line of sight, and is then kept by chance.

    Args:
        catalogue: In real space, with velocities in km/s. It must be as dense as the peak of n(z).
        box_size: Mpc/h. The box must hold the survey, since tiling it would repeat modes.
        selection: The footprint and n(z).
        placement: From `place_survey`.
        velocity_to_distance: (1 + z) / (100 E(z)) of the snapshot, Mpc/h per km/s. None takes the catalogue's own,
            and leaves a catalogue without velocities in real space.
        seed: Of the chances.

    Returns:
        The galaxies, with their own weights if they have any, and with `nbar` the density times the completeness.
        Randoms follow the completeness too, so no weight corrects for it.
    """
    catalogue = check_catalogue(catalogue, box_size)
    check_box_holds(placement, box_size)
    density = len(catalogue.positions) / box_size**3
    if selection.nbar.max() > density * (1 + 3 / np.sqrt(len(catalogue.positions))):
        raise InputError(f"n(z) reaches {selection.nbar.max():.3g} (h/Mpc)³, and the box has only {density:.3g}")
    if velocity_to_distance is not None and catalogue.velocities is None:
        raise InputError("redshift space needs velocities, and the catalogue has none")

    corner = placement.extent.mean(axis=0) - box_size / 2
    positions = (catalogue.positions - corner) % box_size + corner
    rows = np.arange(len(positions))
    if catalogue.velocities is not None:
        conversion = velocity_conversion(catalogue, velocity_to_distance)
        reach = conversion * np.linalg.norm(catalogue.velocities, axis=1)
        positions, rows = _with_images(positions, reach, placement.extent, box_size)
        radial = np.einsum("ij,ij->i", positions, catalogue.velocities[rows]) / np.sum(positions**2, axis=1)
        positions *= 1 + conversion * radial[:, None]
    z = selection.distances.redshift(np.linalg.norm(positions, axis=1))
    near = np.flatnonzero(selection.density(z))
    vectors = positions[near] @ placement.axes
    nbar = selection.density(z[near]) * selection.footprint.at(vectors)
    kept = density * private_generator("selection", seed).random(len(near)) < nbar
    weights = None if catalogue.weights is None else catalogue.weights[rows[near[kept]]]
    return SkyCatalogue(*sky_angles(vectors[kept]), z[near[kept]], weights, nbar[kept])


def draw_directions(footprint: Footprint, count: int, seed: int) -> Directions:
    """`count` unclustered directions, whose density on the sky follows the completeness."""
    rng = private_generator("directions", seed)
    pixels = rng.choice(len(footprint.completeness), count, p=footprint.completeness / footprint.completeness.sum())
    in_pixel = (_FINEST // footprint.sky.nside()) ** 2
    finest_pixels = pixels * in_pixel + rng.integers(in_pixel, size=count)
    vectors = ducc0.healpix.Healpix_Base(_FINEST, "NEST").pix2vec(finest_pixels)
    return Directions(vectors, footprint.completeness[pixels])


def draw_randoms(selection: Selection, count: int, seed: int) -> SkyCatalogue:
    """`count` unclustered points with the survey's footprint and n(z). They bring only the global constraint."""
    directions = draw_directions(selection.footprint, count, seed)
    radii, counts = selection.cumulative()
    places = counts[-1] * private_generator("randoms", seed).random(count)
    z = selection.distances.redshift(np.cbrt(np.interp(places, counts, radii**3)))
    return SkyCatalogue(*sky_angles(directions.vectors), z, None, selection.density(z) * directions.completeness)


def shuffled_randoms(
    directions: Directions, galaxies: SkyCatalogue, selection: Selection, fkp_power: float, seed: int
) -> Points:
    """Randoms in `directions`, with the redshifts and weights of `galaxies` drawn by chance, as DESI makes its own.

    They bring the radial constraint. Their FKP weights are made with `fkp_power`, (Mpc/h)³.
    """
    rows = private_generator("shuffle", seed).integers(len(galaxies.z), size=len(directions.vectors))
    weights = fkp_weights(selection.density(galaxies.z)[rows] * directions.completeness, fkp_power)
    if galaxies.weights is not None:
        weights *= galaxies.weights[rows]
    return Points(selection.distances.distance(galaxies.z)[rows, None] * directions.vectors, weights)


def _with_images(positions: Array, reach: Array, extent: Array, box_size: float) -> tuple[Array, Array]:
    """The points and their periodic images that are within their `reach` of the survey's `extent`, and their rows."""
    rows = np.arange(len(positions))
    for axis in range(3):
        parts = []
        for shift in (0, -box_size, box_size):
            moved = positions[:, axis] + shift
            near = np.flatnonzero((moved > extent[0, axis] - reach[rows]) & (moved < extent[1, axis] + reach[rows]))
            parts.append((positions[near] + shift * np.eye(3)[axis], rows[near]))
        positions, rows = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    return positions, rows
