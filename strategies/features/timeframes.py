"""Gives features the bars of a longer timeframe, and says when each has closed."""

import numpy as np

from kernels.arrays import Integers
from strategies.market.bars import Bars
from strategies.market.merging import A_MONDAY, merged_bars


def bars_within(count: int, timeframe: int, longer: int) -> int:
    """Return how many bars are sure to hold `count` whole longer ones. That at either end may be a part."""
    return (count + 2) * -(-longer // timeframe)


def closed_bars(bars: Bars, timeframe: int, longer: int) -> tuple[Bars, Integers]:
    """Return the longer bars, and how many of them have closed by each bar's close. Days and weeks are those of UTC."""
    opens, closes = ((bars["time"] + shift - A_MONDAY) // longer for shift in (0, timeframe))
    opens[1:] = np.maximum(opens[1:], closes[:-1])  # after a bar that was cut short, nothing is added to a closed one
    starts = np.flatnonzero(np.diff(opens, prepend=opens[0] - 1))
    merged = merged_bars(bars, starts)
    merged["time"] = opens[starts] * longer + A_MONDAY
    return merged, opens[starts].searchsorted(closes)
