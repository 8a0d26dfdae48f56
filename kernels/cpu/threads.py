"""Shares one kernel's range among the cores. Kernels release the GIL, so plain threads serve."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from numba import config

THREADS: int = config.NUMBA_NUM_THREADS
_WORTH_A_THREAD = 100_000  # nanoseconds; waking one takes about a third of that
_pool = ThreadPoolExecutor(THREADS, "kernel")


def share(work: Callable[[int, int], None], count: int, nanoseconds_each: float) -> None:
    """Call `work(start, stop)` on slices that cover range(count)."""
    parts = min(THREADS, count, int(count * nanoseconds_each / _WORTH_A_THREAD))
    if parts < 2:
        work(0, count)
        return
    others = [_pool.submit(work, count * part // parts, count * (part + 1) // parts) for part in range(1, parts)]
    work(0, count // parts)
    for other in others:
        other.result()
