"""Fitting the MLP's networks, beside JAX and compiled PyTorch doing the same arithmetic on the same batches."""

from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import agree, distance, timed
from benchmarks.peers.fitting import Data, by_jax, by_torch, copy_by_jax
from kernels.arrays import Float32s
from kernels.cpu.dense import summed_outputs
from kernels.device import Device
from kernels.nn.encoding import encode
from kernels.nn.fitting import fit_networks, initial_weights
from kernels.nn.regression import ROUND, Samples
from kernels.weights import MlpLayout
from strategies.mlp.fit import regression_setup
from strategies.mlp.settings import MlpSettings

_MEMBERS, _STEPS = 5, 1000


class Case(NamedTuple):
    name: str
    windows: tuple[int, int]  # on the CPU, whose time is in proportion to them, and on a GPU
    rows: int
    width: int
    hidden: tuple[int, ...]
    batch: int
    steps: int = _STEPS  # on the CPU; a GPU always takes the default


CASES = (
    Case("a backtest's trainings", (8, 177), 10_000, 27, (16,), 256),
    Case("one training", (1, 1), 10_000, 27, (16,), 256),
    Case("the futures' pooled trainings", (2, 53), 200_000, 19, (16,), 2048),
    Case("another shape", (2, 33), 33_333, 11, (37, 5), 700, 200),
    Case("another shape", (2, 33), 20_000, 70, (100,), 99, 200),
    Case("another shape", (2, 19), 15_000, 33, (48, 24), 384, 200),
    Case("another shape", (1, 1), 10_000, 27, (256,), 256, 200),
    Case("another shape", (1, 1), 100_000, 40, (64, 64), 4096, 50),
    Case("another shape", (1, 5), 10_000, 27, (128, 64), 256, 200),
    Case("another shape", (1, 20), 7000, 60, (512,), 64, 200),
    Case("another shape", (1, 16), 9000, 80, (240, 40), 128, 200),
    Case("another shape", (1, 12), 12_345, 50, (320, 160), 300, 50),
    Case("another shape", (1, 7), 20_000, 90, (200, 130), 500, 100),
    Case("another shape", (1, 7), 5000, 27, (700, 600), 128, 50),
    Case("another shape", (1, 7), 5000, 27, (1024, 1024), 256, 50),
)


def samples_of(windows: int, rows: int, width: int) -> Samples:
    """Plant a rule in noise. Each member of a window validates on a fifth of its rows."""
    rng, members = np.random.default_rng(0), np.arange(windows * _MEMBERS)
    inputs = rng.standard_normal((windows * rows, width), np.float32)
    targets = 0.3 * inputs[:, :2] * np.sign(inputs[:, 2:4]) + rng.standard_normal((len(inputs), 2), np.float32)
    fold, scaling = rows // _MEMBERS, np.tile(np.float32([[0.1], [0.9]]), (len(members), 1, width))
    choices = [np.roll(np.arange(rows, dtype=np.uint32), m % _MEMBERS * fold) + m // _MEMBERS * rows for m in members]
    counts = np.tile([rows - fold, fold, 0], (len(members), 1))
    return Samples(inputs, targets, np.uint32(choices), counts, scaling, members.astype(np.uint64))


def compare(device: Device, case: Case) -> None:
    """Fit without early stops, so that all do the same work. Ours alone includes copying the samples."""
    case = case._replace(steps=_STEPS) if device.name == "cuda" else case
    windows, layout = case.windows[device.name == "cuda"], MlpLayout((2 * case.width, *case.hidden, 2))
    samples, members = samples_of(windows, case.rows, case.width), windows * _MEMBERS
    keys = {"batch": case.batch, "steps": case.steps, "patience": case.steps}
    setup = regression_setup(MlpSettings.model_validate({"fit": keys}), 1)._replace(layout=layout)
    start = initial_weights(layout, samples.seeds)
    seconds, ours = timed(lambda: fit_networks(device, samples, setup, start), 5)
    inputs = encode(samples.inputs[: case.rows], *samples.scaling[0], True)

    def forecasts(weights: Float32s) -> Float32s:
        return summed_outputs(layout, weights, inputs) / members

    def loss(weights: Float32s) -> float:
        return float(np.mean((forecasts(weights) - samples.targets[: case.rows]) ** 2))

    def packed(found: list[list[Float32s]]) -> Float32s:
        theirs = np.zeros_like(ours)
        for index, layers in enumerate(zip(*found, strict=True)):
            for weights, layer in zip(theirs, np.concatenate(layers), strict=True):
                layout.layers(weights)[index][:] = layer
        return theirs

    def groups(size: int) -> list[tuple[Data, list[Float32s]]]:
        initial = list(map(layout.layers, start))
        parts = (slice(first, first + size) for first in range(0, members, size))
        return [
            (Data.of(samples, own, case.batch), list(map(np.array, zip(*initial[own], strict=True)))) for own in parts
        ]

    # Adam magnifies differences of rounding. So forecasts are compared early, and may differ by a few times as much as
    # a change in the last bit of TF32 moves our own. The losses are compared at the end.
    nudged = start * np.random.default_rng(0).choice(np.float32([1 - 2**-11, 1 + 2**-11]), start.shape)
    brief = setup._replace(steps=ROUND)
    early, moved = (forecasts(fit_networks(device, samples, brief, each)) for each in (start, nudged))
    tolerance = 0.005 + 3 * distance(moved, early)

    shape = "-".join(map(str, layout.sizes))
    print(f"  {case.name}, {members} × {shape} × {case.batch:,} × {case.steps:,}: habibot {seconds:.3f} s", end="")
    sizes = {members} if device.name == "cuda" else {members, _MEMBERS}  # a CPU may prefer what stays in its cache
    for name, peer in (("JAX", by_jax), ("PyTorch", partial(by_torch, where=device.name))):
        fitters = [peer(setup.adam_settings, groups(size)) for size in sizes]
        error = agree(early, forecasts(packed(fitters[0](ROUND))), tolerance, name)
        other, found = min((timed(partial(fitter, case.steps), 3) for fitter in fitters), key=itemgetter(0))
        agree(loss(ours), loss(packed(found)), 0.01, name)
        print(f"; {name} {other:.3f} s, {other / seconds:.2f}×, within {error:.0e}", end="", flush=True)
    on_gpu = device.name == "cuda"
    print(f"; JAX's copying would add {timed(partial(copy_by_jax, groups(members)), 3)[0]:.3f} s" if on_gpu else "")


def run(device: Device, _: Path | None) -> None:
    for case in CASES:
        compare(device, case)
