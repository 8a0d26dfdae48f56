"""Allocates arrays on the GPU, and copies them there and back, in the order of one stream."""

import math
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArray
from numpy.typing import DTypeLike, NDArray

from kernels.arrays import DeviceArray
from kernels.cuda.context import address, checked
from kernels.cuda.transfer import LARGE, transfer

_SLAB, _ALIGNED = 2**24, 256  # bytes


class Memory:
    """Cuts small arrays from a slab, which is freed with the last of them. The driver would take 0.1 ms for each."""

    stream: Any
    _slab: Any = None
    _used = _SLAB

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        context, item = cuda.current_context(), np.dtype(dtype).itemsize
        size = (int(math.prod(shape)) * item // _ALIGNED + 1) * _ALIGNED
        if size > _SLAB // 4:
            return cuda.device_array(shape, dtype, stream=self.stream)
        if self._used + size > _SLAB:
            self._slab, self._used = context.memalloc(_SLAB), 0
        self._used += size
        strides = [item * int(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        return DeviceNDArray(shape, tuple(strides), dtype, self.stream, self._slab.view(self._used - size, self._used))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        array = self.empty(shape, dtype)
        if array.size:
            checked(driver.cuMemsetD8Async(address(array), 0, array.nbytes, int(self.stream)))
        return array

    def copy(self, array: DeviceArray) -> DeviceArray:
        other = self.empty(array.shape, array.dtype)
        checked(driver.cuMemcpyDtoDAsync(address(other), address(array), array.nbytes, int(self.stream)))
        return other

    def to_device(self, array: NDArray[Any] | DeviceArray) -> DeviceArray:
        if not isinstance(array, np.ndarray):  # it is there already
            return array
        flat, copy = array.ravel(), self.empty(array.shape, array.dtype)
        if array.nbytes >= LARGE:
            transfer(flat, copy, self.stream, to_device=True)
        elif array.size:
            checked(driver.cuMemcpyHtoDAsync(address(copy), flat.ctypes.data, flat.nbytes, int(self.stream)))
        return copy

    def to_host(self, array: DeviceArray, out: NDArray[Any] | None = None) -> NDArray[Any]:
        host = np.empty(array.shape, array.dtype) if out is None else out
        if array.nbytes < LARGE:
            array.copy_to_host(host, self.stream)
            self.stream.synchronize()
        else:
            transfer(host, array, self.stream, to_device=False)
        return host
