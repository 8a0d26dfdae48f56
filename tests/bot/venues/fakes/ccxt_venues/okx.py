"""OKX's v5 API, after its documentation. Where that is silent or has changed, it does what is worse for us."""

import re
from base64 import b64encode
from datetime import datetime
from decimal import Decimal

from tests.bot.venues.fakes.ccxt_venues.book import (
    DAY,
    KEY,
    LEVERAGE,
    PASSPHRASE,
    TICK,
    Book,
    RefusalError,
    multiple,
    only,
    signature,
)

LOT = Decimal("0.01")
BAND = Decimal("0.03")  # how far past the market an order's price may lie
LEVELS = "slTriggerPx slOrdPx tpTriggerPx tpOrdPx"
BY_INSTRUMENT = "trade/order", "public/funding-rate-history"
PER_TWO_SECONDS = (
    {"trade/order": 60, "market/candles": 40, "account/config": 5, "account/bills-archive": 5}
    | dict.fromkeys(("account/balance", "account/positions", "account/positions-history", "account/bills"), 10)
    | dict.fromkeys(("public/time", "public/funding-rate-history"), 10)
)  # the others take 20


def swap(quote, settle, size, base="BTC"):
    family = f"{base}-{quote}"
    row = {"instType": "SWAP", "instId": f"{family}-SWAP", "uly": family, "settleCcy": settle, "ctVal": size}
    return row | {"lotSz": str(LOT), "minSz": "0.01", "tickSz": "0.1", "maxMktSz": "12000", "state": "live"}


SPOT = {"instType": "SPOT", "instId": "BTC-USDT", "baseCcy": "BTC", "quoteCcy": "USDT", "state": "live"}
INSTRUMENTS = {
    "SPOT": [SPOT | {"lotSz": "0.00000001", "minSz": "0.00001", "tickSz": "0.1"}],
    "SWAP": [swap("USDC", "USDC", "0.0001"), swap("USD", "BTC", "100")],
    "FUTURES": [],
}


def page(rows, fields, key):
    """The newest of the rows, which are oldest first, before `after`."""
    assert int(fields.get("limit", 100)) <= 100
    return [row for row in reversed(rows) if int(row[key]) < int(fields.get("after", 10**18))][: int(fields["limit"])]


def client_id(text):
    assert re.fullmatch("[A-Za-z0-9]{1,32}", text)
    return text


