"""Sums over the closed triangles of a box's modes, by Fourier transforms (Scoccimarro 2015).

For a function X of the modes, let I_b(x) = Σ X(k) exp(i k·x) over shell b. The sum of X(k₁) Y(k₂) Z(k₃) over the
triangles with a side in each of three shells is then the mean over a mesh of the product of three such fields. The
fields are never held whole: each is transformed along x for its own few modes, and finished a slab at a time.

A function is given either on half of the modes, as complex numbers with X(−k) = X(k)*, or, if it is real and even in
each component of k, on one octant of them. The fields of the second kind are even too, and cost an eighth as much.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil

import ducc0
import numpy as np

from hpclss.core import Array
from hpclss.measure.threads import thread_map
from hpclss.numerics.jit import kernel

_SLAB_NODES = 1 << 14  # or one plane, if that has more
_BLOCK = 1 << 10  # nodes whose products are summed in the fields' own precision

Product = tuple[int, int, int]  # which function is taken on k₁, on k₂ and on k₃


@dataclass(frozen=True)
class Lattice:
    """The modes k = n k_fundamental of a box, in shells [lo, hi).

    Attributes:
        edges: The shells' edges in units of the fundamental mode.
    """

    edges: tuple[float, ...]

    @property
    def highest(self) -> int:
        """The largest component of any n."""
        return int(self.edges[-1])

    @property
    def mesh(self) -> int:
        """An even number of nodes along each axis, so large that no false triangle closes around the mesh."""
        return 2 * int(ducc0.fft.good_size(ceil((3 * self.highest + 1) / 2), True))

    @property
    def octant(self) -> tuple[Array, ...]:
        """The components of n from 0 to `highest`, which broadcast to a cube."""
        return np.ix_(*3 * [np.arange(self.highest + 1)])

    @cached_property
    def length(self) -> Array:
        """|n| on the octant."""
        return np.sqrt(sum(n**2 for n in self.octant))

    @cached_property
    def shell(self) -> Array:
        """The shell of each mode of the octant. It is out of range for k = 0, and for the modes in no shell."""
        shell = np.searchsorted(self.edges, self.length * (1 + 1e-12), "right") - 1  # a mode on an edge goes up
        shell[0, 0, 0] = -1
        return shell

    def memory(self, functions: int, threads: int) -> int:
        """Return the bytes that `sum_triangles` needs for this many functions of either kind, the inputs included."""
        columns = sum((int(edge) + 1) ** 2 for edge in self.edges[1:])
        slabs = threads * (len(self.edges) + 4) * max(_SLAB_NODES, self.mesh**2)
        return functions * (16 * self.mesh * columns + 8 * slabs + 100 * (self.highest + 1) ** 3)


def sum_triangles(
    lattice: Lattice, functions: Sequence[Array], products: Sequence[Product], shells: Array, threads: int
) -> Array:
    """Sum products of `functions` over the ordered triples of modes with k₁ + k₂ + k₃ = 0.

    Args:
        lattice: The modes and their shells.
        functions: All complex64, with n_x and n_y from −highest to highest and n_z from 0; or all float64, on the
            octant.
        products: The products to sum.
        shells: The shells of k₁, k₂ and k₃, shape (triples, 3).
        threads: How many to use. The result does not depend on it.

    Returns:
        The sums, shape (len(products), triples).
    """
    mesh = lattice.mesh
    even = not np.iscomplexobj(functions[0])
    side = mesh // 2 + 1 if even else mesh
    images = np.ones(side)  # how many nodes along an axis each one stands for
    if even:
        images[1:-1] = 2
    begin, finish = (_begin_even, _finish_even) if even else (_begin_complex, _finish_complex)
    count = len(lattice.edges) - 1
    begun = [thread_map(partial(begin, lattice, values), range(count), threads) for values in functions]
    thickness = max(1, _SLAB_NODES // side**2)

    def sum_slab(start: int) -> Array:
        planes = slice(start, min(start + thickness, side))
        fields = np.empty((len(functions), count, planes.stop - start, side, side), functions[0].real.dtype)
        for function, shell in np.ndindex(fields.shape[:2]):
            finish(begun[function][shell][planes], fields[function, shell])
        fields = fields.reshape(len(functions), count, -1)
        weights = (images[planes, None, None] * images[:, None] * images).astype(fields.dtype).ravel()
        return np.array([_sum_products(fields[a], fields[b], fields[c], weights, shells) for a, b, c in products])

    return np.sum(thread_map(sum_slab, range(0, side, thickness), threads), axis=0) / mesh**3


def _begin_complex(lattice: Lattice, values: Array, shell: int) -> Array:
    """Transform one shell along x. The result keeps the n_y and n_z that the shell reaches."""
    reach = int(lattice.edges[shell + 1])
    n = np.arange(-reach, reach + 1)
    kept = slice(lattice.highest - reach, lattice.highest + reach + 1)
    inside = (lattice.shell[: reach + 1, : reach + 1, : reach + 1] == shell)[abs(n)][:, abs(n)]
    columns = np.zeros((lattice.mesh, len(n), reach + 1), values.dtype)
    columns[n] = values[kept, kept, : reach + 1] * inside
    return ducc0.fft.c2c(columns, axes=(0,), forward=False, out=columns)


def _finish_complex(columns: Array, field: Array) -> None:
    """Transform a slab of `_begin_complex` along y and z, into `field`."""
    planes, mesh, _ = field.shape
    reach = columns.shape[2] - 1
    rows = np.zeros((planes, mesh, mesh // 2 + 1), columns.dtype)
    filled = rows[..., : reach + 1]
    filled[:, : reach + 1] = columns[:, reach:]
    filled[:, mesh - reach :] = columns[:, :reach]
    ducc0.fft.c2c(filled, axes=(1,), forward=False, out=filled)
    ducc0.fft.c2r(rows, axes=(2,), lastsize=mesh, forward=False, out=field)


def _begin_even(lattice: Lattice, values: Array, shell: int) -> Array:
    """Transform one shell of an even function along x, where the sum over ±n is a cosine transform."""
    size = int(lattice.edges[shell + 1]) + 1
    kept = np.s_[:size, :size, :size]
    columns = np.zeros((lattice.mesh // 2 + 1, size, size))
    columns[:size] = values[kept] * (lattice.shell[kept] == shell)
    return ducc0.fft.dct(columns, type=1, axes=(0,), out=columns)


def _finish_even(columns: Array, field: Array) -> None:
    """Transform a slab of `_begin_even` along y and z, into `field`."""
    size = columns.shape[1]
    field[:] = 0
    field[:, :size, :size] = columns
    ducc0.fft.dct(field[..., :size], type=1, axes=(1,), out=field[..., :size])
    ducc0.fft.dct(field, type=1, axes=(2,), out=field)


@kernel
def _sum_products(first: Array, second: Array, third: Array, weights: Array, shells: Array) -> Array:
    """Sum the weighted product of three fields over the nodes, for each row of `shells`, a cached block at a time."""
    sums = np.zeros(len(shells))
    pair = np.empty(_BLOCK, weights.dtype)
    for start in range(0, len(weights), _BLOCK):
        block = slice(start, start + _BLOCK)
        for row in range(len(shells)):
            a, b, c = shells[row, 0], shells[row, 1], shells[row, 2]
            if row == 0 or a != shells[row - 1, 0] or b != shells[row - 1, 1]:
                _multiply(weights[block], first[a, block], second[b, block], pair)
            sums[row] += _dot(third[c, block], pair)
    return sums


@kernel
def _multiply(first: Array, second: Array, third: Array, product: Array) -> None:
    for i in range(len(first)):
        product[i] = first[i] * second[i] * third[i]


@kernel
def _dot(first: Array, second: Array) -> float:
    total = first.dtype.type(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
