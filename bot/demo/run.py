"""Runs an MQTT broker, the daemon and a publisher in this process, with their state in a temporary folder."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from amqtt.broker import Broker

from bot.config.schema import Config, MqttFeed
from bot.demo.view import summary, watch
from bot.feeds.messages import Stream
from bot.feeds.replay import Replay
from bot.service.daemon import Daemon
from strategies.market.market import Market
from strategies.market.synthetic import synthetic_bars

_STREAM = Stream("SYNTHETIC", 300)
_WINDOW = 2000
_MOMENTUM = 0.2
_BARS_A_SECOND = 250


async def run_demo(count: int) -> str:
    """Trade `count` synthetic bars, and return the summary to print."""
    bars = synthetic_bars(_WINDOW + count, _STREAM.timeframe, int(time.time()), _MOMENTUM)
    strategy = {
        **_STREAM._asdict(),
        "instrument": {"kind": "other", "quote": "USD"},
        "training": {"window": _WINDOW, "every": "1d"},
    }
    with TemporaryDirectory(prefix="habibot-demo-") as folder:
        async with _broker() as url:
            keys = {"feed": {"url": url}, "metrics": {"listen": None}, "strategies": {"demo": strategy}}
            config = Config.model_validate(keys, context=Path(folder))
            feed = MqttFeed(url=url)
            async with asyncio.TaskGroup() as tasks:
                background = tasks.create_task(Daemon(config).serve()), tasks.create_task(watch(config, len(bars)))
                await Replay({_STREAM.symbol: bars[:_WINDOW]}, _STREAM.timeframe).run(feed)
                await Replay({_STREAM.symbol: bars}, _STREAM.timeframe, _BARS_A_SECOND).run(feed)
                for task in background:
                    task.cancel()
        settings = config.strategies["demo"]
        return summary(config, Market.observe(settings, bars[: settings.policy.lookback]))


@asynccontextmanager
async def _broker() -> AsyncIterator[str]:
    for noisy in ("amqtt", "transitions"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    anyone = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anyone})
    await broker.start()
    try:
        yield f"mqtt://{address}"
    finally:
        await broker.shutdown()
