"""Takes a block's rows from global memory through its network, and back."""

from typing import Any

from numba import cuda, float32, int32, int64, uint32, uint64

from kernels.arrays import DeviceArray
from kernels.cuda.block_products import Product, View, at, for_each, multiply
from kernels.jit import device_function
from kernels.nn.encoding import clipped, step
from kernels.nn.layers import before_leaky, leaky
from kernels.nn.regression import Samples
from kernels.nn.resident.plan import Plan, place_in

ALL_LANES = 0xFFFFFFFF


@device_function
def _set_bias_inputs(own: Product, room: DeviceArray) -> None:
    if cuda.threadIdx.x < own.depth:
        room[at(own.left, own.rows - 1, cuda.threadIdx.x)] = 1


@device_function
def _column(plan: Plan, turn: int) -> int:
    """Return the input that this thread fetches in a turn. Threads that are left over repeat the last one."""
    return int64(uint32(min(32 * turn + (cuda.threadIdx.x & 31), plan.width - 1)))


@device_function
def _output(plan: Plan) -> int:
    return int64(uint32(min((cuda.threadIdx.x & 31) // plan.share, plan.last.columns - 1)))


@device_function
def own_row(plan: Plan) -> int:
    """Return which of the block's rows this thread picks. A warp has fewer rows than threads, so picks repeat."""
    return (cuda.threadIdx.x >> 5) * plan.share + (cuda.threadIdx.x & plan.share - 1)


@device_function
def load(room: DeviceArray, plan: Plan, weights: DeviceArray, scaling: DeviceArray, own_scaling: DeviceArray) -> None:
    """Set the block up with a member's weights, and the thread with the scaling of its inputs."""
    for turn in range(plan.turns):
        j = _column(plan, turn)
        own_scaling[turn, 0], own_scaling[turn, 1] = scaling[0, j], float32(1) / scaling[1, j]
    for start in range(0, plan.end, plan.threads):
        if start + cuda.threadIdx.x < plan.end:
            room[uint64(start + cuda.threadIdx.x)] = float32(0)
    cuda.syncthreads()
    for start in range(0, plan.size, plan.threads):
        k = uint32(min(start + cuda.threadIdx.x, plan.size - 1))
        room[place_in(plan.weights, k)] = weights[k]
    for_each(_set_bias_inputs, plan.gradients, room)


@device_function
def fetch(plan: Plan, samples: Samples, shift: int, picked: int, raw: DeviceArray) -> None:
    """Start to fetch the rows that the warp has picked, and then a target, into registers. The inputs are flat."""
    for turn in range(plan.turns):
        column = samples.inputs[_column(plan, turn) :]
        for i in range(plan.share):
            row = uint32(cuda.shfl_sync(ALL_LANES, int32(picked), i))
            raw[turn * plan.share + i] = column[uint64(row) * uint64(plan.width)]
    raw[plan.turns * plan.share] = samples.targets[uint64(picked + shift), _output(plan)]


@device_function
def encode(room: DeviceArray, plan: Plan, own_scaling: DeviceArray, raw: DeviceArray) -> None:
    """Encode the rows that were fetched, and put their targets in the errors' place."""
    top = (cuda.threadIdx.x >> 5) * plan.share
    for turn in range(plan.turns):
        j, centre, factor = _column(plan, turn), own_scaling[turn, 0], own_scaling[turn, 1]
        for i in range(plan.share):
            room[at(plan.inputs, top + i, j)] = value = clipped((raw[turn * plan.share + i] - centre) * factor)
            if plan.sizes[0] > plan.width:
                room[at(plan.inputs, top + i, plan.width + j)] = step(value)
    room[at(plan.last.out, own_row(plan), _output(plan))] = raw[plan.turns * plan.share]


@device_function
def _activated(total: float, room: DeviceArray, own: Product, i: int, j: int) -> float:
    return leaky(total, 0, i, j)


@device_function
def _error(total: float, room: DeviceArray, own: Product, i: int, j: int, count: int, scale: float) -> float:
    return (total - room[at(own.out, i, j)]) * scale if i < count else float32(0)


@device_function
def _through_leaky(total: float, room: DeviceArray, own: Product, i: int, j: int, values: View) -> float:
    return before_leaky(total, room[at(values, i, j)])


@device_function
def _unchanged(total: float, room: DeviceArray, own: Product, i: int, j: int) -> float:
    return total


@device_function
def _stage(own: Product, room: DeviceArray, epilogue: Any, args: Any) -> None:
    multiply(own, room, epilogue, args)
    cuda.syncthreads()


@device_function
def _back_through(own: tuple[Product, View], room: DeviceArray) -> None:
    _stage(own[0], room, _through_leaky, own[1:])


@device_function
def forward(room: DeviceArray, plan: Plan, count: int, scale: float) -> None:
    """Find the errors of the first `count` rows, times `scale`. The others get 0."""
    cuda.syncthreads()
    for_each(_stage, plan.hidden, room, _activated, ())
    _stage(plan.last, room, _error, (count, scale))


@device_function
def backward(room: DeviceArray, plan: Plan) -> None:
    """Add the rows' gradients to the sums."""
    for_each(_back_through, plan.back, room)
    for_each(multiply, plan.gradients, room, _unchanged, ())
    cuda.syncthreads()
