"""The real daemon, a real Mosquitto and the real commands."""

import gzip
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import trustme

from bot.feeds.messages import bar_payload
from bot.files import read_bars
from strategies.market.bars import iso
from tests.clocks import FastClock
from tests.helpers import ROOT, fast_keys, fitting_keys, habi_keys, shared, trending, write_bars
from tests.servers import command, eventually, habibot, here

TOPIC = "habibot/bars/EURUSD/15m"
RULES = {"symbol": "EURUSD", "timeframe": "15m", "policy": "trend"}  # for tests of the feed, which need no trainer


def backtest_trades(daemon, file, name="euro"):
    """Without the last trade's forced close, which a daemon never makes."""
    out = daemon.config.with_name("backtest.csv")
    summary = here("backtest", file, "-c", daemon.config, "--strategy", name, "--trades", out, "--json").stdout
    lines = out.read_text().splitlines(keepends=True)
    assert len(lines) > 5
    return "".join(line for line in lines if not line.endswith(",end\n")), json.loads(summary)


def replay_with_stops(daemon, file, stops):
    """One replay goes on throughout, while the daemon is stopped and started."""
    replay = subprocess.Popen(command("replay", file, "-c", daemon.config, "--strategy", "euro"), cwd=ROOT)
    try:
        for bars, how in stops:
            daemon.start(connected=False).until(lambda bars=bars: daemon.status()["bars"] >= bars)
            assert daemon.stop(how) == (0 if how == signal.SIGTERM else -how)
            assert replay.poll() is None
        daemon.start()
        assert replay.wait(600) == 0
    finally:
        replay.kill()


def query(daemon, sql):
    with closing(sqlite3.connect(daemon.config.parent / "state" / "journal.sqlite")) as db:
        return db.execute(sql).fetchall()


def test_a_replay_with_stops_and_kills_gives_the_backtests_trades(broker, daemon_for, tmp_path, device):
    file, training = write_bars(tmp_path / "bars.csv", trending(5000)), {"device": device.name}
    night = fast_keys(hours={"start": "18:00", "end": "09:00"}, policy={"hidden": [5]}, training=training)
    daemon = daemon_for({"euro": fast_keys(training=training), "night/owl": night})
    replay_with_stops(daemon, file, [(700, signal.SIGTERM), (1500, signal.SIGKILL), (2300, signal.SIGKILL)])
    for name in ("euro", "night/owl"):
        trades, summary = backtest_trades(daemon, file, name)
        assert daemon.trades(name) == trades
        assert daemon.status(name)["trainings"] == summary["trainings"]
        assert daemon.status(name)["device"] == summary["device"] == device.name
    assert "Replayed 0 bars" in here("replay", file, "-c", daemon.config, "--strategy", "euro").stdout


@pytest.mark.timeout(900)
def test_daily_trainings_on_real_bars_give_the_backtests_trades(broker, daemon_for, tmp_path, device):
    file, count = shared("series/EURUSD_M15.csv.gz"), 48_000 if device.name == "cuda" else 12_000
    lines = gzip.decompress(file.read_bytes()).splitlines(keepends=True)
    (file := tmp_path / "EURUSD_M15.csv").write_bytes(b"".join(lines[: 1 + count]))
    keys = {"symbol": "EURUSD", "timeframe": "15m", "timezone": "broker", "preset": "classic"}
    daemon = daemon_for({"euro": keys | {"training": {"device": device.name}}})
    replay_with_stops(daemon, file, [(count - 1800, signal.SIGTERM)])
    trades, summary = backtest_trades(daemon, file)
    assert daemon.trades() == trades
    assert (daemon.status()["bars"], daemon.status()["trainings"]) == (count, summary["trainings"])
    assert daemon.status()["device"] == summary["device"] == device.name


@pytest.mark.parametrize("kind", ["default", "zigzag", "habi"])
def test_each_learner_gives_the_backtests_trades_on_real_bars(broker, daemon_for, tmp_path, device, kind):
    file = write_bars(tmp_path / "bars.csv", read_bars(shared("series/EURUSD_M15.csv.gz"), "broker").bars[:6000])
    keys = {
        "default": {
            "costs": {"commission": "0%"},
            "instrument": {"point": 1e-7},
            "policy": {"fit": {"cautious": False}},
        },
        "zigzag": {"preset": "zigzag"},
        "habi": {
            "policy": {"kind": "habi", "online": "on", "offline": {"steps": 300, "sparsity": 0.001, "cautious": False}},
            "instrument": {"point": 1e-6},
        },
    }[kind]
    training = {"window": 4000, "every": "10d", "device": device.name}
    daemon = daemon_for({"euro": {"symbol": "EURUSD", "timeframe": "15m", "training": training, **keys}})
    replay_with_stops(daemon, file, [(4200, signal.SIGTERM)])
    trades, summary = backtest_trades(daemon, file)
    assert daemon.trades() == trades
    assert daemon.status()["device"] == summary["device"] == device.name
    assert (summary["studies"] > 10) == (kind == "habi")


