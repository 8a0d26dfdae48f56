"""Defines the kernels that learn and validate, and launches them.

A small batch takes a whole round of steps in one launch. A large one is cut into slices, each with a block of its own,
and the block that finishes last takes the step. No order of sums depends on the other members.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32, int32, int64, uint32

from kernels.arrays import DeviceArray, Float32s
from kernels.cuda.block_products import at
from kernels.device import filled
from kernels.jit import device_function, specialised
from kernels.nn.adam import AdamState, Operands, steps_taken
from kernels.nn.regression import (
    LOSS_PARTS,
    ROUND,
    Members,
    RegressionSetup,
    Samples,
    member_of,
    training_row,
    validation_row,
)
from kernels.nn.resident.passes import ALL_LANES, backward, encode, fetch, forward, load, own_row
from kernels.nn.resident.plan import Plan, plan_for
from kernels.nn.resident.update import copy_state, hand_in, store, update

_SLICE = 512  # the most rows of a batch that a block takes, and the fewest of a validation
_MOST_WORK = 2_000_000  # weights × rows; with more, a block is slower than a step of `Regression`
_DEEP_BATCH = 2048  # beyond it `Regression` is slow, since it never splits a gradient's sum


class _Stops(NamedTuple):
    stalls: DeviceArray
    patience: int


class _Slices(NamedTuple):
    sums: DeviceArray  # (members, slices, weights)
    arrived: DeviceArray  # how many of each member's have come in this step


@device_function
def _after(place: tuple[int, int], rows: int, start: int, stop: int) -> tuple[int, int]:
    """Return the step, and the first row in its batch, of the rows that follow those at `place`."""
    return (place[0], int32(place[1] + rows)) if place[1] + rows < stop else (int32(place[0] + 1), start)


def _slice_of(plan: Plan) -> int:
    """Return the rows of a batch for each block. A heavy network gets twice the blocks."""
    return _SLICE if plan.size * _SLICE <= _MOST_WORK else _SLICE // 2


def learning_kernel(plan: Plan) -> Callable[..., None]:
    rows, turns, fetched, length = plan.block.rows, plan.turns, plan.turns * plan.share + 1, _slice_of(plan)

    def learn(samples: Samples, stops: _Stops, adam: Operands, batch: int, steps: int, slices: _Slices) -> None:
        """Take steps. The grid is (slices, members)."""
        m, start = int64(uint32(cuda.blockIdx.y)), int32(cuda.blockIdx.x * length)
        if stops.stalls[m] >= stops.patience:
            return
        room, own, stop = cuda.shared.array(0, float32), member_of(samples, m), int32(min(start + length, batch))
        raw, scaling = cuda.local.array(fetched, float32), cuda.local.array((turns, 2), float32)
        state = AdamState(
            cuda.shared.array(1, int32),
            cuda.shared.array((1, 2), int64),
            cuda.shared.array((1, 2), float32),
            cuda.shared.array(1, float32),
        )
        copy_state(adam.state, m, state, 0)
        weights, averaged, _, means, squares = adam.arrays
        # Each turn takes some rows through the network, fetches the next ones, and picks those after them.
        now = int32(steps_taken(adam.state.counts, m)), start
        end, coming = int32(now[0] + steps), _after(now, rows, start, stop)
        fetch(plan, samples, own.shift, training_row(own, now[0], start + own_row(plan)), raw)
        picked = training_row(own, coming[0], coming[1] + own_row(plan))
        load(room, plan, weights[m], samples.scaling[m], scaling)
        while now[0] < end:
            encode(room, plan, scaling, raw)
            later = _after(coming, rows, start, stop)
            if coming[0] < end:
                fetch(plan, samples, own.shift, picked, raw)
                picked = training_row(own, later[0], later[1] + own_row(plan))
            forward(room, plan, stop - now[1], float32(1) / float32(batch))
            backward(room, plan)
            if coming[0] > now[0]:
                if batch > length and not hand_in(room, plan, slices.sums, slices.arrived, m):
                    return
                update(room, plan, (averaged[m], means[m], squares[m]), state, adam.settings)
            now, coming = coming, later
        store(room, plan.weights, plan, weights[m])
        copy_state(state, 0, adam.state, m)

    return specialised(learn, (plan.width, *plan.sizes, *plan.block))


def validation_kernel(plan: Plan) -> Callable[..., None]:
    rows, turns, fetched = plan.block.rows, plan.turns, plan.turns * plan.share + 1

    def validate(samples: Samples, stops: _Stops, averaged: DeviceArray, losses: DeviceArray) -> None:
        """Sum the squared errors of one part of a member's validation rows. The grid is (parts, members)."""
        m = int64(uint32(cuda.blockIdx.y))
        room, own, total = cuda.shared.array(0, float32), member_of(samples, m), 0.0
        length = -(-own.validation // (_SLICE * LOSS_PARTS)) * _SLICE
        start, stop = cuda.blockIdx.x * length, min((cuda.blockIdx.x + 1) * length, own.validation)
        if stops.stalls[m] >= stops.patience or start >= stop:
            return
        raw, scaling = cuda.local.array(fetched, float32), cuda.local.array((turns, 2), float32)
        fetch(plan, samples, own.shift, validation_row(own, start + own_row(plan)), raw)
        picked = validation_row(own, start + rows + own_row(plan))
        load(room, plan, averaged[m], samples.scaling[m], scaling)
        for first in range(start, stop, rows):
            encode(room, plan, scaling, raw)
            if first + rows < stop:
                fetch(plan, samples, own.shift, picked, raw)
                picked = validation_row(own, first + 2 * rows + own_row(plan))
            forward(room, plan, stop - first, float32(1))
            if cuda.threadIdx.x < 32:
                for i in range(0, rows, 32):
                    for k in range(plan.last.columns):
                        total += room[at(plan.last.out, i + cuda.threadIdx.x, k)] ** 2
            cuda.syncthreads()
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(ALL_LANES, total, distance)
        if cuda.threadIdx.x == 0:
            losses[m, cuda.blockIdx.x] = total

    return specialised(validate, (plan.width, *plan.sizes, *plan.block))


class ResidentRegression(Members):
    @staticmethod
    def suits(setup: RegressionSetup, device: Any) -> bool:
        """Say whether it beats `Regression` even for a lone training: a model must not depend on those beside it."""
        layout = setup.layout
        is_quick = layout.size * min(max(setup.batch, 128), _SLICE) <= _MOST_WORK or setup.batch > _DEEP_BATCH
        return (
            is_quick and layout.sizes[-1] <= 2 and bool(plan_for(layout, layout.sizes[0], device.shared_memory, False))
        )

    @staticmethod
    def is_crowded(members: int, device: Any) -> bool:
        """Say whether half of the members would still give each multiprocessor a block."""
        return bool(members >= 2 * device.multiprocessors)

    def __init__(self, device: Any, samples: Samples, setup: RegressionSetup, weights: Float32s) -> None:
        """Copy `samples` from the host to the device."""
        super().__init__(device, samples, setup, weights)
        self._samples = Samples(*map(device.to_device, samples._replace(inputs=samples.inputs.ravel())))
        plan: Any = partial(plan_for, setup.layout, samples.inputs.shape[1], device.shared_memory)
        self._slices = -(-setup.batch // _slice_of(plan(False)))
        self._plan = plan(self._members * self._slices <= device.multiprocessors)

    def turns(self) -> Iterator[None]:
        """Train. A member that has stopped costs nothing."""
        device, setup, members, count = self._device, self._setup, self._members, self._slices
        steps, size = (1, setup.layout.size) if count > 1 else (ROUND, 1)
        slices = _Slices(filled(device, (members, count, size)), filled(device, (members,), np.uint32))
        learn = self._launch(learning_kernel, count, self.adam.operands(self.network), setup.batch, steps, slices)
        parts = min(-(-self._validation_rows // _SLICE), LOSS_PARTS)
        validate = self._launch(validation_kernel, parts, self.network.averaged, self._losses)
        return self._in_rounds(learn, ROUND // steps, validate)

    def _launch(self, factory: Callable[..., Callable[..., None]], blocks: int, *more: object) -> Callable[[], None]:
        device: Any = self._device
        plan, args = self._plan, (self._samples, _Stops(self._stalls, self._setup.patience), *more)
        bounds = plan.threads, plan.block.sharing
        kernel = device.compiled(factory, plan, launch_bounds=bounds, fastmath=True, lto=False)  # LTO drops fast math
        return partial(kernel[(blocks, self._members), plan.threads, device.stream, 4 * plan.end], *args)
