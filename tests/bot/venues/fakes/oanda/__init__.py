"""A stand-in for OANDA's v20 server. A request that breaks OANDA's rules fails the test when the stage is left."""

import re
import threading
import time
from contextlib import contextmanager
from decimal import Decimal

import pytest

from tests.bot.venues.fakes import FakeVenue
from tests.bot.venues.fakes.oanda.account import LEVELS, Account
from tests.bot.venues.fakes.oanda.prices import Instrument
from tests.bot.venues.fakes.oanda.server import SILENCE, TOKEN, Server

VARIANTS = ["oanda-netting", "oanda-hedging"]
ORDER = "POST orders|/close$"


@contextmanager
def stage(variant, request):
    with Server(Account(hedging=variant.endswith("hedging"))) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HABIBOT_BROKER_TOKEN", TOKEN)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield FakeOanda(server)
        finally:
            server.shutdown()
    assert server.breaches == []


class FakeOanda(FakeVenue):
    units = Decimal(10_000)

    def __init__(self, server, symbol="EURUSD", symbols=None):
        self.server, self.account = server, server.account
        self.symbol, self.symbols = symbol, symbols or [symbol, "GBPUSD", "AUDUSD"]
        self.name = f"{symbol[:-3].rstrip('_')}_{symbol[-3:]}"
        self.instrument = self.account.instruments.get(self.name) or self.account.unlisted[self.name]
        self.keys = {"kind": "oanda", "url": f"http://127.0.0.1:{server.server_port}", "account": self.account.id}

    def on(self, symbol):
        return FakeOanda(self.server, symbol, self.symbols)

    def list_symbols(self, count):
        for name in (f"CFD{number}_USD" for number in range(len(self.symbols), count)):
            self.account.instruments[name] = Instrument(name, "1.00000", "0.00010")
            self.symbols.append(name)
        return self.symbols

    @property
    def requests(self):
        return len(self.server.requests)

    @property
    def uncovered(self):
        ours = (trade for trade in self.trades if "clientExtensions" in trade)
        return sum(abs(trade["currentUnits"]) for trade in ours if "stopLossOrder" not in trade)

    @property
    def bid(self):
        return float(self.instrument.price(-1))

    @property
    def ask(self):
        return float(self.instrument.price(1))

    @property
    def orders(self):
        return sum(bool(re.search(ORDER, line)) for line in self.server.requests)

    @property
    def trades(self):
        with self.server.lock:
            return [dict(trade) for trade in self.account.trades_in(self.name)]

    @property
    def net(self):
        return sum(trade["currentUnits"] for trade in self.trades)

    @property
    def resting(self):
        return sum(f"{name}Order" in trade for trade in self.trades for name in LEVELS)

    def shut(self):
        self.instrument.tradeable, self.instrument.shut_at = False, time.time()

    def reopen(self):
        self.instrument.tradeable, self.instrument.shut_at = True, None

    def delist(self):
        with self.server.lock:
            self.account.delist(self.name)

    def move(self, bid, spread=None):
        with self.server.lock:
            if spread is not None:
                self.instrument.spread = round(Decimal(float(spread)), self.instrument.digits)
            self.account.move(self.name, float(bid))

    def add_bars(self, timeframe, bars):
        with self.server.lock:
            self.instrument.bars.setdefault(timeframe, {}).update({bar[0]: bar for bar in bars.tolist()})

    def lose_next_reply(self):
        self.server.intercept(ORDER, lambda serve: serve() and SILENCE)

    def lose_next_order(self):
        self.server.intercept(ORDER, lambda _: SILENCE)

    def reject_next_order(self):
        self.account.next_order = "refused"

    def fill_half_of_next_order(self):
        self.account.next_order = "halved"

    def trade_by_hand(self, units):
        with self.server.lock:
            self.account.market_order(
                {"type": "MARKET", "instrument": self.name, "units": f"{units}", "timeInForce": "FOK"}
            )

    def close_by_hand(self):
        with self.server.lock:
            for trade in self.account.trades_in(self.name):
                if "clientExtensions" in trade:
                    self.account.close(trade)

    def charge_swap(self, fee):
        with self.server.lock:
            self.account.finance(self.name, Decimal(str(fee)))
