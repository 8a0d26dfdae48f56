"""Fresh bars through the running daemon to a venue's stand-in."""

import asyncio
import csv
import os
import signal
import time
from contextlib import asynccontextmanager

import numpy as np
import pytest

from bot import logs
from bot.engine.plugins import decider_for
from bot.errors import UserError
from bot.feeds.messages import bar_payload
from bot.files import read_bars
from bot.service import runner
from bot.service.control import offline
from bot.service.plugin_process import PluginProcess
from bot.venues.oanda.api import RateLimiter
from strategies.market.bars import BAR, iso
from tests.bot.execution.simulated import WEDNESDAY
from tests.bot.service import scripted_policy
from tests.bot.service.in_process import InProcess
from tests.bot.service.scripted_policy import FLAT, KEEP, LONG, SHORT
from tests.bot.venues.fakes import mt5, oanda, on_clock
from tests.clocks import ManualClock
from tests.helpers import ALWAYS, fast_strategy, write_bars
from tests.servers import Receiver, eventually, habibot

UNTRAINED = {"kind": scripted_policy.__file__, "trained": False}
LOOKBACK, MINUTES = 101, 300  # bars before the first decision, and the seconds of a bar
UNITS = 10_000


def level_bars(price, times, said=KEEP):
    """The spread is 10 points."""
    return np.array([(at, price, price + 0.00021, price - 0.00013, price, said, 1e-4) for at in times], BAR)


def keys(timeframe="1s", **more):
    training = {"window": 300, "every": "1w", "device": "cpu"}
    terms = {"symbol": "EURUSD", "timeframe": timeframe, "lots": 0.1, "training": training, "relevance": "off"}
    return terms | {"policy": scripted_policy.__file__, "live": True, "gate": "off", "risk": ALWAYS} | more


@pytest.fixture
def stage():
    with oanda.stage("oanda-netting", None) as stage:
        yield stage


class SameProcess:
    """Stands for an own policy's process, which takes seconds to start."""

    def __init__(self, settings, *_):
        self.decide, self.start, self.close = decider_for(settings, 0), lambda: None, lambda: None


class Live(InProcess):
    """A daemon whose bars come from the stage, and whose orders go there."""

    def __init__(self, folder, clock, stage):
        super().__init__(folder, clock, broker=stage.keys)
        self.stage, self.last, self.name = stage, WEDNESDAY - 2 * MINUTES, "euro"
        stage.add_bars(MINUTES, level_bars(stage.bid, range(self.last - 120 * MINUTES, self.last + 1, MINUTES)))

    def set(self, name="euro", **more):
        self.configure({name: keys("5m", policy=UNTRAINED, **more)})

    @asynccontextmanager
    async def started(self, name="euro", **more):
        self.name = name
        self.set(name, **more)
        async with self.running():
            await self.until(lambda: self.execution.is_connected)
            await self.caught_up()
            yield

    async def caught_up(self):
        await self.until(lambda: self.runners[self.name].engine.state.last_bar == self.last)
        await self.settle(self.clock.now() + 3)  # no more old bars have come

    def close_bar(self, said, age=40):
        self.last += MINUTES
        self.stage.add_bars(MINUTES, level_bars(self.stage.bid, [self.last], said))
        self.clock.advance_to(max(self.last + MINUTES + age, self.clock.now()))

    async def bars(self, *said):
        for each in said:
            self.close_bar(each)
            await self.caught_up()

    def assert_holds(self, units):
        assert self.stage.net == units == round(self.status(self.name)["real"]["position"] * 100_000)


@pytest.fixture
def live(request, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "PluginProcess", SameProcess)
    monkeypatch.setattr(logs, "configure", lambda *_: None)  # a reload would end the capture of alerts
    monkeypatch.setattr(RateLimiter, "wait", lambda _: asyncio.sleep(0))  # it counts real seconds
    clock, is_mt5 = ManualClock(WEDNESDAY + 10), getattr(request, "param", "") == "mt5"
    with on_clock(clock), mt5.stage("mt5-hedging", request) if is_mt5 else oanda.stage("oanda-netting", None) as stage:
        yield Live(tmp_path, clock, stage)


