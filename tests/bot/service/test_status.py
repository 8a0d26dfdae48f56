"""What `status` says of baskets, and how it stays readable."""

import copy
import gc
import json
from contextlib import closing, nullcontext
from unittest.mock import AsyncMock, Mock

import pytest
from rich.cells import cell_len

from bot.config.schema import Config
from bot.errors import UserError
from bot.service import daemon
from bot.service.health import status as status_module
from bot.service.health.status import status
from bot.service.health.status_text import status_text
from bot.store.feed_states import FeedState, save_feed_state
from strategies.market.bars import iso
from tests.bot.execution.simulated import Harness, SimulatedVenue
from tests.bot.service.basket_rig import KEYS, Rig, write_folder
from tests.bot.service.test_baskets import day, every_day, until

BARS = {symbol: every_day(seed) for seed, symbol in enumerate(["GONE", "KEPT", "LOCKED", "SILENT", "WELL"])}
BLOCKED = "bybit does not serve this country, address or account (403). Set `broker.exchange` to one that does"


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """On day 175, GONE is delisted, SILENT has stopped, and NEW has never had a bar."""
    monkeypatch.setattr(status_module.time, "time", lambda: day(175) + 1)
    with closing(Rig(tmp_path)) as rig:
        write_folder(tmp_path / "history", until(BARS, 170))
        rig.start([*BARS, "NEW"], history="history").feed.note_delisting("GONE")
        for number in range(170, 175):
            rig.send_days({key: BARS[key] for key in ("KEPT", "LOCKED", "WELL")}, day(number), day(number + 1), True)
            rig.feed.sealer._give_up(on_promises=False)
            rig.decide()
        save_feed_state(rig.journal, "basket", FeedState(overdue={"SILENT"}))
        yield rig


def rows(text):
    """The lines under the last header, by their first word."""
    return {line.split()[0]: line for line in text.split("\n\n")[-1].splitlines()[1:]}


def test_fixed_rules_are_not_called_pinned(rig):
    assert status(rig.config)["strategies"]["basket"]["pinned"] is False


def test_the_json_is_of_the_whole_account_and_of_each_symbol(rig):
    facts, state = json.loads(json.dumps(status(rig.config)))["strategies"]["basket"], rig.engine.state
    symbols = facts["symbols"]
    assert {symbol: (own["reason"], own["stale"], own["last_bar"]) for symbol, own in symbols.items()} == {
        "GONE": ("ended", False, iso(day(169))),
        "NEW": ("warming_up", True, None),
        "SILENT": ("overdue", True, iso(day(169))),
        **dict.fromkeys(["KEPT", "LOCKED", "WELL"], (None, False, iso(day(174)))),
    }
    for symbol, own in symbols.items():
        assert (own["position"], own["target"]) == (rig.position(symbol), state.symbols[symbol].account.target.lots)
    assert facts["profit"] == pytest.approx(sum(own["profit"] for own in symbols.values())) != 0
    assert facts["trades"] == len(list(rig.journal.trades("basket"))) > 0
    assert (facts["position"], facts["positions"], facts["not_trading"]) == (None, 4, None)
    assert (facts["target_volatility"], 0.03 < facts["volatility"] < 0.2) == (0.1, True)


async def test_the_detail_puts_what_needs_attention_first_beside_the_real_account(rig):
    names = "KEPT", "LOCKED", "WELL"
    harness = Harness(SimulatedVenue(names), database=rig.journal, basket=names, instrument={"contract_size": 1e5})
    rig.journal.hook = lambda _: None
    await harness.track(0.02, -0.03, 0)
    with harness.ledger.transaction():
        (locked := harness.managers["LOCKED"].state).blocks.lock_symbol("closed by hand", lambda *_, **__: None)
        harness.ledger.save(locked)
        rig.journal.db.execute("UPDATE strategies SET live = 1")
    report = status(rig.config)
    lines = rows(status_text(report, in_detail=True))
    assert list(lines) == ["LOCKED", "SILENT", "NEW", "KEPT", "WELL", "GONE"]
    assert lines["LOCKED"].endswith("  locked until `habibot resume`: closed by hand")
    assert lines["KEPT"].split()[6:9] == ["0.02", "0.02", f"{harness.venue.markets['KEPT'].stop.normalize()}"]
    facts = report["strategies"]["basket"]
    assert (facts["reason"], facts["real"]["positions"], report["left_open"]) == ("gate", 2, [])
    assert status_text(report, in_detail=False).splitlines()[3:5] == [
        "basket: LOCKED: locked until `habibot resume`: closed by hand",
        "basket: SILENT: bars have stopped in an open market",
    ]

    rig.journal.db.execute("UPDATE strategies SET live = 0")
    left = "basket: left open on simulated, and no longer managed: 0.02 lots of KEPT, -0.03 lots of LOCKED"
    assert left in status_text(status(rig.config), in_detail=False).splitlines()


def test_fifty_strategies_take_a_line_each_within_120_columns_and_a_feeds_error_shows_once(rig):
    save_feed_state(rig.journal, "basket", FeedState(error=BLOCKED))
    rig.close()
    report = status(rig.config, broken={"own": ValueError("own.py: no module named \x1b[2J")})
    facts = report["strategies"].pop("basket")
    facts |= {"profit": -123456789.1, "real": {"profit": 987654.32}}
    report["strategies"] |= {f"日本 {'long ' * 9}{number}": copy.copy(facts) for number in range(48)}
    report["strategies"]["one"] = facts | {"position": 1, "symbol": "X" * 64}
    table, notes = status_text(report, in_detail=False).split("\n\n")
    assert len(set(table.splitlines())) == 51
    assert max(map(cell_len, f"{table}\n{notes}".splitlines())) <= 120
    assert table.splitlines()[2].split()[2:] == [
        *("0", "5", "2", "4", iso(day(174))[:10], "00:00", "-123,456,789", "USD"),
        *(f"{100 * facts['volatility']:.1f}/10%", f"{facts['evidence']:.0%}", "0", "987,654.32", "down"),
    ]
    said = " ".join(notes.split())
    assert (said.count(BLOCKED), "and 46 more: the feed fails" in said) == (1, True)
    assert said.startswith("The daemon is not running.")
    assert "own: own.py: no module named \\x1b[2J" in said


@pytest.mark.parametrize("symbols", [["EURUSD"], ["EURUSD", "GBPUSD"]])
async def test_a_venues_refusal_that_stops_the_start_shows_in_status(tmp_path, monkeypatch, symbols):
    venue = Mock(
        narrowest_spreads=False, **dict.fromkeys(("bars", "instrument"), AsyncMock(side_effect=UserError(BLOCKED)))
    )
    monkeypatch.setattr(daemon, "open_venue", lambda *_: nullcontext(venue))
    keys = {"broker": {"kind": "oanda", "account": "1"}, "metrics": {"listen": None}}
    config = Config.model_validate(keys | {"strategies": {"a": KEYS | {"symbols": symbols}}}, context=tmp_path)
    with pytest.raises(UserError, match="does not serve"):
        await daemon.Daemon(config).serve()
    gc.unfreeze()
    assert BLOCKED in " ".join(status_text(status(config), in_detail=False).split())
