"""Multiplies matrices on the CPU: large ones by BLAS, and small or narrow ones, where BLAS is slow, in tiles."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numba import uintp
from threadpoolctl import ThreadpoolController

from kernels.arrays import Float32s
from kernels.cpu.loops import loop_over
from kernels.cpu.simd import REGISTER, aligned, load_masked, multiply_add, opaque, store_masked
from kernels.cpu.threads import as_one_launch, parallel_range
from kernels.jit import cpu_kernel, device_function, specialised
from kernels.matrix import Matrix, place, unchanged

_LARGE = 128  # in each direction
_TILE = 8  # rows whose sums are in flight together
DEPTH, _BLOCK = 256, 256  # terms and rows in one pass, which stays in cache
_SLAB = 2**24  # multiply-adds in one call of BLAS, about a third of a millisecond
_libraries = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Its own would make sums depend on the number of cores, and compete with ours."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


def matmul(a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float] = unchanged, *args: object) -> None:
    (_by_blas if min(a.rows, a.columns, b.columns) >= _LARGE else _in_tiles)(a, b, out)
    if epilogue is not unchanged:
        parallel_range(
            _epilogue_loop(epilogue), len(out.data) * out.rows, out.columns / 8, out.rows, out.columns, (out, args)
        )


@cache
def _epilogue_loop(epilogue: Callable[..., float]) -> Callable[..., None]:
    def step(m: int, i: int, j: int, out: Matrix, args: tuple[object, ...]) -> None:
        out.data[m, place(out, i, j)] = epilogue(out.data[m, place(out, i, j)], m, i, j, *args)

    return loop_over(device_function(specialised(step, epilogue)))


def _by_blas(a: Matrix, b: Matrix, out: Matrix) -> None:
    left, right, result = _view(a), _view(b), _view(out)
    rows = max(64, _SLAB // (b.rows * b.columns))  # from the shapes alone, so that no thread count changes a sum

    def slabs(start: int, stop: int) -> None:
        with np.errstate(all="ignore"):  # the optimiser refuses what is not finite
            for first in range(start * rows, stop * rows, rows):
                np.matmul(left[:, first : first + rows], right, result[:, first : first + rows])

    def product() -> None:
        with one_blas_thread():
            parallel_range(slabs, -(-out.rows // rows), nanoseconds_each=_SLAB / 50)

    as_one_launch(product)


def _view(matrix: Matrix) -> Float32s:
    data, start, rows, columns, row_step, column_step = matrix
    strides = data.strides[0], 4 * row_step, 4 * column_step
    return np.ndarray((len(data), rows, columns), np.float32, data, 4 * start, strides)


@device_function
def _pack(b: Matrix, m: int, first: int, depth: int, j: int, count: int, strip: Float32s) -> None:
    """Copy `count` columns of `b`, from `j` on, into `strip`: one vector for each term."""
    values, at = b.data[m], b.start + first * b.row_step + j * b.column_step
    for k in range(depth):
        if b.column_step == 1:
            store_masked(strip, k * REGISTER, REGISTER, load_masked(values, at + k * b.row_step, count))
        else:
            for n in range(count):
                strip[uintp(k * REGISTER + n)] = values[uintp(at + k * b.row_step + n * b.column_step)]


@device_function
def _with_term(total: Any, w: Any, a: Matrix, m: int, i: int, at: int) -> Any:
    """Add one term to row i's sums. A tile that reaches past the last row repeats that row."""
    return multiply_add(w, a.data[m, uintp(min(i, a.rows - 1) * a.row_step + at)], total)


@device_function
def _tile(a: Matrix, m: int, first: int, depth: int, strip: Float32s, out: Matrix, i: int, j: int, count: int) -> None:
    """Add `depth` terms, from the `first` on, to `count` columns of eight rows."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = load_masked(strip, 0, 0)
    for k in range(depth):
        w, at = load_masked(strip, k * REGISTER, REGISTER), opaque(a.start + (first + k) * a.column_step)
        s0, s1 = _with_term(s0, w, a, m, i, at), _with_term(s1, w, a, m, i + 1, at)
        s2, s3 = _with_term(s2, w, a, m, i + 2, at), _with_term(s3, w, a, m, i + 3, at)
        s4, s5 = _with_term(s4, w, a, m, i + 4, at), _with_term(s5, w, a, m, i + 5, at)
        s6, s7 = _with_term(s6, w, a, m, i + 6, at), _with_term(s7, w, a, m, i + 7, at)
    for n, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        if i + n < out.rows:
            values, at = out.data[m], place(out, i + n, j)
            store_masked(values, at, count, total + load_masked(values, at, count) if first else total)


@cpu_kernel
def _multiply(start: int, stop: int, a: Matrix, b: Matrix, out: Matrix) -> None:
    """Compute tiles `start` to `stop`, counted through all the members."""
    tiles, strip = -(-out.rows // _TILE), aligned(DEPTH * REGISTER)
    while start < stop:
        m, top = divmod(start, tiles)
        bottom = min(top + stop - start, top + _BLOCK // _TILE, tiles)
        for first in range(0, b.rows, DEPTH):
            for j in range(0, out.columns, REGISTER):
                depth, count = min(DEPTH, b.rows - first), min(REGISTER, out.columns - j)
                _pack(b, m, first, depth, j, count, strip)
                for tile in range(top, bottom):
                    _tile(a, m, first, depth, strip, out, tile * _TILE, j, count)
        start += bottom - top


def _in_tiles(a: Matrix, b: Matrix, out: Matrix) -> None:
    tiles, vectors = -(-out.rows // _TILE), -(-out.columns // REGISTER)
    parallel_range(_multiply, len(out.data) * tiles, 1.2 * b.rows * vectors, a, b, out)
