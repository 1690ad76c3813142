"""Two vector operations on short rows at computed offsets, which Numba does not find by itself."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

from hpclss.core import Array

_CACHE_LINE = 64  # bytes
DISTANCES = 16  # that `put_distances` works out at once


def _to_vector(builder: Any, values: list[Any]) -> Any:
    vector = ir.VectorType(values[0].type, len(values))(None)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
    return vector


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


add_product: Any = intrinsic(_add_product)
put_distances: Any = intrinsic(_put_distances)
to_registers: Any = to_fixed_tuple  # in a kernel, (array, constant length) -> tuple


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that no row straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
