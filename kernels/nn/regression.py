"""Fits many networks to targets at once. Each has its own rows, scaling and seed, and its own early stop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numba import float32, int32, uint32

from kernels.arrays import DeviceArray, Float32s
from kernels.device import Device, filled
from kernels.jit import device_function
from kernels.nn.adam import Adam, AdamSettings, Trainable, steps_taken
from kernels.nn.encoding import level, step
from kernels.nn.layers import Mlp, MlpForward, MlpPass
from kernels.random import below, branch
from kernels.weights import MlpLayout

ROUND = 50  # steps between validations
LOSS_PARTS = 32  # of a validation, which are summed side by side
_CHUNK = 1024  # validation rows at a time
_TURN = 100  # launches, after which another fit may have the host
TRAIN, VALIDATE, SHIFT = range(3)


class Samples(NamedTuple):
    """Holds the rows that all members share, and each member's use of them."""

    inputs: DeviceArray  # (rows, inputs)
    targets: DeviceArray  # (rows, targets)
    choices: DeviceArray  # (members, any): the indices of its training rows, then of its validation rows
    counts: DeviceArray  # (members, 3): how many of each, and what to add to a row's index to find its targets
    scaling: DeviceArray  # (members, [centre, divisor], inputs)
    seeds: DeviceArray

    def of(self, members: slice) -> "Samples":
        return Samples(self.inputs, self.targets, *(each[members] for each in self[2:]))


class RegressionSetup(NamedTuple):
    layout: MlpLayout
    adam_settings: AdamSettings
    batch: int
    steps: int
    patience: int  # validations without gain after which a member stops


class Member(NamedTuple):
    """Holds one member's part of `Samples`."""

    choices: DeviceArray
    training: int
    validation: int
    shift: int
    seed: int


@device_function
def member_of(samples: Samples, m: int) -> Member:
    counts = samples.counts[m]
    return Member(samples.choices[m], uint32(counts[TRAIN]), int32(counts[VALIDATE]), counts[SHIFT], samples.seeds[m])


@device_function
def training_row(own: Member, taken: int, i: int) -> int:
    """Draw the i-th row of the batch that follows so many steps."""
    return own.choices[uint32(below(branch(own.seed, taken), i, own.training))]


@device_function
def validation_row(own: Member, i: int) -> int:
    """Return the i-th validation row, or the last if there are fewer."""
    return own.choices[uint32(own.training + min(i, own.validation - 1))]


@device_function
def draw_batch(m: int, _: int, i: int, samples: Samples, counts: DeviceArray, picked: DeviceArray, ahead: int) -> None:
    picked[m, i] = training_row(member_of(samples, m), steps_taken(counts, m) + ahead, i)


@device_function
def _validation_chunk(m: int, _: int, i: int, samples: Samples, first: int, picked: DeviceArray) -> None:
    picked[m, i] = validation_row(member_of(samples, m), first + i)


@device_function
def _encode(m: int, i: int, j: int, samples: Samples, picked: DeviceArray, with_steps: bool, out: DeviceArray) -> None:
    width = samples.inputs.shape[1]
    out[m, i, j] = value = level(samples.inputs[picked[m, i], j], samples.scaling[m, 0, j], samples.scaling[m, 1, j])
    if with_steps:
        out[m, i, np.uint64(width + j)] = step(value)


@device_function
def _residual(m: int, i: int, k: int, samples: Samples, picked: DeviceArray, outputs: DeviceArray) -> float:
    return outputs[m, i, k] - samples.targets[np.uint64(picked[m, i] + samples.counts[m, SHIFT]), k]


@device_function
def _loss_gradient(
    m: int, k: int, i: int, samples: Samples, picked: DeviceArray, outputs: DeviceArray, deltas: DeviceArray
) -> None:
    """Write the gradient of half the squared error, averaged over the batch."""
    deltas[m, i, k] = _residual(m, i, k, samples, picked, outputs) / float32(picked.shape[1])


