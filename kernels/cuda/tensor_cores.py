"""Multiplies float32 on the tensor cores, which read the first ten bits of each fraction (TF32)."""

from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic

_MMA = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
_F32, _I32 = ir.FloatType(), ir.IntType(32)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, sums: Any) -> Any:
    """Add `left @ right` to `sums`, as a warp.

    Thread 4g + c holds (g, c), (g + 8, c), (g, c + 4), (g + 8, c + 4) of `left`; (c, g), (c + 4, g) of `right`; and
    (g, 2c), (g, 2c + 1), (g + 8, 2c), (g + 8, 2c + 1) of `sums`.
    """

    def generate(context: Any, builder: Any, signature: Any, tuples: Any) -> Any:
        values = [builder.extract_value(each, i) for each in tuples for i in range(len(each.type))]
        values[:6] = [builder.bitcast(value, _I32) for value in values[:6]]
        kind = ir.FunctionType(ir.LiteralStructType([_F32] * 4), [value.type for value in values])
        result = builder.asm(kind, _MMA, ",".join(["=f"] * 4 + ["r"] * 6 + ["f"] * 4), values, side_effect=True)
        return context.make_tuple(builder, sums, [builder.extract_value(result, i) for i in range(4)])

    return types.UniTuple(types.float32, 4)(left, right, sums), generate


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    """Round to the nearest TF32. Left to themselves, the tensor cores round towards 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.asm(ir.FunctionType(_I32, [_F32]), "cvt.rna.tf32.f32 $0, $1;", "=r,f", values, side_effect=False)
        return builder.bitcast(bits, _F32)

    return types.float32(types.float32), generate
