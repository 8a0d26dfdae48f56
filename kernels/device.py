"""Defines the interface through which a training uses the CPU or the GPU, and opens either."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernels.arrays import DeviceArray
from kernels.matrix import Matrix, unchanged
from kernels.scoring import ScoringData

Result = TypeVar("Result")

Scorer = Callable[[DeviceArray], DeviceArray]
"""Weights (windows, candidates, weights) in; totals (windows, candidates, [won, lost, buys, sells]) out."""


class DeviceError(Exception):
    """The device that was asked for cannot be used."""


class ThinLayer(Protocol):
    """Runs a layer of at most `THIN` neurons on the sums of the layer before, which it activates as it reads them."""

    def forward(self, sums: Matrix, weights: Matrix, out: Matrix) -> None:
        """Set `out` to the activated sums times the weights."""

    def backward(self, sums: Matrix, weights: Matrix, deltas: Matrix, errors: Matrix, parts: Matrix) -> None:
        """Find the `errors` of the sums from the `deltas` of `out`.

        Each row of `parts` gets the gradient of all the weights over one `STRIP` of rows.
        """


class Device(Protocol):
    name: str
    description: str
    batch_bytes: int
    """How much memory one batch of trainings should take."""

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> DeviceArray:
        """Allocate an array of zeros."""

    def to_device(self, array: NDArray[Any]) -> DeviceArray:
        """Copy an array to the device."""

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        """Copy an array to the host, once all earlier work is done."""

    def copy(self, array: DeviceArray) -> DeviceArray:
        """Copy an array within the device."""

    def parallel_for(self, step: Callable[..., None], shape: tuple[int, ...], *args: object) -> None:
        """Call the device function `step(i, j, k, *args)` for every index of `shape`, in any order or at once.

        No call may read what another writes, and an array that is written must be among the arguments only once.
        """

    def matmul(
        self, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float] = unchanged, *args: object
    ) -> None:
        """For each member m, set `out[i, j]` to the device function `epilogue((a @ b)[i, j], m, i, j, *args)`."""

    def batched_matmul(
        self, a: Matrix, b: Matrix, out: Matrix, epilogue: Callable[..., float] = unchanged, *args: object
    ) -> None:
        """Do the same in a way that suits many members. Each gets the same sums, however many there are."""

    def thin_layer(self, activation: Callable[..., float], before: Callable[..., float]) -> ThinLayer | None:
        """Return a `ThinLayer`, if it beats plain products here.

        `before(error, output)` turns the error of an activation's output into that of its input.
        """

    def concurrently(self, *works: Callable[[], object]) -> None:
        """Launch pieces of work that do not depend on each other, and may overlap."""

    def run_all(self, jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """Run whole jobs, only a few ahead of the reader. They may be sent to other processes."""

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """Return a cheaper way to repeat `work`, which may only launch kernels on arrays that already exist."""

    def scorer(self, data: ScoringData, sizes: tuple[int, ...], threshold: float, population: int) -> Scorer:
        """Prepare to backtest populations of networks with these layer sizes on each window of the data."""


def filled(device: Device, shape: tuple[int, ...], dtype: DTypeLike = np.float32, value: Any = 0) -> DeviceArray:
    return device.to_device(np.full(shape, value, dtype)) if np.any(value) else device.zeros(shape, dtype)


@cache
def open_device(choice: str) -> Device:
    """Open the device for `cpu`, `cuda` or `auto`. Its description says why `auto` passed over the GPU."""
    from kernels.cpu.device import Cpu

    if choice == "cpu":
        return Cpu()
    try:
        return _open_cuda()
    except DeviceError as error:
        if choice == "cuda":
            raise
        return Cpu(note=str(error))


def _open_cuda() -> Device:
    try:
        import numba_cuda  # noqa: F401
    except ImportError:
        raise DeviceError("numba-cuda is not installed; install habibot with its `cuda` extra") from None
    try:
        from kernels.cuda.context import create_context

        with ThreadPoolExecutor(1) as thread:  # the driver starts while numba is imported, which reports any failure
            thread.submit(create_context)
            from kernels.cuda.device import opened
        return opened()
    except Exception as error:  # a missing driver, a hidden GPU and a broken toolkit each raise their own kind
        raise DeviceError(f"CUDA does not work here: {' '.join(str(error).split())[:300].rstrip(' :.')}") from error
