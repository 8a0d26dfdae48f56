"""Bybit's v5 API, after its documentation."""

from decimal import Decimal

from tests.bot.venues.fakes.ccxt_venues.book import (
    DAY,
    FEE,
    KEY,
    LEVERAGE,
    STEP,
    TICK,
    Book,
    RefusalError,
    multiple,
    only,
    signature,
)


def instrument(symbol, quote, kind=None, settle=None, base="BTC"):
    sizes = {"minOrderQty": "0.001", "maxOrderQty": "1190", "qtyStep": "0.001", "basePrecision": "0.000001"}
    sizes |= {"maxMktOrderQty": "119", "minNotionalValue": "5"} if kind else {}
    row = {"symbol": symbol, "baseCoin": base, "quoteCoin": quote, "status": "Trading", "lotSizeFilter": sizes}
    return row | {"priceFilter": {"tickSize": "0.10"}} | ({"contractType": kind, "settleCoin": settle} if kind else {})


INSTRUMENTS = {
    "spot": [instrument("BTCUSDT", "USDT")],
    "linear": [instrument("BTCPERP", "USDC", "LinearPerpetual", "USDC")],
    "inverse": [instrument("BTCUSD", "USD", "InversePerpetual", "BTC")],
}
HOSTS = "api.bybit.com", "api-demo.bybit.com"
INTERVALS = {"D": 86_400, "W": 7 * 86_400}
PER_SECOND = {"/v5/order/create": 10, "/v5/position/trading-stop": 10, "/v5/user/query-api": 10}  # the others take 50


def page(rows, fields, usual, most):
    first, limit = int(fields.get("cursor", "0:").partition(":")[0]), int(fields.get("limit", usual))
    assert limit <= most
    rows = rows[first : first + limit]
    return {"list": rows, "nextPageCursor": f"{first + limit}%3A0" if len(rows) == limit else ""}  # it comes encoded


