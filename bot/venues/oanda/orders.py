"""Sends entries, exits and the levels that protect our trades. Each add to a position is a trade of its own."""

import asyncio
import math
from contextlib import suppress
from decimal import Decimal
from typing import Any

from bot.errors import UserError
from bot.venues.oanda.api import NotDoneError, RestClient
from bot.venues.oanda.catalog import Catalog
from bot.venues.oanda.history import explained, order_report
from bot.venues.oanda.market import MarketData, spec_of
from bot.venues.oanda.replies import (
    InstrumentDetails,
    Level,
    OandaModel,
    OpenTrade,
    OpenTrades,
    OrderOutcome,
    Replacement,
)
from bot.venues.oanda.trades import (
    InstrumentTrades,
    allowed_entry,
    by_symbol,
    net_units,
    parts_of_cut,
    unique_cut,
    unique_entry,
)
from bot.venues.venue import ZERO, InstrumentSpec, OrderReport, OrderRequest, VenueError, decimal_text

_US_DIVISION = "001"  # the second part of an account's id


class OandaOrders:
    def __init__(self, api: RestClient, catalog: Catalog, market: MarketData, account: str, owner: str) -> None:
        self._api, self._catalog, self._market, self._owner = api, catalog, market, owner
        self._is_fifo = account.split("-")[1:2] == [_US_DIVISION]  # no reply states it, except a refusal
        # Each order takes several requests. If those of a whole basket took turns, all would expire together.
        self._turns = asyncio.Semaphore(2)

    async def send(self, order: OrderRequest) -> OrderReport:
        try:
            details = await self._catalog.details(order.symbol, max_age=math.inf)
            place = self._cut if order.reduce_only else self._enter
            async with self._turns:
                report = await place(order, details, await self._open_trades(order.symbol, order.expires))
        except (VenueError, UserError) as error:
            return OrderReport("rejected", detail=f"not sent: {error}")
        self._is_fifo |= "FIFO_VIOLATION" in report.detail
        return report

    async def set_stops(self, symbol: str, stop: Decimal | None, take: Decimal | None) -> str | None:
        async with self._turns:
            if stop is None or not (ours := (await self._open_trades(symbol)).ours):
                return None  # levels belong to a trade, and end with it
            # OANDA does not refuse a level that the price has passed: it closes the trade.
            bid, ask = await self._market.bid_and_ask(symbol, urgent=True)
            side, price = (1, bid) if net_units(ours) > 0 else (-1, ask)
            if side * (price - float(stop)) <= 0 or (take and side * (float(take) - price) <= 0):
                return f"the price, {price}, has passed the stop or the take-profit"
            return await self._set_levels(ours, stop, take)

    async def _open_trades(self, symbol: str, expires: float = math.inf) -> InstrumentTrades:
        reply = await self._api.command(OpenTrades, "GET", "openTrades", expires=expires)
        return by_symbol(reply, [symbol], self._owner)[symbol]

    async def _set_levels(self, trades: list[OpenTrade], stop: Decimal, take: Decimal | None) -> str | None:
        """Give these trades the same levels, each replaced in one step. Return the reason if refused."""
        side = 1 if net_units(trades) > 0 else -1
        stops = [(trade, _price(trade.stop_loss_order)) for trade in trades]
        takes = [(trade, _price(trade.take_profit_order)) for trade in trades]
        refusals = [
            await self._replace(trade, name, old, new)
            for name, levels, new, away in (("stopLoss", stops, stop, -side), ("takeProfit", takes, take, side))
            for trade, old in _in_fifo_order(levels, new, away)
        ]
        return next(filter(None, refusals), None)

    async def _replace(self, trade: OpenTrade, name: str, old: Decimal | None, new: Decimal | None) -> str | None:
        path = f"trades/{trade.id}/orders"
        try:
            reply = await self._api.command(Replacement, "PUT", path, {name: _level(new)})
        except NotDoneError as error:
            if error.status in (None, 401, 429):
                raise
            return None if error.code in ("NO_SUCH_TRADE", "TRADE_DOESNT_EXIST") else str(error)
        cancel = reply.stop_loss_order_created_cancel_transaction or reply.take_profit_order_created_cancel_transaction
        if cancel and old:  # the old level has gone too
            await self._api.command(OandaModel, "PUT", path, {name: _level(old)})
        return f"OANDA cancelled the new level: {explained(cancel.reason)}" if cancel else None

    async def _enter(self, order: OrderRequest, details: InstrumentDetails, trades: InstrumentTrades) -> OrderReport:
        if trades.against(order.units).ours:
            raise VenueError("it would open a second position against ours")
        spec = spec_of(details)
        size = allowed_entry(order.units, trades, spec, details.maximum_position_size)
        if self._is_fifo:
            size = unique_entry(size, trades, spec)
        order = order._replace(units=size.copy_sign(order.units))
        # The older trades go first: a US account refuses a trade whose levels differ from theirs.
        if refusal := order.stop and await self._set_levels(trades.ours, order.stop, order.take):
            report = OrderReport("rejected", detail=f"not sent: the position could not get its levels: {refusal}")
        else:
            report = await self._open(order, spec)
        if report.state == "rejected" and (before := trades.holding()).stop:
            with suppress(VenueError, UserError):  # the daemon will see the wrong stop, and insist
                await self._set_levels((await self._open_trades(order.symbol)).ours, before.stop, before.take)
        return report

    async def _open(self, order: OrderRequest, spec: InstrumentSpec) -> OrderReport:
        return await self._market_order(
            order,
            spec.name,
            positionFill="OPEN_ONLY",  # so that it cannot net against a trade of the user's
            tradeClientExtensions=self._extensions(order.id),
            stopLossOnFill=_level(order.stop),
            takeProfitOnFill=_level(order.take),
        )

    async def _cut(self, order: OrderRequest, details: InstrumentDetails, trades: InstrumentTrades) -> OrderReport:
        spec, trades = spec_of(details), trades.against(order.units)
        if not trades.ours:
            raise VenueError("there is no trade of ours to reduce")
        size = min(abs(order.units), abs(net_units(trades.ours)), spec.max_quantity)
        if self._is_fifo:
            size = unique_cut(size, trades, spec)
        if trades.others:  # REDUCE_ONLY takes the oldest trade, and even if ours is older its stop may fill first
            return await self._close_each(order, parts_of_cut(size, trades.ours))
        order = order._replace(units=size.copy_sign(order.units))
        return await self._market_order(order, spec.name, positionFill="REDUCE_ONLY")

    async def _close_each(self, order: OrderRequest, parts: list[tuple[OpenTrade, Decimal]]) -> OrderReport:
        """Close these parts one by one, up to the first that does not fill."""
        filled = ZERO
        for trade, size in parts:
            report = await self._close(order, trade, size)
            if report.state in ("unknown", "accepted") or not filled + report.filled:
                return report
            filled += report.filled
            if abs(report.filled) < size:
                break
        return OrderReport("ended", filled, report.detail)

    async def _close(self, order: OrderRequest, trade: OpenTrade, size: Decimal) -> OrderReport:
        # A close carries no client id, so the trade is renamed after this order, which the history shows.
        name = f"{order.id}-{trade.id}"
        renaming = {"clientExtensions": self._extensions(name)}
        try:
            await self._api.command(OandaModel, "PUT", f"trades/{trade.id}/clientExtensions", renaming, order.expires)
        except (VenueError, UserError) as error:
            return OrderReport("rejected", detail=f"not sent: {error}")
        return await self._submit(order, "PUT", f"trades/@{name}/close", {"units": decimal_text(size)})

    async def _market_order(self, order: OrderRequest, instrument: str, **more: object) -> OrderReport:
        fields = {
            "type": "MARKET",
            "instrument": instrument,
            "units": decimal_text(order.units),
            "timeInForce": "IOC",
            "priceBound": decimal_text(order.limit_price) if order.limit_price else None,
            "clientExtensions": self._extensions(order.id),
            **more,
        }
        body = {"order": {name: value for name, value in fields.items() if value is not None}}
        return await self._submit(order, "POST", "orders", body)

    async def _submit(self, order: OrderRequest, method: str, path: str, body: dict[str, Any]) -> OrderReport:
        try:
            return _outcome_report(await self._api.command(OrderOutcome, method, path, body, order.expires))
        except (NotDoneError, UserError) as error:
            return OrderReport("rejected", detail=str(error))
        except VenueError as error:
            return OrderReport("unknown", detail=str(error))

    def _extensions(self, name: str) -> dict[str, str]:
        return {"id": name, "tag": self._owner}


