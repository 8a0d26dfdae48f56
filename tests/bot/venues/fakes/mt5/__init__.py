"""The real bridge, in a thread, between a real Mosquitto and a stand-in for the MetaTrader5 package."""

import asyncio
import copy
import sys
import threading
import time
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from bot.config.brokers import Mt5Settings
from bot.venues.mt5 import bridge, history
from bot.venues.mt5.terminal import Terminal
from tests.bot.venues.fakes import FakeVenue
from tests.bot.venues.fakes.mt5.package import CLIENT, RATE, Market, Package

VARIANTS = ["mt5-netting", "mt5-hedging"]
ACCOUNT, SECRET = 7001234, "Kq7vX2mZ9wLp4Rt8Yb3Nc6Hd1Jf5Gs0A"


class FakeMt5(FakeVenue):
    symbol, units = "EURUSD", Decimal(8000)

    def __init__(self, url, state_dir, hedging):
        self.keys = {"kind": "mt5", "url": url, "account": ACCOUNT, "timezone": "UTC+3"}
        self.mt5, self.state_dir, self._thread = Package(ACCOUNT, hedging), state_dir, None
        self.symbols, self.calls = [market.info.name for market in self.mt5.markets], []
        self.market = self.mt5.markets[0]

    def on(self, symbol):
        other = copy.copy(self)
        other.symbol, other.market = symbol, self.mt5.market(symbol)
        return other

    def list_symbols(self, count):
        for name in (f"CFD{number}" for number in range(len(self.symbols), count)):
            self.mt5.markets.append(Market(name, 1.0))
            self.symbols.append(name)
        return self.symbols

    @property
    def requests(self):
        return len(self.calls)

    @property
    def held(self):
        return self.mt5.held(self.market.info.name)

    @property
    def uncovered(self):
        return Decimal(round(sum(each.volume for each in self.held if each.magic and not each.sl) * 100_000))

    def start(self):
        settings, ready, work = Mt5Settings.model_validate(self.keys), threading.Event(), bridge.Bridge.work

        async def serve():
            self._stop = partial(asyncio.get_running_loop().call_soon_threadsafe, asyncio.current_task().cancel)
            look = partial(asyncio.to_thread, history.BarHistory(Terminal(settings)).snapshot)
            with suppress(asyncio.CancelledError):
                await bridge.serve(settings, self.state_dir, history.SettledBars(look).bars)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bridge.Bridge, "work", lambda *args: ready.set() or work(*args))
            self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
            self._thread.start()
            assert ready.wait(30)

    def stop(self):
        if self._thread and self._thread.is_alive():
            self._stop()
            self._thread.join()

    def restart(self, **keys):
        self.stop()
        self.keys |= keys
        self.start()

    @property
    def bid(self):
        return self.market.bid

    @property
    def ask(self):
        return self.market.ask

    @property
    def orders(self):
        return sum(request["action"] == 1 for request in self.mt5.requests)

    @property
    def net(self):
        return Decimal(round(sum((1 - 2 * each.type) * each.volume for each in self.held) * 100_000))

    @property
    def resting(self):
        return sum(bool(each.sl) + bool(each.tp) for each in self.held)

    def move(self, bid, spread=None):
        with self.mt5.lock:
            self.market.spread = self.market.spread if spread is None else float(spread)
            self.mt5.move(self.market, bid)

    def shut(self):
        self.market.closed_at = time.time()

    def reopen(self):
        self.market.closed_at = None

    def delist(self):
        with self.mt5.lock:
            for each in self.held:
                self.mt5.execute(1 - each.type, each.volume, CLIENT, position=each)
            self.market.listed = False

    def add_bars(self, timeframe, bars):
        rows = [
            (self.mt5.local(opening), *prices, volume, round(spread / self.market.info.point), 0)
            for opening, *prices, volume, spread in bars.tolist()
        ]
        period = timeframe // 60 if timeframe < 3600 else 0x4000 | timeframe // 3600
        with self.mt5.lock:
            rates = self.market.rates
            rates[period] = np.append(rates.get(period, np.empty(0, RATE)), np.array(rows, RATE))

    def lose_next_reply(self):
        self.mt5.script.append("lose reply")

    def lose_next_order(self):
        self.mt5.script.append(10012)

    def reject_next_order(self):
        self.mt5.script.append(10019)

    def fill_half_of_next_order(self):
        self.mt5.script.append("half")

    def trade_by_hand(self, units):
        with self.mt5.lock:
            self.mt5.execute(int(units < 0), float(abs(units) / 100_000), CLIENT, symbol=self.symbol)

    def close_by_hand(self):
        with self.mt5.lock:
            for ours in [each for each in self.held if each.magic]:
                self.mt5.execute(1 - ours.type, ours.volume, CLIENT, position=ours)

    def charge_swap(self, fee):
        self.held[0].swap -= fee


@contextmanager
def stage(variant, request):
    shares = "broker" not in request.fixturenames and request.path.is_relative_to(Path(__file__).parents[2])
    url = request.getfixturevalue("shared_broker" if shares else "broker").url
    state_dir = request.getfixturevalue("tmp_path") / "windows"
    staged = FakeMt5(url, state_dir, hedging=variant == "mt5-hedging")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HABIBOT_BROKER_SECRET", SECRET)
        patch.setitem(sys.modules, "MetaTrader5", staged.mt5)
        patch.setattr(history, "SETTLE", 0.002)
        answer = bridge.Bridge._answer
        patch.setattr(
            bridge.Bridge, "_answer", lambda self, asked: staged.calls.append(asked.call) or answer(self, asked)
        )
        try:
            staged.start()
            yield staged
        finally:
            staged.stop()
    assert staged.mt5.violations == []
