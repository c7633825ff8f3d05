"""Sixteen floats as one value inside kernels.

LLVM vectorises only long loops, and a sentence is short. With these, a loop over its words is
two or three vector steps on any processor. Arrays must be padded: nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX = ir.IntType(32)

Definition = tuple[Any, Callable[..., Any]]


class LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Definition:
    """`array[index : index + WIDTH]`"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)

    return _lanes(array, types.intp), emit


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Definition:
    """`array[index : index + WIDTH] = lanes`"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _lanes), emit


def _splat(_: Any, number: Any) -> Definition:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))

    return _lanes(types.float32), emit


def _total(_: Any, lanes: Any) -> Definition:
    """The sum of the lanes, taken in halves: the same order on every processor."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for step in (8, 4, 2, 1):
            partner = ir.VectorType(_INDEX, WIDTH)([lane ^ step for lane in range(WIDTH)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partner))
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(_lanes), emit


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def lanewise(_: Any, left: Any, right: Any) -> Definition:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return _lanes(_lanes, _lanes), emit

    compiled = intrinsic(lanewise)

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants twin signatures
        return (lambda left, right: compiled(left, right)) if left == right == _lanes else None

    overload(operation)(choose)


load, store, splat, total = map(intrinsic, (_load, _store, _splat, _total))
_define(operator.add, "fadd")
_define(operator.mul, "fmul")
