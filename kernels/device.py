"""What a training needs from the hardware, and the choice of hardware."""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from numpy.typing import NDArray

from kernels.arrays import DeviceArray
from kernels.tape import Tape

Scorer = Callable[[DeviceArray], DeviceArray]
"""Weights (windows, candidates, weights) in; totals (windows, candidates, [won, lost, buys, sells]) out."""


class DeviceError(Exception):
    """The device that was asked for cannot be used."""


class Device(Protocol):
    name: str
    description: str
    batch_bytes: int
    """How much memory one batch of trainings should take."""

    def put(self, array: NDArray[Any]) -> DeviceArray:
        """A copy on the device."""

    def get(self, array: DeviceArray) -> NDArray[Any]:
        """A copy on the host, once all earlier work is done."""

    def each(self, step: Callable[..., None], shape: tuple[int, int, int], *args: object) -> None:
        """Call the portable `step(i, j, k, *args)` for every index of `shape`, in any order."""

    def record(self, work: Callable[[], object]) -> Callable[[], object]:
        """A cheaper way to repeat `work`, which may only launch kernels on arrays that already exist."""

    def scorer(self, tape: Tape, sizes: tuple[int, ...], threshold: float, population: int) -> Scorer:
        """Prepare to score populations of networks with these layer sizes on each of the tape's windows."""


@cache
def open_device(choice: str) -> Device:
    """The device for `cpu`, `cuda` or `auto`. Its description says why `auto` passed over the GPU."""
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
        from kernels.cuda.device import Cuda

        return Cuda()
    except Exception as error:  # a missing driver, a hidden GPU and a broken toolkit each raise their own kind
        raise DeviceError(f"CUDA does not work here: {' '.join(str(error).split())[:300]}") from error
