"""The one vector operation that Numba does not find by itself: a short row added at a computed offset."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

from hpclss.core import Array

_CACHE_LINE = 64  # bytes


def _add_product(typing_context: Any, target: Any, at: Any, row: Any, factors: Any) -> Any:
    """In a kernel, do `target.flat[at : at + len(row)] += row * factors[0] * factors[1] ...`, checking no bounds.

    `row` and `factors` are tuples of the contiguous `target`'s own float type, and so live in registers.
    """
    if not target.dtype == row.dtype == factors.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_value_type(target.dtype), len(row))

        def to_vector(values: list[Any]) -> Any:
            result = vector(None)
            for lane, value in enumerate(values):
                result = builder.insert_element(result, value, ir.IntType(32)(lane))
            return result

        product = to_vector(unpack_tuple(builder, arguments[2]))
        for factor in unpack_tuple(builder, arguments[3]):
            product = builder.fmul(product, to_vector([factor] * len(row)), flags=["contract"])
        data = context.make_array(target)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=4), product, flags=["contract"]), address, align=4)

    return types.void(target, types.intp, row, factors), emit


add_product: Any = intrinsic(_add_product)
to_registers: Any = to_fixed_tuple  # in a kernel, (array, constant length) -> tuple


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """Return zeros that start on a cache line, so that no row straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
