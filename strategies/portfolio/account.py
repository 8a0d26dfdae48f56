"""Trades one symbol's targets on the virtual account, whose capital is notional and constant."""

from typing import NamedTuple

import numpy as np

from kernels.account import DefaultSize, close_at_end, trade_bars
from kernels.arrays import Floats, Records
from kernels.records import FILL, TRADE
from strategies.market.bars import Bars, plain
from strategies.market.market import Market
from strategies.portfolio.account_state import AccountState, CutsState, PositionState, TargetState

_AS_GIVEN = DefaultSize(0.0, 0.0, 0.0, np.empty(0))


class Trading(NamedTuple):
    """What one symbol did over some bars. The arrays after the first two have an entry for each bar."""

    trades: Records
    fills: Records
    targets: Records  # in real lots
    profit: Floats  # so far, at the close, with the open position valued as if closed
    lots: Floats  # held at the close
    sizes: Floats  # of a full position, as known before the bar


def simulate(
    account: AccountState, market: Market, bars: Bars, previous: int, targets: Records, default_size: bool = False
) -> Trading:
    """Fill each bar's target at the next bar's open. `previous` is the time of the bar before the first.

    With `default_size`, a target of `market.lots` stands for a position that is worth the capital when it opens.
    """
    terms, scaling, size = market.terms, _AS_GIVEN, market.lots
    if default_size:
        conversions = market.conversions(bars, "close")
        scaling = DefaultSize(size, float(terms.capital), float(terms.contract.lot_step), conversions)
        targets, size = targets.copy(), account.size or size
    held, cuts, series = account.position.record(), account.cuts.record(), np.empty((3, len(bars)))
    start = held, account.target.record(), cuts, float(account.realised), float(size)
    fills, trades, account.realised, account.unrealised, size = trade_bars(
        plain(bars), np.ascontiguousarray(targets), market.bar_costs(bars, previous), scaling, start, series
    )
    account.position, account.target = PositionState.of(held[0]), TargetState.of(targets[-1])
    if len(fills):
        account.cuts, account.trades = CutsState.of(cuts[0]), account.trades + len(trades)
    if default_size:
        account.size = size
    return Trading(trades, fills, targets, *series)


def close_out(account: AccountState, market: Market, last_bar: Bars) -> tuple[Records, Records]:
    """Close the position at the last close, and return the trade and the fill, if there is one."""
    if not account.position.lots:
        return np.empty(0, TRADE), np.empty(0, FILL)
    bar_costs = market.bar_costs(last_bar, int(last_bar["time"][0]))
    fills, trades = close_at_end(plain(last_bar), bar_costs, account.position.record(), account.cuts.record())
    account.realised, account.unrealised = account.realised + float(fills["profit"][0]), 0
    account.position, account.cuts, account.trades = PositionState(), CutsState(), account.trades + 1
    return trades, fills
