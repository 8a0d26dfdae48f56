"""Backtests a population on the CPU. Networks run with a row in each SIMD lane; trades, with a candidate in each."""

from typing import Any, NamedTuple

import numpy as np
from numba import uint32
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from kernels.arrays import Float32s, Floats, Integers
from kernels.cpu.network import by_lanes, forward, scratch_for
from kernels.cpu.simd import CANDIDATES, ROWS, bits, broadcast, load, store
from kernels.cpu.threads import parallel_range
from kernels.fills import Rates
from kernels.jit import cpu_kernel, device_function, where
from kernels.scoring import (
    TILE,
    WORD,
    ScoringData,
    TradeTotals,
    clip_signals,
    pad_rows,
    positions,
    results,
    rounding_offset,
    side_at,
    switch_side,
)
from kernels.weights import sum_threshold, weight_count

_WORDS = TILE // WORD


class _Job(NamedTuple):
    rows: Float32s
    closed: NDArray[np.uint32]
    quotes: Floats
    windows: Integers
    rates: Rates | None
    sizes: Integers
    edge: np.float32


class _Scratch(NamedTuple):
    sums: Float32s
    longs: Integers  # (words, CANDIDATES), flat: the rows of this tile in which each candidate is long
    shorts: Integers
    turns: Integers  # for each word, the rows in which any of them changes its position
    totals: Floats  # (4, CANDIDATES), flat


@device_function
def _positions(job: _Job, scratch: _Scratch, at: int, lane: int, tile: int, words: int, first: int, stop: int) -> None:
    """Turn one candidate's output sums on this tile into its positions."""
    last = (_WORDS - 1) * CANDIDATES + lane
    longs, shorts = uint32(scratch.longs[last]), uint32(scratch.shorts[last])
    for word in range(words):
        row, up, down = tile + word * WORD, 0, 0
        for part in range(0, WORD, ROWS):
            sums = load(scratch.sums, at + word * WORD + part)
            up, down = up | bits(sums > job.edge) << part, down | bits(sums < -job.edge) << part
        closed = job.closed[np.uint64(row) >> np.uint64(5)]
        ups, downs = (
            clip_signals(up, closed, first - row, stop - row),
            clip_signals(down, closed, first - row, stop - row),
        )
        longs, shorts, turns = positions(ups, downs, longs, shorts)
        scratch.longs[word * CANDIDATES + lane], scratch.shorts[word * CANDIDATES + lane] = longs, shorts
        scratch.turns[word] |= turns


@device_function
def _follow(old: TradeTotals, side: Any, row: int, job: _Job, rounding: float) -> TradeTotals:
    new = switch_side(old, side, row, job.quotes, job.rates, rounding)
    changed = side != old[0]
    return (
        side,
        where(changed, new[1], old[1]),
        where(changed, new[2], old[2]),
        where(changed, new[3], old[3]),
        where(changed, new[4], old[4]),
        where(changed, new[5], old[5]),
        where(changed, new[6], old[6]),
    )


@device_function
def _score_together(
    job: _Job, window: int, weights: Float32s, at: int, size: int, count: int, scratch: _Scratch
) -> None:
    """Write to `scratch.totals` the totals of `count` candidates, whose weights start at `at`."""
    first, stop, closing = job.windows[window, 0], job.windows[window, 1], job.windows[window, 2]
    zero, rounding = broadcast(0.0), rounding_offset(job.quotes, closing)
    totals = zero, zero, zero, zero, zero, zero, zero
    for index in range(len(scratch.longs)):
        scratch.longs[index] = scratch.shorts[index] = 0
    for tile in range(first - first % WORD, stop, TILE):
        words = -(-min(TILE, stop - tile) // WORD)
        for word in range(words):
            scratch.turns[word] = 0
        for lane in range(count):
            sums = forward(job.sizes, weights, at + lane * size, job.rows, tile, scratch.sums)
            _positions(job, scratch, sums, lane, tile, words, first, stop)
        for word in range(words):
            longs, shorts = load(scratch.longs, word * CANDIDATES), load(scratch.shorts, word * CANDIDATES)
            turns = scratch.turns[word]
            while turns:
                bit = turns & -turns
                side = side_at(longs, shorts, bit)
                totals = _follow(totals, side, tile + word * WORD + trailing_zeros(turns), job, rounding)
                turns ^= bit
    for field, total in enumerate(results(_follow(totals, zero, closing, job, rounding))):
        store(scratch.totals, field * CANDIDATES, total)


@cpu_kernel
def _score(start: int, stop: int, job: _Job, weights: Float32s, scratch: _Scratch, totals: Floats) -> None:
    """Fill the totals of candidates `start` to `stop`, counted through all the windows."""
    population, size = len(totals) // len(job.windows), len(weights) // len(totals)
    while start < stop:
        window = start // population
        count = min(CANDIDATES, stop - start, (window + 1) * population - start)
        _score_together(job, window, weights, start * size, size, count, scratch)
        for lane in range(count):
            for field in range(4):
                totals[start + lane, field] = scratch.totals[field * CANDIDATES + lane]
        start += count


class CpuScorer:
    def __init__(self, data: ScoringData, sizes: tuple[int, ...], threshold: float, population: int) -> None:
        # A window's tiles start at any word, so its last one may reach a tile beyond the data's end.
        rows = by_lanes(pad_rows(data.inputs, TILE, spare=TILE))
        closed, limit = data.closed_words(), np.float32(sum_threshold(threshold))
        self._job = _Job(rows, closed, data.quotes, data.windows, data.rates, np.array(sizes), limit)
        self._totals = np.zeros((len(data.windows), population, 4))
        self._nanoseconds = np.mean(data.windows[:, 1] - data.windows[:, 0]) * (0.5 + weight_count(sizes) / 60)

    def __call__(self, weights: Float32s) -> Floats:
        flat, totals = weights.reshape(-1), self._totals.reshape(-1, 4)

        def score(start: int, stop: int) -> None:
            longs, shorts, turns = np.empty((3, _WORDS * CANDIDATES), np.int64)
            scratch = _Scratch(scratch_for(self._job.sizes), longs, shorts, turns, np.empty(4 * CANDIDATES))
            _score(start, stop, self._job, flat, scratch, totals)

        parallel_range(score, len(totals), self._nanoseconds)
        return self._totals