def test_a_model_is_listed_rolled_back_pinned_across_a_restart_and_unpinned(broker, daemon_for, tmp_path):
    bars, keys = trending(2600), habi_keys(history="history.csv", policy={"online": {"every": 50}})
    write_bars(tmp_path / "history.csv", bars[:1500])
    daemon = daemon_for({"euro": keys}).start()
    daemon.until(lambda: daemon.status()["bars"] == 1500)
    assert daemon.metric("habibot_training_diagnostic", name="kl") > 0
    assert "reconstruction_error=" in daemon.log

    def models(*words, **options):
        return here("models", *words, "-c", daemon.config, **options)

    listed = json.loads(models("--json").stdout)
    assert [each["state"] for each in listed][-2:] == ["retired", "serving"]
    assert "no such model" in models("pin", "../journal", status=2).stderr
    assert listed[-2]["model"] in models("rollback").stdout
    models("pin", listed[0]["model"])
    daemon.stop()
    assert "does not answer" in models("unpin", status=2).stderr
    daemon.start()
    here("replay", write_bars(tmp_path / "more.csv", bars[:2500]), "-c", daemon.config)
    assert query(daemon, f"SELECT DISTINCT model FROM decisions WHERE time >= {bars['time'][1500]}") == [
        (listed[0]["model"],)
    ]
    assert len(json.loads(models("--json").stdout)) == len(
        listed
    )  # nothing was trained or studied, and it outlived its age
    assert "pinned" in models().stdout

    models("unpin")
    here("replay", write_bars(tmp_path / "more.csv", bars), "-c", daemon.config)
    assert [each["reason"] for each in json.loads(models("--json").stdout)[len(listed) :]][:2] == ["schedule", "study"]


def test_relevance_and_evidence_survive_a_kill(broker, daemon_for, tmp_path):
    write_bars(tmp_path / "history.csv", trending(4000))
    daemon = daemon_for({"euro": fitting_keys(history="history.csv", training={"window": 2000, "every": "5d"})}).start()
    daemon.until(lambda: daemon.status()["bars"] == 4000)
    before = daemon.status()
    assert (before["gate"], 0 < before["relevance"] < 1) == ("open", True)
    assert "0 of 30 paper trades" in before["not_proven"]
    daemon.stop(signal.SIGKILL)
    assert daemon.start().status() == before
    assert daemon.metric("habibot_relevance_part_ratio", part="age") == pytest.approx(
        before["relevance_parts"]["age"], abs=1e-3
    )


def test_fresh_one_second_bars_give_the_backtests_trades(broker, daemon_for, tmp_path):
    keys = fast_keys(
        timeframe="1s", history="history.csv", training={"every": "4s", "delay": 2}, costs={"commission": "0%"}
    )
    # The clock seeds its trainings. Always in the market with a tight stop, any model trades on the fresh bars.
    keys["policy"] = keys["policy"] | {"threshold": 0, "stop_atr": 0.1}
    daemon, bars = daemon_for({"euro": keys}), trending(575, timeframe=1, end=int(time.time()))
    bars["time"] -= 100
    write_bars(tmp_path / "history.csv", bars[:560])
    with daemon.running_on(clock := FastClock(speed=5)):
        daemon.until(lambda: daemon.status()["bars"] == 560)
        bars["time"][560:] += int(clock.time) + 300 - bars["time"][560]
        for count, bar in enumerate(bars[560:].tolist(), 561):
            daemon.until(lambda: daemon.status()["last_training"]["outcome"] != "running")
            clock.time = bar[0] + 1
            broker.publish("habibot/bars/EURUSD/1s", bar_payload(bar))
            daemon.until(lambda count=count: daemon.status()["bars"] == count)
        assert daemon.status()["not_trading"] is None
    assert query(daemon, "SELECT sum(fresh) FROM bars") == [(15,)]
    trades, summary = backtest_trades(daemon, write_bars(tmp_path / "all.csv", bars))
    assert daemon.trades() == trades
    assert daemon.status()["trainings"] == summary["trainings"]
    assert query(daemon, f"SELECT count(DISTINCT model) FROM decisions WHERE time >= {bars['time'][560]}")[0][0] >= 3
    assert trades.splitlines()[-1].split(",")[1] > iso(bars["time"][560])


