"""Builds the passes that offline and online training share. There is one member, so the first index is always 0."""

from typing import NamedTuple

import numpy as np
from numba import float32

from kernels.arrays import DeviceArray
from kernels.device import Device, filled
from kernels.habi.environment import ACCOUNT, ACTION, Environment
from kernels.habi.networks import Networks
from kernels.habi.teacher import States
from kernels.jit import device_function
from kernels.nn.activations import exp, sigmoid
from kernels.nn.adam import AdamState, steps_taken
from kernels.nn.layers import Gradients, Mlp, MlpPass, Work, input_rows
from kernels.random import below, branch, roughly_normal

_GROUP = 4  # samples that are drawn together, since finding their places costs more than drawing one


class TrainingData(NamedTuple):
    """Holds what Habi learns from, on the device."""

    env: Environment
    rows: DeviceArray  # the scaled inputs of each of the environment's bars
    states: States


class RandomStream(NamedTuple):
    """Gives random numbers that change with each step of an optimiser."""

    seed: int
    counts: DeviceArray

    @classmethod
    def of(cls, adam: AdamState, seed: int, purpose: int) -> "RandomStream":
        return cls((seed + purpose) % 2**63, adam.counts)


@device_function
def _key(stream: RandomStream) -> int:
    return branch(stream.seed, steps_taken(stream.counts, 0))


@device_function
def _pick(_: int, __: int, i: int, stream: RandomStream, count: int, picked: DeviceArray) -> None:
    picked[i] = below(_key(stream), i, count)


@device_function
def join(first: DeviceArray, width: int, second: DeviceArray, out: DeviceArray, j: int) -> None:
    """Concatenate `width` values of `first` and all of `second`. Choosing between them would cost a fetch a lane."""
    if j < width:
        out[j] = first[j]
    if j < len(second):
        out[np.uint64(width + j)] = second[j]


@device_function
def _observe(_: int, i: int, j: int, rows: DeviceArray, states: States, picked: DeviceArray, out: DeviceArray) -> None:
    join(rows[states.bars[picked[i]]], rows.shape[1], states.accounts[picked[i]], out[0, i], j)


class Batch:
    """Draws states at random, and builds their observations."""

    def __init__(self, device: Device, data: TrainingData, size: int, stream: RandomStream) -> None:
        self._device, self._data, self._stream = device, data, stream
        self.count = len(data.states.bars)  # it draws from the first so many
        self.width = data.rows.shape[1] + ACCOUNT
        self.picked, self.observations = filled(device, (size,), np.uint32), input_rows(device, 1, size, self.width)

    def draw(self) -> None:
        _, rows, states = self._data
        size = len(self.picked)
        self._device.parallel_for(_pick, (1, 1, size), self._stream, self.count, self.picked)
        self._device.parallel_for(_observe, (1, size, self.width), rows, states, self.picked, self.observations)


class _Sampling(NamedTuple):
    """Holds what all the samples of a step share."""

    spreads: DeviceArray  # (codes, latent)
    key: DeviceArray


@device_function
def _prepare_sampling(_: int, i: int, k: int, code: DeviceArray, stream: RandomStream, out: _Sampling) -> None:
    out.spreads[i, k] = exp(code[0, i, np.uint64(out.spreads.shape[1] + k)] * float32(0.5))
    if i == 0 and k == 0:
        out.key[0] = _key(stream)


@device_function
def _sample(
    i: int, group: int, k: int, code: DeviceArray, how: _Sampling, count: int, noise: DeviceArray, out: DeviceArray
) -> None:
    mean, spread, key, latent = code[0, i, k], how.spreads[i, k], how.key[0], noise.shape[1]
    first = i * count + _GROUP * group
    for n in range(_GROUP):
        drawn = roughly_normal(key, first * latent + k + n * latent)
        if n < count - _GROUP * group:
            noise[np.uint64(first + n), k], out[0, np.uint64(first + n), k] = drawn, mean + spread * drawn


@device_function
def _squash(_: int, i: int, k: int, sums: DeviceArray, actions: DeviceArray) -> None:
    actions[0, i, k] = sigmoid(sums[0, i, k])


@device_function
def through_sigmoid(signal: float, action: float) -> float:
    """Backpropagate through a sigmoid. `signal`, the wanted move of the action, is first cut to keep it in 0 to 1."""
    return (min(max(action + signal, float32(0)), float32(1)) - action) * action * (float32(1) - action)


