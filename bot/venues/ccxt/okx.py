"""Trades through OKX's v5 API, in cross margin and in contracts. A stop is an order, and may outlive a position."""

import secrets
import time
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from typing import Any

from bot.config.brokers import CcxtSettings
from bot.errors import UserError
from bot.venues.ccxt.client import Row
from bot.venues.ccxt.errors import RequestError
from bot.venues.ccxt.perpetuals import CURRENCY, ById, PerpetualsExchange, contract_size, number
from bot.venues.ccxt.rates import RateLimits
from bot.venues.venue import (
    ZERO,
    Account,
    Cause,
    Deal,
    OrderReport,
    OrderRequest,
    PositionReport,
    VenueError,
    decimal_text,
)
from strategies.settings import DAY

_ALREADY_GONE = "51400", "51401", "51402"
_PAGE = 100
_TRADE = "2"  # the type of a bill for an order; liquidation, deleveraging and delivery have others
_NOT_FOUND = "51603", "51001"  # no such order; no such instrument, once it is delisted
_CLOSED_POSITION = "openAvgPx", "closeAvgPx", "closeTotalPos", "pnl"
_SWAPS = {"instType": "SWAP"}
# Subtypes: of orders, liquidation, delivery, deleveraging and block trades.
_BUYS = 1, 3, 6, 101, 102, 105, 106, 113, 126, 127, 204, 206, 209
_SELLS = 2, 4, 5, 100, 103, 104, 107, 112, 125, 128, 205, 207, 208
_SIDES = dict.fromkeys(_BUYS, 1) | dict.fromkeys(_SELLS, -1)


