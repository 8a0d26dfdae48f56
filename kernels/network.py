"""The layout of a multilayer perceptron's weights: layer by layer, each neuron a bias and then its weights.

Every neuron's activation is tanh(x / 2). Kernels leave out the last one and compare the sum with `edge` instead.
"""

import math
from itertools import pairwise


def weight_count(sizes: tuple[int, ...]) -> int:
    return sum((inputs + 1) * neurons for inputs, neurons in pairwise(sizes))


def edge(threshold: float) -> float:
    """The output neuron's sum at which its activation reaches the threshold."""
    return 2 * math.atanh(threshold)
