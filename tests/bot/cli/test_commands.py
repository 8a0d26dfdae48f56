import csv
import json
import re
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from bot import cli
from bot.config.file import FileSettings
from bot.errors import UserError
from tests.helpers import ROOT, fast_keys, trending, write_bars
from tests.servers import Daemon, habibot

SMALL = "--set", "training.window=500", "--set", "training.every=2d"


@pytest.fixture
def file(tmp_path):
    return write_bars(tmp_path / "DAT_EUR_USD_M15.csv", trending(1500))


def test_the_demo_shows_its_work_and_ends_with_a_summary():
    done = habibot("demo", "--bars", 600)
    assert "trainings on" in done.stderr
    assert all(words in done.stdout for words in ("SYNTHETIC", "2,600", "net profit", "commission"))
    assert re.search(r"trend on all +Sharpe ratio -\d.*\n *MLP on all +Sharpe ratio +[1-9].*gate opened", done.stdout)
    assert "Traceback" not in done.stderr


def test_a_backtest_needs_no_config_and_states_what_it_assumed(file, tmp_path):
    summary = json.loads(habibot("backtest", file, *SMALL, "--json", "--trades", tmp_path / "trades.csv").stdout)
    header, *trades = csv.reader((tmp_path / "trades.csv").read_text().splitlines())
    assert ",".join(header) == "open_time,close_time,side,lots,open_price,close_price,profit,reason"
    profits = [float(trade[6]) for trade in trades]
    assert (summary["bars"], summary["trades"], trades[-1][7]) == (1500, len(trades), "end")
    assert summary["net_profit"] == pytest.approx(sum(profits))
    assert summary["profit_factor"] == pytest.approx(
        sum(p for p in profits if p > 0) / -sum(p for p in profits if p < 0)
    )
    assert summary["max_drawdown"] >= -min(profits) - 1e-9
    expected = {"symbol": "EURUSD", "timeframe": "15m", "point": 1e-5, "contract_size": 100_000}
    assert expected.items() <= summary["assumptions"].items()


def test_a_frozen_model_brings_its_settings_and_its_training_bars_are_called_in_sample(file, tmp_path):
    model = tmp_path / "m.safetensors"
    settings = ("--set", "policy.features=[rsi, shape]", "--set", "policy.hidden=[3]")
    habibot("train", file, *SMALL, *settings, "--until", "2024-04-05", "--out", model)
    summary = json.loads(habibot("backtest", file, "--model", model, "--json").stdout)
    seen = summary["in_sample"]
    assert (summary["trainings"], seen["bars"]) == (0, 1500 - 5 * 96)
    assert seen["net_profit"] + seen["later_net_profit"] == pytest.approx(summary["net_profit"])
    assert "NOT out of sample" in habibot("backtest", file, "--model", model).stdout
    assert "mismatch" in habibot("backtest", file, "--model", model, "--set", "policy.bars=2", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--set", "training.window=10000"), "there are 1,500 bars, and 10,002 are needed"),
        (("--set", "training.evry=5d"), "`every`"),
        (("--set", "every"), "KEY=VALUE"),
        (("--preset", "modern"), "classic"),
        (("--policy", "lstm"), "'mlp'"),
        (("--timezone", "Mars"), "unknown time zone"),
        (("--set", "timeframe=5m"), "15m bars, not 5m"),
        (("--columns", "time,opn"), "file.columns: name each of"),
        (("--date-format", "DD/MM"), "dmy, mdy or ymd"),
        (("--resample", "20m"), "15m bars do not make 20m bars"),
        (("--model", "absent"), "habibot train"),
        (("--trades", "absent/trades.csv"), "cannot write"),
        (("-c", "absent.yaml"), "habibot init"),
    ],
)
def test_a_mistake_is_one_message_and_status_two(file, arguments, words):
    done = habibot("backtest", file, *arguments, status=2)
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout == ""


def test_windows_is_told_where_the_daemon_runs_and_may_start_the_bridge(monkeypatch, tmp_path):
    monkeypatch.setattr(cli, "sys", SimpleNamespace(platform="win32"))
    for command, words in (("run", "not run on Windows"), ("check", "not run on Windows"), ("mt5-bridge", "absent")):
        with pytest.raises(UserError, match=words), patch("bot.logs.configure"):
            cli.app([command, "-c", str(tmp_path / "absent.yaml")])


def test_no_output_overwrites_an_input(file):
    before = file.read_bytes()
    habibot("backtest", file, *SMALL, "--trades", file, status=2)
    habibot("train", file, *SMALL, "--out", file, status=2)
    habibot("bars", file, "--out", file, status=2)
    assert file.read_bytes() == before


def test_bars_shows_what_was_understood_and_writes_it_clean(tmp_path):
    file, out = tmp_path / "GBPUSD.csv", tmp_path / "clean.csv"
    rows = [f"02.01.2024;{hour}:00;1,2701;1,27255;1,269;1,2712;7;12" for hour in (10, 11, 11, 12, 16)]
    file.write_text("\n".join(["Datum;Zeit;Eröffnung;Hoch;Tief;Schluss;Volumen;Spread", *rows]), encoding="utf-8")
    assert "line 2: the date '02.01.2024' could be" in habibot("bars", file, status=2).stderr
    reading = "--date-format", "dmy", "--timezone", "broker", "--stamped", "close"
    facts = json.loads(habibot("bars", file, *reading, "--json", "--out", out).stdout)
    expected = {"bars": 4, "timeframe": "1h", "timezone": "broker", "point": 1e-5, "gaps": 1, "duplicates": 1}
    assert expected.items() <= facts.items()
    assert (facts["columns"]["close"], facts["assumptions"]["kind"]) == ("Schluss", "forex")
    assert out.read_text().splitlines()[:2] == [
        "time,open,high,low,close,volume,spread",
        "2024-01-02T07:00:00Z,1.2701,1.27255,1.269,1.2712,7,12",
    ]
    assert "3h until 2024-01-02T13:00:00Z" in habibot("bars", file, *reading).stdout


@pytest.mark.parametrize("command", ["bars", "backtest", "train", "replay"])
def test_every_command_that_reads_bars_has_an_option_for_each_file_key(command):
    offered = habibot(command, "--help").stdout
    assert all(f"--{key.replace('_', '-')} " in offered for key in ("timezone", *FileSettings.model_fields))


def test_reading_a_file_imports_no_pandas(file):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bot", "bars", file], capture_output=True, cwd=ROOT
    )
    assert b" pyarrow\n" in done.stderr
    assert b" pandas\n" not in done.stderr


def test_check_says_what_to_fix(mosquitto, tmp_path):
    config = Daemon(tmp_path, mosquitto.url, {"euro": fast_keys(history="bars.csv")}).config
    report = habibot("check", "-c", config, status=2).stdout
    assert [line.split(":")[0] for line in report.splitlines() if line.startswith("FIX")] == [
        "FIX   feed",
        "FIX   euro",
    ]
    mosquitto.start()
    write_bars(tmp_path / "bars.csv", trending(600))
    assert "600 bars" in habibot("check", "-c", config).stdout
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["status", "-c", "config/habibot.yaml"]])
def test_quick_commands_import_neither_numba_nor_arrow(arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "bot", *arguments], capture_output=True, cwd=ROOT)
    assert done.returncode == 0
    assert b"typer" in done.stderr
    assert b" numba\n" not in done.stderr
    assert b" pyarrow\n" not in done.stderr
