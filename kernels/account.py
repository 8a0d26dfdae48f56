"""Keeps one symbol's books, bar by bar: its fills, its trades from flat to flat, and its profit."""

import math
from typing import NamedTuple

import numpy as np

from kernels import tracking
from kernels.arrays import Bools, Floats, Integers, Records
from kernels.fills import (
    NONE,
    BarCosts,
    BarTerms,
    Exit,
    Position,
    Rates,
    Target,
    bar_terms,
    exit_at,
    fill_price,
    position_of,
    target_of,
    trade_bar,
    unrealised_profit,
)
from kernels.jit import cpu_kernel, device_function
from kernels.records import END, FILL, SIGNAL, TRADE

whole_steps = device_function(tracking.whole_steps)


class DefaultSize(NamedTuple):
    """Says how to scale targets so that a full position is worth the capital when it opens."""

    full: float  # the targets' lots for a full position; 0 to take them as they are
    capital: float
    lot_step: float
    conversions: Floats  # at each close


@device_function
def _write_fill(fill: np.void, lots: float, price: float, quote: BarTerms) -> None:
    size, rates = abs(lots) * quote.conversion, quote.rates
    fill["time"], fill["lots"], fill["price"], fill["reason"], fill["long"] = quote.time, lots, price, SIGNAL, lots > 0
    fill["spread"], fill["slippage"] = size * quote.spread * (lots > 0), size * quote.slippage
    fill["commission"] = size * (rates.commission * price + rates.fixed_commission)
    fill["profit"] = fill["swap"] = fill["funding"] = 0.0


@device_function
def _book_exit(ended: Exit, quote: BarTerms, fill: np.void, cuts: np.void, before: float) -> None:
    """Write the fill, and add it to what the trade has closed so far. `before` is what was held."""
    held, lots = ended.held, abs(ended.held.lots)
    _write_fill(fill, -held.lots, ended.price, quote)
    fill["reason"], fill["long"], fill["profit"] = ended.reason, held.lots > 0, ended.profit
    fill["swap"], fill["funding"] = held.swap * lots * quote.conversion, held.funding * lots * quote.conversion
    cuts["lots"], cuts["profit"] = cuts["lots"] + lots, cuts["profit"] + ended.profit
    cuts["largest"] = max(cuts["largest"], abs(before))
    cuts["open_price"] += (held.price - cuts["open_price"]) * (lots / cuts["lots"])
    cuts["close_price"] += (ended.price - cuts["close_price"]) * (lots / cuts["lots"])


@device_function
def _end_trade(trade: np.void, ended: Exit, time: int, cuts: np.void) -> None:
    trade["open_time"], trade["close_time"], trade["reason"] = ended.held.time, time, ended.reason
    trade["lots"], trade["profit"] = math.copysign(cuts["largest"], ended.held.lots), cuts["profit"]
    trade["open_price"], trade["close_price"] = cuts["open_price"], cuts["close_price"]
    cuts["lots"] = cuts["largest"] = cuts["open_price"] = cuts["close_price"] = cuts["profit"] = 0.0


@device_function
def _scaled(order: Target, held: Position, size: float, how: DefaultSize, lot_value: float) -> tuple[Target, float]:
    """Return the target in real lots, and a full position's size, which stays until the position closes or turns."""
    if order.lots * held.lots <= 0 and not order.keep and order.lots != 0:
        size = whole_steps(max(math.floor(how.capital / lot_value / how.lot_step * (1 + 1e-12)), 1), how.lot_step)
    lots = whole_steps(np.rint(order.lots / how.full * size / how.lot_step), how.lot_step)
    return Target(order.keep, lots, order.stop, order.take), size


