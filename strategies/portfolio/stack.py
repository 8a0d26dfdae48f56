"""Stacks a panel's bars symbol after symbol, so that one call prices, trades or sums those of all symbols."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernels.account import sum_latest
from kernels.arrays import Bools, Floats
from kernels.fills import Rates
from strategies.market.bars import further_columns, joined
from strategies.market.market import Market, nights
from strategies.market.pricing import RATE, Pricing
from strategies.portfolio.panel import Panel

_NO_TERMS = Pricing(0, 0, 0, 0, False, Rates(0, 0, 0)).row


class Stack:
    def __init__(self, panel: Panel, markets: Sequence[Market | None], counts: Sequence[int]) -> None:
        """Stack the bars. Of each symbol's, the last `counts` are traded; the others only lead up to them."""
        self.panel, self.markets, self.bars = panel, markets, joined(*panel.bars)
        self.sizes = np.fromiter(map(len, panel.bars), np.int64)
        self.ends = self.sizes.cumsum()
        self.firsts = self.ends - counts
        self.owners = np.arange(len(markets)).repeat(self.sizes)
        self.places = panel.times.searchsorted(np.concatenate(panel.steps))  # of each bar's step
        self.is_traded = np.arange(len(self.bars)) >= self.firsts[self.owners]
        self.spans = list(map(slice, self.firsts.tolist(), self.ends.tolist()))  # of each symbol's traded bars
        if RATE in further_columns(self.bars) and (unconverted := np.isnan(self.bars[RATE])).any():
            self.bars[RATE][unconverted] = 1
        self.terms = np.array([market.terms_row if market else _NO_TERMS for market in markets])
        self.pricing = Pricing.stacked(self.terms, self.sizes)

    def of_traded(self, values: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Stack values of each symbol's traded bars, with 0 for the others."""
        stacked = np.zeros(len(self.bars))
        stacked[self.is_traded] = np.concatenate(values)
        return stacked

    def by_step(self, values: Floats) -> Floats:
        """Sum the bars' values by their steps."""
        return np.bincount(self.places, values, len(self.panel)).astype(float, copy=False)

    def held_over(self, before: Floats, values: Floats) -> Floats:
        """Sum each symbol's latest value at each step, given the one that it had before its traded bars."""
        return sum_latest(before, values, self.places, self.firsts, self.ends, len(self.panel))

    def changes(self, before: Floats, values: Floats) -> Floats:
        """Return by how much each traded bar changed its symbol's value."""
        earlier, has_bars = np.roll(values, 1), self.firsts < self.ends
        earlier[self.firsts[has_bars]] = before[has_bars]
        return np.where(self.is_traded, values - earlier, 0.0)

    def nights(self) -> Floats:
        times, counted = self.bars["time"], nights(self.bars["time"], "crypto")
        rolls = np.array([market is not None and market.terms.contract.kind != "crypto" for market in self.markets])
        if rolls.any():
            distinct, each = np.unique(times, return_inverse=True)
            counted = np.where(rolls[self.owners], nights(distinct, "other")[each], counted)
        return counted

    def within_hours(self, previous: Callable[[int], int]) -> Bools:
        """Mark the bars that may be traded. `previous` gives the time of a symbol's bar before its traded ones."""
        allowed = np.ones(len(self.bars), np.bool_)
        for place, (market, span) in enumerate(zip(self.markets, self.spans, strict=True)):
            if market and market.terms.hours and span.start < span.stop:
                allowed[span] = market.within_hours(self.bars["time"][span], previous(place))
        return allowed