@device_function
def _validation_loss(
    m: int, _: int, lane: int, data: Samples, picked: DeviceArray, outputs: DeviceArray, first: int, out: DeviceArray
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


class Members(ABC):
    """Holds the members' networks, from their initial weights on, and the record of their validations."""

    def __init__(self, device: Device, samples: Samples, setup: RegressionSetup, weights: Float32s) -> None:
        self._device, self._setup, self._members = device, setup, len(samples.seeds)
        self.network = Trainable(device, setup.layout, weights)
        self._validation_rows = int(samples.counts[:, VALIDATE].max())
        # Noise in a gradient's mean falls with the root of the rows, and so may the penalty that holds it down.
        penalty_scale = np.sqrt(10_000 / samples.counts[:, TRAIN]).astype(np.float32)
        self.adam = Adam(device, [(self.network, setup.adam_settings)], penalty_scale)
        self._losses = filled(device, (self._members, LOSS_PARTS), np.float64)
        self._least = filled(device, (self._members,), np.float64, np.inf)
        self._stalls = filled(device, (self._members,), np.int64)
        self.best = filled(device, self.network.weights.shape)

    def fit(self) -> Float32s:
        """Train, and return the members' weights at their best validation."""
        for _ in self.turns():
            pass
        return self._device.to_host(self.best)

    @abstractmethod
    def turns(self) -> Iterator[None]:
        """Train, and fill `best`. It yields now and then, and before each wait, so that fits can take turns."""

    def _in_rounds(self, learn: Callable[[], object], times: int, validate: Callable[[], object]) -> Iterator[None]:
        """Call `learn` so many times before each validation."""
        device, members, patience = self._device, self._members, self._setup.patience

        def end_round() -> None:
            validate()
            device.parallel_for(_early_stop, (members, 1, 1), self._losses, self._least, self._stalls, patience)
            shape = members, 1, self.best.shape[1]
            device.parallel_for(_save_best, shape, self._stalls, self.network.averaged, self.best)

        launches = [device.capture(learn)] * times + [device.capture(end_round)]
        left, stalls = -(-self._setup.steps // ROUND), 0
        while rounds := min(left, max(patience - stalls, 0)):  # the fit cannot end sooner, so no need to ask
            for count, (_, launch) in enumerate(product(range(rounds), launches), 1):
                launch()
                if count % _TURN == 0:
                    yield
            yield
            left, stalls = left - rounds, int(device.to_host(self._stalls).min())


class Regression(Members):
    """Takes each stage of a step for all members in one launch. It suits networks of any size, on either device."""

    def __init__(self, device: Device, samples: Samples, setup: RegressionSetup, weights: Float32s) -> None:
        """Copy `samples` from the host to the device."""
        super().__init__(device, samples, setup, weights)
        self._samples = Samples(*map(device.to_device, samples))
        self.batch = MlpPass(device, self.network, setup.batch, is_batched=True)
        self._chunk = MlpForward(device, Mlp(setup.layout, self.network.averaged), _CHUNK, is_batched=True)
        self.picked, self._checked = (filled(device, (self._members, n), np.uint32) for n in (setup.batch, _CHUNK))
        self._draw(ahead=0)

    def turns(self) -> Iterator[None]:
        return self._in_rounds(self._learn, ROUND, self._validate)

    def _draw(self, ahead: int) -> None:
        shape, counts = (self._members, 1, self._setup.batch), self.adam.state.counts
        self._device.parallel_for(draw_batch, shape, self._samples, counts, self.picked, ahead)
        self._encode(self.picked, self.batch.inputs)

    def _encode(self, picked: DeviceArray, out: DeviceArray) -> None:
        width = self._samples.inputs.shape[1]
        has_steps = self._setup.layout.sizes[0] > width
        self._device.parallel_for(_encode, (*picked.shape, width), self._samples, picked, has_steps, out)

    def find_gradients(self) -> None:
        device, batch, samples = self._device, self.batch, self._samples
        batch.forward()
        shape = (self._members, samples.targets.shape[1], self._setup.batch)
        device.parallel_for(_loss_gradient, shape, samples, self.picked, batch.outputs, batch.deltas)
        batch.backward(self.adam.gradients(self.network))

    def _learn(self) -> None:
        self.adam.step(self.find_gradients, lambda: self._draw(ahead=1))

    def _validate(self) -> None:
        device, chunk, members = self._device, self._chunk, self._members
        for first in range(0, self._validation_rows, _CHUNK):
            device.parallel_for(_validation_chunk, (members, 1, _CHUNK), self._samples, first, self._checked)
            self._encode(self._checked, chunk.inputs)
            chunk.forward()
            operands = self._samples, self._checked, chunk.outputs, first, self._losses
            device.parallel_for(_validation_loss, (members, 1, LOSS_PARTS), *operands)
