"""The fill and cost rules, and the virtual account's walk over bars. Training scores trades by the same formula."""

from typing import NamedTuple, TypeVar

import numpy as np

from kernels.arrays import Flags, Floats, Records
from kernels.jit import cpu_kernel, portable, where
from kernels.records import END, HOURS, SIGNAL, STOP, TAKE

Price = TypeVar("Price", float, Floats)


class Rates(NamedTuple):
    """Shares of a position's value: for each side of a trade, and for each night held."""

    commission: float
    swap_long: float
    swap_short: float


class Dealing(NamedTuple):
    """The terms on which each bar of a block is traded."""

    spread: Floats
    nights: Floats  # rollovers since a fixed date, at the bar's open
    conversion: Floats  # account currency for one lot moving by 1 in price
    allowed: Flags  # whether trading hours have lasted from the bar before to this one's open
    slippage: float
    rates: Rates


@portable
def fill_price(bid: Price, spread: Price, slippage: float, buying: bool) -> Price:
    return bid + spread + slippage if buying else bid - slippage


@portable
def unit_profit(side: float, opened: float, closed: float, nights: float, rates: Rates) -> float:
    """What one unit earns, in price, after commission and swap."""
    swap = where(side > 0, rates.swap_long, rates.swap_short)
    return side * (closed - opened) - rates.commission * (opened + closed) - swap * opened * nights


@portable
def _valued(position: np.void, bid: float, t: int, dealing: Dealing) -> tuple[float, float]:
    """The price and the profit of closing at this bid in bar t."""
    lots = position["lots"]
    price = fill_price(bid, dealing.spread[t], dealing.slippage, lots < 0)
    nights = dealing.nights[t] - position["nights"]
    profit = unit_profit(np.sign(lots), position["price"], price, nights, dealing.rates)
    return price, profit * abs(lots) * dealing.conversion[t]


@portable
def _close(position: np.void, bid: float, t: int, time: int, dealing: Dealing, reason: int, trade: np.void) -> None:
    trade["open_time"], trade["close_time"], trade["reason"] = position["time"], time, reason
    trade["lots"], trade["open_price"] = position["lots"], position["price"]
    trade["close_price"], trade["profit"] = _valued(position, bid, t, dealing)
    position["lots"] = position["stop"] = position["take"] = 0.0


@portable
def _exit(position: np.void, first: float, low: float, high: float, spread: float) -> tuple[int, float]:
    """Why and at what bid a move from `first` through `low` and `high` ends the position; -1 if it does not."""
    side = np.sign(position["lots"])
    shift = spread if side < 0 else 0.0  # a short's levels trigger on the ask
    worst, best = (low, high) if side > 0 else (high, low)
    stop, take = position["stop"] - shift, position["take"] - shift
    touch = 1e-12 * first  # a price at the level counts, whichever way the sum above was rounded
    if position["stop"] != 0 and side * (worst - stop) <= touch:
        return STOP, first if side * (first - stop) < 0 else stop
    if position["take"] != 0 and side * (take - best) <= touch:
        return TAKE, take
    return -1, 0.0


@portable
def _protect(position: np.void, target: np.void, price: float) -> None:
    side = np.sign(position["lots"])
    stop = price - side * target["stop"]
    if target["stop"] > 0 and (position["stop"] == 0 or side * (stop - position["stop"]) > 0):  # it never widens
        position["stop"] = stop
    position["take"] = price + side * target["take"] if target["take"] > 0 else 0.0


@cpu_kernel
def trade_bars(
    bars: Records, targets: Records, dealing: Dealing, held: Records, trades: Records, unrealised: Floats
) -> int:
    """Fill `targets[t]` at the open of `bars[t]`, then watch the bar for stops. Returns the number of trades closed.

    `held[0]` is the position, before and after. `trades` needs room for two a bar.
    """
    position, count = held[0], 0
    for t in range(len(bars)):
        bar, target, spread = bars[t], targets[t], dealing.spread[t]
        keep = target["keep"] and dealing.allowed[t]
        wanted = position["lots"] if keep else target["lots"] if dealing.allowed[t] else 0.0

        if position["lots"] != 0:
            # The venue's stop acts on a gap before any order of ours arrives.
            reason, bid = _exit(position, bar["open"], bar["open"], bar["open"], spread)
            if reason == TAKE:  # a bar that touches both is a loss, whichever came first
                reason, bid = _exit(position, bar["open"], bar["low"], bar["high"], spread)
            if reason < 0 and wanted != position["lots"]:
                reason, bid = SIGNAL if dealing.allowed[t] else HOURS, bar["open"]
            if reason >= 0:
                if wanted == position["lots"]:
                    wanted = 0.0  # the decision was to stay in, so no order was sent that could open another
                _close(position, bid, t, bar["time"], dealing, reason, trades[count])
                count += 1

        if wanted != 0 and not keep:
            price = fill_price(bar["open"], spread, dealing.slippage, wanted > 0)
            if position["lots"] == 0:
                position["lots"], position["time"] = wanted, bar["time"]
                position["price"], position["nights"] = price, dealing.nights[t]
            _protect(position, target, price)

        if position["lots"] != 0:
            reason, bid = _exit(position, bar["open"], bar["low"], bar["high"], spread)
            if reason >= 0:
                _close(position, bid, t, bar["time"], dealing, reason, trades[count])
                count += 1
        unrealised[t] = _valued(position, bar["close"], t, dealing)[1] if position["lots"] != 0 else 0.0
    return count


@cpu_kernel
def close_at_end(bars: Records, dealing: Dealing, held: Records, trades: Records) -> None:
    """Close the position at the close of the last bar."""
    t = len(bars) - 1
    _close(held[0], bars[t]["close"], t, bars[t]["time"], dealing, END, trades[0])
