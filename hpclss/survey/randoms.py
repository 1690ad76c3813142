"""A survey's randoms, painted once for any number of catalogues of galaxies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.measure.multipoles import check_edges
from hpclss.measure.threads import thread_count
from hpclss.survey.close_pairs import StoredSky, check_theta_cut, sum_close_pairs
from hpclss.survey.density import Density, assign_density
from hpclss.survey.lattice import Box, check_holds, fit_box, plan_mesh, stated_box
from hpclss.survey.matching import SAMPLE_SIZE
from hpclss.survey.painting import Field, blank_field, paint
from hpclss.survey.points import Chunk, PointSource, check_total, join, read_chunks
from hpclss.survey.transform import BinnedModes, bin_modes

HIGHEST_ELL = 4
_CELLS_TO_OBSERVER = 55  # at the least, from a typical point: the harmonics must be smooth over the kernel
_FINEST = 3  # times the mesh that the wavenumbers alone ask for, or 128 nodes along the box if that is more


@dataclass(frozen=True, eq=False)
class PaintedRandoms:
    """All that a measurement needs of the randoms. The memory that it takes does not depend on their number.

    Attributes:
        modes: The bins, the mesh and the box.
        field: The painted weights, scaled to a mean of one.
        density: The weights on DESI's mesh, and their sums.
        sample: A fair sample, to compare with galaxies.
        theta_cut: In degrees, or None.
        sky: With a θ-cut, all the randoms, in a temporary file if they are many.
        close_pairs: With a θ-cut, the sums over their close pairs.
    """

    modes: BinnedModes
    field: Field
    density: Density
    sample: Chunk
    theta_cut: float | None = None
    sky: StoredSky | None = None
    close_pairs: Array | None = None


@dataclass(frozen=True, eq=False)
class Outlined:
    """The `density` and a fair `sample` of the randoms of `source`: the result of a first pass through them."""

    source: PointSource
    density: Density
    sample: Chunk


def paint_randoms(
    randoms: PointSource,
    edges: ArrayLike,
    box_size: ArrayLike | Box | None = None,
    *,
    theta_cut: float | None = None,
    threads: int | None = None,
) -> PaintedRandoms:
    """Go twice through the randoms: to find the box and the normalisation's mesh, and to paint them.

    Args:
        randoms: `Points`, or a function that yields them in pieces and gives the same each time that it is called.
        edges: Edges of the bins [lo, hi), h/Mpc.
        box_size: One side or three, Mpc/h, taken unturned; or the `Box` of other randoms of the same survey. By
            default a box is turned and fitted to the randoms.
        theta_cut: Pairs closer than this on the sky, in degrees, are left out. That takes a third pass.
        threads: By default, one for each core that this process may use. The result does not depend on it.

    Raises:
        InputError: For bad randoms or settings, a box that does not hold them, or a mesh too large for the memory.
    """
    return paint_together([randoms], edges, box_size, theta_cut=theta_cut, threads=threads)[0]


def paint_together(
    tracers: Sequence[PointSource],
    edges: ArrayLike,
    box_size: ArrayLike | Box | None = None,
    *,
    theta_cut: float | None = None,
    threads: int | None = None,
) -> list[PaintedRandoms]:
    """Do as `paint_randoms` for the randoms of several `tracers`, on the one mesh that their cross-spectra need."""
    edges, threads = check_edges(edges), thread_count(threads)
    check_theta_cut(theta_cut)
    outlined = [outline_randoms(randoms, threads) for randoms in tracers]
    return paint_outlined(outlined, edges, box_size, theta_cut, threads)


def outline_randoms(randoms: PointSource, threads: int, name: str = "randoms") -> Outlined:
    """Check the randoms, and find where they lie."""
    samples: list[Chunk] = []

    def sampled_chunks() -> Iterator[Chunk]:
        stride, count = 1, 0
        for chunk in read_chunks(randoms, name, threads):
            while count + len(chunk) > stride * SAMPLE_SIZE:  # keep every stride-th row, however many are to come
                stride *= 2
                samples[:] = [join(samples).take(slice(None, None, 2))] if samples else []
            samples.append(chunk.take(np.arange(-count % stride, len(chunk), stride)))
            count += len(chunk)
            yield chunk

    density = assign_density(sampled_chunks(), threads)
    check_total(density.weight, name)
    low, high = density.bounds
    if low[0] >= -180 and high[0] <= 360 and low[1] >= -90 and high[1] <= 90 and low[2] >= 0 and high[2] < 6:
        raise InputError(f"the positions of the {name} look like RA, Dec and z; give Cartesian positions in Mpc/h")
    return Outlined(randoms, density, join(samples))


def paint_outlined(
    tracers: Sequence[Outlined], edges: Array, box_size: ArrayLike | Box | None, theta_cut: float | None, threads: int
) -> list[PaintedRandoms]:
    """Paint the randoms of one or more tracers on one mesh, as their cross-spectra need."""
    outlines = [tracer.density.outline() for tracer in tracers]
    if box_size is None:
        box = fit_box(np.concatenate(outlines))
    elif isinstance(box_size, Box):
        box = box_size
    else:
        box = stated_box(box_size)
        corners = np.concatenate([tracer.density.bounds for tracer in tracers])
        check_holds(box, np.array([corners.min(axis=0), corners.max(axis=0)]))
    nearest = min(_typical_distance(tracer.sample) for tracer in tracers)
    finest_cell = min(np.pi / edges[-1] / _FINEST, box.sides.max() / 128)
    modes = bin_modes(plan_mesh(box, edges[-1], max(nearest / _CELLS_TO_OBSERVER, finest_cell)), edges)

    painted = []
    for tracer, outline in zip(tracers, outlines, strict=True):
        field = blank_field(modes.mesh, outline)
        count = 0
        for chunk in read_chunks(tracer.source, "randoms", threads):
            paint(chunk, field, tracer.density.count / tracer.density.weight, threads)
            count += len(chunk)
        if count != tracer.density.count:
            raise InputError(f"the randoms changed while they were read: {tracer.density.count} rows, and then {count}")
        sky = close_pairs = None
        if theta_cut is not None:
            sky = StoredSky(read_chunks(tracer.source, "randoms", threads), theta_cut)
            close_pairs = sum_close_pairs(sky, sky, HIGHEST_ELL, threads)[0]
        painted.append(PaintedRandoms(modes, field, tracer.density, tracer.sample, theta_cut, sky, close_pairs))
    return painted


def _typical_distance(sample: Chunk) -> float:
    """The distance that has the mean 1/r², Mpc/h. The error of taking harmonics at the nodes goes as that mean."""
    return float(np.average((sample.distances**2 + 100) ** -1, weights=np.abs(sample.weights) + 1e-300) ** -0.5)
