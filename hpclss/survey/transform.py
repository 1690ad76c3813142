"""F_ℓ(k) = Σ w L_ℓ(k̂·x̂) exp(−i k·x) from a sharpened field, by one pruned FFT for each spherical harmonic.

A plane of the field is multiplied by the harmonic, wrapped into the box, and transformed in z and y while it is in the
cache. Empty rows are skipped, and modes beyond the highest wavenumber are dropped after each axis.
"""

from dataclasses import dataclass

import ducc0
import numpy as np

from hpclss.core import Array
from hpclss.measure.simd import to_registers
from hpclss.measure.threads import split, thread_map
from hpclss.numerics.jit import kernel
from hpclss.survey.harmonics import solid_harmonics
from hpclss.survey.lattice import Mesh, bin_of_modes
from hpclss.survey.painting import Field, response

_TERMS = 10  # of a polynomial along a row: enough for ℓ = 9
_LENGTH_UNIT = 1000.0  # Mpc/h; it keeps r^9 within the range of single precision
_ROWS_AT_ONCE = 16  # values of k_y that are transformed in x together


@dataclass(frozen=True, eq=False)
class BinnedModes:
    """The modes that `mesh` keeps, in bins of |k|.

    Attributes:
        mesh: The mesh.
        edges: Of the bins [lo, hi), h/Mpc.
        bins: Each kept mode's bin, or −1.
        counts: The modes in each bin. Both ±k count, and k = 0 does not.
        k: Each bin's mean |k|, or its centre if it is empty.
        lengths: How many modes along each row (k_x, k_y) lie below the last edge.
        compensation: Along each axis, the factor that takes the painting's response out of a power.
    """

    mesh: Mesh
    edges: Array
    bins: Array
    counts: Array
    k: Array
    lengths: Array
    compensation: tuple[Array, ...]


