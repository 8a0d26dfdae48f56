"""Backtests a population on CUDA: arranges the weights, computes the signals, and trades them."""

from itertools import pairwise

import numpy as np
from numba import float32

from kernels.arrays import DeviceArray, reduction_stages
from kernels.cuda.fragments import fragment_layout, input_fragments
from kernels.cuda.launch import Launcher
from kernels.cuda.segments import FAN_IN, FIELDS, join_all, join_some, trade_segment
from kernels.cuda.signals import signal_kernel, warps_of
from kernels.jit import device_function
from kernels.scoring import TILE, WORD, ScoringData
from kernels.weights import sum_threshold, weight_count

_ENOUGH_THREADS = 2**18
_WIDE_BLOCKS = 3  # that a multiprocessor must hold of a wide network's, which limits their registers


@device_function
def arrange(
    window: int, group: int, k: int, candidates: DeviceArray, sources: DeviceArray, pack: int, out: DeviceArray
) -> None:
    """Gather one element of a pack's operands, halved because the activation is tanh(x / 2)."""
    candidate, weight = group * pack + sources[0, k], sources[1, k]
    present = sources[0, k] >= 0 and candidate < candidates.shape[1]
    out[window, group, k] = float32(0.5) * candidates[window, candidate, weight] if present else float32(0)


class CudaScorer:
    def __init__(
        self, device: Launcher, data: ScoringData, sizes: tuple[int, ...], threshold: float, population: int
    ) -> None:
        plan, count = fragment_layout(sizes), len(data.windows)
        groups = -(-population // plan.pack)
        tiles = max(1, int(np.max(-(-data.windows[:, 1] // TILE) - data.windows[:, 0] // TILE)))
        words = tiles * TILE // WORD
        segments = reduction_stages(max(1, min(_ENOUGH_THREADS // (count * population), words)), FAN_IN)

        self._device, self._pack = device, plan.pack
        self._edge = np.float32(sum_threshold(threshold) / 2)
        packs, shares = warps_of(plan.blocks)
        bounds = {"launch_bounds": (32 * shares, _WIDE_BLOCKS)} if shares > 1 else {}
        self._kernel = device.compiled(signal_kernel, plan.pack, plan.blocks, **bounds)
        self._grid, self._block = (-(-groups // packs), tiles, count), (32, packs, shares)
        self._inputs = device.to_device(input_fragments(data.inputs, plan.blocks[0]))
        self._closed = device.to_device(data.closed_words())
        self._windows = device.to_device(data.windows)
        self._prices, self._rates = (self._windows, device.to_device(data.quotes)), (data.rates,) if data.rates else ()
        self._operands = []
        for sources, kind in ((plan.weights, np.float16), (plan.biases, np.float32)):
            indices = device.to_device(np.array(np.divmod(sources, weight_count(sizes))))
            self._operands.append((indices, device.zeros((count, groups, len(sources)), kind)))
        self._weights, self._biases = self._operands[0][1].view(np.uint32), self._operands[1][1]
        self._signals = device.zeros((count, words, groups * plan.pack), np.uint64)
        self._pieces = [device.zeros((count, each, FIELDS, population), np.float64) for each in segments]
        self._totals = device.zeros((count, population, 4), np.float64)

    def __call__(self, candidates: DeviceArray) -> DeviceArray:
        device = self._device
        count, segments, _, population = self._pieces[0].shape
        for sources, operand in self._operands:
            device.parallel_for(arrange, operand.shape, candidates, sources, self._pack, operand)
        self._kernel[self._grid, self._block, device.stream, 0](
            self._inputs, self._closed, self._windows, self._weights, self._biases, self._edge, self._signals
        )
        prices, rates, first, last = self._prices, self._rates, self._pieces[0], self._pieces[-1]
        device.parallel_for(trade_segment, (count, segments, population), self._signals, prices, first, *rates)
        for pieces, fewer in pairwise(self._pieces):
            device.parallel_for(join_some, (count, fewer.shape[1], population), pieces, prices, fewer, *rates)
        device.parallel_for(join_all, (count, 1, population), last, prices, self._totals, *rates)
        return self._totals
