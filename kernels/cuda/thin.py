"""Runs a layer of a few neurons on the sums of a wide one, forward and back.

Moving the wide layer through memory is nearly all the work. So its sums are activated as they are read, once each way.
All matrices must be stored row by row without gaps, and `sums` from the start of its data.
"""

from collections.abc import Callable

from numba import cuda, float32, int32, uint32, uint64

from kernels.cuda.launch import Launcher
from kernels.jit import specialised
from kernels.matrix import STRIP, Matrix, place

_ROWS, _WARPS = 4, 4  # the rows of a warp on the way forward, and the warps of a block
_THREADS = 32 * _WARPS
_TURNS = 6  # reads of each row that are on their way at once


def forward_kernel(activation: Callable[..., float], depth: int, columns: int) -> Callable[..., None]:
    count, turns = _ROWS * columns, min(-(-depth // 32), _TURNS)

    def thin_forward(sums: Matrix, weights: Matrix, out: Matrix) -> None:
        """Give each warp a few rows. Its lanes share the depth, and their totals are added in a fixed order."""
        m, lane, last = uint32(cuda.blockIdx.y), cuda.threadIdx.x & 31, int32(sums.rows - 1)
        top = int32(_ROWS * (cuda.blockIdx.x * _WARPS + (cuda.threadIdx.x >> 5)))
        left, right = sums.data[m], weights.data[m, uint64(weights.start) :]
        totals, held = cuda.local.array(count, float32), cuda.local.array((_TURNS, _ROWS), float32)
        for n in range(count):
            totals[n] = float32(0)
        for first in range(0, depth, 32 * _TURNS):
            for turn in range(turns):  # with no branch between the reads, they overlap
                k = min(uint32(first + 32 * turn + lane), uint32(depth - 1))
                for row in range(_ROWS):
                    held[turn, row] = left[uint32(uint32(min(int32(top + row), last) * depth) + k)]
            for turn in range(turns):
                term = uint32(first + 32 * turn + lane)
                for n in range(count):
                    weight = right[uint64(term * columns) + uint64(n % columns)] if term < depth else float32(0)
                    totals[n] += activation(held[turn, n // columns], m, top + n // columns, term) * weight
        parts, warp = cuda.shared.array((_WARPS, count, 33), float32), cuda.threadIdx.x >> 5  # 33 avoids bank conflicts
        for n in range(count):
            parts[uint32(warp), n, lane] = totals[n]
        cuda.syncthreads()
        if lane < count and top + lane // columns <= last:
            total = float32(0)
            for n in range(32):
                total += parts[uint32(warp), lane, n]
            out.data[m, place(out, top + lane // columns, lane % columns)] = total

    return specialised(specialised(thin_forward, activation), (depth, columns))


def backward_kernel(
    activation: Callable[..., float], before: Callable[..., float], width: int, depth: int, columns: int
) -> Callable[..., None]:
    def thin_backward(sums: Matrix, weights: Matrix, deltas: Matrix, errors: Matrix, parts: Matrix) -> None:
        """Give each thread a column of a strip. It reads all before it writes any, so that the reads overlap."""
        m, index = uint32(cuda.blockIdx.y), uint32(cuda.blockIdx.x * _THREADS + cuda.threadIdx.x)
        top, j = uint32(STRIP * (index // uint32(depth))), uint32(index % uint32(depth))
        rows = int32(sums.rows - top)
        if rows <= 0:
            return
        left, right = sums.data[m, uint64(top * depth + j) :], weights.data[m, uint64(weights.start + j * columns) :]
        later, earlier = deltas.data[m, uint64(top * columns) :], errors.data[m, uint64(top * width + j) :]
        held, gradients = cuda.local.array(STRIP, float32), cuda.local.array(columns, float32)
        for k in range(columns):
            gradients[k] = float32(0)
        for n in range(STRIP):
            held[n] = left[n * depth] if n < rows else float32(0)
        for n in range(STRIP):
            value, error = activation(held[n], m, top + n, j), float32(0)
            for k in range(columns):
                delta = later[n * columns + k] if n < rows else float32(0)
                error += delta * right[k]
                gradients[k] += delta * value
            held[n] = before(error, value)
        for n in range(STRIP):
            if n < rows and j < width:
                earlier[n * width] = held[n]
        for k in range(columns):
            parts.data[m, uint64(index * columns + k)] = gradients[k]

    return specialised(specialised(specialised(thin_backward, activation), before), (width, depth, columns))


class ThinKernels:
    """Implements `ThinLayer`."""

    def __init__(self, device: Launcher, activation: Callable[..., float], before: Callable[..., float]) -> None:
        self._device, self._activation, self._before = device, activation, before

    def forward(self, sums: Matrix, weights: Matrix, out: Matrix) -> None:
        device, shape = self._device, (weights.rows, weights.columns)
        kernel = device.compiled(forward_kernel, self._activation, *shape, launch_bounds=(_THREADS, 8))
        kernel[(-(-sums.rows // (_ROWS * _WARPS)), len(out.data)), _THREADS, device.stream, 0](sums, weights, out)

    def backward(self, sums: Matrix, weights: Matrix, deltas: Matrix, errors: Matrix, parts: Matrix) -> None:
        device, shape = self._device, (errors.columns, weights.rows, weights.columns)
        kernel = device.compiled(backward_kernel, self._activation, self._before, *shape)
        grid = -(-parts.rows * weights.rows // _THREADS), len(parts.data)
        kernel[grid, _THREADS, device.stream, 0](sums, weights, deltas, errors, parts)
