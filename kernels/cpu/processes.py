"""Shares whole trainings among the cores. They call small kernels so often that threads would queue for the GIL."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from kernels.cpu.threads import THREADS

Result = TypeVar("Result")

WORTH_PROCESSES = 5.0  # seconds of work; starting them takes about one


def ahead(jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Jobs run here until the last two show that the rest are worth a process on each core.

    The first of them has then also compiled and cached the kernels.
    """
    before = 0.0
    for index, job in enumerate(jobs):
        start, result = time.perf_counter(), job()
        seconds = time.perf_counter() - start
        yield result
        if THREADS > 1 and min(seconds, before) * (len(jobs) - index - 1) > WORTH_PROCESSES:
            yield from _elsewhere(jobs[index + 1 :])
            return
        before = seconds


def _elsewhere(jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    from loky import get_reusable_executor

    workers = get_reusable_executor(THREADS, env={"NUMBA_NUM_THREADS": "1"})
    started = (workers.submit(job) for job in jobs)
    running = deque(islice(started, THREADS + 1))
    try:
        while running:
            running.extend(islice(started, 1))
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
