"""The stand-in's books: trades, their levels, and the transactions that change them."""

import re
from decimal import Decimal

from tests.bot.venues.fakes.oanda.description import ADMINISTRATIVE, PARTIAL_CLOSE_SAFEGUARD, SAFEGUARD, require
from tests.bot.venues.fakes.oanda.prices import MARGIN_RATE, MOST_UNITS, Instrument, stamp

LEVELS = {"stopLoss": "STOP_LOSS", "takeProfit": "TAKE_PROFIT"}
_COMMISSION = Decimal("0.00005")  # of a unit
_TOTALS = {"pl": "realizedPL", "financing": "financing"}  # a fill's sums of its parts


class Account:
    id = "101-004-1234567-001"

    def __init__(self, hedging):
        listed = (
            Instrument("EUR_USD", "1.10000", "0.00010"),
            Instrument("GBP_USD", "1.30000", "0.00010"),
            Instrument("AUD_USD", "0.70000", "0.00010"),
            Instrument("USD_JPY", "150.000", "0.012"),
            Instrument("XAU_USD", "2400.000", "0.300"),
            Instrument("SPX500_USD", "5000.0", "0.4", unit_digits=1),
        )
        self.instruments = {each.name: each for each in listed}
        self.hedging, self.balance = hedging, Decimal(100_000)
        self.unlisted = {}  # instruments whose candles are served, but which the account cannot trade
        self.most_trades = 1000
        self.details = {"guaranteedStopLossOrderMode": "DISABLED"}
        self.trades, self.transactions = [], []
        self.next_order = None  # "refused" or "halved"
        self.record("CREATE", homeCurrency="USD")

    @property
    def fifo(self):
        """In the US division, trades with levels differ in size, and no level may close a newer trade first."""
        return self.id.split("-")[1] == "001"

    def record(self, kind, **fields):
        head = {"id": str(len(self.transactions) + 1), "time": stamp(), "accountID": self.id, "type": kind}
        self.transactions.append(head | {name: value for name, value in fields.items() if value is not None})
        return self.transactions[-1]

    def summary(self):
        open_profit = sum(self._profit(trade, -trade["currentUnits"]) for trade in self.trades)
        margin = sum((self._margin(trade["instrument"], trade["currentUnits"]) for trade in self.trades), Decimal(0))
        money = {"balance": self.balance, "NAV": self.balance + open_profit, "marginUsed": margin}
        return {"id": self.id, "currency": "USD", "hedgingEnabled": self.hedging, **money, **self.details}

    def market_order(self, request):
        instrument, units = self.instruments[request["instrument"]], Decimal(request["units"])
        _check_order(request, instrument)
        fields = {name: value for name, value in request.items() if name != "type"}
        order = self.record("MARKET_ORDER", reason="CLIENT_ORDER", **fields)
        mode = request.get("positionFill", "DEFAULT")
        opposite = [each for each in self.trades_in(instrument.name) if each["currentUnits"] * units < 0]
        if mode == "OPEN_ONLY" and opposite and not self.hedging:
            return self._cancelled(order, "FIFO_VIOLATION")  # the documents do not name the reason
        if mode == "OPEN_ONLY" or (mode == "DEFAULT" and self.hedging):
            opposite = []
        if mode == "REDUCE_ONLY" and not opposite:
            return self._cancelled(order, "NO_POSITION_TO_REDUCE")
        return self._execute(order, opposite, "MARKET_ORDER")

    def close(self, trade, units="ALL", reason="TRADE_CLOSE"):
        held = trade["currentUnits"]
        size = abs(held) if units == "ALL" else Decimal(units)
        require(0 < size <= abs(held), "a close takes a positive size, at most the trade's")
        named = {"clientTradeID": trade["clientExtensions"]["id"]} if "clientExtensions" in trade else {}
        order = self.record(
            "MARKET_ORDER",
            instrument=trade["instrument"],
            units=size.copy_sign(-held),
            timeInForce="FOK",
            positionFill="REDUCE_ONLY",
            reason=reason,
            tradeClose={"tradeID": trade["id"], "units": units, **named} if reason == "TRADE_CLOSE" else None,
        )
        if self.fifo and trade is not next(
            each for each in self.trades_in(trade["instrument"]) if each["currentUnits"] == held
        ):
            return self._cancelled(order, "FIFO_VIOLATION")
        return self._execute(order, [trade], f"MARKET_ORDER_{reason}")

    def rename(self, trade, extensions):
        names = (each.get("clientExtensions", {}).get("id") for each in self.trades if each is not trade)
        require(extensions["id"] not in names, "CLIENT_TRADE_ID_ALREADY_EXISTS")
        trade["clientExtensions"] = extensions
        change = self.record(
            "TRADE_CLIENT_EXTENSIONS_MODIFY", tradeID=trade["id"], tradeClientExtensionsModify=extensions
        )
        return {"tradeClientExtensionsModifyTransaction": change}

    def set_levels(self, trade, levels, reason="REPLACEMENT"):
        """One that the price has passed is not refused: it fills."""
        reply = {}
        for name, level in levels.items():
            if old := trade.pop(f"{name}Order", None):
                cancel = self.record("ORDER_CANCEL", orderID=old["id"], reason="CLIENT_REQUEST_REPLACED")
                reply[f"{name}OrderCancelTransaction"] = cancel
            if level:
                _check_digits(level["price"], self.instruments[trade["instrument"]].digits)
                order = self.record(f"{LEVELS[name]}_ORDER", tradeID=trade["id"], reason=reason, **level)
                trade[f"{name}Order"] = {"id": order["id"], "type": LEVELS[name], "state": "PENDING", **level}
                reply[f"{name}OrderTransaction"] = order
        return reply | self._trigger(trade)

    def would_close_a_newer_trade_first(self, trade, levels):
        def distance(each, name):
            level = levels[name] if each is trade else each.get(f"{name}Order")
            away = each["currentUnits"] * (1 if name == "takeProfit" else -1)
            return Decimal(level["price"]).copy_sign(away) if level else Decimal("Infinity")

        rows = [[distance(each, name) for each in self.trades_in(trade["instrument"])] for name in levels]
        return self.fifo and any(row != sorted(row) for row in rows)

    def delist(self, name):
        instrument = self.instruments[name]
        for trade in self.trades_in(name):
            units = -trade["currentUnits"]
            fields = {
                "instrument": name,
                "units": units,
                "price": instrument.price(units),
                "positionFill": "REDUCE_ONLY",
            }
            self._fill(self.record("FIXED_PRICE_ORDER", **fields), instrument, units, [trade], ADMINISTRATIVE)
        self.unlisted[name] = self.instruments.pop(name)

    def move(self, name, bid):
        instrument = self.instruments[name]
        instrument.bid = round(Decimal(bid), instrument.digits)
        for trade in self.trades_in(name):
            self._trigger(trade)

    def finance(self, name, fee):
        """The marked trades share the fee, and the others pay as much a unit."""
        trades = self.trades_in(name)
        size = sum(abs(trade["currentUnits"]) for trade in trades if "clientExtensions" in trade) or 1
        charges = [
            {"tradeID": each["id"], "financing": round(-fee * abs(each["currentUnits"]) / size, 4)} for each in trades
        ]
        total = sum((charge["financing"] for charge in charges), Decimal(0))
        self.balance += total
        position = {"instrument": name, "financing": total, "openTradeFinancings": charges}
        self.record("DAILY_FINANCING", financing=total, positionFinancings=[position])

    def trades_in(self, name):
        return [trade for trade in self.trades if trade["instrument"] == name]

    def _execute(self, order, trades, reason):
        instrument, units = self.instruments[order["instrument"]], Decimal(order["units"])
        price, twist, self.next_order = instrument.price(units), self.next_order, None
        if not instrument.tradeable:
            return self._cancelled(order, "MARKET_HALTED")
        if twist == "refused" or (not trades and self._margin(instrument.name, units) > self.balance):
            return self._cancelled(order, "INSUFFICIENT_MARGIN")
        if twist == "halved" and order["timeInForce"] == "FOK":
            return self._cancelled(order, "INSUFFICIENT_LIQUIDITY")
        if (price - Decimal(order.get("priceBound", price))) * units > 0:
            return self._cancelled(order, "BOUNDS_VIOLATION")
        for name, kind in LEVELS.items():
            if self._passed(kind, order.get(f"{name}OnFill"), instrument, units):
                return self._cancelled(order, f"{kind}_ON_FILL_LOSS")
        if not trades and len(self.trades) >= self.most_trades:
            return self._cancelled(order, "OPEN_TRADES_ALLOWED_EXCEEDED")
        held = sum(each["currentUnits"] for each in self.trades_in(instrument.name) if each["currentUnits"] * units > 0)
        if not trades and 0 < instrument.largest_position < abs(held + units):
            return self._cancelled(order, "POSITION_SIZE_EXCEEDED")
        if self.fifo and (violation := self._fifo_violation(order, units, trades)):
            return self._cancelled(order, violation)
        fill = self._fill(order, instrument, units / 2 if twist == "halved" else units, trades, reason)
        rest = self._cancelled(order, "INSUFFICIENT_LIQUIDITY") if twist == "halved" else {}
        return {"orderCreateTransaction": order, "orderFillTransaction": fill, **rest}

    def _fifo_violation(self, order, units, reduced):
        def levels(fields, suffix):
            return [(level := fields.get(name + suffix)) and Decimal(level["price"]) for name in LEVELS]

        def clashes(size, own, others):
            return any(each["currentUnits"] == size and any(own + levels(each, "Order")) for each in others)

        others, own = self.trades_in(order["instrument"]), levels(order, "OnFill")
        if not reduced:
            differs = any(own) and any(any(old := levels(each, "Order")) and old != own for each in others)
            return SAFEGUARD if differs or clashes(units, own, others) else None
        for trade in reduced:
            others.remove(trade)
            if (units := units + trade["currentUnits"]) * trade["currentUnits"] > 0:
                return PARTIAL_CLOSE_SAFEGUARD if clashes(units, levels(trade, "Order"), others) else None
            if not units:
                break
        return None

    def _cancelled(self, order, reason):
        cancel = self.record("ORDER_CANCEL", reason=reason, **_naming(order))
        return {"orderCreateTransaction": order, "orderCancelTransaction": cancel}

    def _fill(self, order, instrument, units, trades, reason):
        """It reduces these trades, oldest first, and opens one with what is left if the order may."""
        price, left, parts = instrument.price(units), units, []
        fill = self.record("ORDER_FILL", instrument=instrument.name, fullVWAP=price, reason=reason, **_naming(order))
        for trade in trades:
            if cut := min(left, -trade["currentUnits"], key=abs):
                parts.append(self._reduce(trade, cut, fill))
                left -= cut
        if left and order.get("positionFill") != "REDUCE_ONLY":
            self._open(order, left, fill)
            left = 0
        fill |= {name: sum((part[key] for part in parts), Decimal(0)) for name, key in _TOTALS.items()}
        fill |= {"units": units - left, "commission": abs(units - left) * _COMMISSION}
        self.balance += fill["pl"] + fill["financing"] - fill["commission"]
        return fill

    def _open(self, order, units, fill):
        marks = {"clientExtensions": order["tradeClientExtensions"]} if "tradeClientExtensions" in order else {}
        fill["tradeOpened"] = {"tradeID": fill["id"], "units": units, "price": fill["fullVWAP"], **marks}
        trade = {"id": fill["id"], "instrument": fill["instrument"], "price": fill["fullVWAP"], "state": "OPEN"}
        self.trades.append(trade | {"currentUnits": units, "financing": Decimal(0), **marks})
        self.set_levels(self.trades[-1], {name: order.get(f"{name}OnFill") for name in LEVELS}, "ON_FILL")

    def _reduce(self, trade, units, fill):
        """Financing that has accrued is settled with it."""
        money = {"realizedPL": self._profit(trade, units), "financing": trade["financing"]}
        part = {"tradeID": trade["id"], "units": units, "price": fill["fullVWAP"], **money}
        trade |= {"currentUnits": trade["currentUnits"] + units, "financing": Decimal(0)}
        if trade["currentUnits"]:
            fill["tradeReduced"] = part
            return part
        fill.setdefault("tradesClosed", []).append(part)
        self.trades.remove(trade)
        for level in filter(None, (trade.get(f"{name}Order") for name in LEVELS)):
            if level["id"] != fill["orderID"]:
                self.record("ORDER_CANCEL", orderID=level["id"], reason="LINKED_TRADE_CLOSED")
        return part

    def _trigger(self, trade):
        instrument, units = self.instruments[trade["instrument"]], trade["currentUnits"]
        for name, kind in LEVELS.items():
            if self._passed(kind, level := trade.get(f"{name}Order"), instrument, units):
                return {f"{name}OrderFillTransaction": self._fill(level, instrument, -units, [trade], f"{kind}_ORDER")}
        return {}

    @staticmethod
    def _passed(kind, level, instrument, held):
        direction = held if kind == "TAKE_PROFIT" else -held
        return level and (instrument.price(-held) - Decimal(level["price"])) * direction >= 0

    def _profit(self, trade, units):
        instrument = self.instruments[trade["instrument"]]
        return round((trade["price"] - instrument.price(units)) * units * instrument.conversion, 4)

    def _margin(self, name, units):
        return abs(units) * self.instruments[name].bid * self.instruments[name].conversion * MARGIN_RATE


def _naming(order):
    return {"orderID": order["id"], "clientOrderID": order.get("clientExtensions", {}).get("id")}


def _check_digits(text, digits):
    require(re.fullmatch(r"-?\d+(\.\d+)?", text), f"{text} is not a decimal number")
    require(len(text.partition(".")[2]) <= digits, f"{text} has more than {digits} decimals")


def _check_order(request, instrument):
    require(request["type"] == "MARKET", "only market orders are expected")
    require(request["timeInForce"] in ("FOK", "IOC"), "a market order is FOK or IOC")
    _check_digits(request["units"], instrument.unit_digits)
    require(0 < abs(Decimal(request["units"])) <= MOST_UNITS, "units out of range")
    _check_digits(request.get("priceBound", "0"), instrument.digits)
