"""Adds SIMD vectors to numba, so that hot loops stay in registers and free of branches, whatever the compiler guesses.

Arithmetic, comparisons and `where` work on them as on numbers, and a number among the operands fills all lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from kernels.arrays import Float32s
from kernels.jit import device_function, where

_REGISTER_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32
REGISTER = _REGISTER_BYTES // 4
"""Lanes of float32."""
ROWS = 2 * REGISTER
"""The usual lanes of float32: four neurons then keep eight sums in flight, and none spills."""
CANDIDATES = _REGISTER_BYTES // 8
"""Lanes of float64 or int64."""


@device_function
def aligned(count: int) -> Float32s:
    """Allocate zeros that start on a cache line: a vector that straddles two costs twice as much."""
    room = np.zeros(count + 16, np.float32)
    first = -np.int64(room.ctypes.data) % 64 // 4
    return room[first : first + count]


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int | None = None) -> None:
        self.element, self.count = element, count or (ROWS if element == types.float32 else CANDIDATES)
        super().__init__(f"lanes({element}, {self.count})")


class _Mask(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.element, self.count = types.boolean, count
        super().__init__(f"mask({count})")


@register_model(_Vector)
@register_model(_Mask)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.count))


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Vector)), None)


def _typed(result: Any, lanes: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Return an intrinsic's signature and code, with the numbers among its operands turned into `lanes`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def widened(kind: Any, value: Any) -> Any:
            if isinstance(kind, _Vector | _Mask):
                return value
            number, index = context.cast(builder, value, kind, lanes.element), ir.IntType(32)
            first = builder.insert_element(context.get_value_type(lanes)(ir.Undefined), number, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, lanes.count)(None))

        return emit(builder, *map(widened, kinds, values))

    return result(*kinds), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    compares = not instruction.isidentifier()

    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        lanes = _vector_among(a, b)

        def emit(builder: Any, x: Any, y: Any) -> Any:
            if not compares:
                return getattr(builder, instruction)(x, y)
            return (builder.icmp_signed if lanes.element == types.int64 else builder.fcmp_ordered)(instruction, x, y)

        return _typed(_Mask(lanes.count) if compares else lanes, lanes, (a, b), emit)

    overload(symbol, target="cpu")(lambda a, b: (lambda a, b: operation(a, b)) if _vector_among(a, b) else None)


for _symbol, _instruction in {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
    operator.and_: "and_",
    operator.gt: ">",
    operator.lt: "<",
    operator.ne: "!=",
}.items():
    _define(_symbol, _instruction)


@intrinsic
def _select(_: Any, mask: Any, a: Any, b: Any) -> Any:
    lanes = _vector_among(a, b) or _Vector(types.float64)
    return _typed(lanes, lanes, (mask, a, b), ir.IRBuilder.select)


@overload(where, target="cpu")
def _where(condition, a, b):  # type: ignore[no-untyped-def]
    return (lambda condition, a, b: _select(condition, a, b)) if isinstance(condition, _Mask) else None


@overload(min, target="cpu")
def _min(a, b):  # type: ignore[no-untyped-def]
    return (lambda a, b: where(b < a, b, a)) if _vector_among(a, b) else None


@overload(max, target="cpu")
def _max(a, b):  # type: ignore[no-untyped-def]
    return (lambda a, b: where(b > a, b, a)) if _vector_among(a, b) else None


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


@intrinsic
def _magnitude(_: Any, a: Any) -> Any:
    name = f"llvm.fabs.v{a.count}f{a.element.bitwidth}"
    return _typed(a, a, (a,), lambda builder, value: _call(builder, name, value.type, value))


overload(abs, target="cpu")(lambda a: (lambda a: _magnitude(a)) if _vector_among(a) else None)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a × b + c in float32, rounded once where the processor can."""

    lanes = _vector_among(a, b, c)

    def emit(builder: Any, *values: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{lanes.count}f32", values[0].type, *values)

    return _typed(lanes, lanes, (a, b, c), emit)


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    return _typed(_Vector(number), _Vector(number), (number,), lambda _, lanes: lanes)


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Return the mask as an integer, with the first lane in the lowest bit."""

    def emit(builder: Any, value: Any) -> Any:
        return builder.zext(builder.bitcast(value, ir.IntType(mask.count)), ir.IntType(64))

    return _typed(types.int64, None, (mask,), emit)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(_Vector(kind.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at this index of a flat array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *values), align=4, typ=vector)

    return _Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, lanes), generate


_ONE = _Vector(types.float32, REGISTER)


def _first(builder: Any, count: Any) -> Any:
    """Return a mask of the first `count` lanes."""
    whole = builder.sub(builder.shl(count.type(1), count), count.type(1))
    return builder.bitcast(builder.trunc(whole, ir.IntType(REGISTER)), ir.VectorType(cgutils.bool_t, REGISTER))


@intrinsic
def load_masked(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Load one register of float32: `count` values from this index on, and then zeros."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector, address = context.get_value_type(_ONE), _address(context, builder, array, *values[:2])
        operands = address, cgutils.int32_t(4), _first(builder, values[2]), vector(None)
        return _call(builder, f"llvm.masked.load.v{REGISTER}f32.p0", vector, *operands)

    return _ONE(array, types.intp, types.intp), generate


@intrinsic
def store_masked(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        operands = values[3], _address(context, builder, array, *values[:2]), cgutils.int32_t(4)
        _call(builder, f"llvm.masked.store.v{REGISTER}f32.p0", ir.VoidType(), *operands, _first(builder, values[2]))

    return types.void(array, types.intp, types.intp, _ONE), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the cache line at this index of the array's data, without waiting for it."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to_read, to_keep, of_data = map(cgutils.int32_t, (0, 3, 1))
        address = _address(context, builder, array, *values)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, to_read, to_keep, of_data)

    return types.void(array, types.intp), generate


@intrinsic
def opaque(_: Any, index: Any) -> Any:
    """Return the index unchanged, but stop the compiler from folding it into more pointers than there are registers."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, side_effect=False)

    return index(index), generate
