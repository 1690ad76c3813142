"""Short vectors of doubles that live in a kernel's registers, so that it works on `LANES` points at once.

Numba vectorises only long inner loops, and small matrices have none. A vector takes + − × ÷ with a number, or with
a shorter vector, which is repeated to its length. No lane affects another, sums keep their order, and no index is
checked. LLVM splits a vector over as many registers as the processor needs.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from hpclss.core import Array
from hpclss.numerics.jit import kernel

LANES = 8
TILE = LANES * LANES  # the length of a vector that has `LANES` numbers for each point

_INDEX = ir.IntType(32)
_ARITHMETIC = {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv, operator.itruediv),
}


class _Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector{length}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.DoubleType(), vector.length))


def _shuffled(builder: Any, vector: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, len(places)), list(places)))


def _repeated(context: Any, builder: Any, value: Any, kind: Any, length: int) -> Any:
    """Return a number or a vector, repeated to `length`."""
    if not isinstance(kind, _Vector):
        number = context.cast(builder, value, kind, types.float64)
        value = builder.insert_element(ir.VectorType(ir.DoubleType(), 1)(None), number, _INDEX(0))
    return _shuffled(builder, value, [place % value.type.count for place in range(length)])


def _operands(context: Any, builder: Any, call: Any, arguments: Any) -> list[Any]:
    length = call.return_type.length
    return [_repeated(context, builder, *each, length) for each in zip(arguments, call.args, strict=True)]


def _longest(kinds: Sequence[Any]) -> Any:
    return max((kind for kind in kinds if isinstance(kind, _Vector)), key=lambda kind: kind.length, default=None)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            return signature(longest, *kinds) if (longest := _longest(kinds)) else None

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, call, arguments), flags=["contract"])

    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(emit)


for _instruction, _functions in _ARITHMETIC.items():
    for _function in _functions:
        _define_operator(_function, _instruction)


def _of_each_lane(name: str) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        (vector,) = arguments
        kind = ir.FunctionType(vector.type, [vector.type])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{vector.type.count}f64")
        return builder.call(function, arguments)

    return intrinsic(lambda typing_context, vector: (vector(vector), emit))


sqrt, log, exp, floor = map(_of_each_lane, ("sqrt", "log", "exp", "floor"))


def _clip(typing_context: Any, vector: Any, lowest: Any, highest: Any) -> Any:
    """Return `vector` within two bounds."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        value, lower, upper = _operands(context, builder, call, arguments)
        value = builder.select(builder.fcmp_ordered("<", value, lower), lower, value)
        return builder.select(builder.fcmp_ordered(">", value, upper), upper, value)

    return vector(vector, lowest, highest), emit


def _address(context: Any, builder: Any, call: Any, arguments: Any, length: int) -> Any:
    """Return a pointer to the vector that starts at an index of an array, which are the first two `arguments`."""
    kind, index_kind = call.args[:2]
    if hasattr(index_kind, "types"):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind.types, strict=True))
    else:
        given = [(arguments[1], index_kind)]
    indices = [context.cast(builder, *each, types.intp) for each in given]
    indices += [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), length).as_pointer())


def _loader(length: int, copies: int = 1) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        vector = builder.load(_address(context, builder, call, arguments, length), align=4)
        if call.args[0].dtype == types.float32:
            vector = builder.fpext(vector, ir.VectorType(ir.DoubleType(), length))
        return _shuffled(builder, vector, [place // copies for place in range(length * copies)])

    def load(typing_context: Any, array: Any, index: Any) -> Any:
        return (_Vector(length * copies)(array, index), emit) if array.layout == "C" else None

    return intrinsic(load)


def _store(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` where `load` would read it."""

    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, call, arguments, vector.length), align=8)

    return (types.void(array, index, vector), emit) if array.layout == "C" else None


def _filler(length: int) -> Any:
    def emit(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
        return _operands(context, builder, call, arguments)[0]

    return intrinsic(lambda typing_context, value: (_Vector(length)(value), emit))


# Each of these takes a contiguous array and the index at which to start, whose last places may be left out if 0.
load, load_tile = _loader(LANES), _loader(TILE)
spread = _loader(LANES, copies=LANES)  # a tile in which every point has the same numbers
store: Any = intrinsic(_store)

full, full_tile = _filler(LANES), _filler(TILE)  # of one number
clip: Any = intrinsic(_clip)


@kernel
def empty_lanes(rows: int, columns: int) -> Array:
    """Return room for a matrix at each of `LANES` points, shape (rows, columns, LANES), on whole cache lines."""
    size = rows * columns * LANES
    memory = np.empty(size + LANES)
    first = LANES - np.int64(memory.ctypes.data) // 8 % LANES
    return memory[first : first + size].reshape(rows, columns, LANES)
