"""A vector of float32 lanes for numba, so that a network's sums stay in registers whatever its shape."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# Two of the widest registers: four neurons then keep eight independent sums in flight, and none spills.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType(f"lanes{LANES}")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of three operands or fewer; numbers among them are spread over all lanes."""

    def typed(*kinds: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit(builder, *(_spread(context, builder, *pair) for pair in zip(kinds, values, strict=True)))

        return result(*kinds), generate

    arity = emit.__code__.co_argcount - 1
    typers = (lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c))
    return intrinsic(typers[arity - 1])


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.fmuladd.v{LANES}f32"), (a, b, c)
    )


def _clip(builder: Any, x: Any, low: Any, high: Any) -> Any:
    x = builder.select(builder.fcmp_ordered("<", x, low), low, x)  # NaN passes through
    return builder.select(builder.fcmp_ordered(">", x, high), high, x)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.zext(builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES)), ir.IntType(64))


spread = _operation(_lanes, lambda builder, x: x)
multiply_add = _operation(_lanes, _multiply_add)
clip = _operation(_lanes, _clip)
greater = _operation(types.int64, _greater)
"""A bit for each lane in which the first operand is the greater."""


def _define(symbol: Callable[..., Any], operation: Any) -> None:
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if a == _lanes else None)


_define(operator.mul, _operation(_lanes, lambda builder, a, b: builder.fmul(a, b)))
_define(operator.truediv, _operation(_lanes, lambda builder, a, b: builder.fdiv(a, b)))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes that start at this index of a flat float32 array."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4, typ=_VECTOR)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, lanes), generate
