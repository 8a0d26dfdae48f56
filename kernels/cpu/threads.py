"""Shares one kernel's range among the cores. Kernels release the GIL, so plain threads serve."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from functools import partial

from numba import config, typeof
from numba.extending import is_jitted

from kernels.workers import FORK_SAFE

THREADS: int = config.NUMBA_NUM_THREADS
_WORTH_A_THREAD = 100_000  # nanoseconds; waking one takes about a third of that
_pool = ThreadPoolExecutor(THREADS, FORK_SAFE)
_recording: ContextVar[list[Callable[[], object]] | None] = ContextVar("recording", default=None)


def parallel_range(kernel: Callable[..., None], count: int, nanoseconds_each: float, *args: object) -> None:
    """Call `kernel(start, stop, *args)` on slices that cover range(count)."""
    parts = min(THREADS, count, int(count * nanoseconds_each / _WORTH_A_THREAD))
    launches = _recording.get()
    if launches is not None and is_jitted(kernel):  # the types are settled, so no call need look them up again
        kernel = kernel.compile(tuple(map(typeof, (0, count, *args))))  # type: ignore[attr-defined]
    launch = partial(kernel, 0, count, *args) if parts < 2 else partial(_in_parts, kernel, count, parts, args)
    if launches is not None:
        launches.append(launch)
    launch()


def as_one_launch(work: Callable[[], None]) -> None:
    """Run this work so that a capture repeats all of it, and not only the launches that it makes."""
    if (launches := _recording.get()) is not None:
        launches.append(work)
    Context().run(work)


def _in_parts(kernel: Callable[..., None], count: int, parts: int, args: tuple[object, ...]) -> None:
    others = [_pool.submit(kernel, count * n // parts, count * (n + 1) // parts, *args) for n in range(1, parts)]
    kernel(0, count // parts, *args)
    for other in others:
        other.result()


class CapturedLaunches:
    """Runs the work once and notes its kernel launches; later calls repeat those, without the Python between."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._launches: list[Callable[[], object]] = []

    def __call__(self) -> None:
        for launch in self._launches:
            launch()
        if not self._launches:
            token = _recording.set(self._launches)
            try:
                self._work()
            finally:
                _recording.reset(token)
