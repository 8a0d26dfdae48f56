"""Runs the pre-trade checks on an entry, and works out its size and its levels."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from bot.config.risk import RiskSettings
from bot.config.strategy import StrategySettings
from bot.engine.snapshot import EntryContext, TargetPosition
from bot.execution.blackouts import seconds_left
from bot.execution.stop_manager import clearance
from bot.venues.venue import InstrumentSpec, Quote
from kernels import limits
from kernels.limits import LIMITS, NO_LIMIT


class OrderDeniedError(Exception):
    """The entry is dropped, for this reason."""


class Headroom(NamedTuple):
    """What the account and the limits over all strategies leave, in money."""

    equity: float
    exposure: float
    margin: float
    profit: float = 0  # the strategy's own so far, by which its sizes compound


class SizedOrder(NamedTuple):
    units: Decimal
    limit_price: Decimal
    stop: Decimal
    take: Decimal | None
    cut_by: str | None  # the limit that made it smaller


def size_entry(
    target: TargetPosition, strategy: StrategySettings, spec: InstrumentSpec, quote: Quote, room: Headroom, now: float
) -> SizedOrder:
    """Size an entry to the tightest limit. Raises OrderDeniedError if a check fails, or nothing is left of it."""
    context, risk = target.entry, strategy.risk
    assert context is not None
    side = 1 if target.lots > 0 else -1
    price, spread = quote.ask if side > 0 else quote.bid, quote.ask - quote.bid
    limit_price = limits.price_bound(context.close, spread, side, risk.max_slippage, context.atr)
    if reasons := [*_failed_checks(context, quote, risk, now), *_blackouts(strategy, now)]:
        raise OrderDeniedError("; ".join(reasons))
    if side * (price - limit_price) > 0:
        raise OrderDeniedError("the price has moved further from the bar's close than risk.max_slippage")

    stop = price - side * max(context.stop_distance, clearance(spec) + spread)
    take = price + side * max(context.take_distance, clearance(spec)) if context.take_distance else None
    if min(stop, limit_price, take or stop) <= 0:
        raise OrderDeniedError("its stop or take-profit would lie below zero")
    loss = abs(limit_price - stop) * quote.conversion  # of a unit, at worst
    value = max(price, limit_price) * quote.conversion
    lots, contract = abs(target.lots), strategy.contract
    if strategy.compounds and room.profit:
        lots = limits.compounded(lots, strategy.capital, room.profit, contract.lot_step)
    size, limit = _limited(lots * contract.contract_size, loss, value, risk, spec, quote, room)
    units = spec.round_down(size)
    if limits.is_too_small(float(units), price, float(spec.min_quantity), spec.min_notional):
        raise OrderDeniedError(f"{f'what {limit} allows' if limit else 'its size'} is under the venue's smallest order")
    levels = spec.price(limit_price), spec.price(stop), spec.price(take) if take else None
    return SizedOrder(side * units, *levels, cut_by=limit)


def _limited(
    size: float, loss: float, value: float, risk: RiskSettings, spec: InstrumentSpec, quote: Quote, room: Headroom
) -> tuple[float, str | None]:
    """Cut a size to the tightest limit, and name that. `loss` and `value` are a unit's."""
    size, limit = limits.size_at_stop(size, loss, room.equity, risk.per_trade or 0, risk.max_trade_loss)
    name = None if limit == NO_LIMIT else LIMITS[limit]
    if size > spec.max_quantity:
        size, name = float(spec.max_quantity), "the venue's largest order"
    own = risk.max_exposure * room.equity, risk.max_margin * room.equity
    for scope, left in (("", own), ("the overall ", (room.exposure, room.margin))):
        share, limit = limits.share_that_fits(size * value, size * value * quote.margin_rate, *left)
        if share < 1 - 1e-12:
            size, name = size * share, scope + LIMITS[limit]
    return size, name


def is_valid_quote(quote: Quote) -> bool:
    return 0 < quote.bid <= quote.ask < 2 * quote.bid and quote.conversion > 0 and quote.margin_rate > 0


def _failed_checks(context: EntryContext, quote: Quote, risk: RiskSettings, now: float) -> Iterator[str]:
    if not context.stop_distance:
        yield "the policy gave it no stop"
    if not quote.tradeable:
        yield "the market is closed"
    if now - quote.time > risk.max_quote_age:
        yield "the venue's quote is older than risk.max_quote_age"
    move = max(context.last_move, abs(quote.bid - context.close))
    if not is_valid_quote(quote) or limits.is_jump(move, context.atr, risk.max_jump):
        yield "the bar or the quote looks like a bad tick, by risk.max_jump"
    if quote.ask - quote.bid > risk.max_spread * context.round_trip:
        yield "the spread is wider than risk.max_spread"


def _blackouts(strategy: StrategySettings, now: float) -> Iterator[str]:
    left = seconds_left(strategy.risk.blackouts, strategy.contract.kind, np.array([int(now)]))
    return (f"risk.blackouts.{name} applies" for name, seconds in left.items() if seconds[0])