async def test_nothing_opens_without_live_with_the_gate_shut_or_on_old_bars_and_then_a_fresh_bar_fills(live):
    stage = live.stage
    for said in (LONG, KEEP, SHORT, LONG):
        live.close_bar(said, age=MINUTES + 1)
    async with live.started():
        await live.bars(KEEP, KEEP)  # the virtual account is long, and the real one waits for its next entry
        assert (live.status("euro")["position"], stage.orders) == (0.1, 0)

    for said, change, reason in ((SHORT, {"live": False}, None), (LONG, {"gate": "on"}, "evidence of an edge")):
        async with live.started(**change):
            await live.bars(said, KEEP)
            facts = live.status("euro")
        assert (facts["position"], stage.orders) == (0.1 if said == LONG else -0.1, 0)
        assert reason in facts["not_trading"] if reason else facts["not_trading"] is None

    async with live.started():
        await live.bars(SHORT)
        live.assert_holds(-UNITS)
        assert float(stage.trades[0]["stopLossOrder"]["price"]) == pytest.approx(stage.bid + 0.01)
        await live.bars(LONG)
        live.assert_holds(UNITS)
        stage.move(stage.bid + 0.0002)
        await live.bars(KEEP)
        fills = live.statement("euro")
        assert [(fill["side"], fill["lots"]) for fill in fills] == [("sell", "0.1"), ("buy", "0.1"), ("buy", "0.1")]
        assert all(float(fill["fee"]) > 0 for fill in fills)
        spread = stage.ask - stage.bid  # the virtual account bought at an open that was two pips higher
        assert [float(fill["slippage"]) for fill in fills] == pytest.approx([0, *[spread - 0.0003] * 2])
        assert live.metric("habibot_real_slippage") == pytest.approx(2 * UNITS * (spread - 0.0003))
        assert live.metric("habibot_orders_total", outcome="filled") == stage.orders == 3

        live.set(gate="on")
        live.tell("reload")
        await live.settle()
        assert (stage.net, live.statement("euro")[-1]["reason"]) == (0, "gate")


def test_a_position_outlives_a_kill_and_a_sigterm_of_the_real_process(daemon_for, broker, stage, tmp_path):
    last = int(time.time()) - 2 * MINUTES  # so the next bar stays fresh for five minutes, whatever the machine's load
    write_bars(tmp_path / "history.csv", level_bars(stage.bid, range(last - 120 * MINUTES, last + 1, MINUTES)))
    daemon = daemon_for({"euro": keys("5m", policy=UNTRAINED, history="history.csv")}, {"broker": stage.keys}).start()
    broker.publish("habibot/bars/EURUSD/5m", bar_payload(level_bars(stage.bid, [last + MINUTES], LONG)[0].item()))
    daemon.until(lambda: daemon.metric("habibot_real_position_lots") == 0.1)
    daemon.stop(signal.SIGKILL)
    daemon.start().until(lambda: daemon.metric("habibot_real_position_lots") == 0.1)
    daemon.stop(signal.SIGTERM)
    assert (stage.net, stage.resting, stage.orders) == (UNITS, 1, 1)
    assert "closed 0.1 lots of EURUSD" in daemon.tell("flatten").stdout
    fills = csv.DictReader(daemon.tell("trades", "--real").stdout.splitlines())
    assert [(fill["reason"], fill["symbol"]) for fill in fills] == [("signal", "EURUSD"), ("flatten", "EURUSD")]