class Bybit(Book):
    name, order_path = "bybit", "/v5/order/create"
    no_margin = 110007, "ab not enough for new order"
    stop = take = None
    restarted = False  # it has lost its recent orders, and only the history has them

    hosts = HOSTS

    @property
    def id(self):
        return f"{self.base}USDT"

    @property
    def uncovered(self):
        return Decimal(0) if self.stop else abs(self.net)

    @property
    def resting(self):
        return bool(self.stop) + bool(self.take)

    def charge_swap(self, fee):
        self.main.equity -= Decimal(str(fee))
        self.record(self.net, self.price, fee, 0, execType="Funding")

    def liquidate(self):
        self.fill(-self.net, execType="BustTrade", createType="CreateByTakeOver_PassThrough")

    def deliver(self):
        self.fill(-self.net, execType="Delivery", createType="CreateByDelivery")

    def trigger(self):
        if level := self.reached(self.net, self.stop, self.take):
            kind = {"stop": "StopLoss", "take": "TakeProfit"}[level]
            self.fill(-self.net, stopOrderType=kind, createType=f"CreateBy{kind}")

    def closed(self):
        self.stop = self.take = None

    def record(self, units, price, fee, profit, **fields):
        row = {"execId": self.new_id(), "execTime": str(self.now), "seq": len(self.main.history)}
        row |= {"symbol": self.id, "execType": "Trade"}
        row |= {"side": "Buy" if units > 0 else "Sell", "execQty": str(abs(units)), "execPrice": str(price)}
        row |= {"execFee": str(fee), "feeCurrency": "", "feeRate": str(FEE), "execValue": str(abs(units) * price)}
        self.main.history.append(
            row | {"orderLinkId": "", "stopOrderType": "UNKNOWN", "createType": "CreateByUser"} | fields
        )

    def refusal(self, request, code, words):
        return {"retCode": code, "retMsg": words, "result": {}, "retExtInfo": {}, "time": self.now}

    def over_the_limit(self, request):
        if self.exceeds("address", 600, 5):
            return 403, "access too frequent"
        if "/market/" not in request.path and self.exceeds(request.path, PER_SECOND.get(request.path, 50), 1):
            return self.refusal(request, 10006, "Too many visits!")
        return None

    def market(self, request, or_ended=False):
        assert request.fields["category"] == "linear"
        if (market := self.markets[request.fields["symbol"]]).ended and not or_ended:
            raise RefusalError(*((110074, "This contract is not live") if request.body else (10001, "symbol invalid")))
        return market

    def answer(self, request):
        assert request.host in self.hosts
        if request.path.startswith("/v5/market/"):
            assert "X-BAPI-API-KEY" not in request.headers
        else:
            self.check_login(request)
        handler = {
            ("GET", "/v5/market/time"): lambda _: {"timeSecond": str(self.now // 1000)},
            ("GET", "/v5/market/instruments-info"): self.instruments,
            ("GET", "/v5/market/kline"): self.kline,
            ("GET", "/v5/market/funding/history"): self.funding_history,
            ("GET", "/v5/market/tickers"): self.tickers,
            ("GET", "/v5/user/query-api"): self.key,
            ("GET", "/v5/account/wallet-balance"): self.wallet,
            ("GET", "/v5/position/list"): self.positions,
            ("GET", "/v5/execution/list"): self.executions,
            ("GET", "/v5/order/realtime"): self.find,
            ("GET", "/v5/order/history"): self.find,
            ("POST", "/v5/order/create"): self.take_order,
            ("POST", "/v5/position/trading-stop"): lambda request: self.market(request).trading_stop(request),
        }[request.method, request.path]
        return {"retCode": 0, "retMsg": "OK", "result": handler(request), "retExtInfo": {}, "time": self.now}

    def check_login(self, request):
        key, stamp, window = (request.headers[f"X-BAPI-{name}"] for name in ("API-KEY", "TIMESTAMP", "RECV-WINDOW"))
        if key != KEY or ("demo" in request.host) != self.demo:
            raise RefusalError(10003, "API key is invalid.")
        signed = stamp + key + window + (request.body or request.query)
        if request.headers["X-BAPI-SIGN"] != signature(signed).hex():
            raise RefusalError(10004, f"error sign! origin_string[{signed}]")
        if not self.now - int(window) <= int(stamp) < self.now + 1000:
            raise RefusalError(10002, "invalid request, please check your server timestamp or recv_window param")

    def instruments(self, request):
        """Only those that are trading, unless another status is asked for."""
        category, rows = request.fields["category"], INSTRUMENTS[request.fields["category"]]
        for market in self.markets.values() if category == "linear" else ():
            row = instrument(market.id, "USDT", "LinearPerpetual", "USDT", market.base)
            state = {"status": "Closed" if market.ended else "Trading", "deliveryTime": str(market.ended or 0)}
            rows = [*rows, row | state | {"fundingInterval": 480}]
        rows = [row for row in rows if row["status"] == request.fields.get("status", "Trading")]
        return {"category": category} | page(rows, request.fields, 500, 1000)

    def kline(self, request):
        only(request.fields, "category symbol interval start limit")
        assert "demo" not in request.host
        start, limit, interval = int(request.fields["start"]), int(request.fields["limit"]), request.fields["interval"]
        assert 1 <= limit <= 1000
        candles = self.market(request, or_ended=True).begun(INTERVALS.get(interval) or int(interval) * 60)
        return {"list": [[str(time), *row, "0"] for time, row in candles if time >= start][:limit][::-1]}

    def funding_history(self, request):
        """The newest of those between the two times. A start without an end is an error."""
        only(request.fields, "category symbol startTime endTime limit")
        start, end, limit = (int(request.fields[name]) for name in ("startTime", "endTime", "limit"))
        assert 1 <= limit <= 200
        market = self.market(request, or_ended=True)
        rates = [(when, rate) for when, rate in market.published_rates() if start <= when <= end][:limit]
        rows = [{"fundingRate": str(rate), "fundingRateTimestamp": str(when)} for when, rate in rates]
        return {"category": "linear", "list": [row | {"symbol": market.id} for row in rows]}

    def tickers(self, request):
        only(request.fields, "category", "symbol")
        rows = []
        for each in [self.market(request)] if "symbol" in request.fields else self.listed:
            bid, ask = (str(each.bid), str(each.ask)) if each.is_open else ("", "")
            rows.append({"symbol": each.id, "bid1Price": bid, "ask1Price": ask, "lastPrice": str(each.bid)})
        return {"category": "linear", "list": rows}

    def key(self, request):
        assert not self.demo
        return {"apiKey": KEY, "userID": 24617703, "readOnly": int(self.read_only)}

    def wallet(self, request):
        assert request.fields == {"accountType": "UNIFIED", "coin": "USDT"}
        coin = {"coin": "USDT", "equity": str(self.equity), "totalPositionIM": str(self.margin), "totalOrderIM": "0"}
        return {"list": [{"accountType": "UNIFIED", "totalEquity": "99980", "coin": [coin]}]}

    def positions(self, request):
        """A symbol's row comes even without a position; the account's rows are only those with one."""
        if "symbol" in request.fields:
            only(request.fields, "category symbol")
            markets = [self.market(request)]
        else:
            only(request.fields, "category settleCoin", "limit cursor")
            markets = [each for each in self.markets.values() if each.net]
        rows = []
        for each in markets:
            row = {"side": "Buy" if each.net > 0 else "Sell" if each.net else "", "size": str(abs(each.net))}
            row |= {"avgPrice": str(each.price), "leverage": "" if self.portfolio_margin else str(LEVERAGE)}
            row |= {"symbol": each.id, "stopLoss": str(each.stop or ""), "takeProfit": str(each.take or "0.00")}
            rows += [row | {"positionIdx": index} for index in ((1, 2) if self.hedged else (0,))]
        return page(rows, request.fields, 20, 200)

    def executions(self, request):
        only(request.fields, "category startTime", "limit cursor")
        start = int(request.fields["startTime"])
        rows = [row for row in reversed(self.history) if start <= int(row["execTime"]) <= start + 7 * DAY]
        return page(rows, request.fields, 50, 100)

    def find(self, request):
        only(request.fields, "category symbol orderLinkId", "startTime endTime")
        order = self.placed.get(request.fields["orderLinkId"])
        start, end = (
            int(request.fields.get("startTime", self.now - 7 * DAY)),
            int(request.fields.get("endTime", self.now)),
        )
        assert end - start <= 7 * DAY + 1000
        listed = order and (
            not self.restarted if "realtime" in request.path else start <= int(order["createdTime"]) <= end
        )
        return {"list": [order] if listed else []}

    def place(self, request, share):
        fields = request.fields
        optional = "price timeInForce reduceOnly positionIdx orderLinkId stopLoss takeProfit tpslMode"
        only(fields, "category symbol side orderType qty", optional)
        assert (fields["timeInForce"], fields["positionIdx"], fields.get("tpslMode", "Full")) == ("IOC", 0, "Full")
        side, reduce_only, link = {"Buy": 1, "Sell": -1}[fields["side"]], fields["reduceOnly"], fields["orderLinkId"]
        units = side * multiple(fields["qty"], STEP)
        limit = multiple(fields["price"], TICK) if fields["orderType"] == "Limit" else None
        stop, take = (multiple(fields.get(name, "0"), TICK) for name in ("stopLoss", "takeProfit"))
        assert reduce_only is False or (reduce_only is True and not stop and not take)
        if not self.is_open:
            raise RefusalError(110066, "Trading is currently not allowed.")
        if link in self.main.placed:
            raise RefusalError(110072, "OrderLinkedID is duplicate")
        if reduce_only and self.net * side >= 0:
            raise RefusalError(110017, "current position is zero, cannot fix reduce-only order qty")
        if not reduce_only and abs(units) * (limit or self.touch(units)) < 5:
            raise RefusalError(110094, "Order does not meet minimum order value 5USDT")
        self.check_levels(side, stop, take)
        if filled := self.fillable(units * share, limit, reduce_only):
            self.fill(filled, orderLinkId=link)
            self.stop, self.take = stop or self.stop, take or self.take  # an add's levels are the whole position's
        self.main.placed[link] = {
            "side": fields["side"],
            "cumExecQty": str(abs(filled)),
            "orderStatus": "Filled" if filled == units else "Cancelled",
            "rejectReason": "EC_NoError" if filled else "EC_NoImmediateQtyToFill",
            "createdTime": str(self.now),
        }
        return {"orderId": self.new_id(), "orderLinkId": link}

    def trading_stop(self, request):
        only(request.fields, "category symbol tpslMode positionIdx stopLoss takeProfit")
        assert (request.fields["tpslMode"], request.fields["positionIdx"]) == ("Full", 0)
        stop, take = (multiple(request.fields[name], TICK) or None for name in ("stopLoss", "takeProfit"))
        if not self.net:
            raise RefusalError(10001, "can not set tp/sl/ts for zero position")
        if (stop, take) == (self.stop, self.take):
            raise RefusalError(34040, "not modified")
        self.check_levels(self.net, stop, take)
        self.stop, self.take = stop, take
        return {}

    def check_levels(self, side, stop, take):
        if level := self.reached(Decimal(side), stop, take):
            raise RefusalError(10001, f"the {level} is on the wrong side of base_price")
