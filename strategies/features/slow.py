"""Offers the slow features. They read only the close, in the symbol's own deviations, and so pool across symbols."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

import kernels
from kernels import slow_windows
from kernels.arrays import Float32s, Floats, Integers
from kernels.slow_windows import DEVIATION_MEMORY, taper
from strategies.features.base import Feature
from strategies.market.bars import CARRY, FUNDING, Bars, further_columns

_WARM_UP = 127  # so that a symbol joins with its 128th bar
_NO_RATES = np.empty(0)
_Periods = Annotated[tuple[Annotated[int, Field(ge=1, le=10_000)], ...], Field(min_length=1, max_length=32)]
_Window = Annotated[int, Field(ge=4, le=10_000)]


def deviations(bars: Bars) -> Floats:
    """Return the deviation of one bar's relative change, as known at each close; 0 until the close has moved a while.

    Each depends on its own bar and at most `DEVIATION_MEMORY` earlier ones.
    """
    return kernels.slow.deviations(bars["close"].copy())


class Slow(Feature):
    code: ClassVar[int]
    once = True

    @property
    def lengths(self) -> tuple[int, ...]:
        """Return the period of each column."""
        return getattr(self, "periods", None) or (getattr(self, "period", 0),)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.kind}{length or ''}" for length in self.lengths)

    @property
    def warm_up(self) -> int:
        return _WARM_UP

    @property
    def memory(self) -> int:
        return DEVIATION_MEMORY + self.reach(max(self.lengths))

    def reach(self, period: int) -> int:
        """Return how many bars' moves a column of this period looks at."""
        return period


class Trend(Slow):
    """Gives the average of the price's path over each period, less that over four times as long."""

    kind: Literal["trend"] = "trend"
    periods: _Periods = (2, 4, 8, 16, 32, 64)
    code = slow_windows.TREND

    def reach(self, period: int) -> int:
        return taper(4 * period)


class Returns(Slow):
    """Gives the return over each period, in units of how far a random walk strays in that time."""

    kind: Literal["returns"] = "returns"
    periods: _Periods = (5, 21, 63, 126, 252, 1000)
    code = slow_windows.RETURN


class Breakout(Slow):
    """Gives where the path lies in its range over each period, averaged over a quarter of that."""

    kind: Literal["breakout"] = "breakout"
    periods: Annotated[tuple[_Window, ...], Field(min_length=1, max_length=32)] = (40, 160)
    code = slow_windows.BREAKOUT

    def reach(self, period: int) -> int:
        return period + taper(period // 4)


class Skew(Slow):
    kind: Literal["skew"] = "skew"
    period: _Window = 256
    code = slow_windows.SKEW


class Volatility(Slow):
    """Gives the logarithm of the recent deviation over its own mean."""

    kind: Literal["volatility"] = "volatility"
    code = slow_windows.VOLATILITY


class Carry(Slow):
    """Gives what a long position earns at an unchanged price, against its risk, averaged over each period."""

    kind: Literal["carry"] = "carry"
    periods: _Periods = (5, 60, 250)
    code = slow_windows.CARRY

    def reach(self, period: int) -> int:
        return taper(period)


SLOW_FEATURES = Trend(), Returns(), Breakout(), Skew(), Volatility(), Carry()


class SlowColumns:
    """Computes several slow features in one pass, since most of their work is shared."""

    def __init__(self, features: Sequence[Slow]) -> None:
        self._table: Integers = np.array([(each.code, length) for each in features for length in each.lengths])
        self._memory = max(feature.memory for feature in features)

    def __call__(self, bars: Bars, count: int) -> Float32s:
        bars = bars[-count - self._memory :]
        further = further_columns(bars)
        carry = bars[CARRY].copy() if CARRY in further else _NO_RATES
        funding = bars[FUNDING].copy() if FUNDING in further else _NO_RATES
        return kernels.slow.features(bars["time"].copy(), bars["close"].copy(), carry, funding, self._table, count)