@cpu_kernel
def trade_bars(
    bars: Records,
    targets: Records,
    bar_costs: BarCosts,
    default_size: DefaultSize,
    account: tuple[Records, Records, Records, float, float],
    series: Floats,
) -> tuple[Records, Records, float, float, float]:
    """Fill each bar's target at the next open. Return the fills, the trades, the two profits, and the full size.

    `account` is the position, the target that is due, the cuts, the realised profit and the full size. Its records and
    `targets` are updated. `series` gets the profit and the lots at each close, and the full size before each bar.
    """
    kept, cuts, realised, size = account[0][0], account[2][0], account[3], account[4]
    held, order, unrealised = position_of(kept), target_of(account[1][0]), 0.0
    fills, trades, filled, closed = np.empty(3 * len(bars), FILL), np.empty(2 * len(bars), TRADE), 0, 0
    for t in range(len(bars)):
        quote, before = bar_terms(bars, bar_costs, t), held.lots
        held, first, second = trade_bar(held, order, quote)
        opened = held.lots if second.reason == NONE else second.held.lots
        if first.reason != NONE:
            _book_exit(first, quote, fills[filled], cuts, before)
            filled, realised = filled + 1, realised + first.profit
            if first.held.lots == before:
                _end_trade(trades[closed], first, quote.time, cuts)
                closed, before = closed + 1, 0.0
        if abs(opened) > abs(before):
            price = fill_price(quote.open, quote.spread, quote.slippage, opened > 0)
            _write_fill(fills[filled], opened - before, price, quote)
            filled += 1
        if second.reason != NONE:
            _book_exit(second, quote, fills[filled], cuts, opened)
            _end_trade(trades[closed], second, quote.time, cuts)
            filled, closed, realised = filled + 1, closed + 1, realised + second.profit
        unrealised, order = unrealised_profit(held, quote), target_of(targets[t])
        series[0, t], series[1, t], series[2, t] = realised + unrealised, held.lots, size
        if default_size.full:
            order, size = _scaled(order, held, size, default_size, quote.close * default_size.conversions[t])
            targets[t]["lots"] = order.lots
    kept["lots"], kept["time"], kept["price"], kept["nights"] = held[:4]
    kept["stop"], kept["take"], kept["swap"], kept["funding"] = held[4:]
    return fills[:filled].copy(), trades[:closed].copy(), realised, unrealised, size


@cpu_kernel
def close_at_end(last_bar: Records, bar_costs: BarCosts, position: Records, cuts: Records) -> tuple[Records, Records]:
    """Close the position at this bar's close, and return the fill and the trade."""
    quote, held = bar_terms(last_bar, bar_costs, 0), position_of(position[0])
    ended, fills, trades = exit_at(held, quote.close, END, quote), np.empty(1, FILL), np.empty(1, TRADE)
    _book_exit(ended, quote, fills[0], cuts[0], held.lots)
    _end_trade(trades[0], ended, quote.time, cuts[0])
    return fills, trades


@cpu_kernel
def trade_symbols(
    bars: Records,
    targets: Records,
    bar_costs: tuple[Floats, Floats, Floats, Bools, Floats],
    terms: Floats,
    spans: tuple[Integers, Integers],
    accounts: tuple[Records, Records, Records, Floats],
    series: Floats,
) -> tuple[Records, Records, Integers]:
    """Run `trade_bars` on each symbol's span of stacked bars. Return all fills and trades, and where each's end.

    `terms` holds each symbol's slippage and `Rates`. `accounts` holds the positions, the targets that are due, the
    cuts, and the two profits and the full size; all but the targets are updated.
    """
    (spread, nights, conversion, allowed, funding), (positions, orders, cuts, money) = bar_costs, accounts
    fills, trades, ends = (
        np.empty(3 * len(bars), FILL),
        np.empty(2 * len(bars), TRADE),
        np.zeros((2, len(terms)), np.int64),
    )
    as_given, filled, closed = DefaultSize(0.0, 0.0, 0.0, np.empty(0)), 0, 0
    for i in range(len(terms)):
        first, end = spans[0][i], spans[1][i]
        if first < end:
            r, own, part = terms[i], slice(first, end), np.empty((3, end - first))
            rates = Rates(r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8])
            costs = BarCosts(spread[own], nights[own], conversion[own], allowed[own], funding[own], r[0], rates)
            account = positions[i : i + 1], orders[i : i + 1], cuts[i : i + 1], money[i, 0], money[i, 2]
            found = trade_bars(bars[own], targets[own], costs, as_given, account, part)
            money[i, 0], money[i, 1] = found[2], found[3]
            for k in range(len(found[0])):
                fills[filled + k] = found[0][k]
            for k in range(len(found[1])):
                trades[closed + k] = found[1][k]
            for line in range(3):
                for k in range(end - first):
                    series[line, first + k] = part[line, k]
            filled, closed = filled + len(found[0]), closed + len(found[1])
        ends[0, i], ends[1, i] = filled, closed
    return fills[:filled].copy(), trades[:closed].copy(), ends


@cpu_kernel
def sum_latest(
    before: Floats, values: Floats, places: Integers, firsts: Integers, ends: Integers, steps: int
) -> Floats:
    """Sum each symbol's latest value at each step. `places` are the steps of the stacked values."""
    total = np.zeros(steps)
    for i in range(len(before)):
        value, row = before[i], firsts[i]
        for t in range(steps):
            if row < ends[i] and places[row] == t:
                value, row = values[row], row + 1
            total[t] += value
    return total