def _in_fifo_order(
    levels: list[tuple[OpenTrade, Decimal | None]], new: Decimal | None, away: int
) -> list[tuple[OpenTrade, Decimal | None]]:
    """Order the levels that change so that a newer trade's is never nearer than an older one's, as US accounts need.

    `away` is the direction from the price to the level.
    """

    def distance(level: Decimal | None) -> Decimal | float:
        return math.inf if level is None else away * level

    nearer = [each for each in levels if distance(new) < distance(each[1])]
    return nearer + [each for each in reversed(levels) if distance(new) > distance(each[1])]


def _outcome_report(outcome: OrderOutcome) -> OrderReport:
    """Report on an order from its reply. Even a 201 may hold a cancellation, of all of it or of what did not fill."""
    cancel = outcome.order_cancel_transaction and order_report(outcome.order_cancel_transaction, "ORDER_CANCEL")
    if outcome.order_fill_transaction:
        fill = order_report(outcome.order_fill_transaction, "ORDER_FILL")
        return fill._replace(detail=cancel.detail) if cancel else fill
    return cancel or OrderReport("accepted" if outcome.order_create_transaction else "unknown")


def _price(level: Level | None) -> Decimal | None:
    return level.price if level else None


def _level(price: Decimal | None) -> dict[str, str] | None:
    return None if price is None else {"price": decimal_text(price), "timeInForce": "GTC"}
