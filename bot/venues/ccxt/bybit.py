"""Trades through Bybit's v5 API. A stop belongs to the position: it covers all of it, and goes with it."""

import time
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any

from bot.config.brokers import CcxtSettings
from bot.errors import UserError
from bot.venues.ccxt.client import Row
from bot.venues.ccxt.errors import RequestError
from bot.venues.ccxt.perpetuals import CURRENCY, SIGNING_TIME, ById, PerpetualsExchange, number
from bot.venues.ccxt.rates import RateLimits
from bot.venues.venue import ZERO, Account, Cause, Deal, OrderReport, OrderRequest, PositionReport, decimal_text
from strategies.settings import DAY

_WINDOW = 5000  # the usual milliseconds for which a request is valid
_HISTORY_STEP = 6 * DAY * 1000  # one query covers seven days
_UNCHANGED = "34040"
_ENDED = "Filled", "Cancelled", "PartiallyFilledCanceled", "Rejected", "Deactivated"
_FORCED = "BustTrade", "AdlTrade", "Delivery", "Settle"  # the last two close a delisted position
_LINEAR = {"category": "linear"}
_TRIGGERED: dict[str, Cause] = {"StopLoss": "stop", "TakeProfit": "take"}


class Bybit(PerpetualsExchange):
    leverages_at_once = 1

    def __init__(self, settings: CcxtSettings, owner: str, limits: RateLimits) -> None:
        super().__init__(settings, owner, limits)
        self.client.exchange.enable_demo_trading(self.demo)
        self._id = "bybit demo" if self.demo else None  # demo trading does not say whose a key is

    def _signed(self, path: str, api: str, method: str, fields: Any, expires: float | None) -> Row:
        left = _WINDOW if expires is None else int((expires - time.time() - SIGNING_TIME) * 1000)
        self.client.exchange.options["recvWindow"] = min(left, _WINDOW)
        signed: Row = self.client.exchange.sign(path, [api], method, fields)
        return signed

    def largest_order(self, market: Row) -> Decimal:
        """Return a market order's largest size, which ccxt does not pass on, or 0."""
        return number(market["info"]["lotSizeFilter"].get("maxMktOrderQty"))

    async def server_time(self) -> int:
        return int((await self.call("GET", "v5/market/time", {}, "public"))["time"])

    async def account(self) -> Account:
        self._id = self._id or f"bybit {(await self._key())['userID']}"
        reply = await self.call("GET", "v5/account/wallet-balance", {"accountType": "UNIFIED", "coin": CURRENCY})
        coins = reply["result"]["list"][0]["coin"]
        equity = sum(number(coin["equity"]) for coin in coins)
        margin = sum(number(coin.get("totalPositionIM")) + number(coin.get("totalOrderIM")) for coin in coins)
        return Account(self._id, self.demo, CURRENCY, float(equity), float(margin))

    async def require_trading(self, market: Row) -> None:
        row = await self._position(market["id"])
        if int(row.get("positionIdx") or 0):
            raise UserError(f"{market['id']} is in hedge mode on Bybit; switch it to one-way mode")
        if row.get("leverage") == "":
            raise UserError("this Bybit account uses portfolio margin; switch it to cross or isolated margin")
        self._note_leverage(market["id"], row.get("leverage"))
        if not self.demo and int((await self._key()).get("readOnly") or 0):
            raise UserError("this Bybit key is read-only; make one that may trade contracts")

    async def positions(self, markets: ById) -> dict[str, PositionReport]:
        """Return the open positions, by id. One in hedge mode cannot be ours."""
        reports = {}
        async for row in self._rows("v5/position/list", {"settleCoin": CURRENCY, "limit": 200}):
            if (name := row["symbol"]) not in markets or not number(row["size"]):
                continue
            units = _signed_size(row, "size")
            self._note_leverage(name, row.get("leverage"))
            if int(row.get("positionIdx") or 0):
                reports[name] = PositionReport(shared=True, opposing_units=units)
            else:
                stop, take = (number(row.get(level)) or None for level in ("stopLoss", "takeProfit"))
                reports[name] = PositionReport(units, float(row["avgPrice"]), stop, take, shared=True)
        return reports

    async def deals(self, markets: ById, since: int) -> list[tuple[str, Deal]]:
        """Return these markets' deals from a time in milliseconds, oldest first, each with its market's id."""
        rows: dict[tuple[str, str], Row] = {}
        for start in range(since, max(int(time.time() * 1000), since + 1), _HISTORY_STEP):
            async for row in self._rows("v5/execution/list", {"startTime": start, "limit": 100}):
                if row["symbol"] in markets:
                    rows[row["symbol"], row["execId"]] = row
        in_order = sorted(rows.values(), key=lambda row: (int(row["execTime"]), number(row.get("seq"))))
        return [(row["symbol"], self._deal(row)) for row in in_order]

    async def send(self, market: Row, order: OrderRequest) -> None:
        fields = _named(market) | {
            "orderLinkId": order.id,
            "side": "Buy" if order.units > 0 else "Sell",
            "qty": decimal_text(abs(order.units)),
            "orderType": "Limit" if order.limit_price else "Market",
            "timeInForce": "IOC",
            "reduceOnly": order.reduce_only,
            "positionIdx": 0,
        }
        prices = {"price": order.limit_price, "stopLoss": order.stop, "takeProfit": order.take}
        fields |= {name: decimal_text(price) for name, price in prices.items() if price}
        if order.stop:
            fields["tpslMode"] = "Full"  # on an add, it becomes the stop of the whole position
        await self.call("POST", "v5/order/create", fields, expires=order.expires)

    async def find(self, market: Row, order: OrderRequest) -> OrderReport:
        """Look in both lists of orders: the recent ones are lost when Bybit restarts, and the history lags."""
        span = {"startTime": int(order.sent - 60) * 1000, "endTime": int(order.expires + 60) * 1000}
        for path, when in (("v5/order/realtime", {}), ("v5/order/history", span)):
            reply = await self.call("GET", path, _named(market) | {"orderLinkId": order.id} | when)
            for row in reply["result"]["list"]:
                if row["orderStatus"] not in _ENDED:
                    return OrderReport("accepted")
                detail = (row.get("rejectReason") or "").removeprefix("EC_NoError")
                return OrderReport("ended", _signed_size(row, "cumExecQty"), detail)
        return OrderReport("unknown", detail="Bybit does not list it")

    async def set_stops(self, market: Row, stop: Decimal | None, take: Decimal | None) -> None:
        levels = {"stopLoss": decimal_text(stop or ZERO), "takeProfit": decimal_text(take or ZERO)}
        fields = _named(market) | levels | {"tpslMode": "Full", "positionIdx": 0}
        try:
            await self.call("POST", "v5/position/trading-stop", fields)
        except RequestError as error:
            if error.code != _UNCHANGED:
                raise

    async def _tickers(self, markets: ById) -> dict[str, tuple[Any, ...]]:
        query = _named(*markets.values()) if len(markets) == 1 else _LINEAR  # all of them are half a megabyte
        try:
            reply = await self.call("GET", "v5/market/tickers", query, "public")
        except RequestError as error:
            if error.outcome == "refused" and "symbol" in query:  # it has been delisted
                return {}
            raise
        now, prices = reply.get("time") or time.time() * 1000, ("bid1Price", "ask1Price", "lastPrice")
        return {row.get("symbol"): (now, *map(row.get, prices)) for row in reply["result"]["list"]}

    async def _read_leverages(self, names: list[str]) -> dict[str, str | None]:
        return {name: (await self._position(name)).get("leverage") for name in names}

    async def _key(self) -> Any:
        return (await self._account_settings("v5/user/query-api"))["result"]

    async def _position(self, name: str) -> Row:
        """Return a symbol's row, which Bybit gives even when there is no position."""
        row: Row = (await self.call("GET", "v5/position/list", _LINEAR | {"symbol": name}))["result"]["list"][0]
        return row

    async def _rows(self, path: str, query: Row) -> AsyncIterator[Row]:
        """Yield the rows of every page."""
        query = _LINEAR | query
        while True:
            page = (await self.call("GET", path, query))["result"]
            for row in page["list"]:
                yield row
            if not (page["list"] and page.get("nextPageCursor")):
                return
            query["cursor"] = page["nextPageCursor"]

    def _deal(self, row: Row) -> Deal:
        """Convert an execution. Its funding is positive when paid, unlike that in Bybit's transaction log."""
        cause = self._cause(row)
        in_currency = row.get("feeCurrency") in (None, "", CURRENCY)
        fee = number(row["execFee"]) if in_currency else number(row["execValue"]) * number(row["feeRate"])
        units = ZERO if cause == "swap" else _signed_size(row, "execQty")  # funding states the position's size
        order = row["orderLinkId"] if cause == "order" else None
        when = int(row["execTime"]) / 1000
        price = row["execPrice"] if units else number(row.get("execPrice"))
        return Deal(row["execId"], when, units, float(price), float(fee), cause, order)

    def _cause(self, row: Row) -> Cause:
        if row["execType"] == "Funding":
            return "swap"
        if row["execType"] in _FORCED or row.get("createType") == "CreateByLiq":
            return "liquidation"
        is_ours = (row.get("orderLinkId") or "").startswith(self.owner)
        return _TRIGGERED.get(row.get("stopOrderType", ""), "order" if is_ours else "manual")


def _named(market: Row) -> Row:
    return _LINEAR | {"symbol": market["id"]}


def _signed_size(row: Row, field: str) -> Decimal:
    return number(row[field]) * {"Buy": 1, "Sell": -1}[row["side"]]
