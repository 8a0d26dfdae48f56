"""Tells our open trades from the user's, and sizes orders so that no two trades are equal where OANDA forbids that."""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from bot.venues.oanda.catalog import bare
from bot.venues.oanda.replies import Level, OpenTrade, OpenTrades
from bot.venues.venue import ZERO, InstrumentSpec, PositionReport, VenueError, decimal_text


class InstrumentTrades(NamedTuple):
    ours: list[OpenTrade]  # oldest first
    others: list[OpenTrade]

    def holding(self) -> PositionReport:
        """Return our trades as one position. Where their levels differ, it shows the farthest."""
        if not (units := net_units(self.ours)):
            return PositionReport()
        return PositionReport(
            units,
            price=sum(trade.price * float(trade.current_units / units) for trade in self.ours),
            stop=_farthest([trade.stop_loss_order for trade in self.ours], -units),
            take=_farthest([trade.take_profit_order for trade in self.ours], units),
        )

    def against(self, units: Decimal) -> "InstrumentTrades":
        """Return the trades that an order of these units would reduce."""
        return InstrumentTrades(*([each for each in trades if each.current_units * units < 0] for trades in self))


def by_symbol(reply: OpenTrades, symbols: Iterable[str], owner: str) -> dict[str, InstrumentTrades]:
    keys = {symbol: bare(symbol) for symbol in symbols}
    found = {key: InstrumentTrades([], []) for key in keys.values()}
    for trade in sorted(reply.trades, key=lambda trade: trade.id):
        is_ours, trades = trade.client_extensions.tag == owner, found.get(bare(trade.instrument))
        if trades is None and (trade.instrument or not is_ours):
            continue
        if trades is None or not trade.current_units or (is_ours and not (trade.id and trade.price)):
            raise VenueError(f"OANDA's open trade {trade.id} lacks its id, instrument, size or price")
        (trades.ours if is_ours else trades.others).append(trade)
    return {symbol: found[key] for symbol, key in keys.items()}


def net_units(trades: Iterable[OpenTrade]) -> Decimal:
    return sum((trade.current_units for trade in trades), ZERO)


def parts_of_cut(size: Decimal, trades: list[OpenTrade]) -> list[tuple[OpenTrade, Decimal]]:
    """Return the trades that a cut reaches, oldest first, and the size that it takes from each."""
    parts = []
    for trade in trades:
        if part := min(size, abs(trade.current_units)):
            parts.append((trade, part))
            size -= part
    return parts


def allowed_entry(units: Decimal, trades: InstrumentTrades, spec: InstrumentSpec, largest: Decimal) -> Decimal:
    """Return an entry's size, cut to what the largest position leaves. OANDA would cancel all of a larger one."""
    if not largest:
        return abs(units)
    alike = trades.against(-units)
    if (room := spec.round_down(largest - abs(net_units(alike.ours + alike.others)))) < spec.min_quantity:
        raise VenueError(f"OANDA allows a position of at most {decimal_text(largest)} units of {spec.name}")
    return min(abs(units), room)


def unique_entry(size: Decimal, trades: InstrumentTrades, spec: InstrumentSpec) -> Decimal:
    """Return the largest size up to this one that no open trade has."""
    taken = {abs(trade.current_units) for trade in trades.ours + trades.others}
    while size in taken:
        size -= spec.step
    return _at_least_the_smallest(size, spec)


def unique_cut(size: Decimal, trades: InstrumentTrades, spec: InstrumentSpec) -> Decimal:
    """Return the largest cut up to this one that leaves no trade the size of another."""
    while parts := parts_of_cut(size, trades.ours):
        trade, part = parts[-1]
        others = trades.ours[len(parts) :] + trades.others
        if abs(trade.current_units) - part not in {abs(each.current_units) for each in others}:
            break
        size -= spec.step
    return _at_least_the_smallest(size, spec)


def _at_least_the_smallest(size: Decimal, spec: InstrumentSpec) -> Decimal:
    if size < spec.min_quantity:
        raise VenueError("it would leave two trades of one size, which a US account may not have")
    return size


def _farthest(levels: list[Level | None], direction: Decimal) -> Decimal | None:
    prices = [level.price for level in levels if level]
    return max(prices, key=lambda price: price * direction) if len(prices) == len(levels) else None
