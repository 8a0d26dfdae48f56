"""The daemon trades a basket of daily bars on each venue's stand-in, and its fills are the gated account's."""

import asyncio
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pytest

from bot.research.backtest import backtest
from bot.research.gated import follow
from bot.store.journal import Journal
from bot.venues.oanda.api import RateLimiter
from strategies.market.bars import BAR, with_columns
from strategies.portfolio.panel import Panel
from strategies.settings import DAY
from tests.bot.service.in_process import InProcess
from tests.bot.venues.conftest import STAGES
from tests.bot.venues.fakes import on_clock
from tests.clocks import ManualClock
from tests.helpers import at, write_bars

HOUR, HISTORY, DAYS = 3600, 300, 8
WEDNESDAY = at("2024-04-10")
FRIDAY_CLOSE, SUNDAY_OPEN = at("2024-04-12T21:00"), at("2024-04-14T21:00")
ROLLOVER = 21 * HOUR  # 17:00 in New York
QUICK = {"kind": "trend", "features": [{"kind": "trend", "periods": [2, 4]}]}
NIGHT = 1e-4  # the share of its value that a position pays


class Venue(NamedTuple):
    offset: int  # of its days from UTC's
    weekdays: tuple  # on which a bar opens, by its own clock
    digits: int
    lot_step: float  # coarse enough that the stand-in's own swaps round no compounded size another way
    commission: float


VENUES = {
    "oanda-netting": Venue(0, (0, 1, 2, 3, 4, 6), 5, 0.01, 0.00005),  # Friday's bar closes in the weekend
    "mt5-hedging": Venue(-3 * HOUR, (0, 1, 2, 3, 4), 5, 0.02, 0.00003),  # each closes in the rollover
    "bybit": Venue(0, tuple(range(7)), 1, 0.1, 0.0005),
    "okx": Venue(0, tuple(range(7)), 1, 0.1, 0.0005),
}


