"""Lines up the bars of several symbols in steps. A step is a close time, with the bars that closed then."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from kernels.arrays import Bools, Integers, distinct
from strategies.market.bars import NO_BARS, Bars, joined, whole_gap

MAX_SYMBOLS = 2000


class Series(NamedTuple):
    """One symbol's bars, with the step of each."""

    bars: Bars
    steps: Integers

    @classmethod
    def of(cls, bars: Bars, timeframe: int) -> "Series":
        times = bars["time"]
        return cls(bars, step_of(times, np.append(times[1:], times[-1:] + timeframe), timeframe))

    @classmethod
    def joined(cls, parts: Iterable["Series"]) -> "Series":
        bars, steps = zip(NO_SERIES, *parts, strict=True)
        return cls(joined(*bars), np.concatenate(steps))

    def at(self, part: slice | Bools) -> "Series":
        return Series(self.bars[part], self.steps[part])


NO_SERIES = Series(NO_BARS, np.empty(0, np.int64))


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
        if len(bars) == 1:
            return cls.single(*next(iter(bars.items())))
        return cls.in_steps({symbol: Series.of(own, timeframe) for symbol, own in bars.items()})

    @classmethod
    def in_steps(cls, series: Mapping[str, Series]) -> Self:
        """Line up bars whose steps are known. Those of one symbol alone are their times."""
        symbols = tuple(sorted(series))
        if len(symbols) == 1:
            return cls.single(symbols[0], series[symbols[0]].bars)
        bars, steps = zip(*map(series.__getitem__, symbols), strict=True)
        return cls(symbols, bars, steps, distinct(np.concatenate(steps)))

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
        return np.diff(periods, prepend=periods[:1] - 1 if previous is None else previous // timeframe) > 0

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, part: slice) -> Self:
        if len(times := self.times[part]) == len(self):
            return self
        if len(self.symbols) == 1:
            return type(self)(self.symbols, (self.bars[0][part],), (times,), times)
        ends = (times[0], times[-1] + 1) if len(times) else (0, 0)
        parts = [slice(*steps.searchsorted(ends).tolist()) for steps in self.steps]
        bars = tuple(each[own] for each, own in zip(self.bars, parts, strict=True))
        steps = tuple(each[own] for each, own in zip(self.steps, parts, strict=True))
        return type(self)(self.symbols, bars, steps, times)


def step_of(time: Any, following: Any, timeframe: int) -> Any:
    """Return a bar's step, or that of each, from its opening and the next bar's.

    One that a clock change or a session cuts or stretches closes as the next opens.
    """
    length = following - time
    return time + (length - timeframe) * (length <= 2 * timeframe - whole_gap(timeframe))
