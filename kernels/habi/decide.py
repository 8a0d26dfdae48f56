"""Makes Habi's decisions on the CPU: samples candidates from the prior, and takes the one the critic values most."""

import math
from typing import NamedTuple

import numpy as np
from numba import float32

from kernels.arrays import Float32s, Floats, Integers, Records
from kernels.cpu.dense import dense, pitch, run_layers
from kernels.fills import position_of, target_of, trade_bar, unrealised_profit
from kernels.habi.environment import ACCOUNT, ACTION, Action, Environment, action_at, target_for, terms_at
from kernels.habi.teacher import States, write_state
from kernels.jit import cpu_kernel, device_function
from kernels.nn.activations import exp, sigmoid
from kernels.nn.layers import leaky

LONG, SHORT = (1.0, 0.1, 0.1, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0, 0.1, 0.1)  # with the teacher's usual distances


class InferenceWeights(NamedTuple):
    """Holds the networks that a decision needs: the prior, the decoder, the context and the critic."""

    tables: tuple[Integers, Integers, Integers, Integers]
    weights: tuple[Float32s, Float32s, Float32s, Float32s]
    noise: Float32s  # (candidates, latent): drawn once for the model, so that a decision depends on its inputs alone


@cpu_kernel
def scratch_for(model: InferenceWeights) -> Float32s:
    widest = max(model.tables[0][:, 2].max(), ACTION)
    return np.empty((6, max(len(model.noise), 2) * pitch(widest)), np.float32)


@device_function
def _code(model: InferenceWeights, observation: Float32s, scratch: Float32s) -> Float32s:
    """Return the prior's code, and leave its share of the critic's first layer in the scratch."""
    code = run_layers(model.tables[0], model.weights[0], 1, observation, 0, scratch[:2])
    dense(model.tables[2][0], model.weights[2], 1, code, 0, scratch[4], float32(1))
    return code


@device_function
def _values(model: InferenceWeights, count: int, actions: Float32s, scratch: Float32s) -> Float32s:
    """Return the critic's value of each action under the last code, one every `pitch(1)`."""
    critic, weights, shared, first = model.tables[3], model.weights[3], scratch[4], scratch[5]
    width = critic[0, 2]
    dense(critic[0], weights, count, actions, ACTION, first, float32(1))
    for n in range(count):
        row = first[n * pitch(width) :]
        for k in range(width):
            row[k] = leaky(row[k] + shared[k], 0, 0, 0)
    return run_layers(critic[1:], weights, count, first, pitch(width), scratch[:2])


@cpu_kernel
def long_over_short(model: InferenceWeights, rows: Float32s) -> Floats:
    """Return by how much the critic values a long above a short, for an account that is flat."""
    observation, scratch = np.zeros(rows.shape[1] + ACCOUNT, np.float32), scratch_for(model)
    sides, out = np.array(LONG + SHORT, np.float32), np.empty(len(rows))
    for t in range(len(rows)):
        for k in range(rows.shape[1]):
            observation[k] = rows[t, k]
        _code(model, observation, scratch)
        values = _values(model, 2, sides, scratch)
        gap = values[0] - values[pitch(1)]
        out[t] = gap if math.isfinite(gap) else 0.0
    return out


@cpu_kernel
def choose(model: InferenceWeights, observation: Float32s, scratch: Float32s) -> Action:
    (count, latent), samples, actions = model.noise.shape, scratch[2], scratch[3]
    code = _code(model, observation, scratch)
    for k in range(latent):
        code[latent + k] = exp(code[latent + k] * float32(0.5))
    for n in range(count):
        for k in range(latent):
            samples[n * latent + k] = code[k] + code[latent + k] * model.noise[n, k]

    sums = run_layers(model.tables[1], model.weights[1], count, samples, latent, scratch[:2])
    for n in range(count):
        for k in range(ACTION):
            actions[n * ACTION + k] = sigmoid(sums[n * pitch(ACTION) + k])
    values = _values(model, count, actions, scratch)
    best = 0
    for n in range(count):
        best = n if values[n * pitch(1)] > values[best * pitch(1)] else best
    if not math.isfinite(values[best * pitch(1)]):
        actions[best * ACTION] = math.nan
    return action_at(actions[best * ACTION :])


@cpu_kernel
def rollout(
    model: InferenceWeights,
    env: Environment,
    rows: Float32s,
    account: tuple[Records, Records, float, float],
    targets: Records,
    states: States,
) -> None:
    """Decide on each bar, following the account as the engine will, from its position, target, balance and equity."""
    held, order, (balance, equity) = position_of(account[0][0]), target_of(account[1][0]), account[2:]
    observation, scratch = np.empty(rows.shape[1] + ACCOUNT, np.float32), scratch_for(model)
    for t in range(len(rows)):
        quote = terms_at(env, t)
        held, first, second = trade_bar(held, order, quote)
        balance, before = balance + first.profit + second.profit, equity
        equity = balance + unrealised_profit(held, quote)
        write_state(states, t, held, balance, first.profit + second.profit, equity - before, env)
        observation[:-ACCOUNT], observation[-ACCOUNT:] = rows[t], states.accounts[t]
        order = target_for(choose(model, observation, scratch), env, t)
        target = targets[t]
        target["keep"], target["lots"], target["stop"], target["take"] = order.keep, order.lots, order.stop, order.take
