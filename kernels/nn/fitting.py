"""Fits networks in the quickest way that a device has for their size."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from kernels.arrays import Float32s, Integers
from kernels.cpu.threads import parallel_range
from kernels.device import Device
from kernels.nn.cpu_regression import CpuRegression
from kernels.nn.regression import Members, Regression, RegressionSetup, Samples
from kernels.weights import MlpLayout

_ALIGNED = 4  # neurons; cuBLAS takes twice as long on other widths


def initial_weights(layout: MlpLayout, seeds: Integers) -> Float32s:
    weights = np.empty((len(seeds), layout.size), np.float32)

    def draw(start: int, stop: int) -> None:
        weights[start:stop] = layout.initial(list(map(np.random.default_rng, seeds[start:stop])))

    parallel_range(draw, len(seeds), 10 * layout.size * (layout.size > 10_000))  # small draws would queue for the GIL
    return weights


def fit_networks(device: Device, samples: Samples, setup: RegressionSetup, weights: Float32s) -> Float32s:
    """Train from these weights, and return each member's at its best validation. No member affects another."""
    if device.name == "cpu":
        return (CpuRegression if CpuRegression.suits(setup.layout) else Regression)(
            device, samples, setup, weights
        ).fit()
    from kernels.nn.resident.regression import ResidentRegression

    if ResidentRegression.suits(setup, device):
        if ResidentRegression.is_crowded(len(weights), device):
            return in_halves(ResidentRegression, device, samples, setup, weights)
        return ResidentRegression(device, samples, setup, weights).fit()
    inputs, *hidden, outputs = setup.layout.sizes
    wider = MlpLayout((inputs, *(-(-width // _ALIGNED) * _ALIGNED for width in hidden), outputs))
    # The added neurons have no weights in or out, so no gradient ever reaches them.
    found = Regression(device, samples, setup._replace(layout=wider), _resized(weights, setup.layout, wider)).fit()
    return _resized(found, wider, setup.layout)


def in_halves(
    kind: type[Members], device: Any, samples: Samples, setup: RegressionSetup, weights: Float32s
) -> Float32s:
    """Fit the members in two halves, on two streams of a GPU. Each fills the other's gaps, and hides its set-up."""
    shared = samples._replace(inputs=device.to_device(samples.inputs), targets=device.to_device(samples.targets))
    device.stream.synchronize()
    found, half = np.empty(weights.shape, np.float32), len(weights) // 2

    def turns(own: Any, members: slice) -> Iterator[None]:
        fit = kind(own, shared.of(members), setup, weights[members])
        yield from fit.turns()
        own.to_host(fit.best, found[members])

    for _ in zip_longest(turns(device, slice(half)), turns(device.twin, slice(half, None))):
        pass
    return found


def _resized(weights: Float32s, layout: MlpLayout, other: MlpLayout) -> Float32s:
    """Add neurons of zeros to the end of each layer, or cut them off."""
    if layout == other:
        return weights
    out = np.zeros((len(weights), other.size), np.float32)

    def copy(start: int, stop: int) -> None:
        for own, resized in zip(weights[start:stop], out[start:stop], strict=True):
            for old, new in zip(layout.layers(own), other.layers(resized), strict=True):
                rows, columns = min(len(old), len(new)) - 1, min(old.shape[1], new.shape[1])
                new[:rows, :columns], new[-1, :columns] = old[:rows, :columns], old[-1, :columns]

    parallel_range(copy, len(weights), layout.size)
    return out
