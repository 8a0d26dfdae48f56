"""Tries each thing that the daemon will need, without changing its state."""

import asyncio
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import aiomqtt

from bot.config.schema import Config, Strategy
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.feeds.mqtt import Connection, subscribe
from bot.service.jobs import rehearse
from bot.service.metrics import Metrics
from bot.service.restore import read_history, restore_engine
from bot.store.journal import Journal
from bot.store.lock import is_running
from strategies.market.market import Market


class Finding(NamedTuple):
    subject: str
    passed: bool
    detail: str


def check(config: Config) -> Iterator[Finding]:
    trials: list[tuple[str, Callable[[], str]]] = [
        ("state", partial(_state, config)),
        ("metrics", partial(_metrics, config)),
        ("feed", lambda: asyncio.run(_feed(config))),
    ]
    for name, strategy in config.strategies.items():
        trials += [(f"{name}: data", partial(_data, name, config)), (f"{name}: device", partial(_device, strategy))]
    for subject, trial in trials:
        try:
            yield Finding(subject, True, trial())
        except UserError as error:
            yield Finding(subject, False, str(error))


def _state(config: Config) -> str:
    nearest = next(path for path in (config.state_dir, *config.state_dir.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that this user may write; set another state_dir")
    return f"{config.state_dir}" + (", in use by a running daemon" if is_running(config.state_dir) else "")


def _metrics(config: Config) -> str:
    with Metrics().served(None if is_running(config.state_dir) else config.metrics.address):
        return f"http://{config.metrics.listen}/metrics" if config.metrics.listen else "off"


async def _feed(config: Config) -> str:
    topics = sorted({Stream(each.symbol, each.timeframe).topic("bars") for each in config.strategies.values()})
    try:
        async with Connection(config.feed, lambda _: None).client() as client:
            await subscribe(client, topics)
    except aiomqtt.MqttError as error:
        refused = isinstance(error, aiomqtt.MqttCodeError)
        fix = "set feed.username and HABIBOT_FEED_PASSWORD" if refused else "start the broker, or correct feed.url"
        raise UserError(
            f"{config.feed.url}: {error}; {'set feed.ca_file' if 'CERTIFICATE' in str(error) else fix}"
        ) from None
    return f"{config.feed.url}; publish bars on {', '.join(topics)}"


def _data(name: str, config: Config) -> str:
    strategy = config.strategies[name]
    with Journal(config.state_dir) as journal:
        engine = restore_engine(name, strategy, journal, config.state_dir)
    history, lookback = read_history(strategy), strategy.policy.lookback
    have = engine.state.bars + int((history["time"] > (engine.state.last_bar or -(2**62))).sum())
    needed = strategy.bars_needed
    if have < needed:
        return f"{have:,} of the {needed:,} bars needed; it will wait for the rest, unless a `history` file has them"
    market = engine.market or Market.observe(strategy, history[:lookback])
    return f"{have:,} bars; " + "; ".join(f"{key} {value}" for key, value in market.assumptions().items())


def _device(strategy: Strategy) -> str:
    return "none needed: the model is frozen" if strategy.model else rehearse(strategy)[0]
