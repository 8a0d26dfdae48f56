"""Implements `Device` on the CPU."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernels.cpu.gemm import matmul
from kernels.cpu.loops import loop_over
from kernels.cpu.scoring import CpuScorer
from kernels.cpu.threads import THREADS, CapturedLaunches, parallel_range
from kernels.workers import Result, as_completed, in_order

WORTH_PROCESSES = 5.0  # seconds of work; starting them takes about one


class Cpu:
    name = "cpu"
    batch_bytes = 2**21  # the optimisers' state stays in cache, and progress shows often
    scorer = CpuScorer
    matmul = batched_matmul = staticmethod(matmul)
    capture = CapturedLaunches

    def __init__(self, note: str = "") -> None:
        self.description = f"cpu, {THREADS} thread{'s' * (THREADS > 1)}" + (f" ({note})" if note else "")

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.zeros(shape, dtype)

    def to_device(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.copy()

    to_host = copy = to_device

    def parallel_for(self, step: Callable[..., None], shape: tuple[int, ...], *args: object) -> None:
        outer, middle, inner = shape
        parallel_range(loop_over(step), outer * middle, inner, middle, inner, args)

    def thin_layer(self, activation: Callable[..., float], before: Callable[..., float]) -> None:
        return None

    def concurrently(self, *works: Callable[[], object]) -> None:
        for work in works:
            work()

    def run_all(self, jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """Run jobs here until the last two show that the rest are worth a process on each core.

        Threads would not do: trainings call small kernels so often that they would queue for the GIL.
        """
        before = 0.0
        for done, job in enumerate(jobs, 1):
            start = time.perf_counter()
            result = job()
            seconds = time.perf_counter() - start
            yield result
            if THREADS > 1 and min(seconds, before) * (len(jobs) - done) > WORTH_PROCESSES:
                yield from in_order(as_completed(jobs[done:], THREADS))
                return
            before = seconds
