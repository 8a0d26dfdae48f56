"""Launches what numba compiles. Its own launch takes 0.3 ms for our many arrays, which slows a short training."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda
from numba.cuda.core import config

from kernels.cuda.context import address, checked
from kernels.jit import cached

_SLOT = 8  # bytes for each parameter, of which the driver reads as many as it needs
_MUCH_SHARED = 2**15  # bytes of shared memory, from which on a kernel may have to ask for them
_SHARED_LIMIT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

Extent = int | tuple[int, ...]


def flatten(value: Any, kinds: list[object], slots: list[bytes]) -> None:
    """Add a value's parameters as numba's calling convention has them, and all that decides its type."""
    if isinstance(value, tuple):
        kinds += type(value), len(value)
        for each in value:
            flatten(each, kinds, slots)
    elif hasattr(value, "device_ctypes_pointer"):
        kinds += value.dtype, value.ndim, value.is_c_contiguous(), value.is_f_contiguous()
        fields = 0, 0, value.size, value.dtype.itemsize, address(value), *value.shape, *value.strides
        slots.append(np.array(fields, np.int64).tobytes())
    else:
        kinds.append((number := np.asarray(value).reshape(())).dtype)
        slots.append(number.tobytes().ljust(_SLOT))


class Kernel:
    """Is launched as numba's kernels are: `kernel[grid, block, stream, shared_bytes](*args)`."""

    def __init__(self, function: Callable[..., None], **options: object) -> None:
        self._dispatcher = cached(cuda.jit(cache=True, **options), config, function)
        self._loaded: dict[tuple[object, ...], Any] = {}

    def __getitem__(self, configuration: tuple[Extent, Extent, Any, int]) -> Callable[..., None]:
        return partial(self._launch, *configuration)

    def _launch(self, grid: Extent, block: Extent, stream: Any, shared_bytes: int, *args: object) -> None:
        kinds: list[object] = []
        slots: list[bytes] = []
        flatten(args, kinds, slots)
        if (function := self._loaded.get(key := tuple(kinds))) is None:
            compiled = self._dispatcher.compile(tuple(map(self._dispatcher.typeof_pyval, args)))
            function = self._loaded[key] = compiled.library.get_cufunc()
        if shared_bytes >= _MUCH_SHARED:
            checked(driver.cuKernelSetAttribute(_SHARED_LIMIT, shared_bytes, function.handle, function.device.id))
        values = np.frombuffer(b"".join(slots), np.uint8)
        addresses = values.ctypes.data + np.arange(0, len(values), _SLOT)
        handle, sides = driver.CUfunction(int(function.handle)), (*_sides(grid), *_sides(block))
        checked(driver.cuLaunchKernel(handle, *sides, shared_bytes, int(stream), addresses.ctypes.data, 0))


def _sides(extent: Extent) -> tuple[int, ...]:
    return (*(extent if isinstance(extent, tuple) else (extent,)), 1, 1)[:3]