def test_bad_messages_are_counted_logged_once_and_skipped(broker, daemon_for):
    daemon, bars = daemon_for({"euro": fast_keys()}).start(), trending(5).tolist()
    final = json.loads(bar_payload(bars[2]))
    bad = {
        "malformed": b"\xff{",
        "oversized": b" " * 300_000,
        "repeated": bar_payload(bars[1]),
        "out_of_order": bar_payload(bars[0]),
        "unfinished": json.dumps(final | {"close": final["open"], "volume": 1, "closed": False}),
        "future": json.dumps(final | {"time": iso(int(time.time()) + 7200)}),
        "gap": bar_payload(bars[4], previous=bars[3][0]),
    }
    broker.publish(TOPIC, bar_payload(bars[1]), *bad.values(), *[*bad.values()] * 19)
    broker.publish(TOPIC, json.dumps(final), json.dumps(final | {"volume": 7}), bar_payload(bars[3]))
    daemon.until(lambda: daemon.status()["bars"] == 3)
    counts = {reason: daemon.metric("habibot_skipped_messages_total", reason=reason) for reason in bad}
    assert counts == dict.fromkeys(bad, 20) | {"repeated": 21}
    assert daemon.log.count("message skipped") == len(bad)
    assert query(daemon, "SELECT time, open, high, low, close, volume, spread FROM bars") == bars[1:4]
    assert "3 of the 500 bars needed" in daemon.status()["not_trading"]


def test_a_forming_a_final_and_a_repeated_bar_make_one_decision(broker, daemon_for, tmp_path):
    bars = trending(502)
    write_bars(tmp_path / "history.csv", bars[:501])
    daemon = daemon_for({"euro": fast_keys(history="history.csv")}).start()
    final = json.loads(bar_payload(bars[501].item()))
    forming = json.dumps(final | {"high": 9, "close": 9, "closed": False})
    broker.publish(TOPIC, forming, json.dumps(final), json.dumps(final | {"high": 9}))
    daemon.until(lambda: daemon.metric("habibot_skipped_messages_total") == 2 and daemon.status()["bars"] == 502)
    [(stop,)] = query(daemon, f"SELECT stop FROM decisions WHERE time = {bars['time'][501]}")
    assert 0 < stop < 0.01  # a high of 9 would have blown up the ATR behind it


def test_the_broker_may_be_absent_at_first_and_restart_later(mosquitto, daemon_for):
    daemon, bars = daemon_for({"euro": RULES}).start(connected=False), trending(3).tolist()
    daemon.until(lambda: "no MQTT broker" in daemon.log)
    for count, bar in enumerate(bars, start=1):
        daemon.until(lambda: not daemon.metric("habibot_feed_connected"))
        daemon.until(lambda: (daemon.status()["feed_error"] or "").startswith(mosquitto.url))
        mosquitto.start()
        daemon.until(lambda: daemon.metric("habibot_feed_connected"))
        daemon.until(lambda: daemon.status()["feed_error"] is None)
        mosquitto.publish(TOPIC, bar_payload(bar))
        daemon.until(lambda count=count: daemon.metric("habibot_bars_total") == count)
        mosquitto.stop()
    assert daemon.stop() == 0
    assert len(daemon.log.splitlines()) < 10


def test_bars_published_while_it_is_down_are_not_lost(broker, daemon_for):
    daemon = daemon_for({"euro": RULES}).start()
    assert daemon.stop() == 0
    assert daemon.status()["not_trading"] == "the daemon is not running"
    broker.publish(TOPIC, *map(bar_payload, trending(50).tolist()))
    daemon.start().until(lambda: daemon.status()["bars"] == 50)


@pytest.mark.parametrize("delay", [0, 0.3, 0.8, 1.5])
def test_sigterm_during_start_up_leaves_no_process(broker, daemon_for, tmp_path, delay):
    write_bars(tmp_path / "history.csv", trending(5000))
    daemon = daemon_for({"euro": fast_keys(history="history.csv")}).start(connected=False)
    time.sleep(delay)
    children = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
    workers = [Path("/proc", pid, "cmdline") for file in children for pid in file.read_text().split()]
    assert daemon.stop() == 0
    eventually(lambda: not any(worker.exists() and worker.read_bytes() for worker in workers))
    assert "Traceback" not in daemon.log


def test_a_sighup_during_the_start_is_heeded_and_one_that_the_journal_refuses_stops_it(broker, daemon_for, tmp_path):
    daemon = daemon_for({"euro": fast_keys()}).start(connected=False)
    daemon.configure({"euro": fast_keys()}, log={"format": "json"})
    daemon.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: '"event": "reloaded"' in daemon.log)
    query(daemon, "DROP TABLE strategies")
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.process.wait(60) == 2


