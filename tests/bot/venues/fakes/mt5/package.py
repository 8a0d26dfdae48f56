"""A terminal and its trade server, behind the functions of the MetaTrader5 package, as MetaQuotes documents them."""

import copy
import itertools
import threading
import time
from datetime import UTC, datetime
from functools import wraps
from types import SimpleNamespace as Row

import numpy as np

RATE = np.dtype(
    {
        "names": ["time", "open", "high", "low", "close", "tick_volume", "spread", "real_volume"],
        "formats": ["<i8", "<f8", "<f8", "<f8", "<f8", "<u8", "<i4", "<u8"],
    }
)
FIELDS = dict.fromkeys(("action", "magic", "deviation", "type", "type_filling", "position"), int)
FIELDS |= dict.fromkeys(("volume", "price", "sl", "tp"), float) | dict.fromkeys(("symbol", "comment"), str)
CLIENT, EXPERT, STOP, TAKE = 0, 3, 4, 5
SPREAD, COMMISSION = 0.0001, 3.5


def _copied(result):
    return tuple(map(copy.copy, result)) if isinstance(result, tuple) else copy.copy(result)


def function(method):
    """One of the package's. It gives copies, and nothing without a terminal."""

    @wraps(method)
    def call(self, *args, **keys):
        self.before.pop(method.__name__, lambda: None)()
        with self.lock:
            self.error = (1, "Success")
            result = method(self, *args, **keys) if self.attached else self.fail(-10004, "No IPC connection")
            result = _copied(result)
        self.after.pop(method.__name__, lambda: None)()
        return result

    return call


class Market:
    """A symbol: what the terminal says of it, its prices and its bars."""

    def __init__(self, name, bid):
        self.info = Row(name=name, visible=False, digits=5, point=1e-5, trade_tick_size=1e-5, chart_mode=0)
        info = vars(self.info)
        info.update(trade_contract_size=1e5, volume_min=0.01, volume_step=0.01, volume_max=500.0, volume_limit=0.0)
        info.update(trade_mode=4, trade_exemode=2, filling_mode=3, order_mode=127, order_gtc_mode=0, expiration_time=0)
        info.update(currency_base=name[:3], currency_margin=name[:3], currency_profit="USD")
        info.update(trade_calc_mode=0, trade_tick_value=1.0, trade_stops_level=10, trade_freeze_level=5)
        info.update(swap_mode=1, swap_long=-7.7, swap_short=2.2)
        self.bid, self.spread = bid, SPREAD
        self.closed_at = None  # when the last tick came, if they have stopped
        self.listed, self.has_book = True, True
        self.floating_level = 0  # points; the server's stops level, where the terminal states 0
        self.margin_rates = [1, 1]  # of a buy and of a sale
        self.rates, self.loaded = {}, lambda rates: rates

    @property
    def ask(self):
        return round(self.bid + self.spread, 5)

    def price(self, kind):
        return self.bid if kind else self.ask

    def too_near(self, kind, sl, tp, points):
        side, price = 1 - 2 * kind, self.price(1 - kind)
        distances = [side * (price - sl)] * bool(sl) + [side * (tp - price)] * bool(tp)
        return any(round(distance / self.info.point) < max(points, 1) for distance in distances)

    def refuses(self, kind, sl, tp):
        return self.too_near(kind, sl, tp, self.info.trade_stops_level or self.floating_level)


