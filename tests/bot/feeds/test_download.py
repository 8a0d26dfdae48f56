"""A basket's way from an exchange into a folder, and on to a backtest."""

import asyncio
import csv
import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from bot.cli import app
from bot.errors import UserError
from bot.files import read_bars, write_bars
from bot.files.folder import list_files
from bot.research.resolve import StrategyArgs, resolve_data
from bot.store.journal import Journal
from strategies.market.bars import plain
from strategies.settings import DAY
from tests.baskets import daily
from tests.bot.service.in_process import InProcess
from tests.bot.venues.fakes import ccxt_venues, on_clock
from tests.bot.venues.fakes.ccxt_venues.book import SECRETS
from tests.clocks import ManualClock
from tests.servers import free_port

TODAY = 20_000 * DAY
BTC, ETH, SOL = (f"{coin}/USDT:USDT" for coin in ("BTC", "ETH", "SOL"))


def coin(seed, count):
    """Daily bars with funding, of which the last is still forming."""
    bars = daily(seed, count, weekends=True, funding=True, volatility=0.03)
    bars["time"], bars["funding"] = TODAY - DAY * np.arange(count)[::-1], bars["funding"].round(8)
    return bars


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bot.logs.configure", lambda: None)
    monkeypatch.setattr(time, "time", lambda: TODAY + 3600)
    with ccxt_venues.stage("bybit") as stage:
        stage.coins = {BTC: coin(0, 300), ETH: coin(1, 300), SOL: coin(2, 50)}
        for symbol, bars in stage.coins.items():
            stage.on(symbol).add_bars(DAY, bars)
        configure(stage)
        yield stage


def configure(stage, **keys):
    strategy = {"symbols": list(stage.coins), "timeframe": "1d", "history": "coins"} | keys
    Path("habibot.yaml").write_text(json.dumps({"broker": stage.keys, "strategies": {"basket": strategy}}))