def test_changed_features_walk_the_history_again_and_a_damaged_model_is_retrained(broker, daemon_for, tmp_path):
    bars, reordered = trending(921), {"features": ["rsi", "shape", "stochastic"]}
    file = write_bars(tmp_path / "history.csv", bars[:920])
    daemon = daemon_for({"euro": fast_keys(history="history.csv")}).start()
    daemon.until(lambda: daemon.status()["bars"] == 920)
    first = daemon.status()["model"]

    daemon.stop()
    daemon.configure({"euro": fast_keys(history="history.csv", policy=reordered)})
    daemon.start().until(lambda: daemon.status()["model"] not in (first, None) and daemon.status()["bars"] == 920)
    assert "policy.features" in daemon.log
    assert daemon.trades() == backtest_trades(daemon, file)[0]

    second = daemon.status()["model"]
    daemon.stop()
    (tmp_path / "state" / "models" / f"{second}.safetensors").write_bytes(b"")
    daemon.start().until(lambda: daemon.metric("habibot_trainings_total", outcome="ok"))
    assert "damaged" in daemon.log
    assert daemon.status()["model"] is None
    broker.publish(TOPIC, bar_payload(bars[920].item()))
    assert daemon.until(lambda: daemon.status()["model"]) != second


def test_a_frozen_model_is_deployed_and_never_retrained(broker, daemon_for, tmp_path):
    file = write_bars(tmp_path / "EURUSD.csv", trending(1500))
    daemon = daemon_for({"euro": fast_keys(model="model.safetensors", history="EURUSD.csv")})
    own = "--set", "hours={start: 6, end: 18}", "--set", "policy.stop_atr=2"  # which the config does not repeat
    here("train", file, "-c", daemon.config, *own, "--out", tmp_path / "model.safetensors")
    daemon.start().until(lambda: daemon.status()["bars"] == 1500)
    assert daemon.trades() == backtest_trades(daemon, file)[0]
    assert daemon.status()["trainings"] == 0
    assert ",hours" in daemon.trades()


def test_a_history_that_is_added_while_it_waits_for_bars_is_used(broker, daemon_for, tmp_path):
    daemon, bars = daemon_for({"euro": fast_keys()}).start(), trending(900)
    broker.publish(TOPIC, bar_payload(bars[880].item()))
    daemon.until(lambda: daemon.status()["bars"] == 1)
    daemon.stop()
    daemon.configure({"euro": fast_keys(history=write_bars(tmp_path / "history.csv", bars))})
    daemon.start().until(lambda: daemon.status()["bars"] == 900)
    assert daemon.trades() == backtest_trades(daemon, tmp_path / "history.csv")[0]


def test_it_refuses_a_second_instance_and_a_strategy_that_changed_its_symbol(broker, daemon_for):
    daemon = daemon_for({"euro": RULES}).start()
    assert "another habibot is running" in habibot("run", "-c", daemon.config, status=2).stderr
    broker.publish(TOPIC, bar_payload(trending(1)[0].item()))
    daemon.until(lambda: daemon.status()["bars"])
    daemon.stop()
    for change in ({"symbol": "GBPUSD"}, {"account": {"currency": "EUR"}}):
        daemon.configure({"euro": RULES | change})
        assert "new name" in habibot("run", "-c", daemon.config, status=2).stderr


def test_login_and_tls(mosquitto, daemon_for, tmp_path):
    authority, folder = trustme.CA(), mosquitto.folder
    authority.cert_pem.write_to_path(folder / "ca")
    for name, identity in (("server", "127.0.0.1"), ("client", "client.test")):
        authority.issue_cert(identity).private_key_and_cert_chain_pem.write_to_path(folder / name)
    subprocess.run([shutil.which("mosquitto_passwd"), "-c", "-b", folder / "logins", "bot", "s3cret-word"], check=True)
    files = {"cafile": "ca", "certfile": "server", "keyfile": "server", "password_file": "logins"}
    mosquitto.start("require_certificate true", *(f"{key} {folder / name}" for key, name in files.items()))

    feed = {"url": f"mqtts://127.0.0.1:{mosquitto.port}", "username": "bot", "cert_file": folder / "client"}
    right, wrong = (os.environ | {"HABIBOT_FEED_PASSWORD": word} for word in ("s3cret-word", "wr0ng-word"))
    untrusting = daemon_for({"euro": RULES}, **feed)
    assert "set feed.ca_file" in here("check", "-c", untrusting.config, status=2, env=right).stdout
    daemon = daemon_for({"euro": RULES}, **feed, ca_file=folder / "ca")
    assert "HABIBOT_FEED_PASSWORD" in here("check", "-c", daemon.config, status=2, env=wrong).stdout

    daemon.start(connected=False, env=wrong).until(lambda: "Not authorized" in daemon.log)
    daemon.stop()
    (tmp_path / "feed_password").write_text("s3cret-word\n")
    daemon.start(env=os.environ | {"CREDENTIALS_DIRECTORY": str(tmp_path)})
    here("replay", write_bars(tmp_path / "bars.csv", trending(40)), "-c", daemon.config, env=right)
    assert daemon.status()["bars"] == 40
    assert "-word" not in daemon.log + daemon.scrape()