@device_function
def _to_code(
    _: int, i: int, k: int, code: DeviceArray, noise: DeviceArray, deltas: DeviceArray, out: DeviceArray
) -> None:
    latent, count = noise.shape[1], np.uint32(noise.shape[0]) // np.uint32(code.shape[1])
    mean = spread = float32(0)
    for n in range(i * count, (i + 1) * count):
        error = deltas[0, np.uint64(n), k]
        mean, spread = mean + error, spread + error * noise[np.uint64(n), k]
    v = np.uint64(latent + k)
    out[0, i, k], out[0, i, v] = mean, spread * float32(0.5) * exp(code[0, i, v] * float32(0.5))


class ActorPass:
    """Samples each code of `source`, and decodes the samples into candidate actions."""

    def __init__(self, device: Device, decoder: Mlp, source: MlpPass, count: int, stream: RandomStream) -> None:
        rows = source.outputs.shape[1] * count
        self._device, self._source, self._count, self._stream = device, source, count, stream
        self.decoder = MlpPass(device, decoder, rows)
        self.noise = filled(device, (rows, decoder.layout.sizes[0]))
        spreads = filled(device, (rows // count, self.noise.shape[1]))
        self._sampling = _Sampling(spreads, filled(device, (1,), np.uint64))
        self.actions = input_rows(device, 1, rows, ACTION)

    def forward(self) -> None:
        device, decoder, code = self._device, self.decoder, self._source.outputs
        shape = code.shape[1], -(-self._count // _GROUP), self.noise.shape[1]
        device.parallel_for(_prepare_sampling, (1, *shape[::2]), code, self._stream, self._sampling)
        device.parallel_for(_sample, shape, code, self._sampling, self._count, self.noise, decoder.inputs)
        decoder.forward()
        device.parallel_for(_squash, decoder.outputs.shape, decoder.outputs, self.actions)

    def backward(self, gradients: Gradients, then: Work) -> None:
        """Backpropagate from the decoder's `deltas` to the source's, through the same noise."""
        code, shape = self._source.outputs, (1, self._source.outputs.shape[1], self.noise.shape[1])

        def to_code() -> None:
            self._device.parallel_for(_to_code, shape, code, self.noise, self.decoder.input_deltas, self._source.deltas)
            then()

        self.decoder.backward(gradients, to_inputs=to_code)


@device_function
def copy_into(_: int, i: int, k: int, source: DeviceArray, out: DeviceArray) -> None:
    out[0, i, k] = source[0, i, k]


class CriticPass:
    """Proposes candidate actions for each code of `source`, and values them with the critic."""

    def __init__(
        self, device: Device, networks: Networks[Mlp], source: MlpPass, count: int, stream: RandomStream
    ) -> None:
        self._device, self._source, rows = device, source, source.outputs.shape[1]
        self.actor = ActorPass(device, networks.decoder, source, count, stream)
        self.context = MlpPass(device, networks.context, rows)
        self.critic = MlpPass(device, networks.critic, rows * count, self.actor.actions, self.context)

    def forward(self, beside: Work = lambda: None) -> None:
        """Compute the actions and their values. `beside` runs alongside the critic, and may read the actions."""

        def context() -> None:
            self._device.parallel_for(copy_into, self._source.outputs.shape, self._source.outputs, self.context.inputs)
            self.context.forward()

        self._device.concurrently(self.actor.forward, context)
        self._device.concurrently(self.critic.forward, beside)

    def regress(self, targets: DeviceArray, context: Gradients, critic: Gradients) -> None:
        """Find the gradients of the mean squared error. One unknown target makes them NaN, which drops the batch."""
        self._device.parallel_for(
            _critic_gradient, (1, 1, len(targets)), self.critic.outputs, targets, self.critic.deltas
        )
        self.critic.backward(critic, to_context=lambda: self.context.backward(context))

    def error(self, targets: DeviceArray) -> float:
        """Return the mean squared error of the last values."""
        return float(np.mean((self._device.to_host(self.critic.outputs).ravel() - self._device.to_host(targets)) ** 2))


@device_function
def _critic_gradient(_: int, __: int, i: int, values: DeviceArray, targets: DeviceArray, deltas: DeviceArray) -> None:
    deltas[0, i, 0] = float32(2) * (values[0, i, 0] - targets[i]) / float32(len(targets))
