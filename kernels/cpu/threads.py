"""Shares work among the cores. Kernels release the GIL, so plain threads serve."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from numba import config

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS: int = config.NUMBA_NUM_THREADS
_WORTH_A_THREAD = 100_000  # nanoseconds; waking one takes about a third of that
_thread = threading.local()
_pool = ThreadPoolExecutor(THREADS, "kernel", initializer=setattr, initargs=(_thread, "pooled", True))


def share(work: Callable[[int, int], None], count: int, nanoseconds_each: float) -> None:
    """Call `work(start, stop)` on slices that cover range(count). Within a job of `ahead`, the cores are taken."""
    parts = min(THREADS, count, int(count * nanoseconds_each / _WORTH_A_THREAD))
    if parts < 2 or hasattr(_thread, "pooled"):
        work(0, count)
        return
    first, *rest = ((count * part // parts, count * (part + 1) // parts) for part in range(parts))
    others = [_pool.submit(work, *part) for part in rest]
    work(*first)
    for other, part in zip(others, rest, strict=True):
        if other.cancel():  # every thread is busy with a longer job
            work(*part)
        else:
            other.result()


def ahead(job: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` with a job on each core. A lone job runs here, so that its own kernels can share the cores."""
    if len(items) == 1:
        yield job(items[0])
        return
    started = (_pool.submit(job, item) for item in items)
    running: deque[Future[Result]] = deque(islice(started, THREADS))
    try:
        while running:
            running.extend(islice(started, 1))
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
