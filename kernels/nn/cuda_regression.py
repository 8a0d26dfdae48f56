"""Fits networks on the GPU, with a block for each member that keeps its weights and a few rows in shared memory.

A small batch takes a whole round of steps in one launch. A large one is cut into slices, each with a block of its own,
and the block that finishes last takes the step. No order of sums depends on the other members.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32, int32, int64, uint32, uint64

from kernels.arrays import DeviceArray, Float32s
from kernels.cuda.block_products import TILE, Product, View, at, for_each, multiply, pitch_for
from kernels.device import filled
from kernels.jit import device_function, specialised
from kernels.nn.adam import (
    AdamSettings,
    AdamState,
    Operands,
    add_group_lasso,
    count_step,
    input_norms,
    steps_taken,
    update_weight,
)
from kernels.nn.encoding import level, step
from kernels.nn.layers import before_leaky, flag_non_finite, leaky
from kernels.nn.regression import (
    LOSS_PARTS,
    ROUND,
    SHIFT,
    VALIDATE,
    Members,
    RegressionSetup,
    Samples,
    training_row,
    validation_row,
)
from kernels.weights import MlpLayout

_SLICE = 512  # rows of a batch, and at least so many of a validation, for each block
_HELD = 4  # weights that a thread updates at a time
_ALL_LANES = 0xFFFFFFFF


class _Stops(NamedTuple):
    stalls: DeviceArray
    patience: int


class _Plan(NamedTuple):
    """Says where a block's matrices lie in its shared memory. The weights come first."""

    name: tuple[int, ...]
    first: Product
    hidden: tuple[Product, ...]  # the way forward
    last: Product  # its results are the errors, which replace the targets
    back: tuple[tuple[Product, View], ...]  # each with the values whose errors it finds
    gradients: tuple[Product, ...]
    width: int  # of a row before its encoding
    share: int  # the rows that a warp fetches
    turns: int  # that it needs for each
    size: int  # of a member's weights
    sums: int  # where their gradients start
    lengths: int  # and those of each input's weights
    end: int
    blocks: int  # that share a multiprocessor


def _laid_out(layout: MlpLayout, width: int, rows: int, warps: int, blocks: int) -> _Plan:
    room = layout.size + TILE * max(layout.sizes[1:])  # whole tiles are read, so zeros follow the weights
    forward, back, end = [], [], 2 * room + layout.sizes[0]
    gradients: list[Product] = []

    def allocate(columns: int) -> View:
        nonlocal end
        view, end = View(end, pitch_for(columns), 1), end + rows * pitch_for(columns)
        return view

    values, errors = [allocate(size + 1) for size in layout.sizes[:-1]], list(map(allocate, layout.sizes[1:]))
    for index, (start, inputs, outputs) in enumerate(layout.table.tolist()):
        weights, sums, results = (
            View(start, outputs, 1),
            View(room + start, outputs, 1),
            [*values, errors[-1]][index + 1],
        )
        forward.append(Product(values[index], weights, results, rows, outputs, inputs + 1, False, warps))
        onward = Product(errors[index], weights.transposed, errors[index - 1], rows, inputs, outputs, False, warps)
        back.append((onward, values[index]))
        busy = sum(each.tiles for each in gradients)
        gradients.append(
            Product(values[index].transposed, errors[index], sums, inputs + 1, outputs, rows, True, warps, busy)
        )
    places = rows // warps, -(-width // 32), layout.size, room, 2 * room, end + TILE
    return _Plan(
        (width, *layout.sizes, rows, warps),
        forward[0],
        tuple(forward[:-1]),
        forward[-1],
        tuple(back[:0:-1]),
        tuple(gradients),
        width,
        *places,
        blocks,
    )


@cache
def _plan(layout: MlpLayout, width: int, shared_memory: int) -> _Plan | None:
    """Return the first plan that fits. Blocks that share a multiprocessor hide each other's waits."""
    choices = (128, 8, 3), (128, 16, 2), (64, 8, 3), (64, 16, 2), (128, 32, 1), (64, 32, 1), (32, 16, 1)
    plans = (_laid_out(layout, width, *choice) for choice in choices)
    return next((plan for plan in plans if (4 * plan.end + 1024) * plan.blocks <= shared_memory + 1024), None)


@device_function
def _set_bias_inputs(own: Product, room: DeviceArray) -> None:
    if cuda.threadIdx.x < own.depth:
        room[at(own.left, own.rows - 1, cuda.threadIdx.x)] = 1


