"""What both stand-ins share: markets with one net position each, rate limits, and the stage's controls."""

import asyncio
import hmac
import time
from bisect import bisect_right
from collections import defaultdict
from decimal import Decimal
from itertools import count
from typing import NamedTuple

from strategies.market.bars import further_columns
from tests.bot.venues.fakes import FakeVenue

KEY, SECRET, PASSPHRASE = "kQ7vXw2ZpL9mRt4B", "s3Hn8JcYd6FgUe1WaT5oMi0K", "pV4xNb7-Cz2!Lq"
SECRETS = {"HABIBOT_BROKER_KEY": KEY, "HABIBOT_BROKER_SECRET": SECRET, "HABIBOT_BROKER_PASSPHRASE": PASSPHRASE}
DAY = 86_400_000
TICK, STEP, FEE, LEVERAGE = Decimal("0.1"), Decimal("0.001"), Decimal("0.0005"), 10


class Request(NamedTuple):
    method: str
    host: str
    path: str
    query: str
    headers: dict
    body: str
    fields: dict | list


class LostError(Exception):
    """No reply comes."""


class RefusalError(Exception):
    """With the exchange's code and words."""


def signature(text):
    return hmac.digest(SECRET.encode(), text.encode(), "sha256")


def only(fields, required, optional=""):
    assert set(required.split()) <= fields.keys() <= {*required.split(), *optional.split()}, fields


def multiple(text, step):
    assert isinstance(text, str)
    assert text.replace(".", "", 1).isdigit(), text
    assert Decimal(text) % step == 0, text
    return Decimal(text)


