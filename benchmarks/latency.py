"""From a fresh bar's publication through Mosquitto to its committed decision, while a training runs.

The daemon logs the time of each commit. The cursor, which says so to publishers, takes a second trip through Mosquitto.
The training is a large search that outlasts the measurement.
"""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTMessage

from benchmarks.daemons import LONG_SEARCH, cpu_seconds, mebibytes, service
from benchmarks.measure import bars_file
from bot.config.load import load_config
from bot.feeds.messages import Cursor, Stream, bar_payload, cursor_payload
from bot.service.health.status import status
from kernels.device import Device
from strategies.market.bars import Bars
from strategies.market.synthetic import synthetic_bars
from tests.kills import children

WINDOW, LONG_WINDOW, SECONDS = 2000, 100_000, 60


class Publisher:
    def __init__(self, port: int) -> None:
        self._client, self._cursors = Client(CallbackAPIVersion.VERSION2), {}
        self.published: dict[tuple[str, int], float] = {}
        self._client.on_message = self._on_cursor
        self._client.max_inflight_messages = 0
        self._client.connect("127.0.0.1", port)
        self._client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._client.subscribe("habibot/cursor/#")

    def decide(self, streams: list[Stream], bar: np.void) -> float:
        """Seconds until the last of these streams has decided on the bar."""
        payload, bars, cursors = (
            bar_payload(bar.item()),
            *([s.topic(kind) for s in streams] for kind in ("bars", "cursor")),
        )
        done, started = cursor_payload(Cursor(*[int(bar["time"])] * 2)).encode(), time.time()
        for topic in bars:
            self._client.publish(topic, payload, qos=1)
        for topic in cursors:
            while self._cursors.get(topic, (None,))[0] != done:
                self._client.loop(1)
                assert time.time() - started < 60
        self.published |= {(stream.symbol, int(bar["time"])): started for stream in streams}
        return max(self._cursors[topic][1] for topic in cursors) - started

    def publish(self, topics: list[str], payloads: list[str], over: float) -> float:
        """Spread the messages over so many seconds, and return the time of the last."""
        started = time.time()
        for place, (topic, payload) in enumerate(zip(topics, payloads, strict=True)):
            if (early := started + over * place / len(topics) - time.time()) > 0:
                time.sleep(early)
            last = time.time()
            self._client.publish(topic, payload, qos=1)
        return last

    def wait_until(self, moment: float) -> None:
        while (left := moment - time.time()) > 0:
            self._client.loop(left)

    def _on_cursor(self, _: object, __: object, message: MQTTMessage) -> None:
        arrived = time.time()
        self._cursors[message.topic] = message.payload, arrived


@contextmanager
def trading(device: Device, policy: str, count: int, timeframe: int) -> Iterator[tuple[Publisher, list[Stream], Bars]]:
    """Yields a publisher, the streams, and bars to come, whose times are still to be set."""
    with service() as (daemon, broker, folder):
        bars = synthetic_bars(LONG_WINDOW + 200, timeframe, int(time.time()) - 3600, momentum=0.2)
        bars_file(bars[LONG_WINDOW - WINDOW - 1 : LONG_WINDOW], folder / "short.csv")
        bars_file(bars[: LONG_WINDOW - 1], folder / "long.csv")
        busy, *streams = (Stream(f"S{number}", timeframe) for number in range(count + 1))

        def keys(stream: Stream, policy: object, history: str, window: int) -> dict[str, object]:
            training = {"window": window, "every": "52w", "device": device.name}
            terms = {"symbol": stream.symbol, "timeframe": f"{timeframe}s", "history": history}
            return terms | {"policy": policy, "training": training}

        strategies = {each.symbol: keys(each, policy, "short.csv", WINDOW) for each in streams}
        daemon.configure(
            strategies | {"busy": keys(busy, LONG_SEARCH, "long.csv", LONG_WINDOW)},
            log={"level": "debug", "format": "json"},
        )
        daemon.start()
        config = load_config(daemon.config)
        while sum(bool(each["model"]) for each in status(config)["strategies"].values()) < count:
            time.sleep(1)
        publisher, [trainer] = Publisher(broker.port), children(daemon.process.pid, "kernels.workers")
        publisher.decide([busy], bars[LONG_WINDOW - 1])
        time.sleep(3)
        publisher.published.clear()
        worked, started = cpu_seconds(trainer), time.monotonic()
        yield publisher, streams, bars[LONG_WINDOW:]
        cores = (cpu_seconds(trainer) - worked) / (time.monotonic() - started)
        assert daemon.status("busy")["last_training"]["outcome"] == "running"
        commits = {(e["strategy"], e["bar"]): e["at"] for e in map(json.loads, daemon.log.splitlines()) if "at" in e}
        tell("committed", [commits[bar] - published for bar, published in publisher.published.items()])
        print(f"    the trainer used {cores:.1f} cores, and the daemon {mebibytes(daemon.process.pid):.0f} MiB")


def tell(what: str, seconds: list[float]) -> None:
    median, p99, most = np.percentile(seconds, [50, 99, 100]) * 1000
    print(f"    {what}: median {median:.2f} ms, 99th percentile {p99:.1f}, most {most:.1f}, of {len(seconds)}")


def run(device: Device, file: Path | None) -> None:
    for policy, count in (("mlp", 20), ("habi", 10)):
        print(f"  {policy}, a bar every {1000 // count} ms")
        with trading(device, policy, count, timeframe=1) as (publisher, streams, bars):
            seconds, bars["time"] = [], int(time.time()) + np.arange(len(bars))
            for bar in bars[:SECONDS]:
                for place, stream in enumerate(streams):
                    time.sleep(max(0, bar["time"] + 1 + place / count - time.time()))
                    seconds.append(publisher.decide([stream], bar))
            tell("cursor back", seconds)
    print("  200 strategies, whose one-minute bars come at once")
    with trading(device, "mlp", 200, timeframe=60) as (publisher, streams, bars):
        seconds, bars["time"] = [], 60 * (int(time.time()) // 60 - 1 + np.arange(len(bars)))
        for bar in bars[:3]:
            time.sleep(max(0, bar["time"] + 60 - time.time()))
            seconds.append(publisher.decide(streams, bar))
        tell("last cursor back", seconds)
