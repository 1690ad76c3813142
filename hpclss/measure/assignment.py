"""Assignment kernels: how a point is shared among the mesh nodes around it."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import i0

from hpclss.core import Array
from hpclss.errors import InputError

AssignmentName = Literal["kaiser_bessel", "cic", "tsc", "pcs"]
FRACTION_BITS = 10  # positions are rounded to 1/1024 of a cell, so that weights are read from a table
LANES = 8  # a row of the table fills one vector register, whatever the kernel's width

# Width in cells, then the highest k / k_Nyquist at which aliasing is under 0.1%: on one mesh, and on two interlaced.
# The Kaiser-Bessel reach holds even for a single point, where aliases add coherently. For a B-spline of width w on m
# meshes, the reach r puts the first alias's amplitude, (r / (2m - r))^w, at 0.5%.
_KERNELS = {
    "kaiser_bessel": (7, 0.83, 0.83),
    "cic": (2, 0.13, 0.25),
    "tsc": (3, 0.29, 0.58),
    "pcs": (4, 0.42, 0.8),
}


@dataclass(frozen=True, eq=False)
class Assignment:
    """A separable kernel.

    Attributes:
        width: Nodes that a point touches along each axis.
        table: Weights of those nodes for each position within a cell, padded with zeros; shape (1024, LANES).
        offsets: Distance from the point to each node in cells, shape (1024, width).
    """

    width: int
    table: Array
    offsets: Array

    def window(self, phase: Array) -> Array:
        """Return the kernel's Fourier transform along one axis, at `phase` = k × cell size."""
        rows = slice(4, None, 8)  # the kernel is smooth, so a coarser sum gives the same integral
        waves = np.cos(np.multiply.outer(phase, self.offsets[rows]))
        return (waves * self.table[rows, : self.width]).sum(axis=2).mean(axis=1)


def reach(name: AssignmentName, interlaced: bool) -> float:
    """Return the fraction of the Nyquist wavenumber up to which the kernel keeps aliasing under 0.1%."""
    if name not in _KERNELS:
        raise InputError(f"assignment must be one of {', '.join(_KERNELS)}; got {name!r}")
    return _KERNELS[name][2 if interlaced else 1]


@cache
def tabulate(name: AssignmentName) -> Assignment:
    """Tabulate the weights of the kernel called `name`.

    The B-splines are those of Sefusatti et al. 2016 (arXiv:1512.07295). The Kaiser-Bessel kernel I0(β √(1 - x²)) has
    its transform's main lobe end just short of the first alias of the highest mode, at phase π (2 - reach).
    """
    width = _KERNELS[name][0]
    fractions = (np.arange(1 << FRACTION_BITS) + 0.5) / (1 << FRACTION_BITS)
    offsets = np.arange(width) - (width / 2 - 1) - fractions[:, None]
    if name == "kaiser_bessel":
        beta = 0.99 * np.pi * width * (1 - reach(name, interlaced=False) / 2)
        weights = i0(beta * np.sqrt(1 - (2 * offsets / width) ** 2))
    else:
        weights = BSpline.basis_element(np.arange(width + 1) - width / 2)(offsets)
    # Rows that sum to one conserve mass, which removes all aliasing as k goes to 0.
    table = np.pad(weights / weights.sum(axis=1, keepdims=True), ((0, 0), (0, LANES - width)))
    return Assignment(width, table, offsets)
