"""Fits many networks to targets at once. Each has its own rows, scaling and seed, and its own early stop."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import float32

from kernels.arrays import DeviceArray, DeviceArrays, Float32s
from kernels.device import Device, filled
from kernels.jit import device_function
from kernels.nn.adam import REFUSED, STEPS, Adam, AdamSettings, Trainable
from kernels.nn.encoding import level, step
from kernels.nn.layers import Mlp, MlpPass, input_rows
from kernels.random import below, branch
from kernels.weights import MlpLayout

ROUND = 50  # steps between validations
_CHUNK = 1024  # validation rows at a time
TRAIN, VALIDATE, SHIFT = range(3)


class Samples(NamedTuple):
    """Holds the rows that all members share, and each member's use of them."""

    inputs: DeviceArray  # (rows, inputs)
    targets: DeviceArray  # (rows, targets)
    choices: DeviceArray  # (members, any): the indices of its training rows, then of its validation rows
    counts: DeviceArray  # (members, 3): how many of each, and what to add to a row's index to find its targets
    scaling: DeviceArray  # (members, [centre, divisor], inputs)
    seeds: DeviceArray


class RegressionSetup(NamedTuple):
    layouts: tuple[MlpLayout, ...]  # side by side on the same inputs; their outputs are added
    adam_settings: tuple[AdamSettings, ...]
    batch: int
    steps: int
    patience: int  # validations without gain after which a member stops


@device_function
def draw_batch(m: int, _: int, i: int, samples: Samples, counts: DeviceArray, picked: DeviceArray) -> None:
    key = branch(samples.seeds[m], counts[m, STEPS] + counts[m, REFUSED])
    picked[m, i] = samples.choices[m, below(key, i, samples.counts[m, TRAIN])]


@device_function
def _validation_chunk(m: int, _: int, i: int, samples: Samples, first: int, picked: DeviceArray) -> None:
    counts = samples.counts[m]
    picked[m, i] = samples.choices[m, counts[TRAIN] + min(first + i, counts[VALIDATE] - 1)]


@device_function
def _encode(m: int, i: int, j: int, samples: Samples, picked: DeviceArray, with_steps: bool, out: DeviceArray) -> None:
    width = samples.inputs.shape[1]
    out[m, i, j] = value = level(samples.inputs[picked[m, i], j], samples.scaling[m, 0, j], samples.scaling[m, 1, j])
    if with_steps:
        out[m, i, np.uint64(width + j)] = step(value)


@device_function
def _residual(m: int, i: int, k: int, samples: Samples, picked: DeviceArray, outputs: DeviceArrays) -> float:
    total = -samples.targets[np.uint64(picked[m, i] + samples.counts[m, SHIFT]), k]
    for each in outputs:
        total += each[m, i, k]
    return total


@device_function
def _loss_gradient(
    m: int, k: int, i: int, samples: Samples, picked: DeviceArray, outputs: DeviceArrays, deltas: DeviceArrays
) -> None:
    """Write the gradient of half the squared error, averaged over the batch."""
    error = _residual(m, i, k, samples, picked, outputs) / float32(picked.shape[1])
    for each in deltas:
        each[m, i, k] = error


@device_function
def _validation_loss(
    m: int, _: int, lane: int, data: Samples, picked: DeviceArray, outputs: DeviceArrays, first: int, out: DeviceArray
) -> None:
    total = out[m, lane] if first else 0.0
    for i in range(lane, min(picked.shape[1], data.counts[m, VALIDATE] - first), out.shape[1]):
        for k in range(data.targets.shape[1]):
            total += _residual(m, i, k, data, picked, outputs) ** 2
    out[m, lane] = total


@device_function
def _early_stop(
    m: int, _: int, __: int, losses: DeviceArray, least: DeviceArray, stalls: DeviceArray, patience: int
) -> None:
    loss = 0.0
    for part in losses[m]:
        loss += part
    if loss < least[m] and stalls[m] < patience:  # one that has stopped stays stopped, however long the others go on
        least[m], stalls[m] = loss, 0
    else:
        stalls[m] += 1


@device_function
def _save_best(m: int, _: int, k: int, stalls: DeviceArray, weights: DeviceArray, best: DeviceArray) -> None:
    if stalls[m] == 0:
        best[m, k] = weights[m, k]