class Okx(PerpetualsExchange):
    leverages_at_once = 20

    def __init__(self, settings: CcxtSettings, owner: str, limits: RateLimits) -> None:
        super().__init__(settings, owner, limits)
        self.client.exchange.set_sandbox_mode(self.demo)
        self._causes: dict[str, Cause] = {}  # by order, for those that we did not send
        self._former: dict[str, Row] | None = None
        self._id: str | None = None

    def _signed(self, path: str, api: str, method: str, fields: Any, expires: float | None) -> Row:
        signed: Row = self.client.exchange.sign(path, [api], method, fields)
        if expires is not None:
            signed["headers"]["expTime"] = str(int(expires * 1000))
        return signed

    def largest_order(self, market: Row) -> Decimal:
        return number(market["info"].get("maxMktSz")) * contract_size(market)

    async def server_time(self) -> int:
        return int((await self._get("public/time", {}, "public"))[0]["ts"])

    async def account(self) -> Account:
        self._id = self._id or f"okx {'demo ' * self.demo}{(await self._config())['uid']}"
        [balance] = await self._get("account/balance", {"ccy": CURRENCY})
        equity = sum(number(coin["eq"]) for coin in balance["details"])
        # Multi-currency accounts state the margin for the whole account, others for each currency.
        margin = number(balance.get("imr")) or sum(number(coin.get("imr")) for coin in balance["details"])
        return Account(self._id, self.demo, CURRENCY, float(equity), float(margin))

    async def require_trading(self, market: Row) -> None:
        config = await self._config()
        if config["acctLv"] not in ("2", "3"):
            raise UserError("this OKX account is in spot or portfolio mode; switch to futures or multi-currency mode")
        if config["posMode"] != "net_mode":
            raise UserError("this OKX account is in hedge mode; switch it to one-way mode")
        if "trade" not in config.get("perm", "trade").split(","):
            raise UserError("this OKX key is read-only; make one that may trade")

    async def positions(self, markets: ById) -> dict[str, PositionReport]:
        """Return the positions and our stops, by id. One in hedge mode cannot be ours."""
        rows = await self._positions()
        stops = defaultdict(list)
        for stop in await self._stops(_SWAPS):  # after the positions, so that a fill between the two has its stop
            stops[stop["instId"]].append(stop)
        reports = {}
        for name in markets.keys() & (rows.keys() | stops.keys()):
            row, size = rows.get(name, {"pos": 0, "avgPx": 0}), contract_size(markets[name])
            contracts = number(row["pos"])
            if (side := row.get("posSide", "net")) == "net":
                levels = _standing(stops[name], contracts)
                reports[name] = PositionReport(contracts * size, float(row["avgPx"]), *levels, shared=True)
            else:
                reports[name] = PositionReport(shared=True, opposing_units=contracts * size * (-1) ** (side == "short"))
        return reports

    async def deals(self, markets: ById, since: int) -> list[tuple[str, Deal]]:
        """Read the bills, which are the one history that holds fills, liquidations, delistings and funding."""
        recent = since / 1000 > time.time() - 6 * DAY  # the quicker list holds a week, the archive three months
        # Without an end, OKX gives the bills nearest the beginning, and no later ones on any page.
        span = {"begin": since, "end": max(since, int(time.time() * 1000)) + 60_000}
        rows = await self._pages("account/bills" if recent else "account/bills-archive", _SWAPS | span, "billId")
        bills = [row for row in reversed(rows) if row.get("instId") in markets and row.get("mgnMode") != "isolated"]
        return [(bill["instId"], await self._deal(markets[bill["instId"]], bill)) for bill in bills]

    async def former_market(self, symbol: str) -> Row | None:
        """Rebuild enough of a delisted market to read its bills, if the account held it in the last three months.

        OKX forgets its contract size, but a closed position's profit shows it.
        """
        if self._former is None:
            former = {}
            for row in await self._pages("account/positions-history", _SWAPS, "uTime"):
                opened, closed, contracts, profit = (number(row.get(name)) for name in _CLOSED_POSITION)
                if profit and (gain := (closed - opened) * contracts):
                    size = Decimal(f"{abs(profit / gain):.1g}")  # it is one digit and zeros
                    former[row["instId"]] = {"id": row["instId"], "contractSize": size, "linear": True, "active": False}
            self._former = former
        return self._former.get(symbol.replace(f"/{CURRENCY}:{CURRENCY}", f"-{CURRENCY}-SWAP"))

    async def send(self, market: Row, order: OrderRequest) -> None:
        fields = _trade(market, order.units / contract_size(market))
        fields |= {"clOrdId": order.id, "reduceOnly": order.reduce_only}
        # All or nothing, since OKX promises the attached stop only on a complete fill.
        # It refuses a price a few percent past the market, unless it may move that in to its own limit.
        limit = order.limit_price
        fields |= {"ordType": "fok", "px": decimal_text(limit), "pxAmendType": "1"} if limit else {"ordType": "market"}
        if order.stop:  # it covers this order only, and the stops of earlier ones stay
            fields["attachAlgoOrds"] = [{"attachAlgoClOrdId": f"{order.id}s"} | _levels(order.stop, order.take)]
        await self.call("POST", "trade/order", fields, expires=order.expires)

    async def find(self, market: Row, order: OrderRequest) -> OrderReport:
        row = await self._look_up("trade/order", {"instId": market["id"], "clOrdId": order.id})
        if row is None:
            return OrderReport("unknown", detail="OKX does not list it")
        if row["state"] not in ("filled", "canceled", "mmp_canceled"):
            return OrderReport("accepted")
        filled = (number(row["accFillSz"]) * contract_size(market)).copy_sign(order.units)
        if filled and order.stop:
            with suppress(VenueError):  # the stops stand as they are, and `positions` shows that they differ
                await self._extend_stop(market, order)
        return OrderReport("ended", filled, row.get("cancelSourceReason") or "")

    async def set_stops(self, market: Row, stop: Decimal | None, take: Decimal | None) -> None:
        await self._replace(market, await self._stops({"instId": market["id"]}), stop, take)

    async def _extend_stop(self, market: Row, add: OrderRequest) -> None:
        """Make an add's levels those of the whole position, unless they have been replaced since."""
        stops = await self._stops({"instId": market["id"]})
        if len(stops) > 1 and any(each["algoClOrdId"] == f"{add.id}s" for each in stops):
            await self._replace(market, stops, add.stop, add.take)

    async def _replace(self, market: Row, old: list[Row], stop: Decimal | None, take: Decimal | None) -> None:
        """Place the new stop, then cancel the old. OKX takes many with a size, but only one with `closeFraction`."""
        row = (await self._positions()).get(market["id"]) if stop else None
        if stop and row and row.get("posSide", "net") == "net":
            contracts = number(row["pos"])
            fields = _trade(market, -contracts) | _levels(stop, take) | {"reduceOnly": True, "cxlOnClosePos": True}
            fields |= {"ordType": "oco" if take else "conditional", "algoClOrdId": self.owner + secrets.token_hex(8)}
            await self.call("POST", "trade/order-algo", fields)
        for each in old:
            try:
                await self.call("POST", "trade/cancel-algos", [{"instId": market["id"], "algoId": each["algoId"]}])
            except RequestError as error:
                if error.code not in _ALREADY_GONE:
                    raise VenueError(f"an old stop still stands: {error}") from None

    async def _tickers(self, markets: ById) -> dict[str, tuple[Any, ...]]:
        if len(markets) == 1:
            rows = [await self._look_up("market/ticker", {"instId": next(iter(markets))}, "public") or {}]
        else:
            rows = await self._get("market/tickers", _SWAPS, "public")
        now, prices = time.time() * 1000, ("bidPx", "askPx", "last")
        return {row.get("instId", ""): (row.get("ts") or now, *map(row.get, prices)) for row in rows}

    async def _read_leverages(self, names: list[str]) -> dict[str, str | None]:
        rows = await self._get("account/leverage-info", {"instId": ",".join(names), "mgnMode": "cross"})
        return {row["instId"]: row.get("lever") for row in rows}

    async def _config(self) -> Row:
        config: Row = (await self._account_settings("account/config"))["data"][0]
        return config

    async def _get(self, path: str, query: Row, api: str = "private") -> list[Row]:
        rows: list[Row] = (await self.call("GET", path, query, api))["data"]
        return rows

    async def _pages(self, path: str, query: Row, key: str) -> list[Row]:
        """Return the rows of every page, newest first. `key` is the field that OKX pages by."""
        rows = page = await self._get(path, query | {"limit": _PAGE})
        while len(page) == _PAGE:
            page = await self._get(path, query | {"limit": _PAGE, "after": page[-1][key]})
            rows = rows + page
        return rows

    async def _positions(self) -> dict[str, Row]:
        """Return the open cross positions, by id. An isolated position is another one, and the user's."""
        rows = await self._get("account/positions", _SWAPS)
        return {row["instId"]: row for row in rows if row["mgnMode"] == "cross" and number(row["pos"])}

    async def _stops(self, query: Row) -> list[Row]:
        rows = await self._pages("trade/orders-algo-pending", query | {"ordType": "conditional,oco"}, "algoId")
        return [row for row in rows if self._is_ours(row.get("algoClOrdId"))]

    def _is_ours(self, client_id: str | None) -> bool:
        return (client_id or "").startswith(self.owner)

    async def _deal(self, market: Row, bill: Row) -> Deal:
        when, price = int(bill["ts"]) / 1000, float(number(bill.get("px")))
        if (side := _SIDES.get(int(bill["subType"]))) is None:  # funding, or a penalty
            return Deal(bill["billId"], when, ZERO, price, -float(bill["balChg"]), "swap")
        units = side * number(bill["sz"]) * contract_size(market)
        cause = await self._cause(bill)
        order = bill["clOrdId"] if cause == "order" else None
        profit = float(bill["pnl"]) if bill.get("pnl") else None
        return Deal(bill["billId"], when, units, float(bill["px"]), -float(number(bill["fee"])), cause, order, profit)

    async def _cause(self, bill: Row) -> Cause:
        if bill["type"] != _TRADE:
            return "liquidation"
        if self._is_ours(bill.get("clOrdId")):
            return "order"
        if bill["ordId"] not in self._causes:
            self._causes[bill["ordId"]] = await self._origin(bill)
        return self._causes[bill["ordId"]]

    async def _origin(self, bill: Row) -> Cause:
        """Look up what triggered a bill's order, which the bill does not say."""
        order = await self._look_up("trade/order", {"instId": bill["instId"], "ordId": bill["ordId"]})
        if order is None or not self._is_ours(order.get("algoClOrdId")):
            return "manual"
        trigger = await self._look_up("trade/order-algo", {"algoId": order["algoId"]})
        return "take" if trigger and trigger.get("actualSide") == "tp" else "stop"

    async def _look_up(self, path: str, query: Row, api: str = "private") -> Row | None:
        try:
            return (await self._get(path, query, api))[0]
        except RequestError as error:
            if error.code in _NOT_FOUND:
                return None
            raise


