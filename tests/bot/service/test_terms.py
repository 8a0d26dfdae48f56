"""The instrument and the spreads that the daemon trades on."""

import asyncio
import json
import shutil
import sqlite3
from contextlib import closing, suppress
from unittest.mock import AsyncMock, Mock

import pytest

from benchmarks.markets import bouncing
from bot.engine.state import EngineState, Gate
from bot.feeds.download import Download
from bot.feeds.messages import BarMessage, bar_payload, parse_bar
from bot.files import read_bars
from bot.service import listings
from bot.service.history import store_history
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.service.start import apply_changes, restore_engine
from bot.service.telemetry.metrics import Metrics
from bot.store.identity import AccountUnit
from bot.store.journal import Journal
from bot.venues.venue import VenueError
from strategies.market.bars import iso
from strategies.market.implied import with_implied_spreads
from strategies.market.instrument import Instrument, of_kind
from tests.bot.files.test_spreads import priced
from tests.helpers import ROOT, fast_strategy

GOLD = of_kind("metal", "XAU", "USD")._replace(point=0.001)
MES = Instrument(quote="USD", point_value=5, point=0.01)


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path, write=True) as journal:
        yield journal


def start(journal, strategy, narrowest=False):
    services = Services(journal.path.parent, journal, None, Metrics(), narrowest_spreads=narrowest)
    runner = StrategyRunner("a", *restore_engine("a", strategy, journal), services)
    runner.commit()
    return runner


def send(runner, bars, fresh=False, points=None):
    """Return the stored spreads. With `points` the bars come as messages, and otherwise as a venue's."""
    for bar in bars.tolist():
        message = BarMessage(bar, True, None)
        if points:
            fields = dict(zip(bars.dtype.names, bar, strict=True)) | {"time": iso(bar[0]), "spread": points}
            message = parse_bar(json.dumps(fields).encode())
        runner.feed.receive(
            runner.strategy.symbol, message, False, bar[0] + runner.strategy.timeframe + 10**6 * (not fresh)
        )
    runner.feed.store()
    return runner._journal.bars_until("a", runner.strategy.symbol, 2**40, len(bars))["spread"].tolist()


def test_a_message_counts_in_the_venues_point_also_after_a_start_without_the_venue(journal):
    strategy, bars = fast_strategy(symbol="GOLD"), priced(2100, 2)
    assert set(send(start(journal, strategy.listed_as(GOLD)), bars[:200], points=650)) == {0.65}
    runner = start(journal, strategy)
    assert set(send(runner, bars[200:], points=650)) == {0.65}
    runner.engine.reconfigure(strategy)
    runner._step(), runner._step()
    assert runner.engine.market.terms.contract == runner.strategy.contract == GOLD


def test_a_history_with_six_digits_does_not_shrink_the_feeds_pip(journal):
    store_history("a", fast_strategy(), {"EURUSD": priced(1.1, 6)[:200]}, journal)
    runner = start(journal, fast_strategy())
    assert set(send(runner, priced(1.1, 5)[200:], points=10)) == {0.0001}


def test_a_feeds_point_follows_its_prices_from_the_dear_side(journal):
    spreads = send(start(journal, fast_strategy(symbol="US30")), priced(39_000, 1, 2), points=250)
    assert (spreads[199], spreads[-1], sorted(spreads, reverse=True)) == (25, 2.5, spreads)


def test_a_replayed_file_keeps_its_spreads_and_its_point(journal):
    runner, bars = start(journal, fast_strategy(symbol="US30")), priced(39_000, 1, 2)
    bars["spread"] = 2.53
    for bar in bars.tolist():
        runner.feed.receive(runner.strategy.symbol, parse_bar(bar_payload(bar, point=0.01).encode()), False, 2e9)
    runner._step(), runner._step()
    assert set(journal.bars_after("a", "US30", None, 400)[0]["spread"]) == {2.53}
    assert start(journal, fast_strategy(symbol="US30")).engine.market.point == 0.01


def test_implied_spreads_are_the_backtests_across_a_restart(journal):
    strategy, bars = fast_strategy(symbol="BTCUSDT", timeframe="1h"), bouncing(0, 1500, 0.01)
    spreads = send(start(journal, strategy), bars[:700]) + send(start(journal, strategy), bars[700:])
    assert spreads == with_implied_spreads(bars, strategy)["spread"].tolist()
    assert spreads[-1] > 0


@pytest.mark.parametrize(("narrowest", "own", "unquoted"), [(False, 0, 0), (True, 2e-5, 12e-5)])
async def test_a_fresh_bar_pays_what_the_venue_quoted_at_its_opening(journal, narrowest, own, unquoted):
    runner, bars = start(journal, fast_strategy().with_point(1e-5), narrowest), priced(1.15, 5, count=4)
    bars["spread"], spreads = own, []
    venue = Mock(spread=AsyncMock(side_effect=[7e-5, VenueError("down"), 3e-4, 1]))
    following = asyncio.create_task(listings.follow_venue(runner, venue))
    for index in range(4):
        spreads += send(runner, bars[index : index + 1], fresh=True)
        await asyncio.sleep(0.001)
    following.cancel()
    assert spreads == [unquoted, 7e-5, unquoted, 3e-4]