def bin_modes(mesh: Mesh, edges: Array) -> BinnedModes:
    """Sort the modes of `mesh` into the bins with these `edges`, h/Mpc."""
    k_x, k_y, k_z = components = mesh.wavenumbers()
    quarter = bin_of_modes([k_x[k_x >= 0], k_y[k_y >= 0], k_z], edges)
    bins = quarter[np.ix_(*(np.abs(np.arange(len(k)) - len(k) // 2) for k in (k_x, k_y)))]
    counts, k_sums = _count_modes(bins, k_x, k_y, k_z, len(edges) - 1)
    mean_k = np.divide(k_sums, counts, out=(edges[1:] + edges[:-1]) / 2, where=counts > 0)
    lengths = np.searchsorted(k_z**2, edges[-1] ** 2 - k_x[:, None] ** 2 - k_y**2, side="right")
    compensation = tuple(response(mesh, axis, k) ** -2 for axis, k in enumerate(components))
    return BinnedModes(mesh, edges, bins, counts, mean_k, lengths, compensation)


class Transformer:
    """Transforms one sharpened field for any number of multipoles, in work arrays that it keeps between them."""

    def __init__(self, field: Field, modes: BinnedModes, threads: int) -> None:
        self._field = field
        self._modes = modes
        self._threads = threads
        self._x = [(values / _LENGTH_UNIT).astype(np.float32) for values in field.coordinates()]
        self._k = [(values / field.mesh.k_max).astype(np.float32) for values in field.mesh.wavenumbers()]
        self._spans = _occupied_spans(field.values)
        self._radial = np.empty_like(field.values)
        self._planes = np.empty((field.mesh.shape[0], *modes.bins.shape[1:]), np.complex64)

    def multipole(self, ell: int, distance_power: int = 0) -> Array:
        """(|k| / k_max)^ℓ F_ℓ(k) on the kept modes, with each weight divided by its distance to `distance_power`."""
        values = self._field.values
        if ell + distance_power:
            scale = np.float32(_LENGTH_UNIT**-distance_power)
            arguments = (values, self._spans, *self._x, ell + distance_power, scale, self._radial)
            parts = split(len(values), 4 * self._threads)
            thread_map(lambda part: _divide_by_distance(part.start, part.stop, *arguments), parts, self._threads)
            values = self._radial
        total = np.zeros(self._modes.bins.shape, np.complex64)
        for in_space, on_modes in thread_map(self._polynomials, solid_harmonics(ell), self._threads):
            self._transform_planes(values, in_space)
            self._add_columns(on_modes, total)
        return total

    def _polynomials(self, harmonic: Array) -> tuple[Array, Array]:
        """The `_row_polynomials` of a harmonic on the nodes, and on the modes."""
        return _row_polynomials(harmonic, *self._x[:2]), _row_polynomials(harmonic, *self._k[:2])

    def _transform_planes(self, values: Array, polynomials: Array) -> None:
        size_x, size_y, size_z = self._field.mesh.shape
        origin = self._field.origin
        highest_y, kept_z = self._planes.shape[1] // 2, self._planes.shape[2]

        def transform(targets: range) -> None:
            plane = np.zeros((size_y, size_z), np.float32)
            rows = np.empty((size_y, size_z // 2 + 1), np.complex64)
            kept = rows[:, :kept_z]
            for target in targets:
                first_plane = (target - origin[0]) % size_x
                start, stop = _wrap_planes(
                    values, self._spans, polynomials, self._x[2], origin, first_plane, size_x, plane
                )
                if start >= stop:
                    self._planes[target] = 0
                    continue
                ducc0.fft.r2c(plane[start:stop], axes=(1,), out=rows[start:stop])
                plane[start:stop] = 0
                rows[:start] = 0
                rows[stop:] = 0
                ducc0.fft.c2c(kept, axes=(0,), out=kept)
                self._planes[target, :highest_y] = kept[size_y - highest_y :]
                self._planes[target, highest_y:] = kept[: highest_y + 1]

        thread_map(transform, split(size_x, 4 * self._threads - 3), self._threads)

    def _add_columns(self, polynomials: Array, total: Array) -> None:
        lengths = self._modes.lengths
        paired_k_z = np.repeat(self._k[2], 2)  # for the real and imaginary parts

        def add(start: int) -> None:
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = ducc0.fft.c2c(self._planes[:, rows, : max(1, lengths[:, rows].max())], axes=(0,))
            _add_modes(columns.view(np.float32), start, polynomials, paired_k_z, lengths, total.view(np.float32))

        thread_map(add, range(0, lengths.shape[1], _ROWS_AT_ONCE), self._threads)


def sum_power(monopole: Array, multipole: Array, ell: int, modes: BinnedModes, threads: int) -> Array:
    """Σ F_0 F_ℓ* over each bin, from two results of `Transformer.multipole`: the imaginary part for odd ℓ."""
    k = [values / modes.mesh.k_max for values in modes.mesh.wavenumbers()]
    sums = np.zeros((len(monopole), len(modes.counts)))
    arguments = (monopole, multipole, ell, modes.bins, modes.lengths, *k, *modes.compensation, sums)
    thread_map(lambda part: _sum_power(part.start, part.stop, *arguments), split(len(sums), 4 * threads), threads)
    return sums.sum(axis=0)


def _row_polynomials(harmonic: Array, x: Array, y: Array) -> Array:
    """The harmonic as a polynomial in z along each row, shape (len(x), len(y), terms)."""
    padded = np.pad(harmonic, ((0, 0), (0, 0), (0, _TERMS - len(harmonic)))).astype(np.float32)
    powers = np.arange(len(harmonic), dtype=np.float32)
    return y[:, None] ** powers @ np.tensordot(x[:, None] ** powers, padded, axes=1)


@kernel
def _count_modes(bins: Array, k_x: Array, k_y: Array, k_z: Array, size: int) -> tuple[Array, Array]:
    counts = np.zeros(size, np.int64)
    k_sums = np.zeros(size)
    for x in range(len(k_x) // 2, len(k_x)):
        for y in range(len(k_y) // 2, len(k_y)):
            for z in range(len(k_z)):
                if bins[x, y, z] >= 0:
                    mirrors = (2 if k_x[x] else 1) * (2 if k_y[y] else 1) * (2 if z else 1)
                    counts[bins[x, y, z]] += mirrors
                    k_sums[bins[x, y, z]] += mirrors * np.sqrt(k_x[x] ** 2 + k_y[y] ** 2 + k_z[z] ** 2)
    return counts, k_sums


@kernel
def _occupied_spans(values: Array) -> Array:
    """Where each row's values start and stop being other than zero, shape (planes, rows, 2)."""
    spans = np.zeros((values.shape[0], values.shape[1], 2), np.int64)
    for x in range(values.shape[0]):
        for y in range(values.shape[1]):
            start, stop = 0, values.shape[2]
            while start < stop and values[x, y, start] == 0:
                start += 1
            while start < stop and values[x, y, stop - 1] == 0:
                stop -= 1
            spans[x, y, 0], spans[x, y, 1] = start, stop
    return spans


@kernel
def _divide_by_distance(
    first: int,
    last: int,
    values: Array,
    spans: Array,
    x: Array,
    y: Array,
    z: Array,
    power: int,
    scale: float,
    out: Array,
) -> None:
    inverse = np.empty(len(z), np.float32)
    for plane in range(first, last):
        for row in range(len(y)):
            start, stop = spans[plane, row]
            along, source, target = z[start:stop], values[plane, row, start:stop], out[plane, row, start:stop]
            across = x[plane] ** 2 + y[row] ** 2
            for i in range(len(along)):
                squared = across + along[i] * along[i]
                inverse[i] = np.float32(1) / np.sqrt(squared) if squared > 0 else np.float32(0)
                target[i] = scale * source[i]
            for _ in range(power):
                for i in range(len(along)):
                    target[i] *= inverse[i]


@kernel
def _add_times_polynomial(source: Array, polynomial: Array, z: Array, target: Array) -> None:
    coefficients = to_registers(polynomial, _TERMS)
    for i in range(len(source)):
        value = coefficients[_TERMS - 1]
        for term in range(_TERMS - 2, -1, -1):
            value = value * z[i] + coefficients[term]
        target[i] += value * source[i]


@kernel
def _wrap_planes(
    values: Array, spans: Array, polynomials: Array, z: Array, origin: Array, first: int, period: int, plane: Array
) -> tuple[int, int]:
    """Add every `period`-th plane from `first`, times the harmonic, to `plane`. Return the range of rows used."""
    rows, columns = plane.shape
    lowest, highest = rows, 0
    for x in range(first, len(values), period):
        for y in range(values.shape[1]):
            start, stop = spans[x, y]
            row = (y + origin[1]) % rows
            while start < stop:
                column = (start + origin[2]) % columns
                end = min(stop, start + columns - column)
                _add_times_polynomial(values[x, y, start:end], polynomials[x, y], z[start:end], plane[row, column:])
                lowest, highest = min(lowest, row), max(highest, row + 1)
                start = end
    return lowest, highest


@kernel
def _add_modes(columns: Array, first_row: int, polynomials: Array, k_z: Array, lengths: Array, total: Array) -> None:
    highest = len(total) // 2
    for x in range(len(total)):
        for row in range(columns.shape[1]):
            y = first_row + row
            _add_times_polynomial(columns[x - highest, row, : 2 * lengths[x, y]], polynomials[x, y], k_z, total[x, y])


@kernel
def _sum_power(
    first: int,
    last: int,
    monopole: Array,
    multipole: Array,
    ell: int,
    bins: Array,
    lengths: Array,
    k_x: Array,
    k_y: Array,
    k_z: Array,
    along_x: Array,
    along_y: Array,
    along_z: Array,
    sums: Array,
) -> None:
    power = np.empty(len(k_z))
    inverse = np.empty(len(k_z))
    for x in range(first, last):
        for y in range(len(k_y)):
            length = lengths[x, y]
            for z in range(length):
                product = np.complex128(monopole[x, y, z]) * np.conj(np.complex128(multipole[x, y, z]))
                power[z] = 2 * (product.imag if ell % 2 else product.real) * along_x[x] * along_y[y] * along_z[z]
                inverse[z] = 1 / np.sqrt(k_x[x] ** 2 + k_y[y] ** 2 + k_z[z] ** 2)
            power[0] /= 2  # each other mode stands for its opposite too
            for _ in range(ell):
                for z in range(length):
                    power[z] *= inverse[z]
            for z in range(length):
                if bins[x, y, z] >= 0:
                    sums[x, bins[x, y, z]] += power[z]
