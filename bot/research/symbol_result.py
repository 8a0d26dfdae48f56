"""Holds what one symbol did in a backtest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernels.arrays import Floats, Integers, Records
from strategies.market.bars import Bars
from strategies.market.market import Market

_MOST_STEPS, _MOST_BARS = 10_000, 500_000


class SymbolResult(NamedTuple):
    """What one symbol did. The arrays from `targets` to `signals` have an entry for each of its bars."""

    name: str
    market: Market | None  # None if it never had the bars for a decision
    bars: Bars
    steps: Integers  # the step of each bar, as in `Backtest.times`
    targets: Records  # decided at the close, in real lots
    lots: Floats  # held at the close
    profit: Floats  # so far, with the open position valued as if closed
    signals: Floats  # what the sizer was given, if there is one
    trades: Records
    fills: Records
    symptom: str | None  # why nobody could have traded its last prices

    def at(self, times: Integers, values: Floats) -> Floats:
        """Return the latest of its bars' values at each of these steps, and 0 before its first."""
        return np.append(0.0, values)[self.steps.searchsorted(times, "right")]


def chunks(times: Integers, symbols: Sequence[SymbolResult], first: int = 0) -> Iterator[tuple[slice, list[slice]]]:
    """Cut the steps from `first` on into runs that keep memory level. Yields each with every symbol's bars in it."""
    size = min(_MOST_STEPS, _MOST_BARS // len(symbols))
    for start in range(first, len(times), size):
        ends = times[start], times[start : start + size][-1] + 1
        yield slice(start, start + size), [slice(*symbol.steps.searchsorted(ends).tolist()) for symbol in symbols]
