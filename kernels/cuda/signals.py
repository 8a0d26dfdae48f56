"""Computes two bits of signal a row, as the first pass of CUDA scoring. A warp runs a pack on a tile of rows."""

from collections.abc import Callable

import numpy as np
from numba import cuda, uint32, uint64

from kernels.arrays import DeviceArray
from kernels.cuda.fragments import STEPS, bundle_of, is_wide
from kernels.cuda.network import forward
from kernels.jit import device_function, specialised
from kernels.scoring import TILE, WORD, clip_signals

_PACKS = 4  # warps of a block, which read the same tile
_SHARES = 4  # warps of a wide network's block, which divide a tile's steps and read the same weights


@device_function
def _push(mask: int, later: bool, earlier: bool) -> int:
    return uint32(mask << 2 | uint32(later) << 1 | uint32(earlier))


@device_function
def _word(up: int, down: int, closed: int, first: int, stop: int) -> int:
    ups, downs = clip_signals(up, closed, first, stop), clip_signals(down, closed, first, stop)
    return uint64(ups) | uint64(downs) << uint64(WORD)


@device_function
def _put(out: DeviceArray, index: tuple[int, int, int], bits: int, share: int) -> None:
    out[index] = out[index] | bits if share else bits


def warps_of(blocks: tuple[int, ...]) -> tuple[int, int]:
    """Return how many packs a block has, and how many warps each of those."""
    return (1, _SHARES) if is_wide(blocks) else (_PACKS, 1)


def signal_kernel(pack: int, blocks: tuple[int, ...]) -> Callable[..., None]:
    """Return the kernel for one shape of network, not yet compiled. Its grid covers (packs, tiles, windows)."""
    shape, step_size, (packs, shares) = " ".join(map(str, blocks)), blocks[0] * 32, warps_of(blocks)
    steps, bundle = STEPS // shares, bundle_of(blocks)

    def signals(
        inputs: DeviceArray,
        closed: DeviceArray,
        windows: DeviceArray,
        weights: DeviceArray,
        biases: DeviceArray,
        edge: np.float32,
        out: DeviceArray,
    ) -> None:
        thread, window = uint32(cuda.threadIdx.x), uint32(cuda.blockIdx.z)
        group = uint32(cuda.blockIdx.x * packs + cuda.threadIdx.y)
        begin = uint32(cuda.threadIdx.z * steps if shares > 1 else 0)
        first, stop = windows[window, 0], windows[window, 1]
        tile = uint64(first // TILE + cuda.blockIdx.y)
        if group >= weights.shape[1] or tile * TILE >= stop:
            return
        word, member = uint32(thread >> 2), uint32(2 * (thread & 3))
        own_weights, own_biases = weights[window, group, bundle * thread :], biases[window, group, member:]
        up_a = down_a = up_b = down_b = uint32(0)
        for step in range(steps - 1, -1, -1):
            at = (tile * uint64(STEPS) + uint64(begin + step)) * uint64(step_size) + thread
            a, b, next_a, next_b = forward(shape, inputs, at, own_weights, own_biases)
            up_a, down_a = _push(up_a, next_a > edge, a > edge), _push(down_a, next_a < -edge, a < -edge)
            up_b, down_b = _push(up_b, next_b > edge, b > edge), _push(down_b, next_b < -edge, b < -edge)

        row = np.int64(tile) * TILE + word * WORD
        flat, slot = closed[uint32(row // WORD)], uint32(cuda.blockIdx.y * (TILE // WORD) + word)
        candidate, bit, edges = uint32(group * pack + member), 2 * begin, (flat, first - row, stop - row)
        for share in range(shares):  # in turn, since each adds its bits to the same words
            if share * steps == begin and member < pack:
                _put(out, (window, slot, candidate), _word(up_a << bit, down_a << bit, *edges), share)
            if share * steps == begin and member + 1 < pack:
                _put(out, (window, slot, uint32(candidate + 1)), _word(up_b << bit, down_b << bit, *edges), share)
            if shares > 1:
                cuda.syncthreads()

    return specialised(signals, (pack, *blocks))
