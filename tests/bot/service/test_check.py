"""What `check` says of baskets."""

import json
import time
from contextlib import closing

import pytest

from bot.service.check import run
from strategies.settings import DAY
from tests.bot.service.basket_rig import KEYS, Rig, write_folder
from tests.bot.service.test_baskets import COINS, LINKED, every_day
from tests.bot.venues.fakes import oanda
from tests.helpers import ROOT
from tests.servers import here


def findings(folder, keys, status=0, **sections):
    config = sections | {"metrics": {"listen": None}, "strategies": {"basket": keys}}
    (folder / "habibot.yaml").write_text(json.dumps(config))
    text = here("check", "-c", folder / "habibot.yaml", status=status).stdout.replace("\n      ", " | ")
    assert (len(text.splitlines()) < 12, len(text) < 2500) == (True, True)
    lines = (line.replace("basket: ", "", 1).partition(": ") for line in text.splitlines())
    return {" ".join(subject.split()): detail for subject, _, detail in lines}


@pytest.fixture
def check(tmp_path, broker):
    return lambda keys, status=0: findings(tmp_path, KEYS | keys, status, feed={"url": broker.url})


def test_it_names_every_stream_and_what_the_history_and_the_table_lack(check, tmp_path):
    folder = write_folder(tmp_path / "bars", {"EURGBP": COINS["A"], "EURUSD": COINS["B"][-50:]})
    (folder / "instruments.csv").write_text("symbol,costs.commission\nEURUSD,0.1%\n")
    keys = {"symbols": ["EURGBP", "EURUSD"], "history": "bars", "training": {"window": 345, "device": "cpu"}}
    keys |= {"instrument": {"kind": "forex"}, "account": {"currency": "USD"}}
    keys["policy"] = LINKED | {"features": ["trend", LINKED["features"][2]]}
    found = check(keys)
    topics = ", ".join(f"habibot/bars/{symbol}/1d" for symbol in ("EURGBP", "EURUSD", "GBPUSD", "INDEX"))
    assert found["ok feed"].endswith(f"publish bars on {topics}")
    assert found["ok terms"].endswith(
        f"needs the bars of GBPUSD, INDEX; {folder}/instruments.csv has no row for EURGBP"
    )
    assert found["ok data"].startswith("200 of the 345 bars needed")
    assert "files for 2 of 4 symbols; none for GBPUSD, INDEX; fewer than" in found["ok data"]
    assert not (tmp_path / "state").exists()


def test_it_says_what_a_start_does_to_added_and_removed_symbols_and_a_bad_table_needs_a_fix(check, tmp_path):
    with closing(Rig(tmp_path)) as rig:
        folder = write_folder(tmp_path / "bars", COINS)
        rig.start(COINS, history="bars")
    keys = {"symbols": ["A", "B", *(f"NEW{number:03}" for number in range(198))], "history": "bars"}
    assert check(keys)["ok evidence"] == (
        f"kept; the next start adds {', '.join(keys['symbols'][2:12])} and 188 more, whose earlier bars are only "
        "learned from; the next start removes C, and closes any position there"
    )
    (folder / "instruments.csv").write_text("symbol,costs.commission\nA,much\n")
    assert "instruments.csv" in check(keys | {"symbols": list(COINS)}, status=2)["FIX terms"]


def test_an_own_policy_is_tried_on_a_basket(check, tmp_path):
    source = (ROOT / "examples/cross.py").read_text()
    (tmp_path / "own.py").write_text(source)
    write_folder(tmp_path / "bars", {symbol: every_day(seed, 400) for seed, symbol in enumerate("ABC")})
    assert "sound" in check({"symbols": list("ABC"), "history": "bars", "policy": "own.py"})["ok policy"]


def test_one_run_names_every_symbol_that_the_venue_lacks_and_opens_it_once(tmp_path, monkeypatch):
    opened, open_venue = [], run.open_venue
    monkeypatch.setattr(run, "open_venue", lambda *given: opened.append(given) or open_venue(*given))
    bad, keys = [f"NO{number:02}_USD" for number in range(12)], KEYS | {"account": {"currency": "USD"}}
    with oanda.stage("oanda-netting", None) as stage:
        recent = every_day(0, 3)
        recent["time"] += int(time.time()) // DAY * DAY - 2 * DAY - recent["time"][-1]
        stage.add_bars(DAY, recent)
        found = findings(tmp_path, keys | {"symbols": ["EURUSD", "GBPUSD", *bad]}, 2, broker=stage.keys)
        count, *causes = found["FIX broker"].split(" | ")
        assert (count, len(causes) < 3) == ("12 of 14 symbols", True)
        assert sorted(symbol for cause in causes for symbol in cause.split(": ")[0].split(", ")) == bad
        assert len(opened) == 1
        found = findings(tmp_path, keys | {"symbols": ["EURUSD", "GBPUSD"], "live": True}, broker=stage.keys)
    assert found["ok broker"].startswith("2 symbols; its last bar opened at ")
    assert (found["ok broker"].endswith("no recent bars of GBPUSD"), "live: basket" in found["ok account"]) == (
        True,
        True,
    )
