"""Runs a searched network on the tensor cores: float16 operands, float32 sums and the hardware's tanh.

It is emitted as LLVM code because everything depends on which loops unroll, and numba has no way to say.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from kernels.cuda.fragments import bundle_of, fragment_count, is_wide

_HELD = 100  # fragments that fit in registers beside the sums, and are loaded once for a whole tile
_ABREAST = 16  # blocks of neurons that a wide network's loop sums at once, since each load has far to come
_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()


def _asm(builder: Any, result: Any, text: str, constraints: str, *args: Any) -> Any:
    # Marked as having effects, so that no optimiser moves a warp-wide instruction under a branch.
    return builder.asm(ir.FunctionType(result, [arg.type for arg in args]), text, constraints, args, side_effect=True)


def _multiply_add(builder: Any, left: Any, right: Any, sums: list[Any]) -> list[Any]:
    text = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {$0,$1,$2,$3}, {$4,$5}, {$6}, {$7,$8,$9,$10};"
    rows = builder.trunc(left, _I32), builder.trunc(builder.lshr(left, _I64(32)), _I32)
    result = _asm(builder, ir.LiteralStructType([_F32] * 4), text, "=f,=f,=f,=f,r,r,r,f,f,f,f", *rows, right, *sums)
    return [builder.extract_value(result, i) for i in range(4)]


def _activate(builder: Any, sums: list[Any]) -> Any:
    """Turn four sums into the next layer's left operand. The weights were halved, so the activation is plain tanh."""
    text = "{.reg .f32 t; tanh.approx.f32 t, $1; cvt.rn.f16.f32 $0, t;}"
    halves = [_asm(builder, ir.IntType(16), text, "=h,f", total) for total in sums]
    return _asm(builder, _I64, "mov.b64 $0, {$1,$2,$3,$4};", "=l,h,h,h,h", *halves)


def _emit(builder: Any, blocks: list[int], inputs: Any, weights: Any, biases: Any) -> list[Any]:
    abreast, bundle = _ABREAST if is_wide(blocks) else 1, bundle_of(blocks)

    def repeat(count: int, body: Callable[[Any], None]) -> None:
        if not is_wide(blocks):
            for index in range(count):
                body(_I32(index))
        else:
            opaque = _asm(builder, _I32, "mov.b32 $0, $1;", "=r,r", _I32(count))  # or it is unrolled, and spills
            with cgutils.for_range(builder, opaque, intp=_I32) as loop:
                body(loop.index)

    def at(pointer: Any, index: Any, stride: int = 1) -> Any:
        return builder.gep(pointer, [builder.mul(index, _I32(stride))], inbounds=True)

    def parameter(pointer: Any) -> Any:
        value = builder.load(pointer)
        if fragment_count(blocks) <= _HELD:
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    def bundled(pointer: Any) -> list[Any]:
        if bundle == 1:
            return [parameter(pointer)]
        vector = builder.load(builder.bitcast(pointer, ir.VectorType(_I32, bundle).as_pointer()), align=4 * bundle)
        return [builder.extract_element(vector, _I32(j)) for j in range(bundle)]

    def local(kind: Any, count: int) -> Any:
        return builder.gep(cgutils.alloca_once(builder, ir.ArrayType(kind, count)), [_I32(0), _I32(0)])

    sums = [[cgutils.alloca_once(builder, _F32) for _ in range(4)] for _ in range(abreast)]

    def keep(n: int, values: list[Any]) -> None:
        for value, slot in zip(values, sums[n], strict=True):
            builder.store(value, slot)

    def kept(n: int) -> list[Any]:
        return [builder.load(slot) for slot in sums[n]]

    def layer(source: Any, before: int, after: int, weights: Any, biases: Any, hidden: bool) -> Any:
        out = local(_I64, after)

        def neurons(first: Any, count: int) -> None:
            own, bias = at(weights, first, before * 32), at(biases, first, 8)

            def add_terms(k: Any) -> None:
                lefts, column = at(source, k, bundle), at(own, k, 32 * bundle)
                rights = [bundled(at(column, _I32(n), before * 32)) for n in range(count)]
                for j, left in enumerate([builder.load(at(lefts, _I32(j))) for j in range(bundle)]):
                    for n in range(count):
                        keep(n, _multiply_add(builder, left, rights[n][j], kept(n)))

            for n in range(count):
                keep(n, [parameter(at(bias, _I32(8 * n + pair))) for pair in range(2)] * 2)
            repeat(before // bundle, add_terms)
            for n in range(count * hidden):
                builder.store(_activate(builder, kept(n)), at(at(out, first), _I32(n)))

        whole, rest = divmod(after, abreast)
        repeat(whole, lambda group: neurons(builder.mul(group, _I32(abreast)), abreast))
        if rest:
            neurons(_I32(after - rest), rest)
        return out

    values = local(_I64, blocks[0])
    repeat(blocks[0], lambda k: builder.store(builder.load(at(inputs, k, 32)), at(values, k)))
    for depth, (before, after) in enumerate(pairwise(blocks), start=2):
        values = layer(values, before, after, weights, biases, hidden=depth < len(blocks))
        weights, biases = at(weights, _I32(before * after), 32), at(biases, _I32(after), 8)
    return kept(0)


@intrinsic
def forward(_: Any, blocks: Any, inputs: Any, at: Any, weights: Any, biases: Any) -> Any:
    """Return this thread's output sums of one step, halved: two candidates of one row, then of the next.

    `blocks` is a constant such as "3 2 2 1". The thread's first elements are `inputs[at]`, `weights[0]`, `biases[0]`.
    """
    if not isinstance(blocks, types.StringLiteral):
        return None  # numba then asks again, with the constant
    signature = types.UniTuple(types.float32, 4)(blocks, inputs, types.uint64, weights, biases)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows, *parameters = (context.make_array(signature.args[i])(context, builder, values[i]).data for i in (1, 3, 4))
        counts = [int(count) for count in blocks.literal_value.split()]
        sums = _emit(builder, counts, builder.gep(rows, [values[2]]), *parameters)
        return context.make_tuple(builder, signature.return_type, sums)

    return signature, generate
