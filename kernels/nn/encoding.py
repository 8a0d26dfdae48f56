"""Encodes a fitted network's inputs. The same formula serves training on either device and every decision."""

import numpy as np
from numba import float32

from kernels.arrays import Float32s
from kernels.jit import cpu_kernel, device_function

_LIMIT, _STEEPNESS = float32(3), float32(4)


@device_function
def clipped(scaled: float) -> float:
    """Clip an input, so that no outlier can dominate."""
    return min(max(scaled, -_LIMIT), _LIMIT)


@device_function
def level(raw: float, centre: float, divisor: float) -> float:
    return clipped((raw - centre) / divisor)


@device_function
def step(level: float) -> float:
    """Return a steep step at the centre. Smooth networks learn sharp rules badly; this acts like a tree's split."""
    return min(max(_STEEPNESS * level, float32(-1)), float32(1))


@cpu_kernel
def encode(rows: Float32s, centre: Float32s, divisor: Float32s, steps: bool) -> Float32s:
    count, width = rows.shape
    out = np.empty((count, width * (1 + steps)), np.float32)
    for i in range(count):
        for j in range(width):
            out[i, j] = level(rows[i, j], centre[j], divisor[j])
            if steps:
                out[i, width + j] = step(out[i, j])
    return out
