"""The daemon through what months of service bring."""

import json
import os
import resource
import signal
import subprocess
import time
import urllib.error
from contextlib import ExitStack

import structlog

from bot import logs
from bot.feeds.messages import bar_payload
from strategies.market.bars import iso
from tests.bot.service.test_daemon import backtest_trades, query
from tests.bot.service.test_live import keys, level_bars
from tests.clocks import FastClock
from tests.helpers import fast_keys, trending, write_bars
from tests.kills import children, replay_with_kills
from tests.servers import Receiver, command


def health(daemon):
    try:
        return 200, json.loads(daemon.scrape("health"))["faults"]
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["faults"]


def test_kills_at_random_moments_leave_the_trades_of_an_undisturbed_run_and_no_trainer(broker, daemon_for, tmp_path):
    file, daemon = write_bars(tmp_path / "bars.csv", trending(4000)), daemon_for({"euro": fast_keys()})
    assert len(set(replay_with_kills(daemon, file, range(2500), kills=4, seed=1))) > 1
    assert daemon.trades() == backtest_trades(daemon, file)[0]


def test_a_killed_trainer_and_a_full_disk_lose_nothing(broker, daemon_for, tmp_path):
    bars, daemon = trending(4000), daemon_for({"euro": fast_keys()}).start()
    daemon.tell("replay", write_bars(tmp_path / "bars.csv", bars[:1000]))
    for trainer in children(daemon.process.pid, "kernels.workers"):
        os.kill(trainer, signal.SIGKILL)
    size = (tmp_path / "state" / "journal.sqlite-wal").stat().st_size
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size + 200_000, resource.RLIM_INFINITY))
    replay = subprocess.Popen(command("replay", file := write_bars(tmp_path / "bars.csv", bars), "-c", daemon.config))
    try:
        assert daemon.process.wait(60) == 2
        assert "Free some space" in daemon.log.splitlines()[-1]
        assert 1000 < daemon.status()["bars"] < 4000
        daemon.start()
        assert replay.wait(60) == 0
    finally:
        replay.kill()
    assert daemon.trades() == backtest_trades(daemon, file)[0]


def test_bars_and_models_are_pruned_trades_are_not_and_a_backup_of_a_running_daemon_restores(
    broker, daemon_for, tmp_path
):
    bars, storage = trending(5000), {"storage": {"bars": 0, "models": 2}}
    write_bars(tmp_path / "history.csv", bars[:3000])
    daemon = daemon_for({"euro": fast_keys(history="history.csv", training={"every": "3d"})}, storage).start()
    daemon.until(lambda: daemon.status()["bars"] == 3000)
    models, pinned = tmp_path / "state" / "models", json.loads(daemon.tell("models", "--json").stdout)[-3]["model"]
    daemon.stop()
    for name in ("mine.safetensors", ".20200101T000000Z-00000000.safetensors.partial"):
        (models / name).touch()
    daemon.start().until(lambda: len(list(models.iterdir())) == 3)
    daemon.until(lambda: 500 <= query(daemon, "SELECT count(*) FROM bars")[0][0] < 800)
    assert query(daemon, "SELECT (SELECT count(*) FROM bars) - (SELECT count(*) FROM decisions)") == [(0,)]
    assert (models / "mine.safetensors").exists()
    assert "no such model" in daemon.tell("models", "pin", pinned, status=2).stderr

    most = write_bars(tmp_path / "most.csv", bars[:4500])  # however late the backup, some bars come after it
    replay = subprocess.Popen(command("replay", most, "-c", daemon.config, "--rate", 1000))
    daemon.until(lambda: daemon.status()["bars"] > 3100)
    daemon.tell("backup", tmp_path / "copy")
    assert replay.wait(60) == 0
    assert "exists" in daemon.tell("backup", tmp_path / "copy", status=2).stderr
    assert "another habibot" in daemon.tell("restore", tmp_path / "copy", status=2).stderr
    daemon.stop()
    assert "already has a journal" in daemon.tell("restore", tmp_path / "copy", status=2).stderr
    (tmp_path / "state").rename(tmp_path / "old")
    daemon.tell("restore", tmp_path / "copy")
    assert 3100 < daemon.status()["bars"] <= 4500
    daemon.start().tell("replay", file := write_bars(tmp_path / "bars.csv", bars))
    assert daemon.trades() == backtest_trades(daemon, file)[0]
    assert "left out" not in daemon.log
    assert "cannot serve" not in daemon.log


