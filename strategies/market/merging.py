"""Merges bars into longer ones."""

import numpy as np

from kernels.arrays import Floats, Integers
from strategies.market.bars import FUNDING, Bars, further_columns
from strategies.settings import DAY

A_MONDAY = 4 * DAY


def merged_bars(bars: Bars, starts: Integers) -> Bars:
    """Merge the bars from each start to the next. Funding adds up; other further columns keep their last value."""
    longer = bars[starts]  # the spread is the first bar's, because fills are at the open
    longer["high"] = np.maximum.reduceat(bars["high"], starts)
    longer["low"] = np.minimum.reduceat(bars["low"], starts)
    longer["close"] = bars["close"][np.append(starts[1:], len(bars)) - 1]
    longer["volume"] = np.add.reduceat(bars["volume"], starts)
    for name in further_columns(bars):
        longer[name] = sum_funding(bars, starts) if name == FUNDING else _last_known(bars[name], starts)
    return longer


def sum_funding(bars: Bars, starts: Integers) -> Floats:
    """Sum the funding from each start to the next. It is unknown only where that of every bar is."""
    known = np.logical_or.reduceat(~np.isnan(bars[FUNDING]), starts)
    return np.where(known, np.add.reduceat(np.nan_to_num(bars[FUNDING]), starts), np.nan)


def _last_known(values: Floats, starts: Integers) -> Floats:
    last = np.maximum.reduceat(np.where(np.isnan(values), -1, np.arange(len(values))), starts)
    return np.where(last < 0, np.nan, values[last])