def habibot(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def rows_of(folder):
    with Path(folder, "instruments.csv").open() as file:
        return {row["symbol"]: {key: cell for key, cell in row.items() if cell} for row in csv.DictReader(file)}


def test_a_basket_is_read_back_by_its_symbols_with_its_funding_and_the_venues_terms(stage):
    assert "Added 498 bars to 2 files in coins" in habibot(
        "download", BTC, ETH, "1d", "--out", "coins", "--to", "2024-08-15"
    )
    told = habibot("download")
    assert told.splitlines()[0] == f"Added 149 bars to 3 files in {Path.cwd() / 'coins'}"
    assert habibot("download").startswith("Added 0 bars")
    data = resolve_data(list_files([Path("coins")]), StrategyArgs())
    assert {symbol: file.bars.tolist() for symbol, file in data.files.items()} == {
        symbol: bars[:-1].tolist() for symbol, bars in stage.coins.items()
    }
    for terms in data.strategy.members:
        assert (terms.contract.lot_step, terms.contract.min_lots, terms.contract.min_value) == (0.001, 0.001, 5)
        assert (terms.costs.commission, terms.costs.swap_long, terms.currency) == (0.0006, None, "USDT")


def test_a_symbol_that_is_unknown_young_or_delisted_is_named_and_loses_no_other(stage, capsys):
    stage.list_symbols(4)
    stage.ahead = -10 * DAY * 1000
    stage.on(ETH).delist()
    stage.ahead = 0
    result = CliRunner().invoke(app, ["download", f"{BTC},NOSUCH", ETH, SOL, stage.symbols[3], "1d"])
    assert isinstance(result.exception, UserError)
    causes = sorted(line.partition(": ")[::2] for line in str(result.exception).splitlines())
    assert [(symbol, cause[:18]) for symbol, cause in causes] == [
        ("C3X/USDT:USDT", "the venue has no 1"),
        ("NOSUCH", "bybit has no marke"),
    ]
    assert f"Begin later than the rest: {SOL} on 2024-08-16" in result.stdout
    assert list(rows_of("bars")) == [BTC, ETH, SOL]
    assert [len(read_bars(path).bars) for path in sorted(Path("bars").glob("*_1d.csv"))] == [299, 290, 49]
    assert f"Delisted: {ETH}" in habibot("download", BTC, ETH, "1d")


def test_a_block_is_told_once_for_the_whole_basket(stage, monkeypatch):
    monkeypatch.setattr(stage, "answer", lambda _: (403, "Forbidden"))
    with pytest.raises(UserError, match=r"^BTC.* more: bybit does not serve this country[^\n]*$"):
        habibot("download", *stage.list_symbols(30), "1d")


def test_what_the_user_has_stated_or_edited_stays(stage):
    configure(stage, symbols=[BTC, ETH], costs={"commission": "0.1%"})
    habibot("download")
    table = Path("coins/instruments.csv")
    table.write_text(table.read_text().replace(",5,", ",50,", 1).rstrip())
    configure(stage)
    habibot("download")
    found = [(row["instrument.min_value"], row.get("costs.commission")) for row in rows_of("coins").values()]
    assert found == [("50", None), ("5", None), ("5", "0.06%")]


def test_a_file_without_funding_is_continued_as_it_is_and_another_timeframe_is_refused(stage):
    Path("coins").mkdir()
    write_bars(old := Path("coins/btcusdtusdt.csv"), plain(stage.coins[BTC][:100]))
    assert f"remove it to fetch both): {BTC}" in habibot("download")
    assert read_bars(old).bars.tolist() == plain(stage.coins[BTC][:-1]).tolist()
    with pytest.raises(UserError, match="does not end with the venue's bar"):
        habibot("download", BTC, "1h", "--out", "coins")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ((BTC, ETH), "write a timeframe"),
        ((BTC, ETH, "1d", "--out", "a.csv"), "need a folder"),
        (("BTC/USDT", "BTCUSDT", "1d"), "would share a file"),
    ],
)
def test_a_mistake_is_named_before_anything_is_fetched(stage, words, error):
    with pytest.raises(UserError, match=error):
        habibot("download", *words)
    assert stage.requests == 0


async def test_the_example_goes_from_download_to_backtest_to_paper_trading_without_a_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bot.logs.configure", lambda *_: None)
    habibot("init")
    example, clock = tmp_path / "crypto-basket.yaml", ManualClock(TODAY + 3600)
    # Fixed rules and three of its coins are quick.
    text = re.sub(r" *- (?!BTC|ETH|SOL).*\n", "", example.read_text()).replace("# policy", "policy")
    example.write_text(f"{text}metrics: {{listen: '127.0.0.1:{free_port()}'}}\n")
    download, backtest, run = (line.split() for line in re.findall(r"^#   habibot ([^#\n]*)", text, re.MULTILINE))
    with on_clock(clock), ccxt_venues.stage("bybit") as stage:
        for name in SECRETS:
            del os.environ[name]  # the stage puts the environment back
        for seed, symbol in enumerate(stage.symbols):
            stage.on(symbol).add_bars(DAY, bars := coin(seed, 200))
        assert "Added 597 bars to 3 files" in await asyncio.to_thread(habibot, *download)
        figures = json.loads(habibot(*backtest, "--json"))
        daemon = InProcess(tmp_path, clock)
        daemon.config = Path(run[-1])
        async with daemon.running():
            engine = daemon.runners["perpetuals"].engine
            await daemon.until(lambda: engine.state.last_bar == TODAY - DAY)
            clock.advance_to(TODAY + DAY + 61)
            await daemon.until(lambda: engine.state.last_bar == TODAY)
    with Journal(tmp_path / "state-basket") as journal:
        stored = journal.last_bars("perpetuals", [SOL], 200)[SOL].bars
    assert stored[["time", "close", "funding"]].tolist() == bars[["time", "close", "funding"]].tolist()
    assert (len(figures["symbols"]), figures["costs"]["funding"] != 0, stage.orders) == (3, True, 0)
