"""Launches kernels on one stream, and captures them as CUDA graphs, which replay in microseconds, not milliseconds."""

import math
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver
from numba import cuda, uint32, uint64
from numba.cuda import libdevice

from kernels.arrays import DeviceArray
from kernels.cuda.context import checked
from kernels.cuda.kernel import Kernel
from kernels.cuda.memory import Memory
from kernels.jit import device_function, specialised

_BLOCK = 128
_VAST, _VAST_BLOCK = 2**20, 256  # so many threads get larger blocks, so that fewer must be started
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


class Graph:
    """Captures the work on the first call, and replays it on each."""

    def __init__(self, work: Callable[[], object], device: "Launcher") -> None:
        self._work, self._device, self._stream = work, device, driver.CUstream(int(device.stream))
        self._graph = None
        self.workspaces: list[DeviceArray] = []  # which must live as long as the graph does

    def __call__(self) -> None:
        if self._graph is None:
            self._graph = self._record()
        checked(driver.cuGraphLaunch(self._graph, self._stream))

    def _record(self) -> Any:
        with cuda.defer_cleanup():  # freeing memory would end the capture
            checked(driver.cuStreamBeginCapture(self._stream, _RELAXED))
            self._device.recording = self
            try:
                self._work()
            finally:
                self._device.recording = None
                ended = driver.cuStreamEndCapture(self._stream)  # after an error it fails too, which must not hide that
        graph = checked(driver.cuGraphInstantiate(captured := checked(ended), 0))
        checked(driver.cuGraphDestroy(captured))
        weakref.finalize(self, driver.cuGraphExecDestroy, graph).atexit = False
        return graph


def _after(earlier: Any, later: Any) -> None:
    if earlier is not later:
        event = cuda.event(timing=False)
        event.record(earlier)
        event.wait(later)


def _reciprocal(divisor: int) -> np.uint64:
    return np.uint64(2**63 // int(divisor) + 1)


@device_function
def _quotient(number: int, reciprocal: int) -> int:
    """Divide a 32-bit number exactly, by multiplying. A GPU's own division takes five times as long."""
    return uint32(libdevice.umul64hi(reciprocal, uint64(number) << uint64(1)))


def grid_over(step: Callable[..., None]) -> Callable[..., None]:
    def grid(count: int, middle: int, inner: int, by_middle: int, by_inner: int, args: tuple[object, ...]) -> None:
        index = uint32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
        if index < count:
            row = _quotient(index, by_inner)
            outer = _quotient(row, by_middle)
            step(np.int64(outer), np.int64(uint32(row - outer * middle)), np.int64(uint32(index - row * inner)), *args)

    return specialised(grid, step)


class Launcher(Memory):
    """Compiles kernels, and sends them to the stream."""

    recording: Graph | None = None

    @staticmethod
    @cache
    def compiled(factory: Callable[..., Callable[..., None]], *variant: object, **options: object) -> Any:
        return Kernel(factory(*variant), **options)

    def workspace(self, size: int) -> DeviceArray:
        """Allocate bytes for one call's own use."""
        array = self.empty((size,), np.uint8)
        if self.recording:
            self.recording.workspaces.append(array)
        return array

    def parallel_for(self, step: Callable[..., None], shape: tuple[int, ...], *args: object) -> None:
        count, sides = math.prod(shape), (*shape[1:], *map(_reciprocal, shape[1:]))
        block = _BLOCK if count < _VAST else _VAST_BLOCK
        self.compiled(grid_over, step)[-(-count // block), block, self.stream, 0](count, *sides, args)

    def concurrently(self, *works: Callable[[], object]) -> None:
        """Give each work its own branch of the graph, if one is being recorded."""
        trunk = self.stream
        streams = [cuda.stream() if self.recording and index else trunk for index in range(len(works))]
        for stream in streams:
            _after(trunk, stream)
        try:
            for work, self.stream in zip(works, streams, strict=True):
                work()
        finally:
            self.stream = trunk
        for stream in streams:
            _after(stream, trunk)

    def capture(self, work: Callable[[], object]) -> Graph:
        return Graph(work, self)
