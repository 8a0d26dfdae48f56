"""Calls the CUDA driver directly."""

from typing import Any

from cuda.bindings import driver


def checked(reply: tuple[Any, ...]) -> Any:
    """Return the value in a reply of the driver's, or raise its error."""
    if reply[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver answered {reply[0].name}")
    return reply[-1]


def address(array: Any) -> int:
    return array.device_ctypes_pointer.value or 0


def create_context() -> None:
    """Create the context that numba will use."""
    checked(driver.cuInit(0))
    checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(0))))
