"""Stale symbols and a dead feed, and the gauges of a basket."""

import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from structlog.testing import capture_logs

from bot.engine.volatility import RealisedVolatility
from bot.feeds.messages import Stream
from bot.service.health.feed_monitor import FeedMonitor
from bot.service.health.gauges import Gauges
from bot.service.health.monitor import send_heartbeats
from bot.service.health.overdue import is_feed_dead, overdue_symbols
from bot.service.health.readings import Holding, exposure, real_holdings
from bot.store.bars import rows_of
from bot.store.feed_states import FeedState, feed_state
from bot.store.journal import Journal
from strategies.market.bars import BAR
from strategies.portfolio.panel import Series
from strategies.settings import DAY
from tests.baskets import basket
from tests.bot.execution.simulated import Harness, SimulatedVenue
from tests.bot.service.basket_rig import Rig, write_folder
from tests.bot.service.test_baskets import day, every_day, until
from tests.clocks import FastClock
from tests.helpers import at
from tests.servers import Receiver

COINS = {f"C{seed:02}": every_day(seed) for seed in range(12)}


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2024-04-10T15:00", {"EURUSD", "BTCUSDT", "AAPL", "NEVER"}),
        ("2024-04-10T13:40", {"EURUSD", "BTCUSDT"}),  # the share's session has only just begun
        ("2024-04-10T23:00", {"EURUSD", "BTCUSDT"}),
        ("2024-04-13T15:00", {"BTCUSDT"}),  # Saturday
        ("2024-04-14T21:40", {"BTCUSDT"}),  # the week began less than two bars ago
        ("2024-04-14T21:50", {"EURUSD", "BTCUSDT"}),
        ("2024-05-01T15:00", {"EURUSD", "BTCUSDT", "AAPL"}),  # weeks of silence do not make it a closed market
    ],
)
def test_each_symbol_is_overdue_only_while_its_own_market_is_open(time, expected):
    sessions = np.zeros(26 * 12, BAR)
    sessions["time"] = at("2024-03-28T13:30") + (DAY * np.arange(12)[:, None] + 900 * np.arange(26)).ravel()
    kinds = {"EURUSD": "forex", "BTCUSDT": "crypto", "AAPL": "other", "NEVER": "other"}
    terms = {symbol: {"instrument": {"kind": kind}} for symbol, kind in kinds.items()}
    strategy, _ = basket(dict.fromkeys(kinds, sessions), terms, timeframe="15m")
    last_bars = dict.fromkeys(kinds, int(sessions["time"][-1])) | {"NEVER": None}
    with Journal(Path("/no/such/folder")) as journal:
        journal.add_bars("a", rows_of("AAPL", Series(sessions, sessions["time"])))
        assert overdue_symbols("a", strategy, last_bars, journal, at(time)) == expected


@pytest.mark.parametrize(
    ("ages", "overdue", "is_dead"),
    [
        ({"A": 9}, "A", True),
        ({"A": 9, "B": 0}, "A", False),
        ({"A": 9, "B": 9, "C": 0}, "AB", True),
        ({"A": 9, "B": 9, "C": 9}, "A", True),  # the only open market has stopped with the others
        ({"A": 99, "B": 9, "C": 9}, "A", False),  # it had stopped long before they closed
        ({"A": 0}, "X", False),  # an input
    ],
)
def test_a_feed_is_dead_when_most_or_the_last_of_its_symbols_stop(ages, overdue, is_dead):
    last_bars = {symbol: 60 * (99 - age) for symbol, age in ages.items()}
    assert is_feed_dead(frozenset(overdue), last_bars, 60, now=6000) == is_dead


class Watched:
    """A basket of coins that has had its bars up to day 170, with its monitor and its gauges."""

    def __init__(self, rig):
        write_folder(rig.path / "history", until(COINS, 170))
        self.rig, self.asked = rig.start(COINS, history="history", instrument={"kind": "crypto"}), []
        self.clock, self.days = FastClock(day(170)), 170
        self.monitor = FeedMonitor(rig.runner, rig.journal, self.clock, lambda: self.asked.append(self.days))
        health = SimpleNamespace(feeds={"basket": self.monitor})
        self.gauges = Gauges([rig.runner], SimpleNamespace(risk=None, account=None), health, self.clock)

    def run(self, days, without=()):
        for _ in range(days):
            sent = {symbol: bars for symbol, bars in COINS.items() if symbol not in without}
            self.rig.send_days(sent, day(self.days), day(self.days + 1), fresh=True)
            self.rig.feed.sealer._give_up(on_promises=False)
            self.rig.decide()
            self.days += 1
            self.clock.time = day(self.days) + 1
            self.monitor.update({})

    def read(self, name, by="account"):
        samples = (each for family in self.gauges.collect() for each in family.samples)
        return {each.labels.get(by): each.value for each in samples if each.name == f"habibot_{name}"}


