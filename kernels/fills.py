"""Applies the fill and cost rules, bar by bar. The virtual account and training share these formulas."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from kernels.arrays import Bools, Floats, Integers, Records
from kernels.jit import cpu_kernel, device_function, where
from kernels.records import END, HOURS, SIGNAL, STOP, TAKE

Price = TypeVar("Price", float, Floats)
_NIGHTS_BY_WEEKDAY = 0, 1, 2, 5, 6, 7, 7  # Wednesday's rollover pays for the weekend too


class Rates(NamedTuple):
    """Holds costs as shares of a position's value: for each side of a trade, and for each night held.

    The fixed ones are in price, for costs that are quoted per lot or in points.
    """

    commission: float
    swap_long: float
    swap_short: float
    fixed_commission: float = 0.0
    fixed_swap_long: float = 0.0
    fixed_swap_short: float = 0.0
    funded_swap_long: float = 0.0  # in place of the swap, on a bar that states its funding
    funded_swap_short: float = 0.0


class BarCosts(NamedTuple):
    """Holds the terms on which each bar of a block is traded."""

    spread: Floats
    nights: Floats  # rollovers since a fixed date, at the bar's open
    conversion: Floats  # account currency for one lot moving by 1 in price
    allowed: Bools  # whether trading hours have lasted from the bar before to this one's open
    funding: Floats  # the share of their value that longs pay in the bar; NaN where it is not stated
    slippage: float
    rates: Rates


@device_function
def fill_price(bid: Price, spread: Price, slippage: float, buying: bool) -> Price:
    return bid + spread + slippage if buying else bid - slippage


@device_function
def unit_swap(side: float, price: float, nights: float, rates: Rates) -> float:
    """Return what one unit pays, in price, for these nights."""
    share = where(side > 0, rates.swap_long, rates.swap_short)
    return (share * price + where(side > 0, rates.fixed_swap_long, rates.fixed_swap_short)) * nights


@device_function
def unit_profit(side: float, opened: float, closed: float, holding: float, rates: Rates) -> float:
    """Return what one unit earns, in price, after commission and what `holding` it has cost."""
    return side * (closed - opened) - rates.commission * (opened + closed) - holding - 2 * rates.fixed_commission


@cpu_kernel
def spreads(bars: Records, least: Price, share: Price) -> Floats:
    """Return each bar's spread, but at least `least`. One that states none pays `share` of its price."""
    return np.maximum(least, np.where(bars["spread"] > 0, bars["spread"], share * bars["open"]))


