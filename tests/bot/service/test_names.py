"""Symbols and strategies' names stay text wherever they go, or the config refuses them."""

import csv
import json

import pytest

from bot.config.load import load_config, validated
from bot.config.schema import Config
from bot.errors import UserError
from bot.text import table
from tests.helpers import fast_keys, trending, write_bars

NAME = '=../../+#<script>@,"\\{0}%s é日'


@pytest.mark.parametrize("hidden", ["\n", "\r", "\t", "\0", "\x1b[2J", "\x9b", "\u202e", "\u2028", "\ud800"], ids=ascii)
@pytest.mark.parametrize("key", ["name", "symbol"])
def test_what_a_terminal_would_obey_is_refused(tmp_path, key, hidden):
    words = {"name": "a", "symbol": "A", key: f"a{hidden}b"}
    keys, path = {"strategies": {words["name"]: fast_keys(symbol=words["symbol"])}}, tmp_path / "a.yaml"
    path.write_text(json.dumps(keys))
    for load in (lambda: load_config(path), lambda: validated(Config, keys, lambda _: "")):
        with pytest.raises(UserError, match=r"(control|invisible) character|unicode") as refusal:
            load()
        assert str(refusal.value).isprintable()


def test_tables_spell_out_what_a_file_or_a_venue_sends():
    assert table({"unused": "é\x1b[2J\nb"}) == r"unused          é\x1b[2J\nb"


def test_any_visible_name_passes_through_a_daemon(broker, daemon_for, tmp_path):
    file = write_bars(tmp_path / "bars.csv", trending(700))
    daemon = daemon_for({NAME: fast_keys(symbol=NAME), "other": fast_keys(symbol="#")}).start()
    topic = daemon.tell("replay", file, "--strategy", NAME).stdout.split()[-1]
    assert topic.count("/") == 3
    assert not set("+#") & set(topic)
    assert daemon.metric("habibot_bars_total", strategy=NAME) == 700
    assert daemon.status("other")["bars"] == 0
    assert daemon.tell("status", "--strategy", NAME).stdout.startswith(
        f"strategy        {NAME}\nsymbol          {NAME}\n"
    )
    header, *trades = csv.reader(daemon.trades(NAME).splitlines())
    assert {len(trade) for trade in trades} == {len(header)}
    (model, *_) = sorted((tmp_path / "state" / "models").iterdir())
    assert model.stem.replace("-", "").isalnum()
    assert not list(tmp_path.glob("**/*<script>*"))
