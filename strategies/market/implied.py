"""Gives a bar that states no spread the one that earlier bars imply, where that is more than it would pay anyway.

Bars are grouped in cells of clock time, so a spread depends neither on where a history starts nor on a restart.
"""

from typing import Any

import numpy as np

from kernels.arrays import Floats
from kernels.spreads import WINDOWS, cell_sums, implied_shares
from strategies.market.bars import BAR, Bars, plain
from strategies.market.settings import MarketSettings

_CELL = 64  # bar lengths
MEMORY = (WINDOWS[-1] + 4) * _CELL
"""No earlier bar than this many back bears on a spread."""


def with_implied_spreads(bars: Bars, terms: MarketSettings) -> Bars:
    if bars["spread"].all() or terms.costs.spread == 0:
        return bars
    starts = _cell_starts(bars, terms.timeframe)
    shares = implied_shares(cell_sums(plain(bars), starts[:-1]), 0)
    if not (shares := _worth_charging(shares, terms)).any():
        return bars
    bars = bars.copy()
    bars["spread"] = np.where(bars["spread"] > 0, bars["spread"], shares.repeat(np.diff(starts)) * bars["open"])
    return bars


class ImpliedSpread:
    """Gives the spreads of `with_implied_spreads`, one bar at a time."""

    def __init__(self, terms: MarketSettings, earlier: Bars) -> None:
        """Go on from the last `MEMORY` bars, or from all if there are fewer."""
        self._terms = terms
        starts = _cell_starts(earlier, terms.timeframe)
        self._cells = cell_sums(np.ascontiguousarray(earlier), starts[:-1] if len(earlier) else starts)
        start = int(starts[-2]) if len(earlier) else 0
        self._lead = min(start, 2)  # bars before the present cell, which lead up to it
        self._bars: list[tuple[Any, ...]] = earlier[start - self._lead :].tolist()
        self._share = self._estimate()

    def add(self, bar: tuple[Any, ...]) -> float:
        """Take the next bar, and return its spread in price; 0 if the bars before it imply none."""
        length = self._terms.timeframe * _CELL
        if self._bars and bar[0] // length != self._bars[-1][0] // length:
            cell = cell_sums(np.array(self._bars, BAR), np.array([self._lead, len(self._bars)], np.int64))
            self._cells = np.concatenate((self._cells, cell))[-WINDOWS[-1] :]
            self._bars = self._bars[-2:]
            self._lead, self._share = len(self._bars), self._estimate()
        self._bars.append(bar)
        return self._share * float(bar[1])

    def _estimate(self) -> float:
        return float(_worth_charging(implied_shares(self._cells, len(self._cells)), self._terms)[0])


def _cell_starts(bars: Bars, timeframe: int) -> Any:
    """Return the index at which each cell starts, and then the number of bars."""
    cells = bars["time"] // (timeframe * _CELL)
    return np.append(np.flatnonzero(np.diff(cells, prepend=cells[:1] - 1)), len(bars)).astype(np.int64)


def _worth_charging(shares: Floats, terms: MarketSettings) -> Floats:
    """Drop estimates below the typical spread. A stated one is a floor under every bar's, and a stated 0 means none."""
    stated = terms.costs.spread
    return np.where(shares > (terms.typical.spread_share if stated is None else 0 if stated else np.inf), shares, 0.0)
