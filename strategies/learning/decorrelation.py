"""Weighs each round's errors by the inverse of the symbols' correlations, so that alike symbols are less evidence."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Float32s, Floats, Integers, distinct
from kernels.cpu.gemm import one_blas_thread
from kernels.risk import WEEK, correlations
from kernels.rows import copy_rows
from strategies.features.slow import deviations
from strategies.learning.sample import Sample, rounds_of
from strategies.policy import Block

_SHRINK, _SEGMENT, _CLIP = 0.4, 100, 6.0


@one_blas_thread()
def decorrelated(blocks: Sequence[Block], sample: Sample, columns: Float32s) -> tuple[Float32s, Float32s]:
    """Multiply each round's columns by the inverse correlations. Also returns each row's own weight in that.

    The correlations come from earlier moves only. With a label's own moves in them, any trend would seem to revert.
    """
    if len(blocks) == 1:
        return columns, np.ones(len(columns), np.float32)
    rounds = distinct(np.concatenate([rounds_of(block) for block in blocks]))
    weeks, places = _weekly_moves(blocks, rounds), rounds.searchsorted(sample.rounds)
    out, weights, matrix = np.empty_like(columns), np.empty(len(columns), np.float32), np.empty((len(blocks),) * 2)
    for start in range(0, len(rounds), _SEGMENT):
        rows = slice(*places.searchsorted([start, start + _SEGMENT]))
        is_present = np.bincount(sample.symbols[rows], minlength=1) > 0
        present, symbols = np.flatnonzero(is_present), (is_present.cumsum() - 1)[sample.symbols[rows]]
        correlations(weeks, start // WEEK, matrix)
        shrunk = (1 - _SHRINK) * matrix[np.ix_(present, present)] + _SHRINK * np.eye(len(present))
        inverse, width = np.linalg.inv(shrunk).astype(np.float32), columns.shape[1]
        own, at = np.arange(rows.start, rows.stop), symbols * _SEGMENT + places[rows] - start
        copy_rows(columns, own, dense := np.zeros((len(present) * _SEGMENT, width), np.float32), at)
        copy_rows((inverse @ dense.reshape(-1, _SEGMENT * width)).reshape(-1, width), at, out, own)
        weights[rows] = inverse.diagonal()[symbols]
    return out, weights


def _weekly_moves(blocks: Sequence[Block], rounds: Integers) -> Floats:
    weeks = np.empty((len(rounds) // WEEK + 1, len(blocks)))
    for index, block in enumerate(blocks):
        close, usual = block.bars["close"], deviations(block.bars)[:-1]
        moves = ((close[1:] / close[:-1] - 1) / np.where(usual > 0, usual, np.inf)).clip(-_CLIP, _CLIP)
        weeks[:, index] = np.bincount(rounds.searchsorted(rounds_of(block)[1:]) // WEEK, moves, len(weeks))
    return weeks
