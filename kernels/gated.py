"""Trades the gated account step by step: the virtual targets, under the limits of real orders, on the same fills."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from kernels import limits, tracking
from kernels.arrays import Bools, Floats, Integers, Records
from kernels.fills import NONE, BarTerms, Rates, position_of, target_of, trade_bar, unrealised_profit
from kernels.jit import cpu_kernel, device_function
from kernels.limits import BLACKOUT, DRAWDOWN, ENTRIES, EXPOSURE, JUMP, NO_LIMIT, SMALLEST_ORDER, Losses
from kernels.records import SIGNAL
from kernels.tracking import OrderSizes, Rules

for _rule in (
    *(limits.compounded, limits.price_bound, limits.is_jump, limits.size_at_stop),
    *(limits.share_that_fits, limits.lots_that_fit, limits.is_too_small, limits.reaches, limits.watch_losses),
    *(tracking.whole_steps, tracking.rounded, tracking.is_entry, tracking.takes_new_ratio, tracking.grown),
    *(tracking.allowed_size, tracking.size_to_hold, tracking.size_in_room, tracking.stop_distance, tracking.recentred),
):
    device_function(_rule)

_DUST = 1e-4  # of the equity: a target so small is not missed


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, kind) for kind, names in fields.items() for name in names.split()], align=True)


ROW = _record(
    i8="time step",
    f8="open high low close spread nights conversion funding close_conversion atr move held lots stop take",
    bool="allowed keep waits",
)
"""A bar with its terms, what the virtual account `held` at its close and decided there, and if a blackout follows."""

BOOK = _record(
    f8="lot_step min_lots min_value margin_rate slippage realised profit value ratio wanted order stop take stopped",
    i8="row end time",
    bool="has_bar enters moved must_close",
)
"""A symbol's terms and state. `value` is a lot's at its price bound, and `ratio` the real lots for a virtual one.

