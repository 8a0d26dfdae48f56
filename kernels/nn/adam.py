"""Updates networks together by Adam, with clipping and a group lasso, and refuses gradients that are not finite."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import float32, uint64

from kernels.arrays import DeviceArray, DeviceArrays, Float32s
from kernels.device import Device, filled
from kernels.jit import device_function
from kernels.nn.layers import Gradients, Mlp, Work
from kernels.weights import MlpLayout

_BETA1, _BETA2, _EPSILON = float32(0.9), float32(0.999), float32(1e-8)
STEPS, REFUSED = 0, 1
_LANES = 16  # threads share a long row of weights on a GPU, so that neighbours read side by side


class AdamSettings(NamedTuple):
    rate: float
    clip: float = 1.0  # the largest gradient of any one weight
    decay: float = 0.0  # L2, on every weight
    sparsity: float = 0.0  # on the length of each input's weights, so that an input must earn its place (group lasso)
    averaging: float = 1.0  # how much of each step enters the averaged weights


class AdamState(NamedTuple):
    """Holds what the networks of one optimiser share, for each member."""

    non_finite: DeviceArray
    counts: DeviceArray  # (members, [STEPS, REFUSED])
    corrections: DeviceArray  # (members, 2): Adam's, for the coming step
    penalty_scale: DeviceArray  # scales decay and sparsity


class Operands(NamedTuple):
    """Holds what a step reads and writes of one network."""

    arrays: DeviceArrays  # weights, averaged weights, gradients, and the two moments
    lasso: DeviceArrays  # weights, gradients, and the length of each input's weights
    state: AdamState
    settings: AdamSettings


class Trainable(Mlp):
    """Holds one network's weights for each member, with their running average, which is steadier."""

    def __init__(self, device: Device, layout: MlpLayout, weights: Float32s) -> None:
        super().__init__(layout, device.to_device(weights))
        self.averaged = device.copy(self.weights)


@device_function
def adam_step(gradient: float, mean: float, square: float, corrections: DeviceArray) -> tuple[float, float, float]:
    """Return the move for a rate of 1, and the new moments."""
    mean, square = gradient + _BETA1 * (mean - gradient), gradient * gradient + _BETA2 * (square - gradient * gradient)
    return -mean * corrections[0] / (math.sqrt(square * corrections[1]) + _EPSILON), mean, square


@device_function
def input_norms(m: int, _: int, k: int, weights: DeviceArray, width: int, lengths: DeviceArray) -> None:
    square = _EPSILON
    for index in range(k * width, (k + 1) * width):
        square += weights[m, uint64(index)] * weights[m, uint64(index)]
    lengths[m, k] = math.sqrt(square)


@device_function
def _lane_norms(m: int, k: int, lane: int, weights: DeviceArray, width: int, lengths: DeviceArray) -> None:
    square = float32(0)
    for index in range(k * width + lane, (k + 1) * width, _LANES):
        square += weights[m, uint64(index)] * weights[m, uint64(index)]
    lengths[m, uint64(k * _LANES + lane)] = math.sqrt(square)


@device_function
def _lasso(m: int, length: float, state: AdamState, settings: AdamSettings) -> float:
    """Return the group lasso's gradient for each unit of a weight."""
    slope: float = settings.sparsity * state.penalty_scale[m] / length
    return slope


@device_function
def add_group_lasso(
    m: int, k: int, n: int, arrays: DeviceArrays, width: int, state: AdamState, settings: AdamSettings
) -> None:
    weights, gradients, lengths = arrays
    index = uint64(k * width + n)
    gradients[m, index] += _lasso(m, lengths[m, k], state, settings) * weights[m, index]


@device_function
def _descend(m: int, k: int, lasso: float, arrays: DeviceArrays, state: AdamState, settings: AdamSettings) -> None:
    """Update one weight. No division or write comes between the reads, so a GPU waits for its memory only once."""
    weights, averaged, gradients, means, squares = arrays
    share = max(settings.averaging, float32(1) / float32(state.counts[m, STEPS] + 1))
    weight, average, gradient, mean, square = weights[m, k], averaged[m, k], gradients[m, k], means[m, k], squares[m, k]
    gradient += lasso * weight
    gradient = min(max(gradient, -settings.clip), settings.clip) + settings.decay * state.penalty_scale[m] * weight
    move, mean, square = adam_step(gradient, mean, square, state.corrections[m])
    weight += settings.rate * move
    weights[m, k], means[m, k], squares[m, k] = _flush_to_zero(weight), _flush_to_zero(mean), _flush_to_zero(square)
    averaged[m, k] = _flush_to_zero(average + share * (weight - average))