async def test_a_position_outlives_live_false_and_its_strategy_until_it_is_flattened(live, alerts):
    stage = live.stage
    async with live.started():
        await live.bars(LONG)
        live.set(live=False)
        assert live.status("euro")["live"]  # until the daemon has heard
        live.tell("reload")
        await live.bars(FLAT, KEEP)
        assert (stage.orders, stage.resting, ["no longer managed" in each for each in alerts()]) == (1, 1, [True])

    async with live.started("heir"):
        await live.bars(LONG)
        assert live.metric("habibot_real_position_lots", strategy="euro") == 0.1
        assert [(each["strategy"], each["position"]) for each in live.status()["left_open"]] == [("euro", 0.1)]
        assert (stage.orders, "this one waits" in alerts()[-1]) == (1, True)
        await live.bars(FLAT)
        assert "closing 0.1 lots" in live.tell("flatten", strategy="euro")
        await live.settle()
        assert (stage.net, live.statement("euro")[-1]["reason"]) == (0, "flatten")
        await live.until(lambda: live.execution.account.manager_of("heir", "EURUSD"))
        await live.bars(SHORT)
        live.assert_holds(-UNITS)


async def test_pause_and_flatten_hold_across_restarts_and_resume_waits_for_the_next_entry(live):
    stage = live.stage
    async with live.started():
        await live.bars(LONG)
    offline.pause(live.config, live.config.with_name("state"), None)
    async with live.started():
        await live.bars(SHORT)
        live.assert_holds(0)  # the exit went, and the entry did not
        assert "paused" in live.status("euro")["not_trading"]
        live.tell("resume")
        await live.settle()
        await live.bars(KEEP)
        assert stage.orders == 2
        await live.bars(LONG)
        stage.reject_next_order()
        live.tell("flatten")
        await live.settle()
        assert (stage.net, stage.orders) == (UNITS, 4)
    live.clock.advance_to(live.clock.now() + 5)
    async with live.started():
        live.assert_holds(0)
        assert (stage.orders, live.status("euro")["paused"]) == (5, True)


@pytest.mark.parametrize("kind", ["oanda", "mt5"])
def test_it_fetches_its_history_fills_a_gap_and_downloads(daemon_for, request, tmp_path, kind):
    with oanda.stage("oanda-netting", None) if kind == "oanda" else mt5.stage("mt5-hedging", request) as stage:
        now = int(time.time()) // 60 * 60
        bars = level_bars(stage.bid, range(now - 400 * 60, now - 60, 60))
        stage.add_bars(60, bars[:-12])
        daemon = daemon_for(
            {"euro": keys("1m", live=False, symbol=stage.symbol, policy=UNTRAINED)},
            {"broker": stage.keys, "feed": "broker"},
        )
        if kind == "oanda":  # a file that is too short is made up from the venue
            write_bars(tmp_path / "short.csv", bars[-50:-20])
            daemon.configure({"euro": keys("1m", live=False, history="short.csv", policy=UNTRAINED)})
        daemon.start().until(lambda: daemon.status()["bars"] == LOOKBACK)
        daemon.stop()
        stage.add_bars(60, bars[-12:])
        daemon.start().until(lambda: daemon.status()["bars"] == LOOKBACK + 12)
        assert (daemon.status()["last_bar"], stage.orders) == (iso(now - 120), 0)

        out = tmp_path / "bars.csv"
        assert "Added 399 bars" in daemon.tell("download", "--from", iso(now - 86_400)[:10], "--out", out).stdout
        assert read_bars(out).bars["time"].tolist() == bars["time"].tolist()
        assert "bought" in daemon.tell("check", "--trade").stdout
        assert (stage.orders, stage.net) == (2, 0)


async def test_an_own_policys_process_starts_before_the_first_fresh_bar(live, monkeypatch):
    """It takes seconds, after which a short bar's entry would be too old."""
    events = []

    class Noting(SameProcess):
        def __init__(self, *args):
            super().__init__(*args)
            self.start = lambda: events.append("started")

    monkeypatch.setattr(runner, "PluginProcess", Noting)
    async with live.started():
        assert events == ["started"]
    process = PluginProcess(fast_strategy(policy=UNTRAINED).policy, lambda: None, live.clock)
    process.start()
    try:
        assert eventually(lambda: process._worker._process)
    finally:
        process.close()


