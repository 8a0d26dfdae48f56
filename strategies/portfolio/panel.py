"""Lines up the bars of several symbols in steps. A step is a close time, with the bars that closed then."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kernels.arrays import Bools, Integers
from strategies.market.bars import Bars, whole_gap

MAX_SYMBOLS = 2000


@dataclass(frozen=True, eq=False)
class Panel:
    """Holds each symbol's own bars, with no price filled in. Its length and its slices count steps.

    A step is known by its close time less the timeframe, which is the opening time of a bar of the usual length.
    """

    symbols: tuple[str, ...]  # sorted, so that the order in which they were given changes nothing
    bars: tuple[Bars, ...]
    steps: tuple[Integers, ...]  # that of each bar
    times: Integers  # of all the steps

    @classmethod
    def of(cls, bars: Mapping[str, Bars], timeframe: int) -> Self:
        symbols = tuple(sorted(bars))
        if len(symbols) == 1:
            return cls.single(symbols[0], bars[symbols[0]])
        steps = tuple(_steps(bars[symbol]["time"], timeframe) for symbol in symbols)
        return cls(symbols, tuple(bars[symbol] for symbol in symbols), steps, np.unique(np.concatenate(steps)))

    @classmethod
    def single(cls, symbol: str, bars: Bars) -> Self:
        times = np.ascontiguousarray(bars["time"])
        return cls((symbol,), (bars,), (times,), times)

    def with_bars(self, bars: tuple[Bars, ...]) -> Self:
        """Return the same steps with other values or further columns."""
        return replace(self, bars=bars)

    def starts_round(self, timeframe: int, previous: int | None = None) -> Bools:
        """Mark the steps that start a round: each bar of one symbol, or the first step in each length of the timeframe.

        So markets that close at different hours still make one round a day. `previous` is the step before the first.
        """
        if len(self.symbols) == 1:
            return np.ones(len(self), np.bool_)
        periods = self.times // timeframe
        return np.diff(periods, prepend=periods[:1] - 1 if previous is None else previous // timeframe).astype(np.bool_)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, part: slice) -> Self:
        times = self.times[part]
        if len(self.symbols) == 1:
            return type(self)(self.symbols, (self.bars[0][part],), (times,), times)
        ends = (times[0], times[-1] + 1) if len(times) else (0, 0)
        parts = [slice(*steps.searchsorted(ends).tolist()) for steps in self.steps]
        bars = tuple(each[own] for each, own in zip(self.bars, parts, strict=True))
        steps = tuple(each[own] for each, own in zip(self.steps, parts, strict=True))
        return type(self)(self.symbols, bars, steps, times)


def _steps(times: Integers, timeframe: int) -> Integers:
    """Return each bar's step. One that a clock change or a session cuts or stretches closes as the next opens."""
    lengths = np.diff(times, append=times[-1:] + timeframe)
    longest = 2 * timeframe - whole_gap(timeframe)
    return np.where(lengths <= longest, times + lengths - timeframe, times)