@pytest.fixture
def watched(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        yield Watched(rig)


def test_stale_symbols_raise_one_alert_that_names_them_and_only_a_dead_feed_is_a_fault(watched):
    def told():
        found = [(line["event"].split(";")[0], line.get("symbols")) for line in logs if "bars" in line["event"]]
        return [each for each in found if "missing" not in each[0] and not logs.clear()]

    with capture_logs() as logs:
        watched.run(4, without=["C03", "C07"])
        assert told() == [("some symbols' bars have stopped in an open market", "C03, C07")]
        assert (watched.asked, watched.read("bars_overdue")) == ([172], {None: 0})
        assert watched.read("symbol_not_trading", by="symbol") == {"C03": 1, "C07": 1}
        assert feed_state(watched.rig.journal, "basket") == FeedState(overdue={"C03", "C07"})

        watched.run(3, without=COINS)
        assert told() == [("bars have stopped in an open market", ", ".join(list(COINS)[:10]) + " and 2 more")]
        assert (watched.read("bars_overdue"), watched.read("symbols", by="reason")["overdue"]) == ({None: 1}, 12)
        assert len(watched.read("symbol_not_trading", by="symbol")) == 10

        watched.rig.feed.note_delisting("C03")
        watched.run(2, without=["C03"])
        assert told() == [("bars are fresh again", None)]
        counts = watched.read("symbols", by="reason")
        assert {reason: count for reason, count in counts.items() if count} == {"none": 11, "ended": 1}

    watched.monitor.update({Stream("C05", DAY): "halted"})
    assert watched.monitor.state == FeedState(troubles={"C05": "halted"})
    watched.monitor.update({Stream(symbol, DAY): "blocked" for symbol in COINS if symbol != "C03"})
    assert watched.monitor.state == FeedState(error="blocked")


def test_the_gauges_value_a_basket_in_few_series_while_it_trades(watched):
    done, faults = threading.Event(), []

    def scrape():
        while not done.wait(0.002):
            try:
                watched.gauges.collect()
            except Exception as error:
                faults.append(error)

    (thread := threading.Thread(target=scrape)).start()
    watched.run(3)
    done.set()
    thread.join()
    rig, closes = watched.rig, {symbol: bars["close"][172] for symbol, bars in COINS.items()}
    held = {symbol: rig.position(symbol) * close for symbol, close in closes.items()}
    wanted = [rig.engine.state.symbols[symbol].account.target.lots * close for symbol, close in closes.items()]
    values, named = np.array(list(held.values())), watched.read("symbol_position_value", by="symbol")
    assert (faults, values.min() < 0 < values.max()) == ([], True)
    assert [watched.read(name)["virtual"] for name in ("gross_exposure", "net_exposure", "target_gap")] == (
        pytest.approx([abs(values).sum(), values.sum(), abs(wanted - values).sum()])
    )
    assert named == pytest.approx({symbol: held[symbol] for symbol in named})
    assert set(named) >= {symbol for symbol, value in held.items() if value}
    profit = sum(each.account.profit for each in rig.engine.state.symbols.values())
    assert watched.read("virtual_equity") == {None: pytest.approx(1e6 + profit)}
    assert watched.read("virtual_position_lots") == watched.read("model_age_seconds") == {}
    many = [Holding(f"{size:03}", size, 2000 - size) for size in range(500)]
    kept = {each.labels.get("symbol") for each in exposure("real", many, by_symbol=True)}
    assert kept == {None, *(each.symbol for each in many[:10] + many[-25:])}  # the widest gaps, and the largest


async def test_real_holdings_are_signed_values_beside_their_targets():
    harness = Harness(SimulatedVenue(("EURUSD", "GBPUSD", "AUDUSD")), basket=("AUDUSD", "EURUSD", "GBPUSD"))
    harness.venue.markets["GBPUSD"].is_shut = True
    await harness.track(0, -0.02, 0.03)
    assert sorted(real_holdings(harness.view)) == [
        ("EURUSD", pytest.approx(-2200.2), pytest.approx(-2200.2)),
        ("GBPUSD", 0, pytest.approx(3300.3)),
    ]


def test_volatility_is_that_of_the_recent_days_whatever_the_blocks_and_the_weekends():
    rng, hours = np.random.default_rng(0), np.arange(24 * 900)
    times = 3600 * hours[hours // 24 % 7 < 5]
    sizes = np.select([times < 100 * DAY, times < 300 * DAY], [0, 3], 1)
    profits, whole, pieces = (sizes * rng.normal(size=len(times))).cumsum(), RealisedVolatility(), RealisedVolatility()
    whole.add(times, profits)
    for block in np.split(np.arange(len(times)), np.unique(rng.integers(1, len(times), 900))):
        pieces.add(times[block], profits[block])
        assert pieces.yearly(100) is None or times[block[-1]] >= 110 * DAY
    assert (pieces, whole.yearly(100)) == (whole, pytest.approx((24 * 261) ** 0.5 / 100, rel=0.12))


async def test_a_heartbeat_that_fails_in_any_way_is_only_a_warning():
    with Receiver() as switch, capture_logs() as logs, pytest.raises(ZeroDivisionError):
        await send_heartbeats(
            f"http://127.0.0.1:{switch.port + 2**16}/", every=lambda: 1 // 0, faults=list, clock=FastClock()
        )  # no such port
    assert [line["event"] for line in logs] == ["the heartbeat was not taken"]
