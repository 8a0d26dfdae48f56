"""Copies large arrays through pinned buffers on several cores. The driver's own copy uses one."""

from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numpy.typing import NDArray

from kernels.arrays import DeviceArray
from kernels.cpu.threads import parallel_range
from kernels.cuda.context import address, checked

LARGE = 2**22  # bytes; a smaller copy is over before the threads have woken
_LANES, _PIECE = 8, 2**22


@cache
def _buffers() -> NDArray[np.uint8]:
    return cuda.pinned_array((_LANES, _PIECE), np.uint8)


def transfer(host: NDArray[Any], array: DeviceArray, stream: Any, to_device: bool) -> None:
    """Copy one contiguous array to the other, once the stream's earlier work is done."""
    flat, start, buffers = host.reshape(-1).view(np.uint8), address(array), _buffers()
    context, queue = checked(driver.cuCtxGetCurrent()), driver.CUstream(int(stream))
    size = min(_PIECE, -(-len(flat) // _LANES))

    def copy(lane: int, stop: int) -> None:
        checked(driver.cuCtxSetCurrent(context))
        for at in range(0, len(flat), size):
            if lane <= at // size % _LANES < stop:
                piece, pinned = flat[at : at + size], buffers[lane, : min(size, len(flat) - at)]
                if to_device:
                    pinned[:] = piece
                    checked(driver.cuMemcpyHtoDAsync(start + at, pinned.ctypes.data, len(piece), queue))
                else:
                    checked(driver.cuMemcpyDtoHAsync(pinned.ctypes.data, start + at, len(piece), queue))
                checked(driver.cuStreamSynchronize(queue))
                if not to_device:
                    piece[:] = pinned

    parallel_range(copy, _LANES, len(flat) / _LANES / 10)
