"""Merges bars into those of a longer timeframe, for features that see only the longer bars that have closed."""

import numpy as np

from kernels.arrays import Integers
from strategies.market.bars import FUNDING, Bars, further_columns
from strategies.settings import DAY

A_MONDAY = 4 * DAY


def merged_bars(bars: Bars, starts: Integers) -> Bars:
    """Merge the bars from each start to the next. Funding adds up; other columns keep their last known value."""
    longer = bars[starts]  # the spread is the first bar's, because fills are at the open
    longer["high"] = np.maximum.reduceat(bars["high"], starts)
    longer["low"] = np.minimum.reduceat(bars["low"], starts)
    longer["close"] = bars["close"][np.append(starts[1:], len(bars)) - 1]
    longer["volume"] = np.add.reduceat(bars["volume"], starts)
    for name in further_columns(bars):
        values, known = bars[name], ~np.isnan(bars[name])
        last = np.maximum.reduceat(np.where(known, np.arange(len(bars)), -1), starts)
        merged = np.add.reduceat(np.where(known, values, 0), starts) if name == FUNDING else values[last]
        longer[name] = np.where(last >= 0, merged, np.nan)
    return longer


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
