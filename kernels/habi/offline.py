"""Trains Habi offline: each step clones the teacher and fits the critic to simulated outcomes."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import float32

from kernels.arrays import DeviceArray, DeviceArrays
from kernels.device import Device, filled
from kernels.habi.environment import ACTION, action_at, outcome, target_for
from kernels.habi.networks import Networks
from kernels.habi.passes import ActorPass, Batch, CriticPass, RandomStream, TrainingData, join, through_sigmoid
from kernels.habi.teacher import position_in
from kernels.jit import device_function
from kernels.nn.activations import exp
from kernels.nn.adam import Adam, AdamSettings, AdamState, Trainable, adam_step
from kernels.nn.layers import MlpPass

_LEAST_BETA, _MOST_BETA = math.log(1e-6), math.log(10)


class OfflineParams(NamedTuple):
    batch: int
    candidates: int
    beta: float
    beta_rate: float
    kl_target: float
    critic_on_prior: bool  # or, as published, on the posterior's code
    seed: int


@device_function
def _append_label(
    _: int, i: int, j: int, seen: DeviceArray, labels: DeviceArray, picked: DeviceArray, width: int, out: DeviceArray
) -> None:
    join(seen[0, i], width, labels[picked[i]], out[0, i], j)


@device_function
def _cloning_gradient(
    _: int, i: int, k: int, actions: DeviceArray, labels: DeviceArray, picked: DeviceArray, deltas: DeviceArray
) -> None:
    """Write the gradient of the mean squared error of all outputs against the teacher."""
    label = labels[picked[np.uint32(i) // (np.uint32(deltas.shape[1]) // np.uint32(len(picked)))], k]
    action = actions[0, i, k]
    deltas[0, i, k] = float32(-2) * through_sigmoid(label - action, action) / float32(deltas.shape[1] * ACTION)


@device_function
def _kl_gradient(
    _: int, i: int, k: int, codes: DeviceArrays, beta: DeviceArray, deltas: DeviceArrays, kl: DeviceArray
) -> None:
    """Write the gradient of β·KL(posterior ‖ prior). It is the prior's whole loss, and adds to the posterior's."""
    prior, posterior = codes
    v = np.uint64(k + kl.shape[1])  # where the log variance lies
    weight, half = exp(beta[0]) / float32(kl.shape[0]), float32(0.5)
    gap = posterior[0, i, k] - prior[0, i, k]
    log_ratio = posterior[0, i, v] - prior[0, i, v]
    precision = exp(-prior[0, i, v])
    ratio, stretch = exp(log_ratio), gap * gap * precision
    kl[i, k] = half * (ratio + stretch - log_ratio - float32(1))
    deltas[0][0, i, k], deltas[0][0, i, v] = -weight * gap * precision, weight * half * (float32(1) - ratio - stretch)
    deltas[1][0, i, k] += weight * gap * precision
    deltas[1][0, i, v] += weight * half * (ratio - float32(1))


@device_function
def _sum_kl(
    _: int, __: int, lane: int, kl: DeviceArray, sums: DeviceArray, beta: DeviceArray, adam: AdamState, lasso: float
) -> None:
    if lane == 0:  # the penalty on the encoders' inputs keeps in step with the KL that it is weighed against
        adam.penalty_scale[0] = lasso * exp(beta[0])
    total = float32(0)
    for index in range(lane, len(kl), len(sums)):
        total += kl[np.uint64(index)]
    sums[lane] = total


@device_function
def _step_beta(
    _: int,
    __: int,
    ___: int,
    sums: DeviceArray,
    rows: int,
    target: float,
    rate: float,
    adam: AdamState,
    beta: DeviceArray,
) -> None:
    """Move ln β by Adam, so that the KL nears its target. `beta` holds ln β and then its two moments."""
    kl = float32(1e-12)
    for part in sums:
        kl += max(part, float32(0))
    if not adam.non_finite[0]:
        move, beta[1], beta[2] = adam_step(math.log10(target * rows / kl), beta[1], beta[2], adam.corrections[0])
        beta[0] = min(max(beta[0] + rate * move, _LEAST_BETA), _MOST_BETA)


@device_function
def simulate(
    _: int, i: int, n: int, data: TrainingData, picked: DeviceArray, actions: DeviceArray, out: DeviceArrays
) -> None:
    outcomes, refused = out
    index = i * (len(outcomes) // len(picked)) + n
    t = data.states.bars[picked[i]]
    action = action_at(actions[0, index])
    outcomes[index] = outcome(position_in(data.states, picked[i]), action, data.env, t)
    refused[index] = target_for(action, data.env, t).keep


class OfflineTrainer:
    def __init__(
        self,
        device: Device,
        networks: Networks[Trainable],
        adam_settings: Networks[AdamSettings],
        data: TrainingData,
        labels: DeviceArray,
        params: OfflineParams,
    ) -> None:
        self._device, self.data, self._labels, self._params = device, data, labels, params
        self.adam = Adam(device, list(zip(networks, adam_settings, strict=True)))
        self.gradients = Networks(*map(self.adam.gradients, networks))
        streams = [RandomStream.of(self.adam.state, params.seed, purpose) for purpose in range(3)]

        self.batch = Batch(device, data, params.batch, streams[0])
        self.prior = MlpPass(device, networks.prior, params.batch, self.batch.observations)
        self.posterior = MlpPass(device, networks.posterior, params.batch)
        self.clone = ActorPass(device, networks.decoder, self.posterior, params.candidates, streams[1])
        source = self.prior if params.critic_on_prior else self.posterior
        self.critic_pass = CriticPass(device, networks, source, params.candidates, streams[2])
        self.outcomes, self._refused = (filled(device, (params.batch * params.candidates,)) for _ in range(2))
        self.beta = filled(device, (3,), value=[math.log(params.beta), 0, 0])
        self._kl = filled(device, (params.batch, networks.decoder.layout.sizes[0]))
        # A long sum takes two rounds, since few lanes would be slow.
        self._kl_sums = [filled(device, (lanes,)) for lanes in ((2048, 128) if self._kl.size > 2**14 else (128,))]
        self._lasso = 1.0

    def study(self, states: int, steps: int, lasso: float) -> None:
        """Take steps on the first so many states, with `lasso` times the group lasso."""
        self.batch.count, self._lasso = states, float(lasso)
        step = self._device.capture(self.step)
        for _ in range(steps):
            step()

    def step(self) -> None:
        self.adam.step(self.find_gradients, self._adapt_beta)

    def find_gradients(self) -> None:
        self.batch.draw()
        self._device.concurrently(self._encode_label, self.prior.forward)
        self._device.concurrently(self._fit_critic, self._clone_teacher)

    def _encode_label(self) -> None:
        batch, out = self.batch, self.posterior.inputs
        shape = 1, self._params.batch, batch.width + ACTION
        self._device.parallel_for(
            _append_label, shape, batch.observations, self._labels, batch.picked, batch.width, out
        )
        self.posterior.forward()

    def _clone_teacher(self) -> None:
        deltas = self.clone.decoder.deltas
        self.clone.forward()
        self._device.parallel_for(
            _cloning_gradient, deltas.shape, self.clone.actions, self._labels, self.batch.picked, deltas
        )
        self.clone.backward(self.gradients.decoder, then=self._align_codes)

    def _align_codes(self) -> None:
        device, kl = self._device, self._kl
        codes = self.prior.outputs, self.posterior.outputs
        device.parallel_for(
            _kl_gradient, (1, *kl.shape), codes, self.beta, (self.prior.deltas, self.posterior.deltas), kl
        )
        device.concurrently(
            lambda: self.prior.backward(self.gradients.prior),
            lambda: self.posterior.backward(self.gradients.posterior),
            self._add_up_kl,
        )

    def _add_up_kl(self) -> None:
        for terms, sums in pairwise([self._kl.reshape(self._kl.size), *self._kl_sums]):
            self._device.parallel_for(_sum_kl, (1, 1, len(sums)), terms, sums, self.beta, self.adam.state, self._lasso)

    def _fit_critic(self) -> None:
        self.critic_pass.forward(beside=self._simulate)
        self.critic_pass.regress(self.outcomes, self.gradients.context, self.gradients.critic)

    def _simulate(self) -> None:
        shape, actions = (1, self._params.batch, self._params.candidates), self.critic_pass.actor.actions
        self._device.parallel_for(
            simulate, shape, self.data, self.batch.picked, actions, (self.outcomes, self._refused)
        )

    def _adapt_beta(self) -> None:
        rows, target, rate = self._params.batch, float(self._params.kl_target), float(self._params.beta_rate)
        self._device.parallel_for(
            _step_beta, (1, 1, 1), self._kl_sums[-1], rows, target, rate, self.adam.state, self.beta
        )

    def diagnostics(self) -> dict[str, float]:
        """Return the losses and statistics of the last batch."""
        to_host = self._device.to_host
        labels = np.repeat(to_host(self._labels)[to_host(self.batch.picked)], self._params.candidates, axis=0)
        return {
            "reconstruction_error": float(np.mean((to_host(self.clone.actions)[0, :, :ACTION] - labels) ** 2)),
            "kl": float(to_host(self._kl).sum(axis=1).mean()),
            "beta": math.exp(to_host(self.beta)[0]),
            "critic_error": self.critic_pass.error(self.outcomes),
            "inadmissible_share": float(to_host(self._refused).mean()),
        }
