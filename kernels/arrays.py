"""Names the types of arrays, finds distinct values quickly, and sizes the stages of a reduction."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Float32s: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Records: TypeAlias = NDArray[np.void]
DeviceArray: TypeAlias = Any  # NumPy's on the CPU, numba's on CUDA
DeviceArrays: TypeAlias = tuple[DeviceArray, ...]


def distinct(values: Integers) -> Integers:
    """Return each value once, in order. Asking for the counts makes NumPy sort, which beats its hashing."""
    return np.unique(values, return_counts=True)[0]


def reduction_stages(count: int, fan_in: int) -> list[int]:
    """Return how many values each stage holds when `fan_in` are joined at a time, until one more join would end it."""
    counts = [count]
    while counts[-1] > fan_in:
        counts.append(-(-counts[-1] // fan_in))
    return counts