@device_function
def update_weight(m: int, _: int, k: int, arrays: DeviceArrays, state: AdamState, settings: AdamSettings) -> None:
    if not state.non_finite[m]:
        _descend(m, k, float32(0), arrays, state, settings)


@device_function
def _update_sparse(
    m: int, k: int, n: int, arrays: DeviceArrays, lengths: DeviceArray, width: int, state: AdamState, how: AdamSettings
) -> None:
    if not state.non_finite[m]:
        _descend(m, uint64(k * width + n), _lasso(m, lengths[m, k], state, how), arrays, state, how)


@device_function
def _update_from(m: int, _: int, k: int, first: int, arrays: DeviceArrays, state: AdamState, how: AdamSettings) -> None:
    update_weight(m, 0, uint64(first + k), arrays, state, how)


@device_function
def _flush_to_zero(value: float) -> float:
    """Round tiny values to 0. They would become denormal, which a CPU multiplies a hundred times slower."""
    return value if abs(value) > float32(1e-30) else float32(0)


@device_function
def steps_taken(counts: DeviceArray, m: int) -> int:
    return counts[m, STEPS] + counts[m, REFUSED]


@device_function
def count_step(m: int, _: int, __: int, state: AdamState) -> None:
    state.counts[m, REFUSED if state.non_finite[m] else STEPS] += 1
    coming = float32(state.counts[m, STEPS] + 1)
    state.non_finite[m] = 0
    state.corrections[m, 0] = float32(1) / (float32(1) - math.pow(_BETA1, coming))
    state.corrections[m, 1] = float32(1) / (float32(1) - math.pow(_BETA2, coming))


class Adam:
    """Steps several networks at once. If any gradient of a member is not finite, none of its networks moves."""

    def __init__(
        self, device: Device, networks: Sequence[tuple[Trainable, AdamSettings]], penalty_scale: Float32s | float = 1.0
    ) -> None:
        self._device = device
        members = len(networks[0][0].weights)
        self.state = AdamState(
            non_finite=filled(device, (members,), np.int32),
            counts=filled(device, (members, 2), np.int64),
            corrections=filled(device, (members, 2), value=[1 / (1 - _BETA1), 1 / (1 - _BETA2)]),
            penalty_scale=filled(device, (members,), value=penalty_scale),
        )
        self._settings = {network: AdamSettings._make(map(np.float32, settings)) for network, settings in networks}
        self._arrays = {
            network: [filled(device, network.weights.shape) for _ in range(3)] for network in self._settings
        }
        self._lengths = {each: filled(device, (members, each.layout.sizes[0])) for each in self._settings}
        self._lanes = {
            each: filled(device, (members, each.layout.sizes[0] * _LANES))
            for each, settings in networks
            if device.name == "cuda" and settings.sparsity and each.layout.sizes[1] >= 4 * _LANES
        }

    def gradients(self, network: Trainable) -> Gradients:
        return Gradients(self._arrays[network][0], self.state.non_finite)

    def step(self, find_gradients: Work, *beside: Work) -> None:
        """Find the gradients and apply them. `beside` is work that must see the same `state` as this step."""
        sparse = [network for network, settings in self._settings.items() if settings.sparsity]
        self._device.concurrently(find_gradients, *(partial(self._measure_inputs, network) for network in sparse))
        self._device.concurrently(*(partial(self._move, network) for network in self._settings), *beside)
        self._device.parallel_for(count_step, (len(self.state.non_finite), 1, 1), self.state)

    def operands(self, network: Trainable) -> Operands:
        arrays = network.weights, network.averaged, *self._arrays[network]
        lasso = network.weights, self.gradients(network).values, self._lengths[network]
        return Operands(arrays, lasso, self.state, self._settings[network])

    def _measure_inputs(self, network: Trainable) -> None:
        (inputs, width), values, lengths = network.layout.sizes[:2], network.weights, self._lengths[network]
        if network in self._lanes:
            self._device.parallel_for(_lane_norms, (len(lengths), inputs, _LANES), values, width, self._lanes[network])
            values, width = self._lanes[network], _LANES
        self._device.parallel_for(input_norms, (len(lengths), 1, inputs), values, width, lengths)

    def _move(self, network: Trainable) -> None:
        device, (arrays, (_, _, lengths), state, how) = self._device, self.operands(network)
        (members, size), (inputs, width) = network.weights.shape, network.layout.sizes[:2]
        first = inputs * width if how.sparsity else 0
        sparse = partial(
            device.parallel_for, _update_sparse, (members, inputs, width), arrays, lengths, width, state, how
        )
        others = partial(device.parallel_for, _update_from, (members, 1, size - first), first, arrays, state, how)
        device.concurrently(others, *[sparse] * bool(first))
