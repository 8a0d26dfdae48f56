"""Activates a wide layer and multiplies it by a few columns in one pass, since reading it is nearly all the work."""

from collections.abc import Callable

from numba import cuda, float32, int32, uint32, uint64

from kernels.cuda.launch import Launcher
from kernels.jit import specialised
from kernels.matrix import Matrix, place

_ROWS, _WARPS = 4, 4  # the rows of a warp, and the warps of a block


def thin_kernel(activation: Callable[..., float], depth: int, columns: int) -> Callable[..., None]:
    count, turns = _ROWS * columns, -(-depth // 32)

    def thin(a: Matrix, b: Matrix, out: Matrix) -> None:
        """Give each warp a few rows. Its lanes share the depth, and their sums are added in a fixed order."""
        m, lane, last = uint32(cuda.blockIdx.y), cuda.threadIdx.x & 31, int32(a.rows - 1)
        top = int32(_ROWS * (cuda.blockIdx.x * _WARPS + (cuda.threadIdx.x >> 5)))
        left, right, sums = a.data[m], b.data[m], cuda.local.array(count, float32)
        starts, held = cuda.local.array(_ROWS, uint64), cuda.local.array(_ROWS, float32)
        for row in range(_ROWS):
            starts[row] = uint32(min(top + row, last) * depth + lane)
        for n in range(count):
            sums[n] = float32(0)
        for turn in range(turns):  # it only reads, so that the reads overlap
            if 32 * turn + lane < depth:
                for row in range(_ROWS):
                    held[row] = activation(left[starts[row] + uint64(32 * turn)], m, top + row, 32 * turn + lane)
                for n in range(count):
                    weight = right[uint64(b.start + lane * columns) + uint64(32 * turn * columns + n % columns)]
                    sums[n] += held[n // columns] * weight
        for turn in range(turns):
            if 32 * turn + lane < depth:
                for row in range(_ROWS):
                    held[row] = left[starts[row] + uint64(32 * turn)]
                for row in range(_ROWS):
                    if top + row <= last:
                        left[starts[row] + uint64(32 * turn)] = activation(held[row], m, top + row, 32 * turn + lane)
        parts, warp = cuda.shared.array((_WARPS, count, 33), float32), cuda.threadIdx.x >> 5  # 33 avoids bank conflicts
        for n in range(count):
            parts[uint32(warp), n, lane] = sums[n]
        cuda.syncthreads()
        if lane < count and top + lane // columns <= last:
            total = float32(0)
            for n in range(32):
                total += parts[uint32(warp), lane, n]
            out.data[m, place(out, top + lane // columns, lane % columns)] = total

    return specialised(specialised(thin, activation), (depth, columns))


def activate_and_multiply(
    device: Launcher, activation: Callable[..., float], a: Matrix, b: Matrix, out: Matrix
) -> None:
    """Both factors must be stored row by row without gaps, and `a` from the start of its data."""
    kernel = device.compiled(thin_kernel, activation, b.rows, b.columns, launch_bounds=(32 * _WARPS, 8))
    kernel[(-(-a.rows // (_ROWS * _WARPS)), len(out.data)), 32 * _WARPS, device.stream, 0](a, b, out)
