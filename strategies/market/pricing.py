"""Works out what bars cost to trade and to hold, for one symbol or for the stacked bars of many."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels.arrays import Floats, Integers
from kernels.fills import Rates, spreads
from strategies.market.bars import FUNDING, Bars, column, further_columns, plain

RATE = "conversion rate"
"""A further column: account currency for one unit of the quote currency, from another symbol's last close."""


class Pricing(NamedTuple):
    """Holds a symbol's terms as numbers, or as arrays that give each bar those of its own symbol."""

    least_spread: Any
    spread_share: Any  # of the price, where a bar states none
    slippage: Any
    size: Any  # what a lot earns from a move of 1
    earns_in_base: Any  # then that is over the price
    rates: Rates

    @classmethod
    def stacked(cls, table: Floats, counts: Sequence[int] | Integers) -> "Pricing":
        """Repeat each symbol's `row` for each of its bars. Rates that all symbols share stay numbers."""
        terms, rates = np.split(table.T, [-len(Rates._fields)])
        least, share, slippage, size, earns_in_base = terms.repeat(counts, axis=1)
        shared = (rates == rates[:, :1]).all(axis=1).tolist()
        each = (own[0] if same else own.repeat(counts) for own, same in zip(rates, shared, strict=True))
        return cls(least, share, slippage, size, earns_in_base > 0, Rates(*each))

    @staticmethod
    def fill_terms(table: Floats) -> Floats:
        """Return the slippage and the rates in each `row`."""
        return np.ascontiguousarray(np.column_stack([table[:, 2], table[:, -len(Rates._fields) :]]))

    @property
    def row(self) -> Floats:
        return np.array([*self[:-1], *self.rates], float)

    def spreads(self, bars: Bars) -> Floats:
        return spreads(plain(bars), self.least_spread, self.spread_share)

    def conversions(self, bars: Bars, price: str) -> Floats:
        if self.earns_in_base is False:  # as for most symbols, and quicker
            values = np.full(len(bars), self.size)
        else:
            values = self.size / np.where(self.earns_in_base, bars[price], 1.0)
        return values * bars[RATE] if RATE in further_columns(bars) else values

    def round_trip(self, bars: Bars) -> Floats:
        fixed = self.slippage + self.rates.fixed_commission
        cost: Floats = self.spreads(bars) + 2 * fixed + 2 * self.rates.commission * bars["close"]
        return cost

    def holding_costs(self, bars: Bars) -> tuple[Floats, Floats]:
        rates, is_funded = self.rates, ~np.isnan(column(bars, FUNDING))
        long = np.where(is_funded, rates.funded_swap_long, rates.swap_long) + rates.fixed_swap_long / bars["close"]
        short = np.where(is_funded, rates.funded_swap_short, rates.swap_short) + rates.fixed_swap_short / bars["close"]
        return 365 * long, 365 * short
