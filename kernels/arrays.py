"""Names the types of arrays, and finds distinct values quickly."""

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