class _Batch:
    """Holds the rows picked for each member, and the passes that see them."""

    def __init__(self, device: Device, samples: Samples, networks: Sequence[Mlp], rows: int) -> None:
        self._device, self._samples = device, samples
        self.picked = filled(device, (len(samples.seeds), rows), np.uint32)
        inputs = input_rows(device, len(samples.seeds), rows, networks[0].layout.sizes[0])
        self.passes = [MlpPass(device, network, rows, inputs) for network in networks]
        self.outputs = tuple(each.outputs for each in self.passes)
        self._has_steps = networks[0].layout.sizes[0] > samples.inputs.shape[1]

    def forward(self) -> None:
        shape, inputs = (*self.picked.shape, self._samples.inputs.shape[1]), self.passes[0].inputs
        self._device.parallel_for(_encode, shape, self._samples, self.picked, self._has_steps, inputs)
        self._device.concurrently(*(each.forward for each in self.passes))


class Members:
    """Holds the members' networks, from their initial weights on, and the record of their validations."""

    def __init__(self, device: Device, samples: Samples, setup: RegressionSetup) -> None:
        self._device, self._setup, self._members = device, setup, len(samples.seeds)
        rngs = [np.random.default_rng(seed) for seed in samples.seeds]
        self.networks = [
            Trainable(device, layout, np.array([layout.initial(rng) for rng in rngs])) for layout in setup.layouts
        ]
        # Noise in a gradient's mean falls with the root of the rows, and so may the penalty that holds it down.
        penalty_scale = np.sqrt(10_000 / samples.counts[:, TRAIN]).astype(np.float32)
        self.adam = Adam(device, list(zip(self.networks, setup.adam_settings, strict=True)), penalty_scale)
        self._losses = filled(device, (self._members, 32), np.float64)
        self._least = filled(device, (self._members,), np.float64, np.inf)
        self._stalls = filled(device, (self._members,), np.int64)
        self._best = [filled(device, each.weights.shape) for each in self.networks]

    def _keep_best(self) -> None:
        """Judge the losses of a validation."""
        device, members = self._device, self._members
        device.parallel_for(_early_stop, (members, 1, 1), self._losses, self._least, self._stalls, self._setup.patience)
        for network, best in zip(self.networks, self._best, strict=True):
            device.parallel_for(_save_best, (members, 1, best.shape[1]), self._stalls, network.averaged, best)


class Regression(Members):
    """Takes each stage of a step for all members in one launch."""

    def __init__(self, device: Device, samples: Samples, setup: RegressionSetup) -> None:
        """Copy `samples` from the host to the device."""
        super().__init__(device, samples, setup)
        self._samples = Samples(*map(device.to_device, samples))
        self._validation_rows = int(samples.counts[:, VALIDATE].max())
        self.batch = _Batch(device, self._samples, self.networks, setup.batch)
        self._chunk = _Batch(device, self._samples, [Mlp(each.layout, each.averaged) for each in self.networks], _CHUNK)

    def fit(self) -> list[Float32s]:
        """Train, and return for each layout the members' weights at their best validation."""
        learn, validate = self._device.capture(self._learn), self._device.capture(self._validate)
        for _ in range(-(-self._setup.steps // ROUND)):
            for _ in range(ROUND):
                learn()
            validate()
            if self._device.to_host(self._stalls).min() >= self._setup.patience:
                break
        return [self._device.to_host(best) for best in self._best]

    def find_gradients(self) -> None:
        device, batch, samples = self._device, self.batch, self._samples
        shape = self._members, 1, self._setup.batch
        device.parallel_for(draw_batch, shape, samples, self.adam.state.counts, batch.picked)
        batch.forward()
        deltas = tuple(each.deltas for each in batch.passes)
        shape = (self._members, samples.targets.shape[1], self._setup.batch)
        device.parallel_for(_loss_gradient, shape, samples, batch.picked, batch.outputs, deltas)
        pairs = zip(batch.passes, self.networks, strict=True)
        device.concurrently(*(partial(each.backward, self.adam.gradients(network)) for each, network in pairs))

    def _learn(self) -> None:
        self.find_gradients()
        self.adam.step()

    def _validate(self) -> None:
        device, chunk, members = self._device, self._chunk, self._members
        for first in range(0, self._validation_rows, _CHUNK):
            device.parallel_for(_validation_chunk, (members, 1, _CHUNK), self._samples, first, chunk.picked)
            chunk.forward()
            device.parallel_for(
                _validation_loss, (members, 1, 32), self._samples, chunk.picked, chunk.outputs, first, self._losses
            )
        self._keep_best()
