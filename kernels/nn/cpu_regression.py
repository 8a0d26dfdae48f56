"""Fits networks on the CPU, one member at a time, taking a few rows through all layers and back in the cache.

Sums have the order that they have in `Regression`, so for layers of up to 255 inputs the two find the same weights.
"""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import float32, uintp

from kernels.arrays import Float32s, Floats, Integers
from kernels.cpu.gemm import DEPTH
from kernels.cpu.loops import loop_over
from kernels.cpu.simd import REGISTER, aligned, load_masked, multiply_add, opaque, prefetch, store_masked
from kernels.cpu.threads import as_one_launch, parallel_range
from kernels.device import Device
from kernels.jit import cpu_kernel, device_function
from kernels.nn.adam import Operands, add_group_lasso, count_step, input_norms, update_weight
from kernels.nn.encoding import level, step
from kernels.nn.layers import before_leaky, leaky
from kernels.nn.regression import (
    LOSS_PARTS,
    ROUND,
    SHIFT,
    TRAIN,
    VALIDATE,
    Members,
    RegressionSetup,
    Samples,
    draw_batch,
)
from kernels.weights import MlpLayout

_TILE, _LINE = 8, 16  # rows whose sums are in flight, and values in a cache line
_ROWS = 32  # that pass together
_LARGE, _MANY_ROWS = 2**18, 128  # so many weights come from far caches, and each trip should serve more rows
_OUTPUTS = 2
_TURN = 25  # steps for which a member has a core


class _Layer(NamedTuple):
    """Says where a layer's matrices lie in a member's scratch. Their rows are whole vectors.

    Weights and their sums lie in strips that are one vector wide, so that a product reads even a wide layer in order.
    """

    start: int  # among the member's own weights
    inputs: int
    outputs: int
    input_pitch: int
    output_pitch: int
    weights: int
    transposed: int
    sums: int  # of the weights' gradients
    values: int  # of the inputs
    results: int
    errors: int  # of the results
    rows: int  # that pass together


