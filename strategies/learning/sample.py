"""Pools the labelled rows of a window's symbols in the order of time, and cuts them into folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernels.arrays import Float32s, Floats, Integers
from kernels.rows import copy_rows
from strategies.datasets.labels import Forward, ZigZag
from strategies.features.slow import deviations
from strategies.outcomes import outcomes
from strategies.policy import Block


class Sample(NamedTuple):
    rows: Float32s
    labels: Floats  # the move, in deviations of `horizon` bars
    horizon: float  # how many bars a label spans, and so how many neighbouring rows share each of its moves
    rounds: Integers  # of each row's bar
    known: Integers  # the latest round that any label up to this one depends on
    symbols: Integers  # the index of each row's block
    places: Integers  # and its index among that block's rows


class Fold(NamedTuple):
    validation: slice
    left_out: slice  # those rows, and the ones whose labels share a move with theirs

    def training(self, count: int) -> Integers:
        return np.delete(np.arange(count, dtype=np.int32), self.left_out)


def pool(blocks: Sequence[Block], labels: Forward | ZigZag) -> Sample:
    """Pool the rows that could have been traded and whose label is settled."""
    parts = [_labelled(block, labels) for block in blocks]
    moves, spans, rounds, known, places = map(np.concatenate, zip(*parts, strict=True))
    counts = [len(part[0]) for part in parts]
    symbols = np.arange(len(blocks)).repeat(counts)
    order, horizon = rounds.argsort(kind="stable"), float(spans.mean()) if len(spans) else 1.0
    rows, ranks = np.empty((len(order), blocks[0].rows.shape[1]), np.float32), np.empty_like(order)
    ranks[order] = np.arange(len(order))
    for block, part, own in zip(blocks, parts, np.split(ranks, np.cumsum(counts)[:-1]), strict=True):
        copy_rows(block.rows, part[-1], rows, own)
    moves, known = moves[order] / np.sqrt(horizon), np.maximum.accumulate(known[order])
    return Sample(rows, moves, horizon, rounds[order], known, symbols[order], places[order])


def rounds_of(block: Block) -> Integers:
    """Number a block's bars so that bars of other symbols that share a round have the same number."""
    rounds: Integers = block.bars["time"] // block.market.terms.timeframe
    return rounds


def _labelled(block: Block, labels: Forward | ZigZag) -> tuple[Floats, Integers, Integers, Integers, Integers]:
    """Return each usable row's move in deviations of a bar, its bars, its round and its last one, and its place."""
    bars, lead = block.bars, len(block.bars) - len(block.rows)
    if isinstance(labels, Forward):
        moves = labels.horizon * outcomes(block, labels.horizon)
        last, spans = np.arange(lead, len(bars)) + 1 + labels.horizon, np.full(len(moves), labels.horizon)
    else:
        found = labels.of(bars, block.market.point or 0)
        usual = (deviations(bars) * bars["close"])[: len(found.distance)]
        moves, last = (found.distance / np.where(usual > 0, usual, np.inf))[lead:], found.known[lead:]
        spans = last - np.arange(lead, lead + len(last))
    allowed = block.market.within_hours(bars["time"][lead + 1 :], int(bars["time"][lead]))[: len(moves)]
    places, rounds = np.flatnonzero(allowed & np.isfinite(moves[: len(allowed)])), rounds_of(block)
    return moves[places], spans[places], rounds[lead + places], rounds[last[places]], places


def folds_of(sample: Sample, share: float, most: int) -> list[Fold]:
    """Cut folds of this share of the rows by time, across all symbols. The first has the latest rows."""
    rounds, size, folds = sample.rounds, int(len(sample.rounds) * share), []
    for fold in range(min(most, int(1 / share)) if size else 0):
        stop = len(rounds) - fold * size
        start = int(rounds.searchsorted(rounds[stop - size]))
        stop = int(rounds.searchsorted(rounds[stop])) if fold else stop
        if start < stop:
            left_out = sample.known.searchsorted(rounds[start], "right"), rounds.searchsorted(sample.known[stop - 1])
            folds.append(Fold(slice(start, stop), slice(min(int(left_out[0]), start), max(int(left_out[1]), stop))))
    return folds


def earned(gain: float, variance: float) -> float:
    """Return the share of a forecast that validation has earned, given what it gained there and the variance of that.

    It is James and Stein's factor: nothing up to one standard error, and nearly all from three on.
    """
    return max(1 - variance / gain**2, 0.0) if gain > 0 else 0.0
