"""The box around a survey, its lattice of Fourier modes, and the mesh that gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import ducc0
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from hpclss.core import Array
from hpclss.errors import InputError
from hpclss.measure.plan import require_memory
from hpclss.survey.points import bounds

BYTES_A_NODE = 28
REACH = 0.81  # the highest wavenumber, as a fraction of Nyquist's
_FEWEST_NODES = 32
_PADDING = 1.02
_SHORT_PADDING = 1.5  # of a side under `_SHORT`, which would leave the first bins too few modes to fill all directions
_SHORT = 1000.0  # Mpc/h
_HULL_DIRECTIONS = 512


@dataclass(frozen=True, eq=False)
class Box:
    """The periodic box whose modes are k = 2π Σ n_i axes[i] / sides[i]. Where it stands changes no spectrum.

    Attributes:
        sides: Mpc/h, shape (3,).
        axes: The unit vector of each side in its row, shape (3, 3).
    """

    sides: Array
    axes: Array

    @property
    def fundamental(self) -> Array:
        """The spacing of the modes along each axis, h/Mpc."""
        return 2 * np.pi / self.sides

    def highest(self, k_max: float) -> Array:
        """The largest n along each axis that `k_max` reaches."""
        return np.floor(k_max / self.fundamental * (1 + 1e-12)).astype(int)


@dataclass(frozen=True, eq=False)
class Mesh:
    """Nodes at whole multiples of the cell from the observer, `shape` of them to a box, for modes up to `k_max`."""

    box: Box
    shape: tuple[int, ...]
    k_max: float

    @property
    def cell(self) -> Array:
        """The spacing of the nodes along each axis, Mpc/h."""
        return self.box.sides / self.shape

    @property
    def to_cells(self) -> Array:
        """The matrix from a position to its coordinates in cells."""
        return self.box.axes / self.cell[:, None]

    def wavenumbers(self) -> list[Array]:
        """The components of the modes that are kept, increasing along each axis. The last axis has only k ≥ 0."""
        highest = self.box.highest(self.k_max)
        lowest = -highest * [1, 1, 0]
        return [self.box.fundamental[axis] * np.arange(lowest[axis], highest[axis] + 1) for axis in range(3)]


def stated_box(box_size: ArrayLike) -> Box:
    """The unturned box with one side or three, Mpc/h."""
    sides = np.asarray(box_size)
    if sides.dtype.kind not in "fiu" or sides.shape not in ((), (1,), (3,)) or not np.all((sides > 0) & (sides < 1e6)):
        raise InputError(f"box_size must be one positive length in Mpc/h, or three; got {sides.tolist()}")
    return Box(np.full(3, sides, float), np.eye(3))


def check_holds(box: Box, extent: Array) -> None:
    """Raise InputError unless the box is as large as `extent`, the bounds of the points along its axes."""
    needed = extent[1] - extent[0]
    if np.any(needed > box.sides):
        sides, span = (" × ".join(f"{side:.6g}" for side in lengths) for lengths in (box.sides, needed))
        raise InputError(
            f"the box does not hold the survey: box_size is {sides} Mpc/h, and the points span {span}; "
            "enlarge it, or leave it out to have one fitted"
        )


def fit_box(outline: Array) -> Box:
    """A padded box around the points `outline`, shape (n, 3), turned to fit them, with its shortest side first."""
    axes = _best_axes(outline, np.prod)
    sides = np.diff(bounds(outline, axes), axis=0)[0]
    order = np.argsort(sides)[[0, 2, 1]]
    padded = np.maximum(_PADDING * sides + 1, np.minimum(_SHORT_PADDING * sides, _SHORT))
    return Box(np.ceil(padded[order]), axes[order])


def fit_cube(outline: Array) -> Array:
    """The axes, in rows, of a small cube around the points `outline`, shape (n, 3)."""
    return _best_axes(outline, np.max)


def _best_axes(outline: Array, size: Callable[..., Array]) -> Array:
    """The principal or the unturned axes, improved by ever smaller turns that lower the `size` of the sides."""
    rng = np.random.default_rng(0)
    thinned = outline[:: 1 + len(outline) // 4096]
    corners = thinned[np.unique((rng.normal(size=(_HULL_DIRECTIONS, 3)) @ thinned.T).argmax(axis=1))]

    def sizes(candidates: Array) -> Array:
        return size(np.ptp(candidates @ corners.T, axis=-1), axis=-1)

    axes = min(np.eye(3), np.linalg.eigh(np.cov(thinned.T, bias=True))[1].T, key=sizes)
    for angle in 0.7 ** np.arange(12):
        turns = Rotation.from_rotvec(angle * rng.normal(size=(128, 3))).as_matrix()
        candidates = np.concatenate([[axes], turns @ axes])
        axes = candidates[sizes(candidates).argmin()]
    return np.ascontiguousarray(axes)


def plan_mesh(box: Box, k_max: float, largest_cell: float = np.inf) -> Mesh:
    """The coarsest mesh with fast transforms that reaches `k_max`, h/Mpc, in cells of at most `largest_cell`, Mpc/h."""
    fewest = np.maximum(box.sides / min(REACH * np.pi / k_max, largest_cell), _FEWEST_NODES)
    what = f"a mesh of {' × '.join(f'{nodes:.0f}' for nodes in fewest)} for k up to {k_max:g} h/Mpc"
    require_memory(BYTES_A_NODE * fewest.prod(), what, "lower the last bin edge or the box's size")
    shape = tuple(int(ducc0.fft.good_size(ceil(nodes), axis == 2)) for axis, nodes in enumerate(fewest))
    return Mesh(box, shape, k_max)


def octant_modes(box: Box, edges: Array) -> tuple[Array, Array, Array]:
    """The binned modes with no negative component; the others are their mirror images.

    Returns:
        Each mode's components along the box's axes, shape (n, 3); its bin; and how many modes it stands for.
    """
    components = [step * np.arange(n + 1) for step, n in zip(box.fundamental, box.highest(edges[-1]), strict=True)]
    bins = bin_of_modes(components, edges)
    indices = np.nonzero(bins >= 0)
    k = np.column_stack([values[index] for values, index in zip(components, indices, strict=True)])
    return k, bins[indices], 1 << np.count_nonzero(k, axis=1)


def bin_of_modes(components: list[Array], edges: Array) -> Array:
    """The bin [lo, hi) of each mode of a grid with these `components`, or −1 for none. k = 0 is in no bin."""
    k_x, k_y, k_z = components
    bins = np.empty((len(k_x), len(k_y), len(k_z)), np.int32)
    across = k_y[:, None] ** 2 + k_z**2
    limits = np.maximum(edges * (1 - 1e-12), 1e-100) ** 2  # a mode on an edge goes up, whatever the rounding
    for plane, along in zip(bins, k_x, strict=True):
        plane[:] = np.searchsorted(limits, along**2 + across, side="right") - 1
    bins[bins == len(edges) - 1] = -1
    return bins


def radial_nodes(box: Box, edges: Array) -> tuple[Array, Array]:
    """Wavenumbers and weights, each of shape (bins, nodes), that average a smooth function over each bin's own modes.

    The modes of a bin are grouped in slices of about 0.0005 h/Mpc. The weights of an empty bin are zero.
    """
    k, bins, mirrors = octant_modes(box, edges)
    size = np.linalg.norm(k, axis=1)
    widths = np.diff(edges)
    slices = int(np.clip(np.ceil(widths.max() / 5e-4 - 1e-6), 2, 64))
    index = bins * slices + np.clip(((size - edges[bins]) / widths[bins] * slices).astype(int), 0, slices - 1)
    counts = np.bincount(index, mirrors, len(widths) * slices).reshape(-1, slices)
    sums = np.bincount(index, mirrors * size, len(widths) * slices).reshape(-1, slices)
    return sums / np.maximum(counts, 1), counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
