"""Fine-tunes Habi on bars that it has traded: the critic by temporal differences, and the policy by the critic."""

from functools import partial
from typing import NamedTuple

from numba import float32

from kernels.arrays import DeviceArray, DeviceArrays
from kernels.device import Device, filled
from kernels.fills import unrealised_profit
from kernels.habi.environment import ALLOWED, action_at, advance, observe_account, target_for, terms_at, unit_at
from kernels.habi.networks import Networks
from kernels.habi.passes import Batch, CriticPass, RandomStream, TrainingData, copy_into, through_sigmoid
from kernels.habi.teacher import position_in
from kernels.jit import device_function
from kernels.nn.adam import Adam, AdamSettings, Trainable
from kernels.nn.layers import Mlp, MlpPass

POLICY_EVERY, REFRESH_EVERY = 5, 120  # steps of the critic
_POLICY_PACE = 0.3  # of the critic's rate. Any faster, the code runs off to where the critic is merely hopeful


class OnlineParams(NamedTuple):
    batch: int
    candidates: int
    rate: float
    seed: int


class _Transitions(NamedTuple):
    rewards: DeviceArray
    done: DeviceArray
    refused: DeviceArray
    observations: DeviceArray  # after the next bar


@device_function
def _transition(
    _: int, i: int, n: int, data: TrainingData, picked: DeviceArray, actions: DeviceArray, after: _Transitions
) -> None:
    """Simulate each candidate for one bar from the virtual account's state. An episode ends with the trading hours."""
    env, rows, states = data
    index = i * (len(after.rewards) // len(picked)) + n
    t, held = states.bars[picked[i]], position_in(states, picked[i])
    order = target_for(action_at(actions[0, index]), env, t)
    before = unrealised_profit(held, terms_at(env, t))
    held, booked, floating = advance(held, order, env, t + 1)
    change = booked + floating - before
    seen = after.observations[0, index]
    after.rewards[index] = change / unit_at(env, t) - (env.penalty if order.keep else 0.0)
    after.done[index], after.refused[index] = env.bars[t + 1, ALLOWED] == 0, order.keep
    for j in range(rows.shape[1]):
        seen[j] = rows[t + 1, j]
    observe_account(seen[rows.shape[1] :], held, states.balances[picked[i]] + booked, booked, change, env, t + 1)


@device_function
def bootstrap(
    _: int, __: int, i: int, after: DeviceArrays, values: DeviceArray, discount: float, out: DeviceArray
) -> None:
    """Write the target y = r + γ(1 - d)b, where b is the best value among the next observation's candidates."""
    rewards, done = after
    count = values.shape[1] // len(out)
    best = values[0, i * count, 0]
    for n in range(i * count, (i + 1) * count):
        best = max(best, values[0, n, 0])
    out[i] = rewards[i] if done[i] else rewards[i] + discount * best


@device_function
def _to_actions(_: int, i: int, k: int, slopes: DeviceArray, actions: DeviceArray, deltas: DeviceArray) -> None:
    deltas[0, i, k] = -through_sigmoid(slopes[0, i, k], actions[0, i, k]) / float32(deltas.shape[1])


@device_function
def _add_direct(_: int, i: int, k: int, slopes: DeviceArray, rows: int, deltas: DeviceArray) -> None:
    deltas[0, i, k] -= slopes[0, i, k] / float32(rows)


class _Stage:
    """Holds a batch, its candidates and their values, and an optimiser for two of the networks."""

    def __init__(
        self,
        device: Device,
        networks: Networks[Trainable],
        learning: tuple[Trainable, Trainable],
        data: TrainingData,
        params: OnlineParams,
        purpose: int,
    ) -> None:
        self._device, self._data, self._networks = device, data, networks
        self.adam = Adam(device, [(network, AdamSettings(params.rate)) for network in learning])
        self.gradients = [self.adam.gradients(network) for network in learning]
        self._streams = [RandomStream.of(self.adam.state, params.seed, purpose + offset) for offset in range(3)]
        self.batch = Batch(device, data, params.batch, self._streams[0])
        self.prior = MlpPass(device, networks.prior, params.batch, self.batch.observations)
        self.critic_pass = CriticPass(device, networks, self.prior, params.candidates, self._streams[1])

    def find_gradients(self) -> None:
        self.batch.draw()
        self.prior.forward()
        self.critic_pass.forward()

    def step(self) -> None:
        self.adam.step(self.find_gradients)


class CriticStage(_Stage):
    def __init__(self, device: Device, networks: Networks[Trainable], data: TrainingData, params: OnlineParams) -> None:
        super().__init__(device, networks, (networks.context, networks.critic), data, params, purpose=0)
        rows = params.batch * params.candidates
        self._shape = 1, params.batch, params.candidates
        self.copies = Networks(*(Mlp(each.layout, filled(device, each.weights.shape)) for each in networks))
        self.next_prior = MlpPass(device, self.copies.prior, rows)
        self.next_critic_pass = CriticPass(device, self.copies, self.next_prior, params.candidates, self._streams[2])
        rewards, done, refused, self.targets = (filled(device, (rows,)) for _ in range(4))
        self.after = _Transitions(rewards, done, refused, self.next_prior.inputs)

    def refresh(self) -> None:
        for network, copy in zip(self._networks, self.copies, strict=True):
            shape = 1, *copy.weights.shape
            self._device.parallel_for(copy_into, shape, network.weights.reshape(shape), copy.weights.reshape(shape))

    def find_gradients(self) -> None:
        super().find_gradients()
        device, after, values = self._device, self.after, self.next_critic_pass.critic.outputs
        device.parallel_for(
            _transition, self._shape, self._data, self.batch.picked, self.critic_pass.actor.actions, after
        )
        self.next_prior.forward()
        self.next_critic_pass.forward()
        discount = self._data.env.discount
        device.parallel_for(
            bootstrap, (1, 1, len(self.targets)), (after.rewards, after.done), values, discount, self.targets
        )
        self.critic_pass.regress(self.targets, *self.gradients)

    def diagnostics(self) -> dict[str, float]:
        refused = self._device.to_host(self.after.refused)
        return {"critic_error": self.critic_pass.error(self.targets), "inadmissible_share": float(refused.mean())}


class PolicyStage(_Stage):
    """Raises the candidates' mean value. The critic stays frozen, and there is no KL."""

    def __init__(self, device: Device, networks: Networks[Trainable], data: TrainingData, params: OnlineParams) -> None:
        super().__init__(device, networks, (networks.prior, networks.decoder), data, params, purpose=3)
        deltas = self.critic_pass.critic.deltas
        device.parallel_for(_fill_ones, deltas.shape, deltas)

    def find_gradients(self) -> None:
        super().find_gradients()
        device, prior = self._device, self.prior
        actor, context, critic = self.critic_pass.actor, self.critic_pass.context, self.critic_pass.critic

        def through_actions() -> None:
            deltas = actor.decoder.deltas
            device.parallel_for(_to_actions, deltas.shape, critic.input_deltas, actor.actions, deltas)
            actor.backward(self.gradients[1], then=lambda: None)

        # The value depends on the code through the actions and directly. The two meet after the sampling step.
        critic.backward(None, to_inputs=through_actions, to_context=partial(context.backward, None, lambda: None))
        device.parallel_for(_add_direct, prior.deltas.shape, context.input_deltas, critic.deltas.shape[1], prior.deltas)
        prior.backward(self.gradients[0])


@device_function
def _fill_ones(_: int, i: int, __: int, deltas: DeviceArray) -> None:
    deltas[0, i, 0] = 1  # the backward pass then gives each value's own slopes


def fine_tune(
    device: Device, networks: Networks[Trainable], data: TrainingData, params: OnlineParams
) -> dict[str, float]:
    """Take a step of the critic for each state, and one of the policy for every few. Return the diagnostics."""
    critic = CriticStage(device, networks, data, params)
    policy = PolicyStage(device, networks, data, params._replace(rate=_POLICY_PACE * params.rate))
    critic_step, policy_step = device.capture(critic.step), device.capture(policy.step)
    for step in range(len(data.states.bars)):
        if step % REFRESH_EVERY == 0:
            critic.refresh()
        critic_step()
        if (step + 1) % POLICY_EVERY == 0:
            policy_step()
    return critic.diagnostics()
