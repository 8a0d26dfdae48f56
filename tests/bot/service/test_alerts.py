import json
import logging
import os
import sys
import threading
from contextlib import redirect_stderr

import pytest
import structlog

from bot import logs
from bot.config.secrets import secret
from bot.config.service import AlertSettings
from bot.errors import UserError
from bot.service import systemd
from bot.service.telemetry.alerts import Alerts, OutageAlert, sender
from tests.clocks import FastClock
from tests.servers import Receiver, eventually

log = structlog.get_logger()


@pytest.fixture(autouse=True)
def configured(monkeypatch):
    monkeypatch.setattr(logging, "lastResort", logging.lastResort)
    monkeypatch.setattr("bot.service.telemetry.alerts._FLUSH_TIMEOUT", 120)
    logs.configure("error")
    yield
    structlog.reset_defaults()


def test_errors_and_notices_reach_a_webhook_whatever_the_log_level(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("HABIBOT_ALERT_URLS", f"json://127.0.0.1:{receiver.port}/a")
        with Alerts(AlertSettings(), sender(), lambda _: None):
            log.warning("only for the log")
            log.error("locked", strategy="<b>euro</b>", cause="by hand")
            eventually(lambda: receiver.bodies)
            log.info("real fill", notify=True)
    said = [(body["type"], body["message"]) for body in map(json.loads, receiver.bodies)]
    assert said == [("failure", "<b>euro</b>: locked (cause by hand)"), ("info", "real fill")]


def test_a_hanging_service_holds_nothing_up_and_a_storm_becomes_one_message():
    sent, release = [], threading.Event()

    def send(text, urgent):
        sent.append(text)
        return release.wait()

    with Alerts(AlertSettings(), send, lambda _: None):
        log.error("first")
        eventually(lambda: sent)
        for number in range(1000):
            log.error("again")
            log.error(f"fault {number}")
        release.set()
    assert len(sent) == 2
    assert sent[1].startswith("again ×1000\nfault 0\n")
    assert sent[1].endswith("more: see the log ×989")


def test_after_a_burst_it_waits_and_an_error_that_no_service_took_is_kept():
    tries, outcomes = [], []
    with Alerts(AlertSettings(every=3600), lambda text, _: tries.append(text) or False, outcomes.append):
        log.error("locked")
        eventually(lambda: len(outcomes) == 5)
        log.error("halted")
    assert outcomes == ["failed"] * 7  # the last two as it stops
    assert tries[-2:] == ["halted", "locked"]


def test_a_daemon_that_keeps_failing_is_heard_once_an_hour(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    sent = []
    for age in (None, 10, 3601):
        if age:
            systemd.note_failure()
            os.utime(tmp_path / "failed", (0, (tmp_path / "failed").stat().st_mtime - age))
        with Alerts(AlertSettings(), lambda text, _: sent.append(text) or True, lambda _: None):
            log.error(f"after {age}")
    assert sent == ["after None", "after 3601"]


def test_a_bad_url_is_named_by_its_place_alone(monkeypatch):
    monkeypatch.setenv("HABIBOT_ALERT_URLS", "json://127.0.0.1:9 nosuch://hush-hush")
    with pytest.raises(UserError, match=r"^URL 2 of the secret alert_urls is not one"):
        sender()


@pytest.mark.parametrize("form", ["text", "json", "journald"])
def test_a_line_is_one_line_and_holds_no_secret(form, capfd, monkeypatch):
    monkeypatch.setenv("HABIBOT_BROKER_TOKEN", "very-secret-1")
    token, own = secret("broker_token"), os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{own.st_dev}:{own.st_ino}" if form == "journald" else "0:0")
    logs.configure("info", "json" if form == "json" else "text")
    log.warning("refused", cause=f"bad {token}\n<3>forged")
    [line] = capfd.readouterr().err.splitlines()
    assert "bad [secret]" in line
    assert line.startswith({"text": "20", "json": '{"', "journald": "<4>"}[form])


def test_an_alert_that_does_not_come_by_the_log_holds_no_secret_either(monkeypatch):
    monkeypatch.setenv("HABIBOT_BROKER_TOKEN", "very-secret-1")
    sent = []
    with Alerts(AlertSettings(), lambda text, _: sent.append(text) or True, lambda _: None) as alerts:
        alerts.queue(f"bad {secret('broker_token')}", urgent=True)
    assert sent == ["bad [secret]"]


def test_a_log_that_cannot_be_written_stops_nothing():
    class Full:
        def write(self, _):
            raise OSError("No space left on device")

        flush = None

    sent = []
    with Alerts(AlertSettings(), lambda text, _: sent.append(text) or True, lambda _: None), redirect_stderr(Full()):
        log.error("locked")
    assert sent == ["locked"]


def test_a_librarys_warning_is_a_line_like_ours_and_holds_no_secret(monkeypatch, capsys):
    monkeypatch.setenv("HABIBOT_BROKER_TOKEN", "a-very-secret-token")
    logs.configure(form="json")
    library = logging.Logger("asyncio")  # outside the tree, to which pytest has added handlers
    library.error("lost %s", "it", exc_info=ValueError(secret("broker_token")))
    line = json.loads(capsys.readouterr().err)
    assert (line["event"], line["library"]) == ("lost it", "asyncio")
    assert "ValueError" in line["exception"]
    assert "a-very-secret-token" not in line["exception"]


def test_a_new_format_and_level_reach_a_strategys_logger_too(capsys):
    alarm = OutageAlert("euro", FastClock())
    logs.configure("warning", "json")
    alarm.update("no answer")
    assert json.loads(capsys.readouterr().err)["strategy"] == "euro"


def test_long_alerts_go_in_parts_and_one_that_is_refused_holds_up_no_other():
    taken = []

    def discord(text, _):
        return len(text) < 1990 and "poison" not in text and not taken.append(text)

    with Alerts(AlertSettings(every=3600), discord, lambda _: None) as alerts:
        alerts.queue("poison", urgent=True)
        eventually(lambda: not any(alerts._waiting.values()))
        with alerts._changed:
            for number in range(12):
                alerts.queue(f"{number:03}" * 200, urgent=True)
    assert [line[:3] for text in taken for line in text.splitlines()] == [f"{number:03}" for number in range(12)]