@device_function
def _copy(source: DeviceArray, out: DeviceArray, plan: _Plan) -> None:
    for k in range(cuda.threadIdx.x, plan.size, 32 * plan.last.warps):
        out[uint64(k)] = source[uint64(k)]


@device_function
def _clear(room: DeviceArray, start: int, stop: int, plan: _Plan) -> None:
    for k in range(start + cuda.threadIdx.x, stop, 32 * plan.last.warps):
        room[uint64(k)] = 0


@device_function
def _load(room: DeviceArray, plan: _Plan, weights: DeviceArray) -> None:
    _copy(weights, room, plan)
    _clear(room, plan.size, plan.end, plan)
    cuda.syncthreads()
    for_each(_set_bias_inputs, plan.gradients, room)


@device_function
def _own_row(plan: _Plan) -> int:
    """Return which of the block's rows this thread picks. A warp's threads pick its rows over and over."""
    return (cuda.threadIdx.x >> 5) * plan.share + (cuda.threadIdx.x & plan.share - 1)


@device_function
def _column(plan: _Plan, turn: int) -> int:
    """Return the input that this thread fetches in a turn. Threads that are left over repeat the last one."""
    return int64(uint32(min(32 * turn + (cuda.threadIdx.x & 31), plan.width - 1)))


@device_function
def _output(plan: _Plan) -> int:
    return int64(uint32(min((cuda.threadIdx.x & 31) // plan.share, plan.last.columns - 1)))


@device_function
def _fetch(plan: _Plan, samples: Samples, m: int, picked: int, raw: DeviceArray) -> None:
    """Start to fetch the rows that the warp has picked, and then a target, into registers."""
    for i in range(plan.share):
        row = samples.inputs[uint32(cuda.shfl_sync(_ALL_LANES, int32(picked), i))]
        for turn in range(plan.turns):
            raw[turn * plan.share + i] = row[_column(plan, turn)]
    raw[plan.turns * plan.share] = samples.targets[uint64(picked + samples.counts[m, SHIFT]), _output(plan)]


@device_function
def _encode(room: DeviceArray, plan: _Plan, scaling: DeviceArray, raw: DeviceArray) -> None:
    """Encode the rows that were fetched, and put their targets in the errors' place."""
    inputs, top = plan.first.left, (cuda.threadIdx.x >> 5) * plan.share
    for turn in range(plan.turns):
        j = _column(plan, turn)
        centre, divisor = scaling[0, j], scaling[1, j]
        for i in range(plan.share):
            room[at(inputs, top + i, j)] = value = level(raw[turn * plan.share + i], centre, divisor)
            if plan.first.depth > plan.width + 1:
                room[at(inputs, top + i, plan.width + j)] = step(value)
    room[at(plan.last.out, _own_row(plan), _output(plan))] = raw[plan.turns * plan.share]


@device_function
def _activated(total: float, room: DeviceArray, own: Product, i: int, j: int) -> float:
    return leaky(total, 0, i, j)


@device_function
def _error(total: float, room: DeviceArray, own: Product, i: int, j: int, count: int, scale: float) -> float:
    return (total - room[at(own.out, i, j)]) * scale if i < count else float32(0)


@device_function
def _checked(total: float, room: DeviceArray, own: Product, i: int, j: int, non_finite: DeviceArray) -> float:
    return flag_non_finite(total, 0, i, j, non_finite)


@device_function
def _through_leaky(total: float, room: DeviceArray, own: Product, i: int, j: int, values: View) -> float:
    return before_leaky(total, room[at(values, i, j)])


@device_function
def _stage(own: Product, room: DeviceArray, epilogue: Any, args: Any) -> None:
    multiply(own, room, epilogue, args)
    cuda.syncthreads()


@device_function
def _forward(room: DeviceArray, plan: _Plan, count: int, scale: float) -> None:
    """Find the errors of the first `count` rows, times `scale`."""
    cuda.syncthreads()
    for_each(_stage, plan.hidden, room, _activated, ())
    _stage(plan.last, room, _error, (count, scale))


@device_function
def _back_through(own: tuple[Product, View], room: DeviceArray) -> None:
    _stage(own[0], room, _through_leaky, own[1:])


@device_function
def _backward(room: DeviceArray, plan: _Plan, non_finite: DeviceArray) -> None:
    """Add the rows' gradients to the sums."""
    for_each(_back_through, plan.back, room)
    for_each(multiply, plan.gradients, room, _checked, (non_finite,))
    cuda.syncthreads()


@device_function
def _hand_in(sums: DeviceArray, plan: _Plan, slices: DeviceArray, arrived: DeviceArray, m: int) -> bool:
    """Store this slice's gradients. The member's last block to do so gets the sum of all, and True."""
    _copy(sums, slices[m, uint32(cuda.blockIdx.x)], plan)
    cuda.threadfence()
    cuda.syncthreads()
    last = uint32(cuda.gridDim.x - 1)
    if not cuda.syncthreads_or(int32(cuda.threadIdx.x == 0 and cuda.atomic.inc(arrived, m, last) == last)):
        return False
    cuda.threadfence()
    for k in range(cuda.threadIdx.x, plan.size, 32 * plan.last.warps):
        total = float32(0)
        for part in range(cuda.gridDim.x):
            total += slices[m, uint32(part), uint64(k)]
        sums[uint64(k)] = total
    return True


@device_function
def _update(room: DeviceArray, plan: _Plan, m: int, arrays: Any, state: AdamState, settings: AdamSettings) -> None:
    """Take Adam's step, and clear the sums. The formulas see this member as the only one."""
    first, weights, sums, lengths = plan.first, room[None, :], room[None, plan.sums :], room[None, plan.lengths :]
    held, threads, kept = cuda.local.array((5, 1, _HELD), float32), 32 * first.warps, (arrays[1], arrays[3], arrays[4])
    own = held[0], held[1], held[2], held[3], held[4]
    for k in range(cuda.threadIdx.x, first.depth - 1, threads):
        input_norms(0, 0, int64(uint32(k)), weights, first.columns, lengths)
    cuda.syncthreads()
    for start in range(0, plan.size, _HELD * threads):
        for n in range(_HELD):  # all are read before any is written, so the reads overlap
            k = int64(uint32(min(start + n * threads + cuda.threadIdx.x, plan.size - 1)))
            if k < (first.depth - 1) * first.columns:
                row, lasso = int64(uint32(k) // uint32(first.columns)), (weights, sums, lengths)
                add_group_lasso(0, row, k - row * first.columns, lasso, first.columns, state, settings)
            held[0, 0, n], held[2, 0, n] = weights[0, k], sums[0, k]
            held[1, 0, n], held[3, 0, n], held[4, 0, n] = kept[0][m, k], kept[1][m, k], kept[2][m, k]
        for n in range(_HELD):
            update_weight(0, 0, n, own, state, settings)
        for n in range(_HELD):
            k = int64(uint32(start + n * threads + cuda.threadIdx.x))
            if k < plan.size:
                weights[0, k], sums[0, k] = held[0, 0, n], 0
                kept[0][m, k], kept[1][m, k], kept[2][m, k] = held[1, 0, n], held[3, 0, n], held[4, 0, n]
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        count_step(0, 0, 0, state)


@device_function
def _after(place: tuple[int, int], rows: int, start: int, stop: int) -> tuple[int, int]:
    """Return the step, and the first row in its batch, of the rows that follow those at `place`."""
    return (place[0], place[1] + rows) if place[1] + rows < stop else (place[0] + 1, start)


def learning_kernel(plan: _Plan) -> Callable[..., None]:
    fetched = plan.turns * plan.share + 1

    def learn(
        samples: Samples,
        adam: Operands,
        stops: _Stops,
        batch: int,
        steps: int,
        slices: DeviceArray,
        arrived: DeviceArray,
    ) -> None:
        """Take steps. The grid is (slices, members)."""
        room, m, start = cuda.shared.array(0, float32), int64(uint32(cuda.blockIdx.y)), cuda.blockIdx.x * _SLICE
        if stops.stalls[m] >= stops.patience:
            return
        non_finite, counts, corrections, penalty_scale = adam.state
        state = AdamState(non_finite[m:], counts[m : m + 1], corrections[m : m + 1], penalty_scale[m:])
        stop, rows, raw = min(start + _SLICE, batch), plan.last.rows, cuda.local.array(fetched, float32)
        # Each turn takes one lot of rows through the network, fetches the next, and picks the one after that.
        now = steps_taken(state.counts, 0), start
        end, coming = now[0] + steps, _after(now, rows, start, stop)
        _fetch(plan, samples, m, training_row(m, start + _own_row(plan), samples, now[0]), raw)
        picked = training_row(m, coming[1] + _own_row(plan), samples, coming[0])
        _load(room, plan, adam.arrays[0][m])
        while now[0] < end:
            _encode(room, plan, samples.scaling[m], raw)
            later = _after(coming, rows, start, stop)
            if coming[0] < end:
                _fetch(plan, samples, m, picked, raw)
                picked = training_row(m, later[1] + _own_row(plan), samples, later[0])
            _forward(room, plan, stop - now[1], float32(1) / float32(batch))
            _backward(room, plan, state.non_finite)
            if coming[0] > now[0]:
                if batch > _SLICE and not _hand_in(room[plan.sums :], plan, slices, arrived, m):
                    return
                _update(room, plan, m, adam.arrays, state, adam.settings)
            now, coming = coming, later
        _copy(room, adam.arrays[0][m], plan)

    return specialised(learn, plan.name)


def validation_kernel(plan: _Plan) -> Callable[..., None]:
    fetched = plan.turns * plan.share + 1

    def validate(samples: Samples, averaged: DeviceArray, stops: _Stops, losses: DeviceArray) -> None:
        """Sum the squared errors of one part of a member's validation rows. The grid is (parts, members)."""
        room, m, last = cuda.shared.array(0, float32), int64(uint32(cuda.blockIdx.y)), plan.last
        count = samples.counts[m, VALIDATE]
        length = -(-count // (_SLICE * LOSS_PARTS)) * _SLICE
        start, total = cuda.blockIdx.x * length, 0.0
        if stops.stalls[m] >= stops.patience or start >= count:
            return
        stop, raw = min(start + length, count), cuda.local.array(fetched, float32)
        _fetch(plan, samples, m, validation_row(m, start + _own_row(plan), samples), raw)
        picked = validation_row(m, start + last.rows + _own_row(plan), samples)
        _load(room, plan, averaged[m])
        for first in range(start, stop, last.rows):
            _encode(room, plan, samples.scaling[m], raw)
            if first + last.rows < stop:
                _fetch(plan, samples, m, picked, raw)
                picked = validation_row(m, first + 2 * last.rows + _own_row(plan), samples)
            _forward(room, plan, count - first, float32(1))
            for i in range(cuda.threadIdx.x, last.rows if cuda.threadIdx.x < 32 else 0, 32):
                for k in range(last.columns):
                    total += room[at(last.out, i, k)] ** 2
            cuda.syncthreads()
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(_ALL_LANES, total, distance)
        if cuda.threadIdx.x == 0:
            losses[m, cuda.blockIdx.x] = total

    return specialised(validate, plan.name)


class CudaRegression(Members):
    @staticmethod
    def suits(layout: MlpLayout, device: Any) -> bool:
        return _plan(layout, layout.sizes[0], device.shared_memory) is not None and layout.sizes[-1] <= 2

    def __init__(self, device: Any, samples: Samples, setup: RegressionSetup) -> None:
        """Copy `samples` from the host to the device."""
        super().__init__(device, samples, setup)
        self._samples = Samples(*map(device.to_device, samples))
        self._plan = _plan(setup.layout, samples.inputs.shape[1], device.shared_memory)
        self._parts = min(-(-int(samples.counts[:, VALIDATE].max()) // _SLICE), LOSS_PARTS)

    def fit(self) -> Float32s:
        """Train, and return the members' weights at their best validation. One that has stopped costs nothing."""
        device, setup, stops = self._device, self._setup, _Stops(self._stalls, self._setup.patience)
        count = -(-setup.batch // _SLICE)
        steps = 1 if count > 1 else ROUND
        slices = filled(device, (self._members, count, setup.layout.size if count > 1 else 1))
        operands = self.adam.operands(self.network), stops, setup.batch, steps, slices
        learn = self._launch(learning_kernel, count, *operands, filled(device, (self._members,), np.uint32))
        validate = self._launch(validation_kernel, self._parts, self.network.averaged, stops, self._losses)
        return self._in_rounds(learn, ROUND // steps, validate)

    def _launch(self, factory: Callable[..., Callable[..., None]], blocks: int, *args: object) -> Callable[[], None]:
        device: Any = self._device
        plan: Any = self._plan
        threads, size = 32 * plan.last.warps, 4 * plan.end
        kernel = device.compiled(factory, plan, fastmath=True, launch_bounds=(threads, plan.blocks))
        device.allow_shared_memory(kernel, size, self._samples, *args)
        return partial(kernel[(blocks, self._members), threads, device.stream, size], self._samples, *args)