@cpu_kernel
def rollovers(times: Integers, starts: Integers, offsets: Integers, shift: int) -> Floats:
    """Count the nights of swap before each of these rising times, on a clock whose `offsets` begin at `starts`."""
    out, era = np.empty(len(times)), 0
    for t in range(len(times)):
        while era + 1 < len(starts) and starts[era + 1] <= times[t]:
            era += 1
        week, weekday = divmod((times[t] + offsets[era] + shift) // 86_400 + 3, 7)
        out[t] = 7 * week + _NIGHTS_BY_WEEKDAY[weekday]
    return out


class BarTerms(NamedTuple):
    """Holds one bar, with the terms on which it is traded."""

    time: int
    open: float
    high: float
    low: float
    close: float
    spread: float
    nights: float
    conversion: float
    allowed: bool
    funding: float
    slippage: float
    rates: Rates


class Position(NamedTuple):
    """Holds a `POSITION` record as a tuple, which stays in registers."""

    lots: float
    time: int
    price: float
    nights: float
    stop: float
    take: float
    swap: float
    funding: float


class Target(NamedTuple):
    """Holds a `TARGET` record as a tuple."""

    keep: bool
    lots: float
    stop: float
    take: float


class Exit(NamedTuple):
    reason: int  # NONE if the position stayed open
    held: Position  # the part that was closed
    price: float
    profit: float


NONE = -1


@device_function
def _side(lots: float) -> float:
    return 1.0 if lots > 0 else -1.0


@device_function
def flat() -> Position:
    return Position(0.0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@device_function
def _with_lots(held: Position, lots: float) -> Position:
    return Position(lots, held.time, held.price, held.nights, held.stop, held.take, held.swap, held.funding)


@device_function
def _after_nights(held: Position, quote: BarTerms) -> Position:
    """Charge the swap since the bar before, on what the position is worth now."""
    rates = quote.rates
    if not math.isnan(quote.funding):
        long, short = rates.funded_swap_long, rates.funded_swap_short
        rates = Rates(0.0, long, short, 0.0, rates.fixed_swap_long, rates.fixed_swap_short, 0.0, 0.0)
    swap = held.swap + unit_swap(_side(held.lots), quote.open, quote.nights - held.nights, rates)
    return Position(held.lots, held.time, held.price, quote.nights, held.stop, held.take, swap, held.funding)


@device_function
def _after_funding(held: Position, quote: BarTerms) -> Position:
    funding = held.funding + (0.0 if math.isnan(quote.funding) else _side(held.lots) * quote.funding * quote.close)
    return Position(held.lots, held.time, held.price, held.nights, held.stop, held.take, held.swap, funding)


@device_function
def exit_at(held: Position, bid: float, reason: int, quote: BarTerms) -> Exit:
    if held.lots == 0 or reason == NONE:
        return Exit(NONE, held, 0.0, 0.0)
    price = fill_price(bid, quote.spread, quote.slippage, held.lots < 0)
    profit = unit_profit(_side(held.lots), held.price, price, held.swap + held.funding, quote.rates)
    return Exit(reason, held, price, profit * abs(held.lots) * quote.conversion)


@device_function
def unrealised_profit(held: Position, quote: BarTerms) -> float:
    return exit_at(held, quote.close, END, quote).profit


@device_function
def _triggered(held: Position, low: float, high: float, quote: BarTerms) -> Exit:
    """Return the exit, if any, when a move from the open through `low` and `high` reaches the stop or take-profit."""
    side = _side(held.lots)
    shift = quote.spread if side < 0 else 0.0  # a short's levels trigger on the ask
    worst, best = (low, high) if side > 0 else (high, low)
    stop, take = held.stop - shift, held.take - shift
    touch = 1e-12 * quote.open  # a price at the level counts, whichever way the sum above was rounded
    if held.stop != 0 and side * (worst - stop) <= touch:
        return exit_at(held, quote.open if side * (quote.open - stop) < 0 else stop, STOP, quote)
    return exit_at(held, take, TAKE if held.take != 0 and side * (take - best) <= touch else NONE, quote)


@device_function
def _entered(held: Position, order: Target, quote: BarTerms) -> Position:
    """Open the position or add what it lacks, and give it the order's stop and take-profit."""
    side, price = _side(order.lots), fill_price(quote.open, quote.spread, quote.slippage, order.lots > 0)
    if held.lots == 0:
        held = Position(order.lots, quote.time, price, quote.nights, 0.0, 0.0, 0.0, 0.0)
    stop = price - side * order.stop
    tighter = order.stop > 0 and (held.stop == 0 or side * (stop - held.stop) > 0)  # a held stop never widens
    levels = stop if tighter else held.stop, price + side * order.take if order.take > 0 else 0.0
    old = 1.0 if held.lots == order.lots else held.lots / order.lots  # prices and costs are the mean of its units'
    mean = held.price + (price - held.price) * (1 - old)
    return Position(order.lots, held.time, mean, held.nights, *levels, held.swap * old, held.funding * old)


@device_function
def trade_bar(held: Position, order: Target, quote: BarTerms) -> tuple[Position, Exit, Exit]:
    """Fill the order at the open, then check the bar for stops. Return the position, and an exit for each stage.

    A change of size trades only the difference.
    """
    keep = order.keep and quote.allowed
    wanted = held.lots if keep else order.lots if quote.allowed else 0.0
    stays = wanted * held.lots > 0
    is_close_only = quote.high == quote.low  # its fill then comes after the bar's funding
    if held.lots != 0:
        held = _after_nights(_after_funding(held, quote) if is_close_only else held, quote)

    first = _triggered(held, quote.open, quote.open, quote)  # the venue acts on a gap before our order arrives
    if first.reason == TAKE:  # a bar that touches both is a loss, whichever came first
        first = _triggered(held, quote.low, quote.high, quote)
    if first.reason == NONE and not stays:
        first = exit_at(held, quote.open, SIGNAL if quote.allowed else HOURS, quote)
    if first.reason != NONE:
        held = flat()
    elif abs(wanted) < abs(held.lots):
        first, held = exit_at(_with_lots(held, held.lots - wanted), quote.open, SIGNAL, quote), _with_lots(held, wanted)
    # A decision to stay in sends no entry, so after a gap over its stop nothing opens anew.
    if wanted != 0 and not keep and not (stays and held.lots == 0):
        held = _entered(held, order, quote)
    if held.lots != 0 and not is_close_only:
        held = _after_funding(held, quote)
    second = _triggered(held, quote.low, quote.high, quote)
    return held if second.reason == NONE else flat(), first, second


@device_function
def position_of(held: np.void) -> Position:
    entry = held["lots"], held["time"], held["price"], held["nights"]
    return Position(*entry, held["stop"], held["take"], held["swap"], held["funding"])


@device_function
def bar_terms(bars: Records, costs: BarCosts, t: int) -> BarTerms:
    bar, terms = bars[t], (costs.spread[t], costs.nights[t], costs.conversion[t], costs.allowed[t], costs.funding[t])
    return BarTerms(
        bar["time"], bar["open"], bar["high"], bar["low"], bar["close"], *terms, costs.slippage, costs.rates
    )


@device_function
def target_of(target: np.void) -> Target:
    return Target(target["keep"], target["lots"], target["stop"], target["take"])
