"""Power summed over shells of equal |k|.

With k = k_fundamental × n for a vector of integers n, a shell is one value of n². Any binning in k is a sum of shells.
"""

from functools import reduce

import ducc0
import numpy as np

from hpclss.core import Array, Catalogue
from hpclss.measure.assignment import tabulate
from hpclss.measure.mesh import mode_starts, transform_planes
from hpclss.measure.plan import SHELL_GROUPS, MeshPlan
from hpclss.measure.threads import thread_map
from hpclss.numerics.jit import kernel


def sum_shells(catalogues: list[Catalogue], plan: MeshPlan, axis: int) -> Array:
    """Sum the auto power of one catalogue, or the cross power of two, with the kernel's window divided out.

    Returns:
        For each n² below (`plan.highest_mode` + 1)², the number of modes, then ΣP, ΣP μ² and ΣP μ⁴ about `axis` in
        (Mpc/h)³, shot noise included; shape (shells, 4). Both ±k count, and k = 0 does not.
    """
    mesh = plan.mesh
    highest = plan.highest_mode
    shifts = (0.0, 0.5) if plan.interlaced else (0.0,)
    fields = [[transform_planes(catalogue, plan, shift) for shift in shifts] for catalogue in catalogues]
    inverse_window = tabulate(plan.assignment).window(2 * np.pi / mesh * np.arange(highest + 1)) ** -2
    shells = (highest + 1) ** 2
    starts = mode_starts(highest)
    half_cell = np.exp(1j * np.pi * np.fft.fftfreq(mesh)).astype(np.complex64)  # undoes the shift along one axis

    def finish_transform(meshes: list[Array], n_y: int) -> Array:
        """Return the modes (k_x, k_z) at one k_y, summed over the interlaced meshes."""
        start, stop = starts[highest + n_y], starts[highest + n_y + 1]
        modes = [ducc0.fft.c2c(planes[:, start:stop], axes=(0,)) for planes in meshes]
        if plan.interlaced:
            modes[0] += modes[1] * np.outer(half_cell * half_cell[n_y], half_cell[: stop - start])
        return modes[0]

    def sum_group(group: int) -> Array:
        sums = np.zeros((shells, 4))
        for n_y in range(group - highest, highest + 1, SHELL_GROUPS):
            modes = [finish_transform(meshes, n_y) for meshes in fields]
            _add_modes(modes[0], modes[-1], abs(n_y), axis, inverse_window, sums)
        return sums

    sums = reduce(np.add, thread_map(sum_group, range(SHELL_GROUPS), plan.threads))
    sums[0] = 0
    n_squared = np.arange(1.0, shells)
    sums[1:, 2] /= n_squared
    sums[1:, 3] /= n_squared**2
    sums[:, 1:] *= plan.box_size**3 / len(shifts) ** 2 / len(catalogues[0].positions) / len(catalogues[-1].positions)
    return sums


@kernel
def _cross_power(first: complex, second: complex) -> float:
    return np.float64(first.real) * second.real + np.float64(first.imag) * second.imag


@kernel
def _add_modes(first: Array, second: Array, n_y: int, axis: int, inverse_window: Array, sums: Array) -> None:
    """Add the modes of one k_y to their shells: 1, P, P n_los² and P n_los⁴."""
    for n_x in range(len(inverse_window)):
        across = n_x * n_x + n_y * n_y
        signs = 2 if n_x else 1
        for n_z in range(first.shape[1]):
            shell = across + n_z * n_z
            if shell >= len(sums):
                break
            mirrors = 2 if n_z else 1  # the modes with k_z < 0 are not stored
            power = _cross_power(first[n_x, n_z], second[n_x, n_z])
            if n_x:
                power += _cross_power(first[-n_x, n_z], second[-n_x, n_z])
            power *= mirrors * inverse_window[n_x] * inverse_window[n_y] * inverse_window[n_z]
            along = (n_x if axis == 0 else n_y if axis == 1 else n_z) ** 2
            sums[shell, 0] += signs * mirrors
            sums[shell, 1] += power
            sums[shell, 2] += power * along
            sums[shell, 3] += power * along * along
