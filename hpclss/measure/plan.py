"""The choice of a mesh, and the memory that it takes."""

from dataclasses import dataclass
from math import ceil, prod

import ducc0
import numpy as np

from hpclss.errors import InputError
from hpclss.measure.assignment import LANES, AssignmentName, reach
from hpclss.measure.threads import thread_count
from hpclss.runner.memory import require_memory

SHELL_GROUPS = 16  # of k_y, each with sums of its own: fixed, so that rounding does not depend on the threads
TILE = (8, 8, 16)  # cells along x, y and z, whose points are assigned together
RING = 16  # planes or rows in progress: those of a tile, and of the next, which its points reach into
_SMALLEST_MESH = 32


@dataclass(frozen=True)
class MeshPlan:
    """How a box is put on a mesh.

    Attributes:
        box_size: Mpc/h.
        mesh: Nodes along each axis.
        highest_mode: The largest |k_i| / k_fundamental that is transformed.
        assignment: The kernel's name.
        interlaced: Whether a second mesh, shifted by half a cell, is averaged in.
        threads: How many work on it.
        memory: Bytes needed at the peak, besides the catalogue itself.
    """

    box_size: float
    mesh: int
    highest_mode: int
    assignment: AssignmentName
    interlaced: bool
    threads: int
    memory: int

    def __str__(self) -> str:
        kind = f"interlaced {self.assignment}" if self.interlaced else self.assignment
        return f"{self.mesh}³ {kind} mesh, {self.memory / 1e9:.3g} GB"

    def require_memory(self) -> None:
        """Raise InputError unless the plan fits in the memory that this process may still take."""
        remedy = "lower the last bin edge or the mesh, or run fewer ranks on a node"
        require_memory(self.memory, f"a {self.mesh}³ mesh", remedy)


def tile_counts(mesh: int) -> tuple[int, int, int]:
    """Return how many tiles cover the mesh along x, y and z. Along y there is an empty one more, for the overlap."""
    along_x, along_y, along_z = (-(-mesh // side) for side in TILE)
    return along_x, along_y + 1, along_z


def batch_size(mesh: int) -> int:
    """Return the most points that are sorted at once. Each batch repeats the FFT, so it must outweigh that."""
    return max(2**24, mesh**3 // 2)


def fast_mesh(fewest_nodes: float) -> int:
    """Return the smallest mesh with that many nodes an axis whose FFT is fast."""
    return max(_SMALLEST_MESH, 4 * int(ducc0.fft.good_size(ceil(fewest_nodes / 4), True)))


def plan_mesh(
    box_size: float,
    k_max: float,
    points: int = 0,
    *,
    cross: bool = False,
    assignment: AssignmentName = "kaiser_bessel",
    mesh: int | None = None,
    interlaced: bool = False,
    threads: int | None = None,
) -> MeshPlan:
    """Return the mesh that `measure_power` uses with these settings. Nothing is allocated.

    Args:
        box_size: Mpc/h.
        k_max: The last bin edge, h/Mpc.
        points: The size of the larger catalogue, where known.
        cross: Whether two catalogues are transformed.
        assignment, mesh, interlaced, threads: As for `measure_power`.
    """
    if not (0 < box_size < np.inf and 0 < k_max < np.inf):
        raise InputError(f"box_size and k_max must be positive and finite; got {box_size} and {k_max}")
    threads = thread_count(threads)
    modes = k_max * box_size / (2 * np.pi)
    if modes > 1e6:
        raise InputError(f"k_max = {k_max:g} h/Mpc in a box of {box_size:g} Mpc/h needs a mesh too large for memory")
    usable = reach(assignment, interlaced)
    if mesh is None:
        mesh = fast_mesh(2 * modes / usable)
    elif mesh != int(mesh) or mesh < LANES:
        raise InputError(f"mesh must be a whole number, {LANES} or more; got {mesh}")
    elif mesh < 2 * modes * (1 - 1e-12):
        raise InputError(
            f"the last bin edge, {k_max:g} h/Mpc, is beyond the Nyquist wavenumber of a {mesh}³ mesh, "
            f"{np.pi * mesh / box_size:g} h/Mpc: use a mesh of {ceil(2 * modes)} or more"
        )
    mesh = int(mesh)
    highest = min(int(modes), (mesh - 1) // 2)
    fields = (2 if cross else 1) * (2 if interlaced else 1)
    transforms = 8 * mesh * ceil(np.pi / 2 * (highest + 2) ** 2) * fields
    planes = threads * (4 * RING + 8) * (mesh + 2 * TILE[2]) * (mesh + 3 * RING)  # each thread's ring, pencil, FFT
    sorting = 8 * (3 * threads + 3) * prod(tile_counts(mesh))
    sums = 8 * 4 * (highest + 1) ** 2 * (SHELL_GROUPS + 6)
    memory = transforms + planes + sorting + sums + 12 * min(points, batch_size(mesh))
    return MeshPlan(box_size, mesh, highest, assignment, interlaced, threads, memory)