async def test_a_venue_that_is_down_at_the_first_start_is_asked_again(journal, monkeypatch):
    monkeypatch.setattr(listings, "_SOON", 0)
    venue = Mock(instrument=AsyncMock(side_effect=[VenueError("down"), VenueError("down"), MES]))
    strategy = fast_strategy(symbol="MES")
    assert await listings.listings({"a": strategy}, venue) == {}
    runner = start(journal, strategy)
    with suppress(TimeoutError):
        await asyncio.wait_for(listings.follow_venue(runner, venue), 0.05)
    send(runner, priced(5000, 2))
    assert runner.strategy.contract == start(journal, strategy).strategy.contract == MES


@pytest.mark.parametrize("listed", [None, GOLD, MES])
@pytest.mark.parametrize(
    ("symbol", "size", "currency"),
    [("GOLD", 1, None), ("OANDA:USD_CAD", 1, "USDC"), ("FX:EURUSD", 1, None), ("USDJPY", 100_000, "USD")],
)
def test_a_better_guess_or_the_venues_word_keeps_a_released_strategys_unit_and_evidence(
    journal, listed, symbol, size, currency
):
    runner = start(journal, strategy := fast_strategy(symbol=symbol))
    send(runner, priced(2100, 2, count=5))
    unit = AccountUnit(contract_size=size, currency=currency, conversion=None)
    released = runner.row.identity.model_copy(update={"unit": unit, "listed": None})
    journal.save_strategy("a", runner.row._replace(identity=released))
    journal.save_engine_state("a", EngineState(gate=Gate(open=True)))
    for each in (listed, None, listed):
        runner = start(journal, strategy.listed_as(each))
        assert (runner.row.identity.unit, runner.engine.state.gate.open) == (unit, True)


def test_the_migration_takes_the_point_that_the_user_stated(tmp_path):
    shutil.copy(ROOT / "tests/released/0.1.0/stored/journal.sqlite", tmp_path)
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db, db:
        db.execute("UPDATE strategies SET state = json_remove(state, '$.observed') WHERE name = 'locked'")
    with Journal(tmp_path, write=True) as journal:
        for _ in range(2):
            journal.correct_migrated_point("pinned", 1e-4)
        spreads = [journal.value("SELECT spread FROM bars WHERE strategy = ?", name) for name in ("pinned", "locked")]
    assert spreads == pytest.approx([4e-4, 4e-5])


@pytest.mark.parametrize(("digits", "narrowest", "spread"), [(2, False, 0.65), (3, False, 0.65), (3, True, 0.65)])
async def test_a_download_gives_back_the_venues_spreads(tmp_path, digits, narrowest, spread):
    bars = priced(2100, digits)
    bars["spread"] = spread

    async def page(_symbol, _timeframe, first, end):
        return bars[(bars["time"] >= first) & (bars["time"] < end)]

    venue = Mock(bars=page, instrument=AsyncMock(return_value=GOLD), narrowest_spreads=narrowest)
    for end in (bars["time"][200], bars["time"][-1] + 1):
        one = Download(fast_strategy(symbol="XAU_USD"), tmp_path / "a.csv")
        await one.run(venue, int(bars["time"][0]), int(end), Mock())
    assert read_bars(tmp_path / "a.csv").bars.tolist() == bars.tolist()
    assert (tmp_path / "a.csv").read_text().endswith(",650,0.001\n" if digits == 2 else ",650\n")


async def test_the_venue_is_asked_again_although_the_journal_has_a_guess(journal, monkeypatch):
    monkeypatch.setattr(listings, "_SOON", 0)
    journal.add_strategies({"a": (strategy := fast_strategy(symbol="XAUUSD"))})
    runner, listed = start(journal, strategy), GOLD._replace(contract_size=10)
    with suppress(TimeoutError):
        await asyncio.wait_for(listings.follow_venue(runner, Mock(instrument=AsyncMock(return_value=listed))), 0.05)
    assert runner.strategy.contract == listed


def test_a_new_walk_charges_stored_bars_without_a_spread_what_they_imply(journal):
    keys, bars = {"symbol": "BTCUSDT", "timeframe": "1h"}, bouncing(0, 1500, 0.01)
    assert not any(send(start(journal, fast_strategy(**keys, costs={"spread": 0})), bars))
    apply_changes("a", strategy := fast_strategy(**keys), journal)
    assert (
        journal.bars_after("a", strategy.symbol, None, -1)[0].tolist() == with_implied_spreads(bars, strategy).tolist()
    )
