"""Trades targets on the virtual account, whose capital is notional and constant."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from kernels.account import DefaultSize, close_at_end, trade_bars, trade_symbols
from kernels.arrays import Floats, Records
from kernels.records import FILL, TRADE
from strategies.market.bars import FUNDING, Bars, column, plain
from strategies.market.market import Market
from strategies.market.pricing import Pricing
from strategies.portfolio.account_state import AccountState, CutsState, PositionState, TargetState
from strategies.portfolio.stack import Stack

_AS_GIVEN = DefaultSize(0.0, 0.0, 0.0, np.empty(0))
_ACCOUNTS, _ACCOUNT_FIELDS = TypeAdapter(list[AccountState]), tuple(AccountState.model_fields)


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
    fills, trades, realised, unrealised, size = trade_bars(
        plain(bars), np.ascontiguousarray(targets), market.bar_costs(bars, previous), scaling, start, series
    )
    position, target = PositionState.of(held[0]), TargetState.of(targets[-1])
    vars(account).update(position=position, target=target, realised=realised, unrealised=unrealised)
    if len(fills):
        account.cuts, account.trades = CutsState.of(cuts[0]), account.trades + len(trades)
    if default_size:
        account.size = size
    return Trading(trades, fills, targets, *series)


def simulate_stack(
    accounts: Sequence[AccountState], stack: Stack, previous: Callable[[int], int], targets: Records
) -> tuple[list[Trading], list[AccountState], Floats]:
    """Simulate all the stacked symbols, on targets in real lots. Returns new accounts, and each bar's profit so far."""
    bars, pricing, series = stack.bars, stack.pricing, np.zeros((3, len(stack.bars)))
    costs = pricing.spreads(bars), stack.nights(), pricing.conversions(bars, "open")
    held, cuts = (
        PositionState.records(each.position for each in accounts),
        CutsState.records(each.cuts for each in accounts),
    )
    money = np.array([(each.realised, each.unrealised, each.size) for each in accounts], float)
    state = held, TargetState.records(each.target for each in accounts), cuts, money
    terms, further = Pricing.fill_terms(stack.terms), (stack.within_hours(previous), column(bars, FUNDING))
    fills, trades, ends = trade_symbols(
        plain(bars), targets, (*costs, *further), terms, (stack.firsts, stack.ends), state, series
    )

    has_bars, (profit, lots, sizes) = stack.firsts < stack.ends, series
    state[1][has_bars] = targets[stack.ends[has_bars] - 1]
    filled, closed = (list(map(slice, [0, *each], each)) for each in ends.tolist())
    tradings = [
        Trading(trades[own_trades], fills[own_fills], targets[own], profit[own], lots[own], sizes[own])
        for own, own_fills, own_trades in zip(stack.spans, filled, closed, strict=True)
    ]
    parts = PositionState.fields_of(held), TargetState.fields_of(state[1]), CutsState.fields_of(cuts)
    counts = (account.trades + len(own.trades) for account, own in zip(accounts, tradings, strict=True))
    values = zip(*parts, *money[:, [2, 0, 1]].T.tolist(), counts, strict=True)
    return (
        tradings,
        _ACCOUNTS.validate_python([dict(zip(_ACCOUNT_FIELDS, each, strict=True)) for each in values]),
        profit,
    )


def close_out(account: AccountState, market: Market, last_bar: Bars) -> tuple[Records, Records]:
    """Close the position at the last close, and return the trade and the fill, if there is one."""
    if not account.position.lots:
        return np.empty(0, TRADE), np.empty(0, FILL)
    bar_costs = market.bar_costs(last_bar, int(last_bar["time"][0]))
    fills, trades = close_at_end(plain(last_bar), bar_costs, account.position.record(), account.cuts.record())
    account.realised, account.unrealised = account.realised + float(fills["profit"][0]), 0
    account.position, account.cuts, account.trades = PositionState(), CutsState(), account.trades + 1
    return trades, fills
