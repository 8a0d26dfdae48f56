"""Lays out a multilayer perceptron's weights in a flat array, in one way for each kind of training.

A searched network goes layer by layer, each neuron a bias and then its weights. Its activation is tanh(x / 2), but
kernels leave out the last one and compare the sum with `sum_threshold` instead. A fitted network has an `MlpLayout`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from kernels.arrays import Float32s, Integers

LEAK: Any = np.float32(0.01)
SPARE = 32  # values after the last layer, so that a whole vector can be loaded from anywhere


def weight_count(sizes: tuple[int, ...]) -> int:
    return sum((inputs + 1) * neurons for inputs, neurons in pairwise(sizes))


def sum_threshold(threshold: float) -> float:
    """Return the output neuron's sum at which its activation reaches the threshold."""
    return 2 * math.atanh(threshold)


def padded(width: int) -> int:
    """Return the length of a row of `width` values and the bias's 1. cuBLAS is fastest on multiples of four."""
    return (width + 4) // 4 * 4


@dataclass(frozen=True)
class MlpLayout:
    """Describes dense layers with leaky ReLU between them and a linear output.

    A layer's weights are a matrix with a row for each input and then one for the bias, whose input is always 1.
    """

    sizes: tuple[int, ...]

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(padded(inputs) * outputs for inputs, outputs in pairwise(self.sizes))]

    @property
    def size(self) -> int:
        return self.starts[-1] + SPARE

    @property
    def table(self) -> Integers:
        """Return each layer's start, inputs and outputs, as an array for kernels."""
        return _table(self.sizes)

    def layers(self, weights: Float32s) -> list[Float32s]:
        """Return a view of each layer, shaped (inputs + 1, outputs)."""
        return [weights[at : at + (inputs + 1) * outputs].reshape(-1, outputs) for at, inputs, outputs in self.table]

    def initial(self, rngs: Sequence[np.random.Generator], last_gain: float = 0.1) -> Float32s:
        """Draw a row of initial weights from each generator. A small `last_gain` keeps the first outputs near 0."""
        weights = np.zeros((len(rngs), self.size), np.float32)
        for at, inputs, outputs in self.table.tolist():
            for own, rng in zip(layer := weights[:, at : at + inputs * outputs], rngs, strict=True):
                own[:] = rng.normal(0, inputs**-0.5, len(own))
        layer *= last_gain
        return weights


@cache  # each decision asks for it
def _table(sizes: tuple[int, ...]) -> Integers:
    return np.column_stack([MlpLayout(sizes).starts[:-1], sizes[:-1], sizes[1:]])