`stopped` is the position that a stop closed. `enters` holds from a virtual entry until its order is sent or skipped.
"""

ACCOUNT = _record(i8="day entries", f8="day_start last peak halt_ends")
BOUND = _record(i8="times first last", f8="cut peak")
"""The steps on which a limit bound, with the first and the last; the sum of the shares cut; the most that it met."""


class Books(NamedTuple):
    """Holds the state. The first four have an entry for each symbol."""

    books: Records
    positions: Records
    orders: Records  # due at the next open
    rates: Floats
    account: Records
    entry_times: Floats  # a ring of `max_entries`
    bounds: Records  # for each of `LIMITS`


@device_function
def _note(bounds: Records, limit: int, time: int, cut: float, met: float) -> None:
    """Count a limit once a step, by the first order that it cut."""
    if limit != NO_LIMIT:
        bound = bounds[limit]
        if not bound["times"] or bound["last"] != time:
            bound["first"] = bound["first"] if bound["times"] else time
            bound["times"], bound["last"], bound["cut"] = bound["times"] + 1, time, bound["cut"] + cut
        bound["peak"] = max(bound["peak"], met)


@device_function
def _share(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


@device_function
def _fill(book: np.void, kept: np.void, order: np.void, bar: np.void, r: Floats) -> None:
    prices = bar["time"], bar["open"], bar["high"], bar["low"], bar["close"]
    terms = bar["spread"], bar["nights"], bar["conversion"], bar["allowed"], bar["funding"], book["slippage"]
    quote = BarTerms(*prices, *terms, Rates(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7]))
    held, first, second = trade_bar(position_of(kept), target_of(order), quote)
    book["realised"] = book["realised"] + first.profit + second.profit
    book["profit"] = book["realised"] + unrealised_profit(held, quote)
    if second.reason != NONE or first.reason > SIGNAL:
        book["stopped"] = second.held.lots if second.reason != NONE else first.held.lots
    kept["lots"], kept["time"], kept["price"], kept["nights"] = held[:4]
    kept["stop"], kept["take"], kept["swap"], kept["funding"] = held[4:]


@device_function
def _want(
    book: np.void, bar: np.void, held: float, profit: float, is_shut: bool, rules: Rules, bounds: Records
) -> None:
    """Work out the lots that a symbol wants at its close, before the limits on all of them."""
    before, step = bar["held"], book["lot_step"]
    virtual = before if bar["keep"] else bar["lots"]
    if rules.is_sized:
        book["stop"] = tracking.stop_distance(bar["atr"], bar["close"], virtual, rules)
    elif not bar["keep"]:
        book["stop"], book["take"] = bar["stop"], bar["take"]
    if book["stopped"] * before <= 0 or book["stopped"] * virtual <= 0:
        book["stopped"] = 0.0
    book["moved"] = virtual != before
    book["enters"] |= tracking.is_entry(before, virtual)
    side, size = math.copysign(1.0, virtual), abs(virtual)
    price = bar["close"] + bar["spread"] * (side > 0)
    bound = limits.price_bound(bar["close"], bar["spread"], side, rules.max_slippage, bar["atr"])
    book["value"] = max(price, bound) * bar["close_conversion"]
    if is_shut or book["must_close"] or book["stopped"] or not virtual:
        book["ratio"], book["enters"], book["must_close"] = 0.0, False, False
    elif tracking.takes_new_ratio(book["enters"], held, rules):
        size, equity = tracking.grown(size, profit, step, rules), rules.capital + profit
        loss = (abs(bound - price) + book["stop"]) * bar["close_conversion"] if book["stop"] else 0.0
        allowed, limit = tracking.allowed_size(size, loss, equity, step, rules)
        _note(bounds, limit, bar["step"], 1 - _share(allowed, size), _share(size * loss, equity))
        book["ratio"] = allowed / abs(virtual)
    book["wanted"] = virtual * book["ratio"]


@device_function
def _kept(book: np.void, held: float) -> float:
    """Return the size of what is held on the wanted side."""
    return abs(held) if held * book["wanted"] > 0 else 0.0


@device_function
def _size(book: np.void, bar: np.void, held: float, scale: float, is_over: bool, rules: Rules) -> float:
    sizes = OrderSizes(book["lot_step"], book["min_lots"], book["min_value"], bar["close"] * bar["close_conversion"])
    exact, kept = abs(book["wanted"]) * scale, _kept(book, held)
    return tracking.size_to_hold(exact, kept, sizes, book["enters"], book["moved"], is_over, rules)


@device_function
def _send(book: np.void, bar: np.void, held: np.void, size: float, order: np.void, rules: Rules) -> None:
    lots, stays = math.copysign(size, book["wanted"]) if size else 0.0, size * _kept(book, held["lots"]) > 0
    order["keep"], order["lots"] = bar["keep"] and lots == held["lots"], lots
    order["stop"], order["take"] = book["stop"], book["take"]
    if rules.is_sized and stays and book["stop"]:
        level = bar["close"] - math.copysign(book["stop"], lots)
        order["stop"], held["stop"] = 0.0, tracking.recentred(held["stop"], level, book["stop"])
    elif bar["keep"] and stays:  # its levels stay where they are
        order["stop"], order["take"] = 0.0, abs(held["take"] - bar["close"]) if held["take"] else 0.0
    if book["enters"] and not bar["waits"]:
        book["enters"] = False
        if not rules.tracks:
            book["ratio"] *= size / abs(book["wanted"]) if size else 0.0


@device_function
def _left(used: tuple[float, float], equity: float, rules: Rules) -> tuple[float, float]:
    return rules.max_exposure * equity - used[0], rules.max_margin * equity - used[1]


@device_function
def _fit(value: float, margin: float, used: tuple[float, float], equity: float, rules: Rules) -> tuple[float, int]:
    left = _left(used, equity, rules)
    return limits.share_that_fits(value, margin, left[0], left[1])


@device_function
def _scale_targets(time: int, state: Books, equity: float, rules: Rules) -> tuple[float, tuple[float, float]]:
    """Return the share of all targets that the limits allow, and the value and the margin of what is held."""
    wanted = wanted_margin = value = margin = 0.0
    for i, book in enumerate(state.books):
        if time - book["time"] <= rules.silence:
            size = abs(state.positions[i]["lots"])
            size = size if book["has_bar"] else max(size, book["order"])  # an entry under way counts as filled
            own, held = abs(book["wanted"]) * book["value"], size * book["value"]
            wanted, wanted_margin = wanted + own, wanted_margin + own * book["margin_rate"]
            value, margin = value + held, margin + held * book["margin_rate"]
    scale, limit = _fit(wanted, wanted_margin, (0.0, 0.0), equity, rules) if rules.tracks else (1.0, NO_LIMIT)
    _note(state.bounds, limit, time, 1 - scale, _share(wanted if limit == EXPOSURE else wanted_margin, equity))
    return scale, (value, margin)


@device_function
def _using(used: tuple[float, float], lots: float, book: np.void) -> tuple[float, float]:
    """Add some lots to a value and a margin."""
    return used[0] + lots * book["value"], used[1] + lots * book["value"] * book["margin_rate"]


@device_function
def _may_add(book: np.void, bar: np.void, kept: float, size: float, state: Books) -> bool:
    """Say whether an entry is large enough, and within the entries of an hour. If it is, count it."""
    account, ring, time = state.account[0], state.entry_times, bar["step"]
    if limits.is_too_small(size - kept, bar["close"] * bar["close_conversion"], book["min_lots"], book["min_value"]):
        if size > kept:  # or else a limit has left no room at all
            _note(state.bounds, SMALLEST_ORDER, time, 1.0, 0.0)
        return False
    if not kept:
        if ring[account["entries"] % len(ring)] > time - limits.ENTRY_WINDOW:
            _note(state.bounds, ENTRIES, time, 1.0, 0.0)
            return False
        ring[account["entries"] % len(ring)] = time
        account["entries"] += 1
    return True


@device_function
def _place_orders(time: int, rows: Records, state: Books, equity: float, rules: Rules) -> None:
    """Order the targets of the symbols that have just closed. Reductions go first, and entries share what is left."""
    (scale, used), added, bounds = _scale_targets(time, state, equity, rules), (0.0, 0.0), state.bounds
    is_over = rules.tracks and _fit(used[0], used[1], (0.0, 0.0), equity, rules)[1] != NO_LIMIT
    for i, book in enumerate(state.books):
        if book["has_bar"]:
            bar, held = rows[book["row"] - 1], state.positions[i]["lots"]
            kept, size = _kept(book, held), _size(book, bar, held, scale, is_over, rules)
            if size > kept and bar["waits"]:
                _note(bounds, BLACKOUT, time, 1.0, 0.0)
                size = kept
            elif size > kept and limits.is_jump(bar["move"], bar["atr"], rules.max_jump):
                _note(bounds, JUMP, time, 1.0, _share(bar["move"], bar["atr"]))
                size = kept
            elif book["enters"] and not size and abs(bar["lots"]) * book["value"] > _DUST * equity:
                _note(bounds, SMALLEST_ORDER, time, 1.0, 0.0)
            book["order"] = size
            used, added = _using(used, min(size, kept) - abs(held), book), _using(added, max(size - kept, 0.0), book)

    share, limit = _fit(added[0], added[1], used, equity, rules)
    met = used[0] + added[0] if limit == EXPOSURE else used[1] + added[1]
    _note(bounds, limit, time, (1 - share) * _share(added[0], used[0] + added[0]), _share(met, equity))
    for i, book in enumerate(state.books):
        if book["has_bar"]:
            bar, kept, size = rows[book["row"] - 1], _kept(book, state.positions[i]["lots"]), book["order"]
            if size > kept:
                if share < 1:
                    lot, left = _using((0.0, 0.0), 1.0, book), _left(used, equity, rules)
                    room = limits.lots_that_fit(lot[0], lot[1], left[0], left[1])
                    size = tracking.size_in_room(size, kept, share, room, book["lot_step"])
                book["order"] = size = size if _may_add(book, bar, kept, size, state) else kept
                used = _using(used, size - kept, book)
            _send(book, bar, state.positions[i], size, state.orders[i], rules)


@partial(cpu_kernel, allocates=False)
def follow_steps(
    times: Integers, gate: Bools, rows: Records, rules: Rules, state: Books, profits: Floats, lots: Floats
) -> None:
    """Trade these steps. Each book's `row` and `end` say where its bars lie in `rows`.

    `profits` gets the profit after each step, and `lots` the position at each row's close.
    """
    account, books, positions, orders = state.account[0], state.books, state.positions, state.orders
    losses = Losses(account["day"], account["day_start"], account["last"], account["peak"], account["halt_ends"])
    for t, time in enumerate(times):
        profit = 0.0
        for i, book in enumerate(books):
            book["has_bar"] = book["row"] < book["end"] and rows[book["row"]]["step"] == time
            if book["has_bar"]:
                _fill(book, positions[i], orders[i], rows[book["row"]], state.rates[i])
                lots[book["row"]], book["row"], book["time"] = positions[i]["lots"], book["row"] + 1, time
            profit += book["profit"]
        profits[t], equity = profit, rules.capital + profit
        now = time + rules.timeframe - 1.0  # a bar that closes at midnight belongs to the day before
        losses, halt = limits.watch_losses(
            losses, (profit, profit), equity, rules.max_daily_loss, rules.max_drawdown, now
        )
        loss = (losses.peak if halt == DRAWDOWN else losses.day_start) - profit
        _note(state.bounds, halt, time, 1.0, _share(loss, equity + loss))
        is_shut = not gate[t] or now < losses.halt_ends
        for i, book in enumerate(books):
            book["must_close"] |= halt != NO_LIMIT and positions[i]["lots"] != 0
            if book["has_bar"]:
                _want(book, rows[book["row"] - 1], positions[i]["lots"], profit, is_shut, rules, state.bounds)
        _place_orders(time, rows, state, equity, rules)
    account["day"], account["day_start"], account["last"], account["peak"], account["halt_ends"] = losses
