"""Arranges inputs and weights for the tensor cores' 16 × 8 × 8 product (PTX `mma.m16n8k8`).

Thread 4g + c of a warp holds columns 2c and 2c + 1 of rows g and g + 8 of the left operand and of the result, and
rows 2c and 2c + 1 of column g of the right operand. A result is thus laid out as the next layer's left operand,
and a whole network runs without leaving the registers.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels.arrays import Float32s
from kernels.scoring import TILE, WORD
from kernels.weights import weight_count

SIDE = 8
STEPS = WORD // 2
_WIDE = 800  # fragments, beyond which the activations leave the registers, and the weights the nearest cache
_BUNDLE = 4  # fragments of a wide network's weights that a thread gets in one load


class FragmentLayout(NamedTuple):
    """Maps weights to fragments. A pack of narrow networks shares a warp, as one network with block-diagonal layers."""

    pack: int
    blocks: tuple[int, ...]  # each layer's width, in eights
    weights: NDArray[np.int32]  # for each fragment element, its index among the pack's weights; -1 for zero
    biases: NDArray[np.int32]


def fragment_count(blocks: Sequence[int]) -> int:
    return sum((before + 2) * after for before, after in pairwise(blocks))


def is_wide(blocks: Sequence[int]) -> bool:
    return fragment_count(blocks) > _WIDE


def bundle_of(blocks: Sequence[int]) -> int:
    return _BUNDLE if is_wide(blocks) else 1


def fragment_layout(sizes: tuple[int, ...]) -> FragmentLayout:
    pack = max(1, SIDE // max(sizes[1:]))
    blocks = tuple(-(-width // SIDE) for width in (sizes[0], *(pack * width for width in sizes[1:])))
    bundle = bundle_of(blocks)
    blocks = (*(-(-count // bundle) * bundle for count in blocks[:-1]), blocks[-1])
    weights, biases, start = [], [], 0
    for layer, (inputs, neurons) in enumerate(pairwise(sizes)):
        matrix = np.full((blocks[layer + 1] * SIDE, 1 + blocks[layer] * SIDE), -1, np.int32)
        for member in range(pack):
            own = member * weight_count(sizes) + start + np.arange(neurons * (inputs + 1)).reshape(neurons, -1)
            rows, column = matrix[member * neurons : (member + 1) * neurons], 1 + (member * inputs if layer else 0)
            rows[:, 0], rows[:, column : column + inputs] = own[:, 0], own[:, 1:]
        biases.append(matrix[:, 0])
        pairs = matrix[:, 1:].reshape(blocks[layer + 1], SIDE, -1, bundle, SIDE // 2, 2)
        weights.append(pairs.transpose(0, 2, 1, 4, 3, 5).ravel())
        start += neurons * (inputs + 1)
    return FragmentLayout(pack, blocks, np.concatenate(weights), np.concatenate(biases))


def input_fragments(inputs: Float32s, blocks: int) -> NDArray[np.uint64]:
    """Arrange the rows as left operands: (tile, step, block, thread), flat.

    In step s, thread 4g + c gets rows 2s and 2s + 1 of the tile's word g. After all steps it has seen that whole
    word, so signals become masks without any exchange between threads.
    """
    rows, width = inputs.shape
    halves = np.zeros((-(-max(rows, 1) // TILE) * TILE, blocks * SIDE), np.float16)
    halves[:rows, :width] = inputs
    pairs = halves.view(np.uint32).reshape(-1, TILE // WORD, STEPS, 2, blocks, SIDE // 2)
    return np.ascontiguousarray(pairs.transpose(0, 2, 4, 1, 5, 3)).ravel().view(np.uint64)