def invented(place, market, venue):
    """A long trend, and then days that strengthen, weaken and turn it. Only a weekend has a gap."""
    days = np.arange(WEDNESDAY - 2 * HISTORY * DAY, WEDNESDAY + 2 * DAYS * DAY, DAY)
    days = days[np.isin((days // DAY + 3) % 7, venue.weekdays)]
    days = days[days.searchsorted(WEDNESDAY) - HISTORY :][: HISTORY + DAYS]
    rng = np.random.default_rng(place)
    moves = rng.normal([6e-4, -1e-4, -8e-4][place], 0.004, len(days))
    moves[HISTORY:] = np.roll([12, 12, -18, -20, -5, 14, 18, -3], -place) / 1000
    bars, closes = np.zeros(len(days), BAR), np.exp(moves.cumsum())
    bars["time"], bars["volume"] = days + venue.offset, 10
    bars["close"] = (closes / closes[HISTORY - 1] * market.bid).round(venue.digits)
    gaps = 1 + 0.001 * (np.diff(days, prepend=days[0]) > DAY)
    bars["open"] = (np.append(bars["close"][0], bars["close"][:-1]) * gaps).round(venue.digits)
    bars["high"] = (np.maximum(bars["open"], bars["close"]) * rng.uniform(1, 1.003, len(days))).round(venue.digits)
    bars["low"] = (np.minimum(bars["open"], bars["close"]) * rng.uniform(0.997, 1, len(days))).round(venue.digits)
    bars["spread"] = round(market.ask - market.bid, venue.digits)
    return with_columns(bars, {"funding": np.full(len(bars), NIGHT)}) if len(venue.weekdays) == 7 else bars


class Week:
    """Moves the markets and the clock through the bars, and notes what the venue holds in each."""

    def __init__(self, stage, venue, daemon):
        self.daemon, self.has_weekend = daemon, len(venue.weekdays) < 7
        self.markets = {symbol: stage.on(symbol) for symbol in stage.symbols[:3]}
        self.bars = {symbol: invented(n, each, venue) for n, (symbol, each) in enumerate(self.markets.items())}
        self.times, self.held = self.bars[stage.symbol]["time"], {symbol: [] for symbol in self.markets}

    @property
    def sizes(self):
        return {symbol: market.net for symbol, market in self.markets.items()}

    def move(self, bar, price):
        for symbol, market in self.markets.items():
            market.move(self.bars[symbol][price][bar])

    async def close(self, bar):
        daemon, close = self.daemon, int(self.times[bar]) + DAY
        is_friday = self.has_weekend and self.times[bar] < FRIDAY_CLOSE <= close
        end = FRIDAY_CLOSE if is_friday else close
        daemon.clock.advance_to(end - 20)
        self.move(bar, "close")
        for moment in (end - 20, end - 10):
            await daemon.settle(moment)
        for symbol, market in self.markets.items():
            self.held[symbol].append(float(market.net))
            market.roll_over(NIGHT, -NIGHT)
            market.add_bars(DAY, self.bars[symbol][bar : bar + 1])
            if is_friday:
                market.shut()
        self.before, runner = self.sizes, daemon.runners["basket"]
        await daemon.settle(close + 30)  # some venues take a bar for finished only after a silence
        for moment in range(close + 70, close + 200, 10):  # a step waits a while for a delisted symbol
            await daemon.settle(moment)
            await daemon.until(lambda: all(runner.feed.intakes[each].time == close - DAY for each in self.markets))
            await daemon.until(lambda: not runner.feed.is_behind)
            if runner.engine.state.last_bar == close - DAY:
                break
        await daemon.settle()
        return is_friday

    def assert_nothing_added(self):
        assert all(now * self.before[symbol] >= now * now for symbol, now in self.sizes.items())

    async def reopen(self, bar):
        await self.daemon.settle(SUNDAY_OPEN - HOUR)
        assert self.sizes == self.before
        self.daemon.clock.advance_to(SUNDAY_OPEN)
        for market in self.markets.values():
            market.reopen()
        self.move(bar, "open")
        await self.daemon.settle(SUNDAY_OPEN + 60)
        self.assert_nothing_added()
        await self.daemon.settle(SUNDAY_OPEN + HOUR + 1)

    async def pass_the_rollover(self):
        if self.has_weekend and 0 < (now := self.daemon.clock.now()) % DAY - ROLLOVER < 900:
            self.assert_nothing_added()
            await self.daemon.settle(now + 900)


def gated_fills(strategy, panel, start):
    """Each symbol's units at each fresh bar's close, and its fills as bar and units."""
    result = backtest(strategy, panel, None)
    account, held, fills = follow(strategy, result.times, result.symbols, result.times >= start), {}, {}
    for symbol, lots in zip(result.symbols, account.lots, strict=True):
        fresh = symbol.bars["time"] >= start
        held[symbol.name] = units = (lots[fresh] * symbol.market.terms.contract.contract_size).round(8).tolist()
        changes = zip(symbol.bars[fresh], np.diff(units, prepend=0).round(8), strict=True)
        fills[symbol.name] = [(bar["time"], change) for bar, change in changes if change]
    return held, fills, account


@pytest.fixture(params=VENUES)
def staged(request, monkeypatch):
    monkeypatch.setattr(RateLimiter, "wait", lambda _: asyncio.sleep(0))  # it counts real seconds
    clock = ManualClock(WEDNESDAY + VENUES[request.param].offset + 2 * HOUR)
    with on_clock(clock), STAGES[request.param].stage(request.param, request) as stage:
        yield stage, VENUES[request.param], clock


async def trade(week, gone):
    """Returns the strategy with the venue's terms, each symbol's booked fills, and the profit."""
    daemon = week.daemon
    async with daemon.running():
        await daemon.until(lambda: daemon.runners["basket"].engine.state.last_bar == week.times[HISTORY - 1])
        await daemon.until(lambda: daemon.execution.is_connected)
        await daemon.settle(daemon.clock.now() + 60)
        assert not any(week.sizes.values())  # on old bars
        for bar in range(HISTORY, HISTORY + 3):
            if not (is_friday := await week.close(bar)):
                await week.pass_the_rollover()
    daemon.clock.advance_to(daemon.clock.now() + 6 * HOUR)  # where there is a weekend, Friday's targets are waiting
    async with daemon.running():
        await daemon.until(lambda: daemon.execution.account and len(daemon.execution.account.managers) == 3)
        if is_friday:
            await week.reopen(HISTORY + 3)
        for bar in range(HISTORY + 3, HISTORY + DAYS):
            await week.close(bar)
            await week.pass_the_rollover()
            assert not any(market.uncovered for market in week.markets.values())
            if bar == HISTORY + 4:
                assert week.sizes[gone]
                week.markets.pop(gone).delist()
        runner, ledger, real = daemon.runners["basket"], daemon.execution.ledger, daemon.real("basket")
        assert {state.symbol: state.position.units for state in ledger.states} == week.sizes | {gone: 0}
        assert (runner.engine.state.symbols[gone].ended, real.positions[gone].block) == (True, None)
        return runner.strategy, {each.symbol: ledger.fills(each) for each in ledger.states}, real.profit


async def test_through_a_weekend_rollovers_a_restart_and_a_delisting(staged, tmp_path, alerts):
    stage, venue, clock = staged
    week = Week(stage, venue, InProcess(tmp_path, clock, broker=stage.keys))
    symbols, gone = list(week.markets), stage.symbols[2]
    (tmp_path / "bars").mkdir()
    for symbol, bars in week.bars.items():
        write_bars(tmp_path / "bars" / f"{symbol.replace('/', '_').replace(':', '_')}.csv", bars[:HISTORY])
        week.markets[symbol].add_bars(DAY, bars[HISTORY - 5 : HISTORY])
    swaps = {"swap_long": f"{365 * NIGHT:%}", "swap_short": f"{-365 * NIGHT:%}"} if week.has_weekend else {}
    terms = {"instrument": {"lot_step": venue.lot_step}, "costs": {"commission": f"{venue.commission:%}", **swaps}}
    money = {"account": {"capital": 100_000}, "risk": {"max_margin": "50%"}}
    keys = {"symbols": symbols, "timeframe": "1d", "policy": QUICK, "history": "bars", "live": True, "gate": "off"}
    week.daemon.configure({"basket": keys | terms | money})
    strategy, booked, profit = await trade(week, gone)

    with Journal(tmp_path / "state") as journal:
        stored = {symbol: series.bars for symbol, series in journal.last_bars("basket", symbols, 1000).items()}
    held, fills, account = gated_fills(strategy, Panel.of(stored, DAY), week.times[HISTORY])
    assert week.held == held
    for symbol, bars in week.bars.items():
        assert stored[symbol]["close"].tolist() == bars["close"][: HISTORY + (5 if symbol == gone else DAYS)].tolist()
        decided = [fill for fill in booked[symbol] if fill.bar and fill.bar < stored[symbol]["time"][-1]]
        by_bar = [(week.times.searchsorted(bar) + 1, list(own)) for bar, own in groupby(decided, lambda fill: fill.bar)]
        assert [(week.times[bar], float(sum(fill.units for fill in own))) for bar, own in by_bar] == fills[symbol]
        for bar, own in by_bar:
            prices = [bars["open"][bar] + bars["spread"][bar] * (fill.units > 0) for fill in own]
            assert [fill.price for fill in own] == pytest.approx(prices, abs=1e-9)
    changes = [(old, new) for units in held.values() for old, new in pairwise(units) if old * new > 0 and old != new]
    assert {abs(new) > abs(old) for old, new in changes} == {True, False}
    assert any(min(units) < 0 < max(units) for units in held.values())
    assert profit == pytest.approx(account.profit[-1], rel=0.03)
    assert [alert.startswith("the symbol is locked") for alert in alerts()] == [True]  # by the settlement
