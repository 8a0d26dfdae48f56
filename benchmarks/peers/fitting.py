"""The default fitting, written once for JAX and PyTorch: the same batches, encoding, lasso, Adam and validations."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax.tree_util import tree_leaves

from benchmarks.peers.torch_graphs import as_graph
from kernels.arrays import Float32s
from kernels.nn.adam import AdamSettings
from kernels.nn.regression import ROUND, Samples

Layers = list[Any]  # each (members, inputs + 1, outputs)
Fitter = Callable[[int], list[list[Float32s]]]
"""Takes the steps, and returns each group's best layers."""


class Data(NamedTuple):
    """Holds `Samples` of members that all have the same numbers of rows."""

    inputs: Any
    targets: Any
    training: Any
    validation: Any
    shifts: Any
    scaling: Any
    seeds: Any
    members: Any
    lanes: Any  # of a batch

    @classmethod
    def of(cls, samples: Samples, own: slice, batch: int) -> "Data":
        training, validation = np.split(samples.choices[own].astype(np.int32), [samples.counts[0, 0]], axis=1)
        shifts, seeds = samples.counts[own, 2:].astype(np.int32), samples.seeds[own, None].astype(np.int64)
        numbers = np.arange(len(seeds))[:, None], np.arange(batch)
        return cls(*samples[:2], training, validation, shifts, samples.scaling[own], seeds, *numbers)


def _shifted(z: Any, bits: int) -> Any:
    return (z >> bits) & (2 ** (64 - bits) - 1)


def _branch(key: Any, index: Any) -> Any:
    """Our SplitMix64, in the signed integers that both peers have."""
    z = key + (index + 1) * (0x9E3779B97F4A7C15 - 2**64)
    z = (z ^ _shifted(z, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    z = (z ^ _shifted(z, 27)) * (0x94D049BB133111EB - 2**64)
    return z ^ _shifted(z, 31)


def _losses(xp: Any, layers: Layers, data: Data, rows: Any) -> Any:
    levels = xp.clip((data.inputs[rows] - data.scaling[:, :1]) / data.scaling[:, 1:], -3, 3)
    values = xp.concatenate([levels, xp.clip(4 * levels, -1, 1)], axis=2)
    for index, layer in enumerate(layers):
        values = xp.where(values > 0, values, 0.01 * values) if index else values
        values = values @ layer[:, :-1] + layer[:, -1:]
    return ((values - data.targets[rows + data.shifts]) ** 2).sum((1, 2)) / (2 * rows.shape[1])


def _step(xp: Any, grad: Any, how: AdamSettings, data: Data, state: Any, done: Any, count: Any) -> Any:
    """Take one step. `done` is the number of earlier ones, and `count` is one more, in float32."""
    size = data.training.shape[1]
    draws = _shifted(_branch(_branch(data.seeds, done), data.lanes), 32) * size >> 32
    rows, layers, penalty = data.training[data.members, draws], state[0], (10_000 / size) ** 0.5
    gradients, first = grad(lambda each: _losses(xp, each, data, rows).sum())(layers), layers[0][:, :-1]
    lasso = how.sparsity * penalty * first / xp.sqrt((first * first).sum(2)[..., None] + 1e-8)
    gradients = [gradients[0] + xp.concatenate([lasso, 0 * first[:, :1]], axis=1), *gradients[1:]]

    def update(gradient: Any, weights: Any, averaged: Any, mean: Any, square: Any) -> tuple[Any, ...]:
        gradient = xp.clip(gradient, -how.clip, how.clip) + how.decay * penalty * weights
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient * gradient
        weights = weights - how.rate * mean / (1 - 0.9**count) / (xp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        weights, mean, square = (xp.where(abs(each) > 1e-30, each, 0) for each in (weights, mean, square))
        return weights, averaged + xp.clip(1 / count, how.averaging, 1) * (weights - averaged), mean, square

    return [list(part) for part in zip(*map(update, gradients, *state), strict=True)]


def _validate(xp: Any, data: Data, averaged: Layers, best: Layers, least: Any) -> tuple[Layers, Any]:
    losses = _losses(xp, averaged, data, data.validation)
    is_better = (losses < least)[:, None, None]
    return [xp.where(is_better, *pair) for pair in zip(averaged, best, strict=True)], xp.minimum(losses, least)


def _start(xp: Any, layers: Layers) -> tuple[Any, Layers, Any]:
    state = [[factor * layer for layer in layers] for factor in (1, 1, 0, 0)]
    return state, [1 * layer for layer in layers], xp.full_like(layers[0][:, 0, 0], np.inf)


def by_jax(how: AdamSettings, groups: list[tuple[Data, Layers]]) -> Fitter:
    """Return what fits the groups of members in turn, each in one jitted call."""

    @jax.jit
    def fit(data: Data, layers: Layers, steps: int) -> Layers:
        def step(done: Any, state: Any) -> Any:
            return _step(jnp, jax.grad, how, data, state, done, jnp.float32(done + 1))

        def one_round(index: Any, carried: Any) -> Any:
            state = jax.lax.fori_loop(0, ROUND, lambda k, state: step(index * ROUND + k, state), carried[0])
            return state, *_validate(jnp, data, state[1], *carried[1:])

        return jax.lax.fori_loop(0, steps // ROUND, one_round, _start(jnp, layers))[1]

    with jax.enable_x64():
        groups = jax.device_put(groups)
    return jax.enable_x64()(lambda steps: jax.device_get([fit(*group, steps) for group in groups]))


def by_torch(how: AdamSettings, groups: list[tuple[Data, Layers]], where: str) -> Fitter:
    """Return the same with a compiled step. On a GPU a whole round is one CUDA graph."""
    torch.compiler.reset()
    torch.backends.cuda.matmul.allow_tf32 = True
    compiled = partial(torch.compile, dynamic=False, fullgraph=True)
    validate, moved = compiled(partial(_validate, torch)), partial(torch.as_tensor, device=where)

    @compiled
    def step(data: Data, state: Any, done: Any) -> None:
        after = _step(torch, torch.func.grad, how, data, state, done, done + 1.0)
        for old, new in zip(chain(*state), chain(*after), strict=True):
            old.copy_(new)  # with `_foreach_copy_`, PyTorch 2.11 compiles a wrong step for the GPU
        done += 1

    def fitter(data: Data, layers: Layers) -> Callable[[int], list[Float32s]]:
        (state, best, least), done = _start(torch, layers), moved(0)

        def one_round() -> None:
            for _ in range(ROUND):
                step(data, state, done)
            torch._foreach_copy_([*best, least], tree_leaves(validate(data, state[1], best, least)))

        def fit(steps: int) -> list[Float32s]:
            torch._foreach_copy_(tree_leaves((state, best, least)), tree_leaves(_start(torch, layers)))
            done.zero_()
            for _ in range(steps // ROUND):
                run()
            return [layer.to("cpu", copy=True).numpy() for layer in best]

        run = as_graph(one_round) if where == "cuda" else one_round
        return fit

    fitters = [fitter(Data(*map(moved, data)), list(map(moved, layers))) for data, layers in groups]
    return lambda steps: [fit(steps) for fit in fitters]


def copy_by_jax(groups: list[tuple[Data, Layers]]) -> None:
    """Make the copies to the GPU that the peers' times leave out."""
    with jax.enable_x64():
        jax.block_until_ready(jax.device_put(groups))
