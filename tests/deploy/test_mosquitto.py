"""The shipped settings, on a real Mosquitto."""

import asyncio
import getpass
import os
import re
import subprocess

import aiomqtt
import pytest
import trustme

from bot.service.check import feed
from tests.deploy.conftest import program
from tests.helpers import fast_keys, trending, write_bars
from tests.servers import Daemon, eventually, free_port, here, listening

USERS = "habibot", "publisher", "bridge"
BARS, CURSOR = "habibot/bars/EURUSD/15m", "habibot/cursor/EURUSD/15m"
REQUESTS, REPLIES = "habibot/mt5/7001234/requests", "habibot/mt5/7001234/replies/0123456789abcdef"


def password(user):
    return f"password-of-{user}"


@pytest.fixture
def is_probed():
    return True


@pytest.fixture
def guarded(deploy, mosquitto, is_probed):
    """With its TLS listener turned on, on loopback."""
    folder, mosquitto.tls_port, authority = mosquitto.folder, free_port(), trustme.CA()
    access = (deploy / "mosquitto/habibot.acl").read_text()
    (folder / "habibot.acl").write_text(access if is_probed else access.replace("topic write habibot/bars/check", ""))
    (folder / "habibot.passwords").write_text("".join(f"{user}:{password(user)}\n" for user in USERS))
    subprocess.run([program("mosquitto_passwd"), "-U", folder / "habibot.passwords"], check=True)
    (folder / "certs").mkdir()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "certs/habibot.pem")
    certificate.private_key_pem.write_to_path(folder / "certs/habibot.key")
    authority.cert_pem.write_to_path(folder / "ca.pem")

    settings = re.sub(r"(?m)^#(?=\w)", "", (deploy / "mosquitto/habibot.conf").read_text())
    settings = settings.replace("listener 1883", f"listener {mosquitto.port}")
    settings = settings.replace("listener 8883", f"listener {mosquitto.tls_port} 127.0.0.1")
    (folder / "conf").write_text(f"user {getpass.getuser()}\n" + settings.replace("/etc/mosquitto", str(folder)))
    mosquitto.process = subprocess.Popen([mosquitto.program, "-c", folder / "conf"], stderr=subprocess.DEVNULL)
    eventually(lambda: listening(mosquitto.port))
    return mosquitto


def client(broker, user):
    return aiomqtt.Client("127.0.0.1", broker.port, username=user, password=password(user))


@pytest.mark.parametrize("login", [{}, {"username": "habibot", "password": "wrong"}])
async def test_nobody_gets_in_without_a_login(guarded, login):
    with pytest.raises(aiomqtt.MqttCodeError, match="Not authorized"):
        async with aiomqtt.Client("127.0.0.1", guarded.port, **login):
            pass


async def test_each_topic_has_one_writer_and_one_reader(guarded):
    expected = {
        "habibot": {(BARS, "publisher"), (REPLIES, "bridge")},
        "publisher": {(CURSOR, "habibot")},
        "bridge": {(REQUESTS, "habibot")},
    }
    async with client(guarded, USERS[0]) as a, client(guarded, USERS[1]) as b, client(guarded, USERS[2]) as c:
        clients = dict(zip(USERS, (a, b, c), strict=True))
        for each in clients.values():
            await each.subscribe("#")
        for user, each in clients.items():
            for topic in (BARS, CURSOR, REQUESTS, REPLIES):
                await each.publish(topic, user, qos=1)
        for user, each in clients.items():
            await each.unsubscribe("#")  # its answer comes after all that was delivered
            heard = [await anext(each.messages) for _ in range(len(each.messages))]
            assert {(message.topic.value, message.payload.decode()) for message in heard} == expected[user]


async def test_the_bridges_largest_reply_passes_and_a_larger_one_does_not(guarded):
    async with client(guarded, "habibot") as daemon, client(guarded, "bridge") as bridge, asyncio.timeout(30):
        await daemon.subscribe(REPLIES, qos=1)
        await bridge.publish(REPLIES, bytes(2**20), qos=1)
        assert len((await anext(daemon.messages)).payload) == 2**20
        with pytest.raises(aiomqtt.MqttError):  # noqa: PT012  (either call may notice that it was thrown out)
            await bridge.publish(REPLIES, bytes(2**20 + 2048), timeout=1)
            await anext(bridge.messages)


@pytest.mark.parametrize(
    ("user", "is_probed", "verdict", "words"),
    [
        ("habibot", True, "ok", f"publish bars on {BARS}"),
        ("habibot", False, "?", "add `topic write habibot/bars/check`"),  # as the first release's list has it
        ("publisher", False, "FIX", "may publish bars, but not read them"),
        ("bridge", True, "FIX", "may not publish cursors"),
    ],
)
def test_check_passes_only_a_login_that_it_has_seen_read_bars(guarded, tmp_path, monkeypatch, user, verdict, words):
    monkeypatch.setattr(feed, "_ECHO", 0.01)  # Mosquitto's order of replies makes any wait needless
    daemon = Daemon(
        tmp_path, guarded.url, {"euro": {"symbol": "EURUSD", "timeframe": "15m", "policy": "trend"}}, username=user
    )
    monkeypatch.setenv("HABIBOT_FEED_PASSWORD", password(user))
    said = daemon.tell("check", status=2 * (verdict == "FIX")).stdout
    [line] = [line for line in said.splitlines() if line[6:].startswith("feed: ")]
    assert (line.split()[0], words in line) == (verdict, True)


def test_the_daemon_takes_a_replay_that_comes_over_tls(guarded, tmp_path):
    def login(user):
        return {"env": os.environ | {"HABIBOT_FEED_PASSWORD": password(user)}}

    strategies, elsewhere = {"euro": fast_keys()}, tmp_path / "elsewhere"
    elsewhere.mkdir()
    url, trusted = f"mqtts://127.0.0.1:{guarded.tls_port}", guarded.folder / "ca.pem"
    publisher = Daemon(elsewhere, url, strategies, username="publisher", ca_file=trusted)
    daemon = Daemon(tmp_path, guarded.url, strategies, username="habibot")
    try:
        daemon.start(**login("habibot"))
        here("replay", write_bars(tmp_path / "bars.csv", trending(800)), "-c", publisher.config, **login("publisher"))
        assert daemon.status()["bars"] == 800
    finally:
        daemon.close()