class Book(FakeVenue):
    """One market. The first, `main`, also holds the account and answers the requests."""

    def __init__(self, main=None, base="BTC"):
        self.main, self.base, self.symbol = main or self, base, f"{base}/USDT:USDT"
        self.bid, self.units = (3_000.0, Decimal(4)) if main else (60_000.0, Decimal("0.2"))
        self.spread, self.net, self.price = 0.5, Decimal(0), Decimal(0)
        self.is_open, self.ended = True, None  # when it was delisted, in milliseconds
        self.candles, self.rates = {}, {}  # funding rates, by the time of their settlement in milliseconds
        if main:
            return
        self.keys = {"kind": "ccxt", "exchange": self.name}
        self.markets, self.equity = {self.id: self}, Decimal(100_000)
        self.demo = True  # the account that the key belongs to
        self.hedged = self.portfolio_margin = self.read_only = self.is_limited = False
        self.ahead = 0  # of the real clock, in milliseconds
        self.funding_lag = 0  # seconds until a settlement shows in the history of rates
        self.canned = {}  # path: the reply that its next request gets
        self.log, self.history, self.placed = [], [], {}
        self.throttled = 0  # requests that were over a rate limit
        self._ids, self._next, self._orders, self._arrivals = count(1000), None, 0, defaultdict(list)
        self.list_symbols(3)

    @property
    def symbols(self):
        return [market.symbol for market in self.main.markets.values()]

    @property
    def orders(self):
        return self.main._orders

    @property
    def requests(self):
        return len(self.main.log)

    @property
    def ask(self):
        return round(self.bid + self.spread, 10)

    @property
    def now(self):
        return int(time.time() * 1000) + self.main.ahead

    @property
    def margin(self):
        return sum(abs(market.net) * market.price for market in self.main.markets.values()) / LEVERAGE

    @property
    def listed(self):
        return [market for market in self.main.markets.values() if not market.ended]

    def connect(self, *owner):
        return FakeVenue.connect(self.main, *owner)

    def on(self, symbol):
        return next(market for market in self.main.markets.values() if symbol in (market.symbol, market.id))

    def list_symbols(self, count):
        markets = self.main.markets
        while len(markets) < count:
            market = type(self)(self.main, {1: "ETH", 2: "SOL"}.get(len(markets), f"C{len(markets)}X"))
            markets[market.id] = market
        return self.symbols

    def move(self, bid, spread=None):
        self.bid, self.spread = round(float(bid), 1), self.spread if spread is None else float(spread)
        self.trigger()

    def shut(self):
        self.is_open = False

    def reopen(self):
        self.is_open = True

    def delist(self):
        if self.net:
            self.deliver()
        self.ended = self.now

    def add_bars(self, timeframe, bars):
        """A bar's `funding` is settled as it closes."""
        rows = {int(bar[0]) * 1000: [str(each) for each in bar[1:6]] for bar in bars.tolist()}
        self.candles[timeframe] = dict(sorted((self.candles.get(timeframe, {}) | rows).items()))
        if "funding" in further_columns(bars):
            self.add_funding(dict(zip((bars["time"] + timeframe).tolist(), bars["funding"].tolist(), strict=True)))

    def add_funding(self, rates):
        """Rates by the time of their settlement. Each is published once that has come; `roll_over` charges it."""
        self.rates = dict(sorted((self.rates | {when * 1000: rate for when, rate in rates.items()}).items()))

    def published_rates(self):
        """Newest first."""
        until = self.now - self.main.funding_lag * 1000
        return [(when, rate) for when, rate in reversed(self.rates.items()) if when <= until]

    def begun(self, timeframe):
        """The candles that have begun, oldest first."""
        until = self.ended or self.now + 1
        return [(when, row) for when, row in self.candles.get(timeframe, {}).items() if when < until]

    def lose_next_reply(self):
        self.main._next = "lose reply"

    def lose_next_order(self):
        self.main._next = "lose order"

    def reject_next_order(self):
        self.main._next = "reject"

    def fill_half_of_next_order(self):
        self.main._next = "half"

    def trade_by_hand(self, units):
        self.fill(units)

    def close_by_hand(self):
        self.fill(-self.net)

    def serve(self, request):
        self.log.append(request)
        if self.is_limited and (reply := self.over_the_limit(request)):
            self.throttled += 1
            return reply
        if request.path in self.canned:
            return self.canned.pop(request.path)
        try:
            return self.answer(request)
        except RefusalError as refusal:
            return self.refusal(request, *refusal.args)

    def exceeds(self, name, most, seconds):
        """Count a request in a rolling window."""
        now, arrivals = asyncio.get_running_loop().time(), self._arrivals[name]
        arrivals.append(now)
        return len(arrivals) - bisect_right(arrivals, now - seconds) > most

    def take_order(self, request):
        self._orders += 1
        fate, self._next = self._next, None
        if fate == "lose order":
            raise LostError
        if fate == "reject":
            raise RefusalError(*self.no_margin)
        reply = self.market(request).place(request, Decimal("0.5") if fate == "half" else 1)
        if fate == "lose reply":
            raise LostError
        return reply

    def fillable(self, units, limit, reduce_only):
        if reduce_only:
            return min(abs(units), abs(self.net)).copy_sign(units)
        return units if limit is None or (limit - self.touch(units)) * units >= 0 else Decimal(0)

    def touch(self, units):
        return Decimal(str(self.ask if units > 0 else self.bid))

    def reached(self, side, stop, take):
        """Which level of a long or short position the last price has reached."""
        last = Decimal(str(self.bid))
        return "stop" if stop and (last - stop) * side <= 0 else "take" if take and (last - take) * side >= 0 else None

    def fill(self, units, **fields):
        price, adds = self.touch(units), self.net * units >= 0
        profit = 0 if adds else (self.price - price) * units
        if adds:
            self.price = (self.price * self.net + price * units) / (self.net + units)
        self.net += units
        self.main.equity += profit - abs(units) * price * FEE
        self.record(units, price, abs(units) * price * FEE, profit, **fields)
        if not self.net:
            self.closed()

    def new_id(self):
        return str(next(self.main._ids))
