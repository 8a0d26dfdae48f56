"""The network's forward pass on the CPU. Decisions and CPU training share it, so they agree to the bit.

Values are flat arrays of (groups, neurons, LANES): each lane is one row, and sums its inputs in a fixed order.
"""

from typing import Any

import numpy as np
from numba import uintp

from kernels.arrays import Integers, Singles
from kernels.cpu.lanes import LANES, clip, load, multiply_add, spread, store
from kernels.jit import cpu_kernel, portable
from kernels.tape import TILE, pad_rows


def aligned(count: int) -> Singles:
    """Zeros that start on a cache line; a vector load that straddles two costs double."""
    buffer = np.zeros(count + 16, np.float32)
    skip = -buffer.ctypes.data % 64 // 4
    return buffer[skip : skip + count]


def by_lanes(rows: Singles) -> Singles:
    groups = pad_rows(rows, LANES).reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1)
    flat = aligned(groups.size)
    flat.reshape(groups.shape)[:] = groups
    return flat


def scratch_for(sizes: Integers) -> Singles:
    """Room for two layers of one tile."""
    return aligned(2 * TILE * int(sizes[1:].max()))


@portable
def _activate(total: Any) -> Any:
    """tanh(total / 2) by Lambert's continued fraction, within 1e-5."""
    x = clip(total * 0.5, -6.0, 6.0)
    s = x * x
    top = multiply_add(multiply_add(multiply_add(multiply_add(s, 1, 990), s, 135135), s, 4729725), s, 34459425)
    bottom = multiply_add(multiply_add(multiply_add(multiply_add(s, 45, 13860), s, 945945), s, 16216200), s, 34459425)
    return x * top / bottom


@portable
def _layer(
    weights: Singles, at: int, inputs: int, neurons: int, source: Singles, read: int, out: Singles, write: int
) -> None:
    """The sums of one group of rows, four neurons at a time."""
    stride, blocked = inputs + 1, neurons - neurons % 4
    for n in range(0, blocked, 4):
        w = at + n * stride
        a, b = spread(weights[uintp(w)]), spread(weights[uintp(w + stride)])
        c, d = spread(weights[uintp(w + 2 * stride)]), spread(weights[uintp(w + 3 * stride)])
        for k in range(inputs):
            x = load(source, read + k * LANES)
            a = multiply_add(x, weights[uintp(w + 1 + k)], a)
            b = multiply_add(x, weights[uintp(w + 1 + k + stride)], b)
            c = multiply_add(x, weights[uintp(w + 1 + k + 2 * stride)], c)
            d = multiply_add(x, weights[uintp(w + 1 + k + 3 * stride)], d)
        store(out, write + n * LANES, a)
        store(out, write + (n + 1) * LANES, b)
        store(out, write + (n + 2) * LANES, c)
        store(out, write + (n + 3) * LANES, d)
    for n in range(blocked, neurons):
        w = at + n * stride
        a = spread(weights[uintp(w)])
        for k in range(inputs):
            a = multiply_add(load(source, read + k * LANES), weights[uintp(w + 1 + k)], a)
        store(out, write + n * LANES, a)


@portable
def forward(
    sizes: Integers, weights: Singles, at: int, rows: Singles, first: int, groups: int, scratch: Singles
) -> int:
    """Run up to a tile of rows, from row `first`, through the network whose weights start at `at`.

    Returns the index in `scratch` from which the output neuron's sums stand, one a row.
    """
    half, read, write = len(scratch) // 2, first * sizes[0], 0
    for layer in range(len(sizes) - 1):
        inputs, neurons = sizes[layer], sizes[layer + 1]
        for group in range(groups):
            start, end = read + group * inputs * LANES, write + group * neurons * LANES
            if layer == 0:
                _layer(weights, at, inputs, neurons, rows, start, scratch, end)
            else:
                _layer(weights, at, inputs, neurons, scratch, start, scratch, end)
        if layer < len(sizes) - 2:
            for index in range(write, write + groups * neurons * LANES, LANES):
                store(scratch, index, _activate(load(scratch, index)))
        at, read, write = at + (inputs + 1) * neurons, write, half - write
    return read


@cpu_kernel
def _sums(sizes: Integers, weights: Singles, rows: Singles, scratch: Singles, out: Singles) -> None:
    for first in range(0, len(out), TILE):
        count = min(TILE, len(out) - first)
        at = forward(sizes, weights, 0, rows, first, -(-count // LANES), scratch)
        for row in range(count):
            out[first + row] = scratch[at + row]


def output_sums(sizes: Integers, weights: Singles, inputs: Singles) -> Singles:
    """The output neuron's sum for each row of inputs."""
    out = np.empty(len(inputs), np.float32)
    _sums(sizes, weights, by_lanes(inputs), scratch_for(sizes), out)
    return out
