"""Matrix products on the CPU, by BLAS."""

from collections.abc import Callable
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from kernels.arrays import Singles
from kernels.cpu.threads import share
from kernels.jit import cpu_kernel, specialised
from kernels.matrix import Matrix, place, unchanged

_SLAB = 2**24  # multiply-adds in one call of BLAS, about a third of a millisecond


@cache
def _finisher(finish: Callable[..., float]) -> Callable[..., None]:
    def apply(out: Matrix, first: int, stop: int, args: tuple[object, ...]) -> None:
        for m in range(len(out.data)):
            for i in range(first, stop):
                for j in range(out.columns):
                    out.data[m, place(out, i, j)] = finish(out.data[m, place(out, i, j)], m, i, j, *args)

    return cpu_kernel(specialised(apply, finish), allocates=False)


@cache
def _single_threaded_blas() -> None:
    """BLAS's own threads would make sums depend on the number of cores, and fight ours."""
    threadpool_limits(1, "blas")


def _view(matrix: Matrix) -> Singles:
    data, start, rows, columns, row_step, column_step = matrix
    strides = data.strides[0], 4 * row_step, 4 * column_step
    return np.ndarray((len(data), rows, columns), np.float32, data, 4 * start, strides)


def product(a: Matrix, b: Matrix, out: Matrix, finish: Callable[..., float] = unchanged, *args: object) -> None:
    _single_threaded_blas()
    left, right, result = _view(a), _view(b), _view(out)
    rows = max(64, _SLAB // (b.rows * b.columns))  # from the shapes alone, so that no thread count changes a sum

    def slabs(start: int, stop: int) -> None:
        for first in range(start * rows, stop * rows, rows):
            np.matmul(left[:, first : first + rows], right, result[:, first : first + rows])
            if finish is not unchanged:
                _finisher(finish)(out, first, min(first + rows, out.rows), args)

    with np.errstate(all="ignore"):  # the optimiser refuses what is not finite
        share(slabs, -(-out.rows // rows), nanoseconds_each=_SLAB / 50)
