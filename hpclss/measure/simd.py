"""Vector operations on short rows at computed offsets, which Numba does not find by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

from hpclss.core import Array

_CACHE_LINE = 64  # bytes
_OFFSET = ir.IntType(64)
DISTANCES = 32  # that `put_distances` works out at once
PAIRS = 8  # that `add_moments` bins at once
MOMENTS = 4  # numbers that it adds for a pair: w μ², w μ⁴ and w, and the last again to fill a vector


def _to_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


def _picked(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    """Return the lanes at `places` of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(places))(list(places)))


def _entry(context: Any, builder: Any, array_type: Any, array: Any, at: Any) -> Any:
    """Return the entry at the offset `at` of a contiguous array of unsigned integers."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.zext(builder.load(builder.gep(data, [at])), _OFFSET)


def _short_integers(context: Any, builder: Any, array_type: Any, array: Any, at: Any, count: int) -> list[Any]:
    """Return `count` entries of a contiguous array of 16-bit integers from the offset `at`, read four to a load."""
    data = context.make_array(array_type)(context, builder, array).data
    words = builder.bitcast(builder.gep(data, [at]), _OFFSET.as_pointer())
    loaded = [builder.load(builder.gep(words, [_OFFSET(word)]), align=2) for word in range(count // 4)]
    shifted = [builder.lshr(word, _OFFSET(bits)) for word in loaded for bits in (0, 16, 32, 48)]
    return [builder.and_(word, _OFFSET(0xFFFF)) for word in shifted]


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, vector: Any) -> Any:
    """Return a pointer to a vector like `vector`, at the offset `at` of a contiguous array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), vector.type.as_pointer())


def _add_product(typing_context: Any, target: Any, at: Any, row: Any, factors: Any) -> Any:
    """In a kernel, do `target.flat[at : at + len(row)] += row * factors[0] * factors[1] ...`, checking no bounds.

    `row` and `factors` are tuples of the contiguous `target`'s own float type, and so live in registers.
    """
    if not target.dtype == row.dtype == factors.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        product = _to_vector(builder, unpack_tuple(builder, arguments[2]))
        for factor in unpack_tuple(builder, arguments[3]):
            product = builder.fmul(product, _to_vector(builder, [factor] * len(row)), flags=["contract"])
        address = _address(context, builder, target, arguments[0], arguments[1], product)
        builder.store(builder.fadd(builder.load(address, align=4), product, flags=["contract"]), address, align=4)

    return types.void(target, types.intp, row, factors), emit


def _put_distances(typing_context: Any, target: Any, places: Any, points: Any, starts: Any, centre: Any) -> Any:
    """In a kernel, write the squared distances of `DISTANCES` successive points from `centre`, checking no bounds.

    Their x, y and z begin at the three `starts` of `points.flat`. The parts along z go to the first of two `places` in
    `target.flat`, and the whole squares to the second. Both arrays are contiguous, and of the type of `centre`.
    """
    if not (target.dtype == points.dtype == centre.dtype and places.dtype == starts.dtype == types.intp):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        squares = []
        for start, middle in zip(*(unpack_tuple(builder, each) for each in arguments[3:]), strict=True):
            middles = _to_vector(builder, [middle] * DISTANCES)
            coordinates = builder.load(_address(context, builder, points, arguments[2], start, middles), align=4)
            offsets = builder.fsub(coordinates, middles)
            squares.append(builder.fmul(offsets, offsets, flags=["contract"]))
        x, y, z = squares
        whole = builder.fadd(x, builder.fadd(y, z, flags=["contract"]), flags=["contract"])
        for place, values in zip(unpack_tuple(builder, arguments[1]), (z, whole), strict=True):
            builder.store(values, _address(context, builder, target, arguments[0], place, values), align=4)

    return types.void(target, places, points, starts, centre), emit


def _put_products(typing_context: Any, target: Any, place: Any, source: Any, start: Any, factor: Any) -> Any:
    """In a kernel, write `factor` times the `DISTANCES` numbers from `source[start]` to `target[place]` onwards."""
    if not target.dtype == source.dtype == factor:
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        factors = _to_vector(builder, [arguments[4]] * DISTANCES)
        values = builder.load(_address(context, builder, source, arguments[2], arguments[3], factors), align=4)
        address = _address(context, builder, target, arguments[0], arguments[1], factors)
        builder.store(builder.fmul(values, factors), address, align=4)

    return types.void(target, types.intp, source, types.intp, factor), emit


def _add_moments(typing_context: Any, sums: Any, table: Any, steps: Any, batch: Any, starts: Any) -> Any:
    """In a kernel, add the `MOMENTS` of `PAIRS` successive pairs to their bins, checking no bounds.

    The pairs' s², their parts along z and, if there is a third, their weights begin at the `starts` of `batch`. Their
    `steps` begin at the first of these. The n-th pair goes to `sums.flat` at `table[step] + n * MOMENTS`, so that no
    addition waits for the one before it. The highest entry of `table` that was used is returned.
    """
    if not (sums.dtype == batch.dtype and steps.dtype == types.uint16 and starts.dtype == types.intp):
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(batch.dtype), PAIRS)
        ones = vector([1.0] * PAIRS)
        places = unpack_tuple(builder, arguments[4])
        squares, along_z, *weights = (
            builder.load(_address(context, builder, batch, arguments[3], place, ones), align=4) for place in places
        )
        tiny = float(np.finfo(batch.dtype.name).tiny)  # so that μ is 0 for coincident points
        mu2 = builder.fdiv(along_z, builder.fadd(squares, vector([tiny] * PAIRS)))
        weight = weights[0] if weights else ones
        second = builder.fmul(weight, mu2)
        fourth = builder.fmul(second, mu2)
        lower = _picked(builder, second, fourth, range(2 * PAIRS))
        upper = _picked(builder, weight, weight, range(2 * PAIRS))
        own_steps = _short_integers(context, builder, steps, arguments[2], places[0], PAIRS)
        offsets = [_entry(context, builder, table, arguments[1], step) for step in own_steps]
        highest = _OFFSET(0)
        for n, offset in enumerate(offsets):
            moments = _picked(builder, lower, upper, range(n, MOMENTS * PAIRS, PAIRS))
            address = _address(context, builder, sums, arguments[0], builder.add(offset, _OFFSET(n * MOMENTS)), moments)
            builder.store(builder.fadd(builder.load(address, align=4), moments), address, align=4)
            highest = builder.select(builder.icmp_unsigned(">", offset, highest), offset, highest)
        return highest

    return types.intp(sums, table, steps, batch, starts), emit


add_moments: Any = intrinsic(_add_moments)
add_product: Any = intrinsic(_add_product)
put_distances: Any = intrinsic(_put_distances)
put_products: Any = intrinsic(_put_products)
to_registers: Any = to_fixed_tuple  # in a kernel, (array, constant length) -> tuple


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that no row straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
