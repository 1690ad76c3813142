"""The one vector instruction that Numba does not find by itself: a short row added at an arbitrary offset."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic(prefer_literal=True)
def add_scaled_row(typing_context: Any, target: Any, at: Any, table: Any, row: Any, scale: Any, lanes: Any) -> Any:
    """In a kernel, `target.flat[at : at + lanes] += scale * table[row]`, without a check of bounds.

    Both arrays are contiguous and of one float type, and `lanes` is a constant equal to the length of a row.
    """
    if not isinstance(lanes, types.IntegerLiteral) or target.dtype != table.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_value_type(target.dtype), lanes.literal_value)

        def address(array_type: Any, array: Any, offset: Any) -> Any:
            data = context.make_array(array_type)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        destination = address(target, arguments[0], arguments[1])
        source = address(table, arguments[2], builder.mul(arguments[3], arguments[3].type(vector.count)))
        scales = vector(None)
        for lane in range(vector.count):
            scales = builder.insert_element(scales, arguments[4], ir.IntType(32)(lane))
        product = builder.fmul(scales, builder.load(source, align=4), flags=["contract"])
        builder.store(builder.fadd(builder.load(destination, align=4), product, flags=["contract"]), destination, 4)

    return types.void(target, types.intp, table, types.intp, target.dtype, lanes), emit
