"""Multiplies matrices on CUDA, mostly in TF32: large ones by cuBLAS, small ones in one launch with their epilogue."""

from collections.abc import Callable
from typing import Any

from numba import cuda, float32, int32, int64, uint32, uint64

from kernels.cuda.launch import Launcher
from kernels.cuda.tensor_cores import multiply_add, rounded
from kernels.jit import device_function, specialised
from kernels.matrix import LONG, THIN, Matrix, place, unchanged

_TILE, _DEPTH, _MOST_WARPS = 16, 32, 16  # a warp multiplies a tile of the result over a depth at a time
_DEEP, _SHALLOW = 128, 8  # a shallow product is mostly the writing of its result, which fusing halves
_MUCH = 2**23  # multiply-adds, from which on cuBLAS is worth a second launch for the epilogue
_STRIP, _STRIPS = 8, 4  # rows of a thread, and such strips in a block


@device_function
def _element(data: Any, line: int, k: int, step: int, depth: int) -> float:
    """Load an element, or 0 past the depth. It loads either way, so that a round's loads can all be in flight."""
    value = data[uint32(line + min(k, depth - 1) * step)]
    return rounded(value) if k < depth else float32(0)


def fused_kernel(epilogue: Callable[..., float]) -> Callable[..., None]:
    def matmul(a: Matrix, b: Matrix, out: Matrix, args: tuple[object, ...]) -> None:
        """Compute one tile in each block. Its warps share the depth, and their sums are added in a fixed order."""
        partial = cuda.shared.array(0, float32)
        lane, warp, warps, m = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockDim.y, uint32(cuda.blockIdx.z)
        top, side, g, c = cuda.blockIdx.x * _TILE, cuda.blockIdx.y * _TILE, lane >> 2, lane & 3
        left, right, depth, across, down = a.data[m], b.data[m], int32(a.columns), a.column_step, b.row_step
        upper = a.start + min(top + g, a.rows - 1) * a.row_step
        lower = a.start + min(top + g + 8, a.rows - 1) * a.row_step
        near = b.start + min(side + g, b.columns - 1) * b.column_step
        far = b.start + min(side + g + 8, b.columns - 1) * b.column_step
        first = second = float32(0), float32(0), float32(0), float32(0)
        start = int32(warp * _DEPTH + c)
        while start - c < depth:
            for step in range(_DEPTH // 8):
                k, later = int32(start + 8 * step), int32(start + 8 * step + 4)
                rows = (
                    _element(left, upper, k, across, depth),
                    _element(left, lower, k, across, depth),
                    _element(left, upper, later, across, depth),
                    _element(left, lower, later, across, depth),
                )
                columns = _element(right, near, k, down, depth), _element(right, near, later, down, depth)
                first = multiply_add(rows, columns, first)
                columns = _element(right, far, k, down, depth), _element(right, far, later, down, depth)
                second = multiply_add(rows, columns, second)
            start = int32(start + warps * _DEPTH)

        at = uint32((warp * _TILE + g) * _TILE + 2 * c)
        partial[at], partial[at + 1], partial[at + 8 * _TILE], partial[at + 8 * _TILE + 1] = first
        partial[at + 8], partial[at + 9], partial[at + 8 * _TILE + 8], partial[at + 8 * _TILE + 9] = second
        cuda.syncthreads()
        element = uint32(warp * 32 + lane)
        while element < _TILE * _TILE:
            i, j, total = int64(top + (element >> 4)), int64(side + (element & 15)), float32(0)
            if i < out.rows and j < out.columns:
                for each in range(warps):
                    total += partial[uint32(each * _TILE * _TILE + element)]
                out.data[m, place(out, i, j)] = epilogue(total, int64(m), i, j, *args)
            element = uint32(element + warps * 32)

    return specialised(matmul, epilogue)


def elementwise_kernel(epilogue: Callable[..., float], depth: int) -> Callable[..., None]:
    def apply(a: Matrix, b: Matrix, out: Matrix, args: tuple[object, ...]) -> None:
        """Compute a product of `depth` terms and its epilogue. At a depth of 0, apply the epilogue to `out`.

        A thread has a column of a few rows. It reads all before it writes any, so that the reads overlap.
        """
        m, j = int64(uint32(cuda.blockIdx.z)), int64(uint32(cuda.blockIdx.y * 32 + cuda.threadIdx.x))
        top = uint32(_STRIP * (cuda.blockIdx.x * _STRIPS + cuda.threadIdx.y))
        sums, results = cuda.local.array(_STRIP, float32), cuda.local.array(_STRIP, float32)
        left, right, values = a.data[m], b.data[m], out.data[m]
        if j >= out.columns:
            return
        for n in range(_STRIP):
            i = int64(min(uint32(top + n), uint32(out.rows - 1)))
            sums[n] = float32(0) if depth else values[uint32(place(out, i, j))]
            row = uint32(a.start + i * a.row_step)
            for k in range(depth):
                sums[n] += left[uint64(row + k)] * right[uint32(b.start + k * b.row_step + j * b.column_step)]
            results[n] = epilogue(sums[n], m, i, j, *args)
        for n in range(_STRIP):
            if top + n < out.rows and (depth or results[n] != sums[n]):
                values[uint32(place(out, top + n, j))] = results[n]

    return specialised(specialised(apply, epilogue), (depth,))


def matmul(
    device: Launcher, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float] = unchanged, *args: object
) -> None:
    is_long = max(a.rows, a.columns) >= LONG
    if len(out.data) > 1 or (is_long and a.columns <= _SHALLOW):
        batched_matmul(device, a, b, out, epilogue, *args)
    elif a.columns >= _DEEP and (is_long or a.rows * a.columns * b.columns >= _MUCH):
        _by_blas(device, a, b, out, epilogue, args, is_batched=False)
    else:
        _fused(device, a, b, out, epilogue, args)


def batched_matmul(
    device: Launcher, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float] = unchanged, *args: object
) -> None:
    if a.columns <= _SHALLOW and a.column_step == 1:
        _elementwise(device, a, b, out, epilogue, args, a.columns)
    elif b.columns <= THIN and a.columns < LONG:
        _fused(device, a, b, out, epilogue, args)
    else:
        _by_blas(device, a, b, out, epilogue, args, is_batched=True)


def _by_blas(
    device: Launcher, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float], args: object, is_batched: bool
) -> None:
    from kernels.cuda.blas import multiply  # the default networks need not wait for cuBLAS to load

    multiply(device, a, b, out, is_batched)
    if epilogue is not unchanged:
        _elementwise(device, a, b, out, epilogue, args, depth=0)


def _elementwise(
    device: Launcher, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float], args: object, depth: int
) -> None:
    grid = -(-out.rows // (_STRIP * _STRIPS)), -(-out.columns // 32), len(out.data)
    device.compiled(elementwise_kernel, epilogue, depth)[grid, (32, _STRIPS), device.stream, 0](a, b, out, args)


def _fused(device: Launcher, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float], args: object) -> None:
    grid = -(-out.rows // _TILE), -(-out.columns // _TILE), len(out.data)
    warps = min(-(-a.columns // _DEPTH), _MOST_WARPS)
    device.compiled(fused_kernel, epilogue)[grid, (32, warps), device.stream, warps * _TILE**2 * 4](a, b, out, args)