def _standing(stops: list[Row], contracts: Decimal) -> tuple[Decimal | None, Decimal | None]:
    """Return the levels that our stops give the whole position, or with no position those left behind.

    Stops that differ count as none, so that one replaces them. They stand until then.
    """
    levels = {(number(each.get("slTriggerPx")) or None, number(each.get("tpTriggerPx")) or None) for each in stops}
    sound = len(levels) == 1 and all(_closes(each, contracts) for each in stops)
    covered = sound and sum(number(each["sz"]) for each in stops) >= abs(contracts)
    return levels.pop() if covered or (stops and not contracts) else (None, None)


def _closes(stop: Row, contracts: Decimal) -> bool:
    return (stop["side"], stop["reduceOnly"]) == ("sell" if contracts > 0 else "buy", "true")


def _trade(market: Row, contracts: Decimal) -> Row:
    side = "buy" if contracts > 0 else "sell"
    return {"instId": market["id"], "tdMode": "cross", "side": side, "sz": decimal_text(abs(contracts))}


def _levels(stop: Decimal, take: Decimal | None) -> Row:
    """Return the fields of a stop and take-profit that fill at the market, which OKX writes as a price of -1."""
    levels = {"slTriggerPx": decimal_text(stop), "slOrdPx": "-1"}
    return levels | {"tpTriggerPx": decimal_text(take), "tpOrdPx": "-1"} if take else levels