def test_reload_retrain_and_watch(broker, daemon_for, tmp_path):
    write_bars(tmp_path / "history.csv", (bars := trending(701))[:700])
    euro = fast_keys(history="history.csv")
    daemon = daemon_for({"euro": euro}).start()
    daemon.until(lambda: daemon.status()["bars"] == 700)
    daemon.configure({"euro": euro | {"lot": 1}})
    assert "the old config goes on" in daemon.tell("reload", status=2).stderr
    assert daemon.metric("habibot_config_last_reload_successful") == 0
    assert "training now" in daemon.tell("retrain").stdout  # a mistake in the config is not in its way
    daemon.configure({"euro": euro | {"lots": 0.2}}, log={"format": "json"})
    assert "need a restart: strategies.euro.lots\n" in daemon.tell("reload").stdout
    daemon.configure({"euro": euro})
    daemon.process.send_signal(signal.SIGHUP)
    daemon.until(lambda: '"event": "reloaded"' in daemon.log)
    assert daemon.metric("habibot_config_last_reload_successful") == 1
    assert [json.loads(line)["level"] for line in daemon.log.splitlines() if '"reloaded"' in line] == ["info"]

    daemon.stop(signal.SIGKILL)
    daemon.start().tell("replay", write_bars(tmp_path / "bars.csv", bars))
    assert json.loads(daemon.tell("models", "--json").stdout)[-1]["reason"] == "operator"
    words = command("status", "--watch", "--json", "-c", daemon.config)
    with subprocess.Popen(words, stdout=subprocess.PIPE) as watch:
        assert json.loads(watch.stdout.readline())["running"]
        daemon.stop()
        assert any(not json.loads(watch.stdout.readline())["running"] for _ in range(60))
        watch.send_signal(signal.SIGINT)
        assert watch.wait(60) == 0


def test_stale_bars_raise_an_alert_ask_for_a_backfill_and_silence_the_heartbeat(
    broker, daemon_for, tmp_path, monkeypatch
):
    topic, clock = "habibot/bars/BTCUSDT/1s", FastClock(int(time.time()), speed=10)
    write_bars(tmp_path / "history.csv", level_bars(1.1, range(clock.time - 409, clock.time - 99)))
    strategy = keys(symbol="BTCUSDT", live=False, history="history.csv")
    daemon = daemon_for({"euro": strategy}, {"alerts": {"heartbeat": "1s"}})

    def publish():
        broker.publish(topic, bar_payload(level_bars(1.1, [clock.time - 1])[0].item()))
        daemon.until(lambda: daemon.status()["last_bar"] == iso(clock.time - 1))

    with Receiver() as hook, Receiver() as switch, ExitStack() as stack:
        monkeypatch.setenv("HABIBOT_ALERT_URLS", f"json://127.0.0.1:{hook.port}")
        monkeypatch.setenv("HABIBOT_HEARTBEAT_URL", f"http://127.0.0.1:{switch.port}/x")
        logs.configure("error")
        stack.callback(structlog.reset_defaults)
        stack.enter_context(daemon.running_on(clock))
        publish()
        assert (health(daemon), daemon.metric("habibot_gaps_total")) == ((200, []), 1)
        assert query(daemon, "SELECT count(*) FROM bars") == [(311,)]  # nothing was put in the hole
        daemon.until(lambda: switch.bodies)
        with broker.watching("habibot/cursor/#") as cursors:
            daemon.until(lambda: cursors)  # the retained one
            clock.time += 6
            daemon.until(lambda: len(cursors) >= 2 and any("bars have stopped" in body for body in hook.bodies))
        assert health(daemon) == (503, ["bars are overdue"])
        assert daemon.metric("habibot_bar_age_seconds") > 5
        assert daemon.metric("habibot_not_trading", account="virtual", reason="stale") == 1
        for _ in range(2):  # one beat may still have been on its way
            beats = len(switch.bodies)
            time.sleep(0.3)  # three of its intervals
            if len(switch.bodies) == beats:
                break
        assert len(switch.bodies) == beats
        publish()
        daemon.until(lambda: len(switch.bodies) > beats)
        assert sum("bars have stopped" in body for body in hook.bodies) == 1