def _plan(layout: MlpLayout) -> tuple[Integers, int]:
    """Return a row of `_Layer` for each layer, and the size of the scratch."""
    pitches = [-(-(size + 1) // _LINE) * _LINE for size in layout.sizes]
    rows = _ROWS if layout.size < _LARGE else _MANY_ROWS
    table, values, end = [], 0, rows * pitches[0]
    for own, (before, after) in zip(layout.table, pairwise(pitches), strict=True):
        *places, end = end + np.cumsum([0, *[before * after] * 3, *[rows * after] * 2])
        table.append((*own, before, after, *places[:3], values, *places[3:], rows))
        values = places[3]
    return np.array(table), int(end)


@device_function
def _layer(table: Integers, index: int) -> _Layer:
    own = table[index]
    return _Layer(own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7], own[8], own[9], own[10], own[11])


@device_function
def _load(room: Float32s, at: int) -> Any:
    return load_masked(room, at, REGISTER)


@device_function
def _tile(room: Float32s, a: int, down: int, across: int, b: int, pitch: int, terms: int, sums: Any) -> Any:
    """Add to eight `sums` the product of eight rows at `a` with one vector of the columns at `b`."""
    s0, s1, s2, s3, s4, s5, s6, s7 = sums
    for k in range(terms):
        w, at = _load(room, b + k * pitch), opaque(a + k * across)
        s0, s1 = multiply_add(w, room[uintp(at)], s0), multiply_add(w, room[uintp(at + down)], s1)
        s2, s3 = multiply_add(w, room[uintp(at + 2 * down)], s2), multiply_add(w, room[uintp(at + 3 * down)], s3)
        s4, s5 = multiply_add(w, room[uintp(at + 4 * down)], s4), multiply_add(w, room[uintp(at + 5 * down)], s5)
        s6, s7 = multiply_add(w, room[uintp(at + 6 * down)], s6), multiply_add(w, room[uintp(at + 7 * down)], s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@device_function
def _eight(room: Float32s, at: int, pitch: int, count: int) -> Any:
    """Load `count` values of each of eight rows."""
    return (
        load_masked(room, at, count),
        load_masked(room, at + pitch, count),
        load_masked(room, at + 2 * pitch, count),
        load_masked(room, at + 3 * pitch, count),
        load_masked(room, at + 4 * pitch, count),
        load_masked(room, at + 5 * pitch, count),
        load_masked(room, at + 6 * pitch, count),
        load_masked(room, at + 7 * pitch, count),
    )


@device_function
def _lay_out(room: Float32s, table: Integers, weights: Float32s) -> None:
    """Copy the weights to their strips, a square at a time, so that both sides are read and written in order."""
    for index in range(len(table)):
        own = _layer(table, index)
        for first in range(0, own.inputs + 1, REGISTER):
            for j in range(0, own.outputs, REGISTER):
                count, square = min(REGISTER, own.outputs - j), own.weights + j * own.input_pitch + first * REGISTER
                for k in range(min(REGISTER, own.inputs + 1 - first)):
                    row = load_masked(weights, own.start + (first + k) * own.outputs + j, count)
                    store_masked(room, square + k * REGISTER, REGISTER, row)
                for n in range(count if index else 0):
                    at = own.transposed + first * own.output_pitch + (j + n) * REGISTER
                    for k in range(REGISTER):  # this takes the biases along, whose errors are never read
                        room[uintp(at + k)] = room[uintp(square + k * REGISTER + n)]


@device_function
def _fetch(samples: Samples, shift: int, rows: Integers, first: int, count: int) -> None:
    """Start to fetch some rows, which lie anywhere in memory. Too many at once would stall the processor."""
    width = samples.inputs.shape[1]
    for i in range(first, min(first + count, len(rows))):
        row = rows[uintp(i)]
        prefetch(samples.targets, (row + shift) * _OUTPUTS)
        prefetch(samples.inputs, (row + 1) * width - 1)
        for j in range(0, width, _LINE):
            prefetch(samples.inputs, opaque(row * width + j))


@device_function
def _encode(room: Float32s, first: _Layer, samples: Samples, m: int, rows: Integers) -> None:
    inputs, width = samples.inputs, samples.inputs.shape[1]
    for j in range(0, width, REGISTER):
        count = min(REGISTER, width - j)
        centre, divisor = load_masked(samples.scaling[m, 0], j, count), load_masked(samples.scaling[m, 1], j, count)
        for i, row in enumerate(rows):
            levels, at = level(load_masked(inputs, row * width + j, count), centre, divisor), i * first.input_pitch + j
            store_masked(room, at, count, levels)
            if first.inputs > width:
                store_masked(room, at + width, count, step(levels))


@device_function
def _forward(room: Float32s, own: _Layer, i: int, j: int, is_last: bool) -> None:
    """Compute one vector of the layer's outputs, from j on, for eight rows, from i on."""
    rows, strip, pitch = own.values + i * own.input_pitch, own.weights + j * own.input_pitch, own.output_pitch
    sums = _tile(room, rows, own.input_pitch, 1, strip, REGISTER, own.inputs + 1, _eight(room, 0, 0, 0))
    at, count = opaque(own.results + i * pitch + j), min(REGISTER, own.outputs - j)
    for n, total in enumerate(sums):
        store_masked(room, at + n * pitch, count, total if is_last else leaky(total, 0, 0, 0))


@device_function
def _add_gradients(room: Float32s, own: _Layer, count: int) -> None:
    for j in range(0, own.outputs, REGISTER):
        for k in range(0, own.inputs + 1, _TILE):
            at = opaque(own.sums + j * own.input_pitch + k * REGISTER)
            sums = _eight(room, at, REGISTER, REGISTER)
            sums = _tile(room, own.values + k, 1, own.input_pitch, own.errors + j, own.output_pitch, count, sums)
            for n, total in enumerate(sums):
                store_masked(room, at + n * REGISTER, REGISTER, total)


@device_function
def _backward(room: Float32s, own: _Layer, below: _Layer, count: int) -> None:
    pitch, zeros = own.input_pitch, _eight(room, 0, 0, 0)
    for j in range(0, own.inputs, REGISTER):
        for i in range(0, count, _TILE):
            rows, strip = own.errors + i * own.output_pitch, own.transposed + j * own.output_pitch
            sums = _tile(room, rows, own.output_pitch, 1, strip, REGISTER, own.outputs, zeros)
            for n, total in enumerate(sums):
                at = (i + n) * pitch + j
                store_masked(room, below.errors + at, REGISTER, before_leaky(total, _load(room, own.values + at)))


@device_function
def _back_through_last(room: Float32s, own: _Layer, below: int, count: int) -> None:
    """Add the last layer's gradients, and put its inputs' errors at `below`.

    Its two outputs would leave a vector nearly empty, so here the lanes are its inputs, and its sums are transposed.
    """
    pitch, zero = own.input_pitch, load_masked(room, 0, 0)
    for j in range(0, own.inputs + 1, REGISTER):
        strip = own.transposed + j * own.output_pitch
        to_first, to_second = _load(room, strip), _load(room, strip + REGISTER)
        of_first, of_second = _load(room, own.sums + j), _load(room, own.sums + pitch + j)
        for i in range(count):
            at, errors = opaque(i * pitch + j), own.errors + i * own.output_pitch
            values, first, second = _load(room, own.values + at), room[uintp(errors)], room[uintp(errors + 1)]
            of_first, of_second = multiply_add(values, first, of_first), multiply_add(values, second, of_second)
            if j < own.inputs:
                total = multiply_add(to_second, second, multiply_add(to_first, first, zero))
                store_masked(room, below + at, REGISTER, before_leaky(total, values))
        store_masked(room, own.sums + j, REGISTER, of_first)
        store_masked(room, own.sums + pitch + j, REGISTER, of_second)


@device_function
def _hand_in(room: Float32s, table: Integers, gradients: Float32s) -> None:
    """Move the layers' sums to their gradients."""
    for index in range(len(table) - 1):
        own = _layer(table, index)
        for first in range(0, own.inputs + 1, REGISTER):
            for j in range(0, own.outputs, REGISTER):
                count = min(REGISTER, own.outputs - j)
                for k in range(first, min(first + REGISTER, own.inputs + 1)):
                    here, there = own.sums + j * own.input_pitch + k * REGISTER, own.start + k * own.outputs + j
                    store_masked(gradients, there, count, _load(room, here) + load_masked(gradients, there, count))
                    store_masked(room, here, REGISTER, load_masked(room, 0, 0))
    own = _layer(table, len(table) - 1)
    for j in range(_OUTPUTS):
        for k in range(own.inputs + 1):
            here = uintp(own.sums + j * own.input_pitch + k)
            gradients[uintp(own.start + k * _OUTPUTS + j)] += room[here]
            room[here] = 0


def _pass_rows(
    room: Float32s, table: Integers, samples: Samples, m: int, rows: Integers, gradients: Float32s, losses: Floats
) -> None:
    """Add up the gradients of the rows' mean loss, or, if `losses` is not empty, their losses."""
    hidden, shift, batch = len(table) - 1, samples.counts[m, SHIFT], float32(len(rows))
    last = _layer(table, hidden)
    _fetch(samples, shift, rows, 0, last.rows)
    for first in range(0, len(rows), last.rows):
        count = min(last.rows, len(rows) - first)
        _encode(room, _layer(table, 0), samples, m, rows[first : first + count])
        for index in range(len(table)):
            own = _layer(table, index)
            for j in range(0, own.outputs, REGISTER):
                for i in range(0, count, _TILE):
                    _fetch(samples, shift, rows, first + last.rows + i, 0 if index or j else _TILE)
                    _forward(room, own, i, j, index == hidden)
        for i in range(count):
            target, at = (rows[uintp(first + i)] + shift) * _OUTPUTS, i * last.output_pitch
            residuals = _load(room, last.results + at) - load_masked(samples.targets, target, _OUTPUTS)
            store_masked(room, last.errors + at, REGISTER, residuals if len(losses) else residuals / batch)
        if len(losses):
            for i in range(count):
                for k in range(_OUTPUTS):
                    losses[uintp(i % LOSS_PARTS)] += room[uintp(last.errors + i * last.output_pitch + k)] ** 2
            continue
        _back_through_last(room, last, _layer(table, hidden - 1).errors, count)
        for index in range(hidden - 1, -1, -1):
            _add_gradients(room, _layer(table, index), count)
            if index:
                _backward(room, _layer(table, index), _layer(table, index - 1), count)
        if (first + last.rows) % DEPTH == 0 or first + count == len(rows):
            _hand_in(room, table, gradients)


@device_function
def _all_finite(values: Float32s) -> bool:
    count = 0
    for k in range(len(values)):  # counting vectorises, where stopping at the first would not
        count += math.isfinite(values[uintp(k)])
    return count == len(values)


_pass = cpu_kernel(_pass_rows, allocates=False)
_draw, _norms, _lasso, _update, _count = map(
    loop_over, (draw_batch, input_norms, add_group_lasso, update_weight, count_step)
)


@cpu_kernel
def _scratch(table: Integers, size: int) -> Float32s:
    room = aligned(size)
    for index in range(len(table)):
        own = _layer(table, index)
        room[own.values + own.inputs : own.values + own.rows * own.input_pitch : own.input_pitch] = 1
    return room


@cpu_kernel
def _learn(
    room: Float32s,
    m: int,
    steps: int,
    table: Integers,
    samples: Samples,
    adam: Operands,
    picked: Integers,
    losses: Floats,
) -> None:
    """Take a member through some steps, and then validate it unless `losses` is empty."""
    arrays, lasso, state, settings = adam
    (weights, averaged, gradients), first = arrays[:3], _layer(table, 0)
    for _ in range(steps):
        _draw(m, m + 1, 1, picked.shape[1], (samples, state.counts, picked, 0))
        _lay_out(room, table, weights[m])
        gradients[m] = 0
        _pass(room, table, samples, m, picked[m], gradients[m], losses[:0])
        state.non_finite[m] = not _all_finite(gradients[m])
        if settings.sparsity:
            inputs, width = first.inputs, first.outputs
            _norms(m, m + 1, 1, inputs, (weights, width, lasso[2]))
            _lasso(m * inputs, (m + 1) * inputs, inputs, width, (lasso, width, state, settings))
        _update(m, m + 1, 1, weights.shape[1], (arrays, state, settings))
        _count(m, m + 1, 1, 1, (state,))
    if len(losses):
        _lay_out(room, table, averaged[m])
        losses[:], training = 0, samples.counts[m, TRAIN]
        rows = samples.choices[m, training : training + samples.counts[m, VALIDATE]]
        _pass(room, table, samples, m, rows, gradients[m], losses)


class CpuRegression(Members):
    @staticmethod
    def suits(layout: MlpLayout) -> bool:
        return len(layout.sizes) > 2 and layout.sizes[-1] == _OUTPUTS

    def __init__(self, device: Device, samples: Samples, setup: RegressionSetup, weights: Float32s) -> None:
        super().__init__(device, samples, setup, weights)
        self._samples = samples

    def turns(self) -> Iterator[None]:
        """Train. A member that has stopped costs nothing."""
        setup, (table, size) = self._setup, _plan(self._setup.layout)
        picked: Any = np.empty((self._members, setup.batch), np.uint32)
        samples, adam = self._samples, self.adam.operands(self.network)

        def work(_: int, __: int, waiting: deque[tuple[int, int]]) -> None:
            """Give the members turns, so that an odd number of them leaves no core idle for long."""
            room = _scratch(table, size)
            while True:
                try:
                    m, left = waiting.popleft()
                except IndexError:
                    return
                losses = self._losses[m, : 0 if left > _TURN else None]
                _learn(room, m, min(left, _TURN), table, samples, adam, picked, losses)
                if left > _TURN:
                    waiting.append((m, left - _TURN))

        def learn_and_validate() -> None:
            waiting = deque((m, ROUND) for m in np.flatnonzero(self._stalls < setup.patience))
            parallel_range(work, len(waiting), ROUND * setup.batch * setup.layout.size / 40, waiting)

        return self._in_rounds(partial(as_one_launch, learn_and_validate), 1, lambda: None)
