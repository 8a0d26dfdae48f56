"""Recorded launches. Replaying a graph costs microseconds; launching its kernels from Python, a millisecond."""

import weakref
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver
from numba import cuda


def _checked(reply: tuple[Any, ...]) -> Any:
    if reply[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver answered {reply[0].name}")
    return reply[-1]


class Graph:
    def __init__(self, work: Callable[[], object], stream: Any) -> None:
        self._work, self._stream, self._graph = work, driver.CUstream(int(stream)), None

    def __call__(self) -> None:
        if self._graph is None:
            self._work()  # compiles and loads the kernels, which may not happen during a capture
            self._capture()
        else:
            _checked(driver.cuGraphLaunch(self._graph, self._stream))

    def _capture(self) -> None:
        with cuda.defer_cleanup():  # nor may freeing memory
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            _checked(driver.cuStreamBeginCapture(self._stream, mode))
            try:
                self._work()
            finally:
                captured = _checked(driver.cuStreamEndCapture(self._stream))
        self._graph = _checked(driver.cuGraphInstantiate(captured, 0))
        _checked(driver.cuGraphDestroy(captured))
        weakref.finalize(self, driver.cuGraphExecDestroy, self._graph).atexit = False