def test_no_secret_leaks_through_a_failed_login_or_a_mistake(daemon_for, stage, broker, tmp_path, monkeypatch):
    secrets = {"BROKER_TOKEN": "t0k3n-aaaa-Zq8", "FEED_PASSWORD": "pa55-bbbb-Xw7"}
    monkeypatch.setattr(oanda.server, "TOKEN", secrets["BROKER_TOKEN"])  # a 401 would be waited out for 20 s
    with Receiver() as receiver:
        secrets["ALERT_URLS"] = f"json://user:hush-cccc-Vy6@127.0.0.1:{receiver.port}/hook"
        env = os.environ | {f"HABIBOT_{name}": value for name, value in secrets.items()}
        echo = 403, {"errorMessage": f"bad token {secrets['BROKER_TOKEN']}"}
        for _ in range(40):
            stage.server.intercept("summary", lambda _: echo)
        daemon = daemon_for({"euro": keys()}, {"broker": stage.keys, "log": {"level": "debug"}})
        said = [daemon.tell(command, status=2, env=env) for command in ("run", "check")]
        assert "HABIBOT_BROKER_TOKEN" in said[0].stderr
        assert "stopping" in receiver.bodies[-1]
        daemon.configure({"euro": keys()}, broker=stage.keys | {"token": secrets["BROKER_TOKEN"]})
        said.append(daemon.tell("run", status=2, env=env))
        assert "secrets never go in the config; set HABIBOT_BROKER_TOKEN" in said[-1].stderr
    files = [path.read_text("latin-1") for path in (tmp_path / "state").rglob("*") if path.is_file()]
    everything = " ".join([*(each.stdout + each.stderr for each in said), *receiver.bodies, *files])
    assert [part for part in ("t0k3n", "aaaa", "pa55", "bbbb", "hush", "cccc") if part in everything] == []


def test_a_trial_trade_is_refused_where_the_money_is_real(daemon_for, request):
    with mt5.stage("mt5-hedging", request) as stage:
        stage.mt5.account.trade_mode = 2
        daemon = daemon_for({"euro": keys("1m", symbol=stage.symbol)}, {"broker": stage.keys, "feed": "broker"})
        said = habibot("check", "--trade", "-c", daemon.config, status=2).stdout
        assert ("not a demo account" in said, "REAL MONEY" in said, stage.orders) == (True, True, 0)


async def test_a_strategy_that_a_reload_finds_removed_opens_nothing(live):
    async with live.started():
        live.set("other", live=False)
        live.tell("reload")
        await live.bars(LONG, KEEP)
        virtual = live.runners["euro"].engine.state.symbols["EURUSD"].account
        assert (virtual.position.lots, live.stage.orders) == (0.1, 0)


@pytest.mark.parametrize("live", ["mt5"], indirect=True)
async def test_a_refusal_stops_a_start_only_while_nothing_is_open(live, alerts):
    async with live.started():
        await live.bars(LONG)
    live.stage.mt5.info.trade_mode = 3  # close only
    async with live.started():
        await live.until(lambda: any("exits go on" in alert for alert in alerts()))
        live.tell("flatten")
        await live.settle()
        live.assert_holds(0)
    with pytest.raises(UserError, match="EURUSD"):
        async with live.started():
            pass


async def test_a_venue_that_is_down_at_a_restart_is_told_and_waited_for(live):
    async with live.started():
        await live.bars(LONG)
    for _ in range(2):
        live.stage.server.intercept("summary", lambda _: (503, {}))
    async with live.started():
        await live.bars(FLAT)
        live.assert_holds(0)
