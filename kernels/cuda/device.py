"""Implements `Device` on the GPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from numba import cuda

from kernels.arrays import DeviceArray
from kernels.cuda.gemm import batched_matmul, matmul
from kernels.cuda.launch import Launcher
from kernels.cuda.scoring import CudaScorer
from kernels.cuda.thin import ThinKernels
from kernels.jit import device_function
from kernels.scoring import ScoringData
from kernels.workers import Result

_OLDEST = (8, 0)  # the first whose tensor cores multiply float32


@device_function
def _mark(i: int, _: int, __: int, array: DeviceArray) -> None:
    array[i] = 1


class Cuda(Launcher):
    name = "cuda"
    matmul, batched_matmul = matmul, batched_matmul

    def __init__(self) -> None:
        context = cuda.current_context()
        model, capability = context.device.name, tuple(context.device.compute_capability)
        if capability < _OLDEST:
            raise RuntimeError(f"{model} has compute capability {capability}, and {_OLDEST} is the least")
        self.description = f"cuda, {model}"
        self.batch_bytes = min(2**31, context.get_memory_info().free // 4)
        self.shared_memory: int = context.device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self.multiprocessors: int = context.device.MULTIPROCESSOR_COUNT
        self.stream = cuda.stream()
        # A driver alone proves little: the compiler may be missing or too new for it.
        probe = self.to_device(np.zeros(1))
        self.parallel_for(_mark, (1, 1, 1), probe)
        self.to_host(probe)

    def __reduce__(self) -> tuple[object, ...]:
        return opened, ()  # a fork's request names its parent's device

    @cached_property
    def twin(self) -> "Cuda":
        """Return the same GPU with another stream."""
        return Cuda()

    def thin_layer(self, activation: Callable[..., float], before: Callable[..., float]) -> ThinKernels:
        return ThinKernels(self, activation, before)

    def run_all(self, jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        return (job() for job in jobs)

    def scorer(self, data: ScoringData, sizes: tuple[int, ...], threshold: float, population: int) -> CudaScorer:
        return CudaScorer(self, data, sizes, threshold, population)


@cache
def opened() -> Cuda:
    return Cuda()