class Package:
    RES_S_OK, RES_E_INVALID_PARAMS, RES_E_NOT_FOUND, RES_E_AUTO_TRADING_DISABLED = 1, -2, -4, -8
    ACCOUNT_TRADE_MODE_DEMO, ACCOUNT_MARGIN_MODE_RETAIL_HEDGING = 0, 2
    SYMBOL_TRADE_MODE_DISABLED, SYMBOL_TRADE_MODE_FULL, SYMBOL_CHART_MODE_LAST = 0, 4, 1
    SYMBOL_TRADE_EXECUTION_REQUEST, SYMBOL_TRADE_EXECUTION_INSTANT = 0, 1
    SYMBOL_ORDERS_DAILY = 1
    TRADE_ACTION_DEAL, TRADE_ACTION_SLTP = 1, 6
    ORDER_TYPE_BUY, ORDER_TYPE_SELL, DEAL_TYPE_BUY, DEAL_TYPE_SELL = 0, 1, 0, 1
    ORDER_FILLING_FOK, ORDER_FILLING_IOC, ORDER_STATE_FILLED, ORDER_REASON_EXPERT = 0, 1, 4, 3
    DEAL_REASON_EXPERT, DEAL_REASON_SL, DEAL_REASON_TP, DEAL_REASON_SO = 3, 4, 5, 6
    DEAL_REASON_ROLLOVER, DEAL_REASON_VMARGIN = 7, 8
    TRADE_RETCODE_PLACED, TRADE_RETCODE_DONE, TRADE_RETCODE_DONE_PARTIAL = 10008, 10009, 10010
    TRADE_RETCODE_INVALID_STOPS, TRADE_RETCODE_NO_CHANGES = 10016, 10025
    TRADE_RETCODE_INVALID_FILL, TRADE_RETCODE_POSITION_CLOSED = 10030, 10036
    TIMEFRAME_M1, TIMEFRAME_M5, TIMEFRAME_M15, TIMEFRAME_H1, TIMEFRAME_H4 = 1, 5, 15, 0x4001, 0x4004
    TIMEFRAME_D1 = 0x4018

    def __init__(self, login, hedging):
        self.lock, self.before, self.after = threading.RLock(), {}, {}  # what happens around a function's next call
        self.running, self.attached, self.error = True, False, (1, "Success")
        self.terminal = Row(connected=True, trade_allowed=True, tradeapi_disabled=False, maxbars=100_000)
        self.account = Row(login=login, server="Stage-Demo", currency="USD", trade_mode=0, margin_mode=2 * hedging)
        self.account.trade_allowed = self.account.trade_expert = True
        self.account.fifo_close = False
        self.markets = [Market("EURUSD", 1.1), Market("GBPUSD", 1.3), Market("AUDUSD", 0.7)]
        self.info = self.markets[0].info
        self.zone, self.shift = UTC, 3 * 3600  # a clock that goes back could not show every hour's bar
        self.money = 1.0  # the account's currency for one of the quote's
        self.leverage = 30  # or infinity
        self.positions, self.deals, self.open_orders, self.past_orders = [], [], [], []
        self.tickets, self.requests, self.violations = itertools.count(5_000_000_000), [], []
        self.script = []  # for the next orders: a code, "half", "place", "lose reply" or "lose connection"
        self.entry_stops = "keep"  # or "drop" or "refuse"
        self.false_fillings = set()
        self.book(type=2, symbol="", profit=100_000.0)

    # The server

    def local(self, moment):
        return moment + datetime.fromtimestamp(moment, self.zone).utcoffset().total_seconds() + self.shift

    def stamp(self, moment=None):
        local = self.local(moment or time.time())
        return {"time": int(local), "time_msc": int(local * 1000)}

    @property
    def now(self):
        return self.stamp()["time"]

    def market(self, symbol):
        return next((each for each in self.markets if each.info.name == symbol), None)

    def held(self, symbol):
        return [each for each in self.positions if each.symbol == symbol]

    def book(self, **fields):
        blank = dict.fromkeys(("order", "magic", "position_id", "reason", "volume", "price"), 0)
        blank |= dict.fromkeys(("commission", "swap", "profit", "fee"), 0.0) | {"symbol": self.info.name}
        self.deals.append(Row(ticket=next(self.tickets), comment="[broker]", **blank | self.stamp() | fields))

    def execute(self, kind, lots, reason, magic=0, position=None, sl=0.0, tp=0.0, order=None, asked=None, symbol=None):
        """A netting account has one position; on a hedging one, a deal that names none opens another."""
        symbol = position.symbol if position else symbol or self.info.name
        order, price, opens = order or next(self.tickets), self.market(symbol).price(kind), lots
        if not self.account.margin_mode:
            position = next(iter(self.held(symbol)), None)
        swap = profit = 0.0
        if position and position.type != kind:
            closes = min(lots, position.volume)
            swap, opens = round(position.swap * closes / position.volume, 2), round(lots - closes, 8)
            profit = round(self.gain(symbol, position.type, closes, position.price_open, price), 2)
            position.volume, position.swap = round(position.volume - closes, 8), position.swap - swap
            position.magic = magic
        if not position:
            position = Row(symbol=symbol, ticket=order, identifier=order, volume=0.0, price_open=0.0, swap=0.0)
            self.positions.append(position)
        if opens:  # it takes the levels of the latest order that adds to it, even if that has none
            position.price_open = (position.price_open * position.volume + price * opens) / (position.volume + opens)
            vars(position).update(type=kind, volume=round(position.volume + opens, 8), magic=magic, sl=sl, tp=tp)
        self.positions = [each for each in self.positions if each.volume]
        facts = {"symbol": symbol, "type": kind, "magic": magic, "reason": reason, "position_id": position.identifier}
        fee = -round(COMMISSION * lots, 2)
        self.book(order=order, volume=lots, price=price, commission=fee, swap=swap, profit=profit, **facts)
        left = round((asked or lots) - lots, 8)
        sizes = {"volume_initial": asked or lots, "volume_current": left}
        self.past_orders.append(Row(ticket=order, state=3 if left else 4, time_setup=self.now, **sizes, **facts))
        return order

    def gain(self, symbol, kind, lots, opened, closed):
        return (1 - 2 * kind) * (closed - opened) * lots * self.market(symbol).info.trade_contract_size * self.money

    def margin(self, symbol, kind, lots, price):
        return self.gain(symbol, 0, lots, 0, price) / self.leverage * self.market(symbol).margin_rates[kind]

    def move(self, market, bid):
        market.bid = round(float(bid), 5)
        for each in self.held(market.info.name):
            side, price = 1 - 2 * each.type, market.price(1 - each.type)
            if each.sl and side * (price - each.sl) <= 0:
                self.execute(1 - each.type, each.volume, STOP, each.magic, each)
            elif each.tp and side * (price - each.tp) >= 0:
                self.execute(1 - each.type, each.volume, TAKE, each.magic, each)

    def cancel(self, deal):
        """The deal that opened a position keeps its ticket, under another type, and the position is gone."""
        deal.type, deal.profit = deal.type + 13, 0.0
        self.positions = [each for each in self.positions if each.identifier != deal.position_id]

    def fail(self, code, text):
        self.error = (code, text)

    def result(self, code, broken=None, **fields):
        if broken:
            self.violations.append(broken)
        return Row(retcode=code, comment=f"Code {code}", **{"deal": 0, "order": 0, "volume": 0.0} | fields)

    def modify(self, market, request, position):
        sl, tp = request.get("sl", 0.0), request.get("tp", 0.0)
        if (sl, tp) == (position.sl, position.tp):
            return self.result(10025)
        if market.too_near(position.type, position.sl, position.tp, market.info.trade_freeze_level):
            return self.result(10029)
        if market.refuses(position.type, sl, tp):
            return self.result(10016)
        position.sl, position.tp = sl, tp
        return self.result(10009)

    def trade(self, market, request, position):
        info, kind, lots, filling = market.info, request["type"], request["volume"], request.get("type_filling", 0)
        sl, tp, magic = request.get("sl", 0.0), request.get("tp", 0.0), request.get("magic", 0)
        if not info.volume_min <= lots <= info.volume_max or round(lots / info.volume_step, 6) % 1:
            return self.result(10014, f"a volume of {lots}")
        if info.trade_exemode >= 2 and not (info.filling_mode & {0: 1, 1: 2}.get(filling, 0)):
            return self.result(10030, f"filling {filling}")
        if filling in self.false_fillings:
            return self.result(10030)
        if position and lots > position.volume:
            return self.result(10038, "closing more than there is")
        if position and self.account.fifo_close and position is not self.held(info.name)[0]:
            return self.result(10045)
        alike = sum(each.volume for each in self.held(info.name) if each.type == kind)
        if info.volume_limit and not position and round(alike + lots, 8) > info.volume_limit:
            return self.result(10034)
        if market.refuses(kind, sl, tp) or ((sl or tp) and self.entry_stops == "refuse"):
            return self.result(10016)
        if (
            info.trade_exemode < 2
            and abs(market.price(kind) - request["price"]) > (request["deviation"] + 0.5) * info.point
        ):
            return self.result(10004)
        turn = self.script.pop(0) if self.script else None
        if isinstance(turn, int):
            return self.result(turn)
        if turn == "place":
            order = Row(ticket=next(self.tickets), type=kind, magic=magic, reason=EXPERT, state=1, time_setup=self.now)
            order.symbol = info.name
            order.volume_initial = order.volume_current = lots
            self.open_orders.append(order)
            return self.result(10008, order=order.ticket)
        filled, levels = lots / 2 if turn == "half" else lots, (sl, tp) if self.entry_stops == "keep" else ()
        order = self.execute(kind, filled, EXPERT, magic, position, *levels, asked=lots, symbol=info.name)
        if turn == "lose connection":
            return self.result(10031)
        if turn == "lose reply":
            return self.fail(-10005, "IPC timeout")
        return self.result(10010 if filled < lots else 10009, deal=self.deals[-1].ticket, order=order, volume=filled)

    def series(self, symbol, period):
        """With the bar that is forming, while the market is open."""
        market = self.market(symbol)
        rates, length = market.rates.get(period, np.empty(0, RATE)), (period & 0xFF) * (3600 if period >> 14 else 60)
        forming = self.now // length * length
        rates = rates[rates["time"] <= self.now]
        if not market.closed_at and not (len(rates) and rates["time"][-1] >= forming):
            rates = np.append(rates, np.array([(forming, *[market.bid] * 4, 1, 10, 0)], RATE))
        return market.loaded(rates)[-self.terminal.maxbars :]

    # The package

    def initialize(self, path=None):
        self.attached = self.running
        return self.attached or bool(self.fail(-10003, "IPC initialize failed"))

    def shutdown(self):
        self.attached = False

    def last_error(self):
        return self.error

    @function
    def terminal_info(self):
        return self.terminal

    @function
    def account_info(self):
        cash = sum(deal.profit + deal.commission + deal.swap + deal.fee for deal in self.deals)
        held = sum(
            self.gain(
                each.symbol, each.type, each.volume, each.price_open, self.market(each.symbol).price(1 - each.type)
            )
            + each.swap
            for each in self.positions
        )
        margin = sum(self.margin(each.symbol, each.type, each.volume, each.price_open) for each in self.positions)
        return Row(**vars(self.account), equity=cash + held, margin=margin)

    @function
    def symbols_get(self):
        return tuple(each.info for each in self.markets if each.listed)

    @function
    def symbol_info(self, symbol):
        if not ((market := self.market(symbol)) and market.listed):
            return self.fail(-4, "Terminal: Not found")
        return Row(**vars(market.info), time=self.stamp(market.closed_at)["time"])

    @function
    def symbol_select(self, symbol, enable):
        self.market(symbol).info.visible = enable
        return True

    @function
    def symbol_info_tick(self, symbol):
        if not (market := self.market(symbol)).info.visible:
            return self.fail(-4, "Terminal: Not found")
        bid, ask, last = (market.bid, market.ask, 0.0) if market.has_book else (0.0, 0.0, market.bid)
        return Row(bid=bid, ask=ask, last=last, **self.stamp(market.closed_at))

    @function
    def order_calc_profit(self, kind, symbol, lots, opened, closed):
        return round(self.gain(symbol, kind, lots, opened, closed), 2)

    @function
    def order_calc_margin(self, kind, symbol, lots, price):
        return round(self.margin(symbol, kind, lots, price), 2)

    @function
    def copy_rates_from(self, symbol, period, moment, count):
        rates = self.series(symbol, period)
        rates = rates[rates["time"] <= seconds(moment)][-count:]
        return rates if len(rates) else self.fail(-1, "Terminal: Call failed")

    @function
    def copy_rates_from_pos(self, symbol, period, place, count):
        rates = self.series(symbol, period)[::-1][place : place + count][::-1]
        return rates if len(rates) else self.fail(-1, "Terminal: Call failed")

    @function
    def positions_get(self, *, symbol=None):
        return tuple(self.held(symbol) if symbol else self.positions)

    @function
    def orders_get(self, *, symbol):
        return tuple(order for order in self.open_orders if order.symbol == symbol)

    @function
    def history_orders_get(self, start, end):
        return tuple(order for order in self.past_orders if seconds(start) <= order.time_setup <= seconds(end))

    @function
    def history_deals_get(self, *span, position=None):
        if position is not None:
            return tuple(deal for deal in self.deals if deal.position_id == position)
        return tuple(deal for deal in self.deals if seconds(span[0]) <= deal.time <= seconds(span[1]))

    @function
    def order_send(self, request):
        for key, value in request.items():
            if type(value) is not FIELDS.get(key) or (key == "comment" and len(value) > 31):
                self.violations.append(f"{key} = {value!r}")
                return self.fail(-2, f'Invalid "{key}" argument')
        self.requests.append(request)
        market = self.market(request["symbol"])
        if not 0 <= request.get("magic", 0) < 2**63:
            return self.result(10013, "the magic number")
        if any(round(request.get(key, 0), market.info.digits) != request.get(key, 0) for key in ("price", "sl", "tp")):
            return self.result(10015, f"too many decimals in {request}")
        if not self.terminal.trade_allowed:
            return self.result(10027)
        if market.closed_at:
            return self.result(10018)
        position = next((each for each in self.positions if each.ticket == request.get("position")), None)
        if "position" in request and not position:
            return self.result(10036)
        return (self.modify if request["action"] == 6 else self.trade)(market, request, position)


def seconds(moment):
    """The package calls `timestamp`, which reads a datetime without a zone in the host's."""
    return moment if type(moment) is int else int(moment.timestamp())
