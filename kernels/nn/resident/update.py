"""Takes Adam's step on a block's weights. Adam's formulas are given the block's member as member 0."""

from numba import cuda, float32, int32, int64, uint32, uint64

from kernels.arrays import DeviceArray, DeviceArrays
from kernels.cuda.block_products import at
from kernels.jit import device_function
from kernels.nn.adam import AdamSettings, AdamState, add_group_lasso, count_step, input_norms, update_weight
from kernels.nn.layers import flag_non_finite
from kernels.nn.resident.plan import Plan, Spread, place_in

_HELD = 4  # weights that a thread updates at a time
_ADDED = 12  # sums that it adds at a time, so that their reads overlap


@device_function
def copy_state(source: AdamState, member: int, out: AdamState, place: int) -> None:
    if cuda.threadIdx.x == 0:
        out.non_finite[place], out.penalty_scale[place] = source.non_finite[member], source.penalty_scale[member]
        for k in range(2):
            out.counts[place, k], out.corrections[place, k] = source.counts[member, k], source.corrections[member, k]


@device_function
def store(room: DeviceArray, spread: Spread, plan: Plan, out: DeviceArray) -> None:
    """Copy the weights or their sums to global memory."""
    for first in range(0, plan.size, plan.threads):
        k = first + cuda.threadIdx.x
        if k < plan.size:
            out[uint64(k)] = room[place_in(spread, k)]


@device_function
def hand_in(room: DeviceArray, plan: Plan, slices: DeviceArray, arrived: DeviceArray, m: int) -> bool:
    """Store this slice's sums. The member's last block to do so gets the total of all slices, and True."""
    store(room, plan.sums, plan, slices[m, uint32(cuda.blockIdx.x)])
    cuda.threadfence()
    cuda.syncthreads()
    last = uint32(cuda.gridDim.x - 1)
    if not cuda.syncthreads_or(int32(cuda.threadIdx.x == 0 and cuda.atomic.inc(arrived, m, last) == last)):
        return False
    cuda.threadfence()
    totals, count = cuda.local.array(_ADDED, float32), min(_ADDED, -(-plan.size // plan.threads))
    for first in range(0, plan.size, count * plan.threads):
        for n in range(count):
            totals[n] = float32(0)
        for part in range(cuda.gridDim.x):
            own = slices[m, uint32(part)]
            for n in range(count):
                totals[n] += own[uint32(min(first + n * plan.threads + cuda.threadIdx.x, plan.size - 1))]
        for n in range(count):
            k = uint32(first + n * plan.threads + cuda.threadIdx.x)
            if k < plan.size:
                room[place_in(plan.sums, k)] = totals[n]
    return True


@device_function
def update(room: DeviceArray, plan: Plan, kept: DeviceArrays, state: AdamState, settings: AdamSettings) -> None:
    """Apply the sums and clear them. `kept` holds the averaged weights and the two moments, in global memory."""
    thread, inputs, width = int64(uint32(cuda.threadIdx.x)), plan.sizes[0], plan.sizes[1]
    for first in range(0, inputs, plan.threads):
        if first + thread < inputs:
            row, length = at(plan.weights.views[0], first + thread, 0), uint64(plan.lengths + first + thread)
            input_norms(0, 0, 0, room[None, row:], width, room[None, length:])
    for first in range(0, plan.size, plan.threads):
        flag_non_finite(room[place_in(plan.sums, min(first + thread, plan.size - 1))], 0, 0, 0, state.non_finite)
    cuda.syncthreads()

    held = cuda.local.array((6, 1, _HELD), float32)
    weights, averaged, sums, means, squares, lengths = held[0], held[1], held[2], held[3], held[4], held[5]
    count = min(_HELD, -(-plan.size // plan.threads))
    for first in range(0, plan.size, count * plan.threads):
        for n in range(count):  # all are read before any is written, so the reads overlap
            k = uint32(min(first + n * plan.threads + thread, plan.size - 1))
            averaged[0, n], means[0, n], squares[0, n] = kept[0][k], kept[1][k], kept[2][k]
            weights[0, n], sums[0, n] = room[place_in(plan.weights, k)], room[place_in(plan.sums, k)]
            if k < inputs * width:
                lengths[0, n] = room[uint64(plan.lengths + k // uint32(width))]
                add_group_lasso(0, n, 0, (weights, sums, lengths), 1, state, settings)
        for n in range(count):
            update_weight(0, 0, n, (weights, averaged, sums, means, squares), state, settings)
        for n in range(count):
            k = uint32(first + n * plan.threads + thread)
            if k < plan.size:
                kept[0][k], kept[1][k], kept[2][k] = averaged[0, n], means[0, n], squares[0, n]
                room[place_in(plan.weights, k)], room[place_in(plan.sums, k)] = weights[0, n], float32(0)
    cuda.syncthreads()
    if thread == 0:
        count_step(0, 0, 0, state)
