"""Runs the pre-trade checks on an entry, and works out its price bound and its levels."""

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from bot.config.risk import RiskSettings
from bot.execution.sizing import Decision
from bot.execution.stop_manager import Levels, clearance
from bot.venues.venue import History, InstrumentSpec, PositionReport, Quote, to_decimal
from kernels import limits


class OrderDeniedError(Exception):
    """The entry is dropped until the next decision, for this reason."""


class Reading(NamedTuple):
    """What one poll showed of a symbol."""

    report: PositionReport
    history: History | None
    quote: Quote | None

    @property
    def valid_quote(self) -> Quote | None:
        return self.quote if self.quote and is_valid_quote(self.quote) else None


class Entry(NamedTuple):
    """An entry that has passed its checks, before the limits on all symbols. Sizes are unsigned lots."""

    kept: float
    size: float  # to hold after it
    unit_value: float  # at its price bound
    price: float
    limit_price: Decimal
    stop: Decimal
    take: Decimal | None
    cut_by: str | None  # the limit that made it smaller


def is_valid_quote(quote: Quote) -> bool:
    return 0 < quote.bid <= quote.ask < 2 * quote.bid and quote.conversion > 0 and quote.margin_rate > 0


def closed_market(quote: Quote | None, risk: RiskSettings, now: float) -> str | None:
    """Say how the market shows itself closed, if it does. Some venues just stop quoting."""
    if quote is None:
        return "the venue has no price for it"
    if not quote.tradeable:
        return "the market is closed"
    return "the venue's quote is older than risk.max_quote_age" if now - quote.time > risk.max_quote_age else None


def check_decision(decision: Decision, risk: RiskSettings) -> None:
    """Raise OrderDeniedError if no later quote can make this decision's entry sound."""
    context = decision.context
    if not context.stop_distance:
        raise OrderDeniedError("the policy gave it no stop")
    if limits.is_jump(context.last_move, context.atr, risk.max_jump):
        raise OrderDeniedError("the bar looks like a bad tick, by risk.max_jump")


def failed_checks(decision: Decision, quote: Quote, risk: RiskSettings) -> Iterator[str]:
    """Yield what is wrong with the present quote. The entry waits for a better one."""
    context, side = decision.context, decision.side
    if not is_valid_quote(quote) or limits.is_jump(abs(quote.bid - context.close), context.atr, risk.max_jump):
        yield "the quote looks like a bad tick, by risk.max_jump"
    if quote.ask - quote.bid > risk.max_spread * context.round_trip:
        yield "the spread is wider than risk.max_spread"
    if side * (_price(side, quote) - _bound(decision, quote)) > 0:
        yield "the price has moved further from the bar's close than risk.max_slippage"
    if context.stop and side * (_price(-side, quote) - context.stop) <= 0 and side * (context.close - quote.bid) > 0:
        yield "the price has passed its stop"


def price_entry(
    decision: Decision,
    sizes: tuple[float, float],
    levels: Levels | None,
    spec: InstrumentSpec,
    quote: Quote,
    equity: float,
) -> Entry:
    """Give an entry its bound and its levels, and cut it to what it may lose at its stop.

    `sizes` are the lots that are held and wanted. An add brings the `levels` of the position that it joins.
    """
    context, side, rules, (kept, size) = decision.context, decision.side, decision.rules, sizes
    price, bound = _price(side, quote), _bound(decision, quote)
    stop = price - side * max(context.stop_distance, clearance(spec) + quote.ask - quote.bid)
    take = price + side * max(context.take_distance, clearance(spec)) if context.take_distance else None
    if levels:
        stop, take = float(levels[0] or 0), float(levels[1]) if levels[1] else None
    if min(stop, bound, take or stop) <= 0:
        raise OrderDeniedError("its stop or take-profit would lie below zero")
    loss = abs(bound - stop) * quote.conversion * decision.terms.contract.contract_size
    most, limit = limits.size_at_stop(size, loss, equity, rules.per_trade, rules.max_trade_loss)
    cut_by = limits.LIMITS[limit] if limit != limits.NO_LIMIT and most < size * (1 - 1e-9) else None
    prices = spec.price(bound), spec.price(stop), spec.price(take) if take else None
    size = decision.kept(decision.to_units(min(size, most * (1 + 1e-12))))
    return Entry(kept, size, max(price, bound) * quote.conversion, price, *prices, cut_by)


def order_price(entry: Entry, units: Decimal, spec: InstrumentSpec) -> Decimal:
    """Return the bound that goes with an entry's order. Exchanges check the order as if it filled at that price.

    So it must lie short of the take-profit, and a sale must still be worth the smallest order there.
    """
    if units > 0:
        return min(entry.limit_price, entry.take - spec.tick) if entry.take else entry.limit_price
    least = math.ceil(to_decimal(spec.min_notional) / -units / spec.tick) * spec.tick
    return max(entry.limit_price, least, (entry.take or 0) + spec.tick)


def _price(side: int, quote: Quote) -> float:
    return quote.ask if side > 0 else quote.bid


def _bound(decision: Decision, quote: Quote) -> float:
    context = decision.context
    return limits.price_bound(
        context.close, quote.ask - quote.bid, decision.side, decision.rules.max_slippage, context.atr
    )