class Okx(Book):
    fills_in_part = False
    name, order_path = "okx", "/api/v5/trade/order"
    no_margin = "51008", "Order failed. Insufficient USDT margin in account"
    longest_page = 300
    unconfirmed = ()  # candles whose time is up, but which are not final

    host = "www.okx.com"

    def __init__(self, main=None, base="BTC"):
        self.algos, self.closed_positions = (main.algos, main.closed_positions) if main else ({}, [])
        self.contract = Decimal("0.1" if main else "0.01")
        super().__init__(main, base)

    @property
    def id(self):
        return f"{self.base}-USDT-SWAP"

    @property
    def live(self):
        return [algo for algo in self.algos.values() if algo["state"] == "live" and algo["instId"] == self.id]

    @property
    def uncovered(self):
        side = "sell" if self.net > 0 else "buy"
        covered = sum(Decimal(algo["sz"]) for algo in self.live if algo["side"] == side and algo["slTriggerPx"])
        return max(abs(self.net) - covered * self.contract, Decimal(0))

    @property
    def resting(self):
        return len(self.live)

    def contracts(self, units):
        return f"{units / self.contract:f}"

    def charge_swap(self, fee):
        self.main.equity -= Decimal(str(fee))
        self.record(self.net, self.price, 0, -fee, type="8", subType="173" if fee > 0 else "174", ordId="")

    def liquidate(self):
        self.fill(-self.net, type="5", subType="107" if self.net > 0 else "106")

    def deliver(self):
        self.fill(-self.net, type="3", subType="112" if self.net > 0 else "113")

    def delist(self):
        super().delist()
        for algo in self.live:
            algo["state"] = "canceled"

    def trigger(self):
        for algo in self.live:
            side = 1 if algo["side"] == "sell" else -1
            if level := self.reached(side, *(Decimal(algo[name] or 0) for name in ("slTriggerPx", "tpTriggerPx"))):
                algo |= {"state": "effective", "actualSide": {"stop": "sl", "take": "tp"}[level]}
                if self.net * side > 0:
                    order = self.new_order(algoId=algo["algoId"], algoClOrdId=algo["algoClOrdId"])
                    units = -side * Decimal(algo["sz"]) * self.contract
                    self.fill(self.fillable(units, None, True), ordId=order["ordId"])

    def closed(self):
        last = self.main.history[-1]
        row = {"instId": self.id, "openAvgPx": str(self.price), "closeAvgPx": last["px"], "closeTotalPos": last["sz"]}
        self.closed_positions.append(row | {"pnl": last["pnl"], "uTime": str(self.now + len(self.closed_positions))})
        for algo in self.live:
            if algo.get("cxlOnClosePos"):
                algo["state"] = "canceled"

    def new_order(self, **fields):
        order = {"ordId": self.new_id(), "clOrdId": "", "algoId": "", "algoClOrdId": "", "state": "filled"} | fields
        self.main.placed[order["ordId"]] = order
        return order

    def new_algo(self, fields):
        algo = {"algoId": self.new_id(), "state": "live", "algoClOrdId": "", "slTriggerPx": "", "tpTriggerPx": ""}
        self.algos[algo["algoId"]] = algo | fields | {"instId": self.id, "reduceOnly": "true", "actualSide": ""}
        return algo["algoId"]

    def record(self, units, price, fee, profit, **fields):
        bill = {"billId": self.new_id(), "ts": str(self.now), "instId": self.id, "mgnMode": "cross", "ccy": "USDT"}
        bill |= {"type": "2", "subType": "1" if units > 0 else "2", "sz": self.contracts(abs(units)), "px": str(price)}
        bill |= {"fee": str(-fee), "pnl": str(profit), "balChg": str(profit - fee), "clOrdId": ""}
        self.main.history.append(
            bill | (fields if "ordId" in fields else fields | {"ordId": self.new_order()["ordId"]})
        )

    def refusal(self, request, code, words):
        if code.startswith("501"):
            return 401, {"msg": words, "code": code}
        if request.method == "GET":
            return {"code": code, "data": [], "msg": words}
        return {"code": "1", "data": [{"sCode": code, "sMsg": words}], "msg": "All operations failed"}

    def over_the_limit(self, request):
        path = request.path.removeprefix("/api/v5/")
        name = request.method, path, request.fields["instId"] if path in BY_INSTRUMENT else None
        if self.exceeds(name, PER_TWO_SECONDS.get(path, 20), 2) or (
            path == "account/bills" and self.exceeds(path, 5, 1)
        ):
            return 429, {"code": "50011", "msg": "Too Many Requests"}
        return None

    def market(self, request):
        """A delisted instrument is forgotten."""
        if (market := self.markets[request.fields["instId"]]).ended:
            raise RefusalError("51001", "Instrument ID does not exist")
        return market

    def chosen(self, request):
        return [self.market(request)] if "instId" in request.fields else self.listed

    def answer(self, request):
        assert request.host == self.host
        path = request.path.removeprefix("/api/v5/")
        if path.startswith(("public/", "market/")):
            assert "OK-ACCESS-KEY" not in request.headers
        else:
            self.check_login(request)
        handler = {
            ("GET", "public/time"): lambda _: [{"ts": str(self.now)}],
            ("GET", "public/instruments"): self.instruments,
            ("GET", "public/funding-rate-history"): self.funding_history,
            ("GET", "market/candles"): self.list_candles,
            ("GET", "market/history-candles"): self.list_candles,
            ("GET", "market/ticker"): self.tickers,
            ("GET", "market/tickers"): self.tickers,
            ("GET", "account/positions-history"): lambda request: page(self.closed_positions, request.fields, "uTime"),
            ("GET", "account/config"): self.config,
            ("GET", "account/balance"): self.balance,
            ("GET", "account/leverage-info"): self.leverage,
            ("GET", "account/positions"): self.positions,
            ("GET", "account/bills"): self.bills,
            ("GET", "account/bills-archive"): self.bills,
            ("GET", "trade/order"): self.find,
            ("GET", "trade/order-algo"): lambda request: [self.algos[request.fields["algoId"]]],
            ("GET", "trade/orders-algo-pending"): self.pending,
            ("POST", "trade/order"): self.take_order,
            ("POST", "trade/order-algo"): lambda request: self.market(request).place_algo(request),
            ("POST", "trade/cancel-algos"): self.cancel,
        }[request.method, path]
        return {"code": "0", "msg": "", "data": handler(request)}

    def check_login(self, request):
        key, phrase, stamp = (request.headers[f"OK-ACCESS-{name}"] for name in ("KEY", "PASSPHRASE", "TIMESTAMP"))
        signed = stamp + request.method + request.path + (request.query and f"?{request.query}") + request.body
        if key != KEY:
            raise RefusalError("50119", f"API key {key} doesn't exist")
        if (request.headers.get("x-simulated-trading") == "1") != self.demo:
            raise RefusalError("50101", "APIKey does not match current environment.")
        if phrase != PASSPHRASE:
            raise RefusalError("50105", "Request header OK-ACCESS-PASSPHRASE incorrect.")
        if request.headers["OK-ACCESS-SIGN"] != b64encode(signature(signed)).decode():
            raise RefusalError("50113", "Invalid Sign")
        if abs(datetime.fromisoformat(stamp).timestamp() * 1000 - self.now) > 30_000:
            raise RefusalError("50102", "Timestamp request expired")

    def instruments(self, request):
        kind = request.fields["instType"]
        ours = [swap("USDT", "USDT", str(each.contract), each.base) for each in self.listed if kind == "SWAP"]
        return ours + INSTRUMENTS[kind]

    def tickers(self, request):
        rows = []
        for each in self.chosen(request):
            bid, ask = (str(each.bid), str(each.ask)) if each.is_open else ("", "")
            rows.append({"instId": each.id, "bidPx": bid, "askPx": ask, "last": str(each.bid), "ts": str(self.now)})
        return rows

    def funding_history(self, request):
        """Three months of them: the newest of those between `before` and `after`, or those nearest a lone `before`."""
        only(request.fields, "instId before", "after limit")
        fields, market = request.fields, self.market(request)
        first, end = max(int(fields["before"]), self.now - 92 * DAY), int(fields.get("after", 10**18))
        rates = [(when, str(rate)) for when, rate in market.published_rates() if first < when < end]
        limit = min(int(fields.get("limit", 400)), 400)
        rates = rates[:limit] if "after" in fields else rates[-limit:]
        return [{"instId": market.id, "fundingTime": str(when), "realizedRate": rate} for when, rate in rates]

    def list_candles(self, request):
        """The newest of those between `before` and `after`."""
        fields = request.fields
        only(fields, "instId bar limit before after")
        assert "x-simulated-trading" not in request.headers
        assert 1 <= int(fields["limit"]) <= 300
        count, unit, zone = re.fullmatch(r"(\d+)([mHD])(utc)?", fields["bar"]).groups()
        timeframe, market = int(count) * {"m": 60, "H": 3600, "D": 86_400}[unit], self.market(request)
        assert bool(zone) == (timeframe >= 6 * 3600)  # the others open by Hong Kong's clock
        candles = market.begun(timeframe)[0 if "history" in request.path else -1440 :]
        rows = []
        for time, (*prices, volume) in reversed(candles):
            if int(fields["before"]) < time < int(fields["after"]):
                final = time + timeframe * 1000 <= self.now and time not in self.unconfirmed
                rows.append([str(time), *prices, market.contracts(Decimal(volume)), volume, "0", str(int(final))])
        return rows[: min(int(fields["limit"]), self.longest_page)]

    def config(self, request):
        mode, rights = "long_short_mode" if self.hedged else "net_mode", "read_only" + ",trade" * (not self.read_only)
        return [{"uid": "24617703", "acctLv": "4" if self.portfolio_margin else "2", "posMode": mode, "perm": rights}]

    def balance(self, request):
        assert request.fields == {"ccy": "USDT"}
        return [
            {
                "totalEq": "99980",
                "imr": "",
                "details": [{"ccy": "USDT", "eq": str(self.equity), "imr": str(self.margin)}],
            }
        ]

    def leverage(self, request):
        only(request.fields, "instId mgnMode")
        names = request.fields["instId"].split(",")
        assert len(names) <= 20
        return [{"instId": name, "mgnMode": "cross", "posSide": "net", "lever": str(LEVERAGE)} for name in names]

    def positions(self, request):
        """A position that has been closed is still listed."""
        only(request.fields, "instType", "instId")
        row = {"mgnMode": "cross", "posSide": "long" if self.hedged else "net"}
        return [
            row | {"instId": each.id, "pos": each.contracts(each.net), "avgPx": str(each.price) if each.net else ""}
            for each in self.chosen(request)
            if each.price
        ]

    def bills(self, request):
        """With a `begin` and no `end`, they are those nearest the beginning."""
        only(request.fields, "instType begin limit", "end after")
        fields, kept = request.fields, 90 if "archive" in request.path else 7
        begin, end = max(int(fields["begin"]), self.now - kept * DAY), int(fields.get("end", 10**18))
        rows = [bill for bill in self.history if begin <= int(bill["ts"]) <= end]
        return page(rows if "end" in fields else rows[: int(fields["limit"])], fields, "billId")

    def find(self, request):
        only(request.fields, "instId", "ordId clOrdId")
        self.market(request)
        name = "ordId" if "ordId" in request.fields else "clOrdId"
        if found := [order for order in self.placed.values() if order[name] == request.fields[name]]:
            return found[-1:]
        raise RefusalError("51603", "Order does not exist")

    def pending(self, request):
        only(request.fields, "ordType limit", "instType instId after")
        kinds, names = request.fields["ordType"].split(","), {each.id for each in self.chosen(request)}
        live = [algo for algo in self.algos.values() if algo["state"] == "live" and algo["instId"] in names]
        return page([algo for algo in live if algo["ordType"] in kinds], request.fields, "algoId")

    def place(self, request, share):
        fields = request.fields
        only(fields, "instId tdMode side ordType sz clOrdId", "px pxAmendType reduceOnly attachAlgoOrds")
        assert (fields["tdMode"], fields["ordType"], "px" in fields) in (
            ("cross", "fok", True),
            ("cross", "market", False),
        )
        side, reduce_only, attached = (
            {"buy": 1, "sell": -1}[fields["side"]],
            fields["reduceOnly"],
            fields.get("attachAlgoOrds"),
        )
        units = side * multiple(fields["sz"], LOT) * self.contract
        limit = multiple(fields.get("px", "0"), TICK) or None
        assert reduce_only is False or (reduce_only is True and not attached)
        if self.now > int(request.headers.get("expTime", self.now)):
            raise RefusalError("50036", "The expTime can't be earlier than the current system time.")
        if not self.is_open:
            raise RefusalError("51022", "Contract suspended")
        if attached and len(self.live) >= 100:
            raise RefusalError("51261", "You can place a maximum of 100 stop orders for each instrument")
        if reduce_only and self.net * side >= 0:
            raise RefusalError("51169", "You don't have any positions in this direction to reduce or close.")
        if limit and side * (limit - (edge := self.touch(units) * (1 + side * BAND))) > 0:
            if fields.get("pxAmendType") != "1":
                raise RefusalError("51006", "Order price is not within the price limit")
            limit = edge
        if attached:
            [levels] = attached
            only(levels, "attachAlgoClOrdId", LEVELS)
            self.check_levels(side, levels)
            if "tpTriggerPx" in levels and side * (Decimal(levels["tpTriggerPx"]) - limit) <= 0:
                raise RefusalError("51050" if side > 0 else "51052", "The TP price must lie beyond the order's price")
        filled = self.fillable(units * (share if reduce_only else share // 1), limit, reduce_only)
        order = self.new_order(clOrdId=client_id(fields["clOrdId"]), accFillSz=self.contracts(abs(filled)))
        if filled:
            self.fill(filled, ordId=order["ordId"], clOrdId=order["clOrdId"])
        if filled != units:
            order |= {"state": "canceled", "cancelSourceReason": "The order was not completely filled"}
        elif attached:  # only on a complete fill, for this order's size, and not tied to the position
            algo = {"algoClOrdId": client_id(levels["attachAlgoClOrdId"]), "side": "sell" if side > 0 else "buy"}
            self.new_algo(
                levels | algo | {"sz": fields["sz"], "ordType": "oco" if "tpOrdPx" in levels else "conditional"}
            )
        return [{"ordId": order["ordId"], "clOrdId": order["clOrdId"], "sCode": "0", "sMsg": ""}]

    def place_algo(self, request):
        fields = request.fields
        only(fields, "instId tdMode side ordType sz reduceOnly", f"{LEVELS} algoClOrdId cxlOnClosePos clOrdId tag")
        assert (fields["tdMode"], fields["reduceOnly"]) == ("cross", True)
        assert fields["ordType"] == ("oco" if "tpTriggerPx" in fields else "conditional")  # or it ignores the take
        assert multiple(fields["sz"], LOT)
        client_id(fields["algoClOrdId"])
        self.check_levels({"sell": 1, "buy": -1}[fields["side"]], fields)
        return [{"algoId": self.new_algo(fields), "sCode": "0", "sMsg": ""}]

    def cancel(self, request):
        [fields] = request.fields
        only(fields, "instId algoId")
        if (algo := self.algos[fields["algoId"]])["state"] != "live":
            raise RefusalError("51400", "Cancellation failed as the order has been filled, canceled or does not exist.")
        algo["state"] = "canceled"
        return [{"algoId": algo["algoId"], "sCode": "0", "sMsg": ""}]

    def check_levels(self, side, fields):
        for kind in ("sl", "tp"):
            assert fields.get(f"{kind}OrdPx") == ("-1" if f"{kind}TriggerPx" in fields else None)
        if level := self.reached(side, *(multiple(fields.get(f"{kind}TriggerPx", "0"), TICK) for kind in ("sl", "tp"))):
            codes = {("stop", 1): "51280", ("stop", -1): "51278", ("take", 1): "51279", ("take", -1): "51277"}
            raise RefusalError(
                codes[level, side], f"The {level}'s trigger price is on the wrong side of the last price"
            )
