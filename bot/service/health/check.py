"""Tries each thing that the daemon will need, without changing its state."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

import aiomqtt

from bot.config.brokers import BrokerSettings
from bot.config.schema import Config, MqttFeed
from bot.config.secrets import redacted
from bot.config.strategy import StrategySettings
from bot.engine.plugins import CHECKED_DECISIONS, check_policy
from bot.engine.training import train
from bot.errors import UserError
from bot.execution.preflight import refusals, tradeable_specs
from bot.execution.test_trade import place_test_trade
from bot.feeds.messages import Stream
from bot.mqtt import MqttConnection, subscribe
from bot.service.health.endpoint import served
from bot.service.health.monitor import heartbeat_url
from bot.service.history import read_history
from bot.service.start import changed_keys, restore_engine
from bot.service.telemetry.alerts import sender
from bot.service.telemetry.metrics import Metrics
from bot.store.journal import Journal
from bot.store.listing import settled
from bot.store.lock import is_running
from bot.text import listing, plain
from bot.training.backends import device_for
from bot.training.frozen import frozen_model
from bot.training.trainer import warm_up_training
from bot.venues.venue import DelistedError, VenueError, open_venue
from kernels.device import open_device
from kernels.workers import Worker
from strategies.market.bars import NO_BARS, iso
from strategies.market.market import Market
from strategies.market.synthetic import synthetic_bars
from strategies.model import Model
from strategies.portfolio.panel import Panel
from strategies.registry import is_plugin


class Finding(NamedTuple):
    subject: str
    passed: bool
    detail: str


def check(config: Config, trade: bool = False, alert: bool = False) -> Iterator[Finding]:
    checks: list[tuple[str, Callable[[], str]]] = [
        ("state", partial(_state, config)),
        ("metrics", partial(_metrics, config)),
        ("alerts", partial(_alerts, alert)),
    ]
    if config.feed.kind == "mqtt":
        checks.append(("feed", partial(_run, _feed, config.feed, config)))
    if broker := config.broker:
        checks += [(f"{name}: broker", partial(_run, _venue, broker, name, config)) for name in config.strategies]
    if broker and (trade or any(strategy.live for strategy in config.strategies.values())):
        checks.append(("account", partial(_run, _account, broker, config)))
    if trade:
        checks += [(f"{name}: test trade", partial(_trade, name, config)) for name in config.strategies]
    for name, strategy in config.strategies.items():
        checks.append((f"{name}: evidence", partial(_evidence, name, config)))
        checks += [(f"{name}: data", partial(_data, name, config)), (f"{name}: device", partial(_device, strategy))]
    checks += [
        (f"{name}: policy", partial(_policy, each))
        for name, each in config.strategies.items()
        if is_plugin(each.policy)
    ]
    for subject, run_check in checks:
        try:
            yield Finding(subject, True, run_check())
        except (UserError, VenueError) as error:
            yield Finding(subject, False, redacted(str(error)))


def _run(question: Callable[..., Coroutine[None, None, str]], *arguments: object) -> str:
    return asyncio.run(question(*arguments))


def _state(config: Config) -> str:
    nearest = next(path for path in (config.state_dir, *config.state_dir.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that this user may write; set another state_dir")
    return f"{config.state_dir}" + (", in use by a running daemon" if is_running(config.state_dir) else "")


def _metrics(config: Config) -> str:
    with served(None if is_running(config.state_dir) else config.metrics.address, Metrics().registry, list):
        return f"http://{config.metrics.listen}/metrics" if config.metrics.listen else "off"


async def _feed(feed: MqttFeed, config: Config) -> str:
    topics = sorted({Stream(each.symbol, each.timeframe).topic("bars") for each in config.strategies.values()})
    try:
        async with MqttConnection(feed, lambda _: None).client() as client:
            await subscribe(client, topics)
    except aiomqtt.MqttError as error:
        refused = isinstance(error, aiomqtt.MqttCodeError)
        fix = "set feed.username and HABIBOT_FEED_PASSWORD" if refused else "start the broker, or correct feed.url"
        raise UserError(f"{feed.url}: {error}; {'set feed.ca_file' if 'CERTIFICATE' in str(error) else fix}") from None
    return f"{feed.url}; publish bars on {', '.join(topics)}"


def _alerts(try_them: bool) -> str:
    send, heartbeat = sender(), "; a heartbeat" if heartbeat_url() else ""
    if send is None and try_them:
        raise UserError("set HABIBOT_ALERT_URLS, or the systemd credential alert_urls")
    if send and try_them and not send("This is a test from `habibot check`.", False):
        raise UserError("no service took the test message; check the URLs")
    found = "a test was sent" if try_them else "set; --alert tests them" if send else "only the log"
    return found + heartbeat


async def _venue(broker: BrokerSettings, name: str, config: Config) -> str:
    strategy = await _listed(name, config)
    async with open_venue(broker, "hbread") as venue:
        spec, now = await venue.spec(strategy.symbol), int(time.time())
        found = f"{spec.name}, from {plain(float(spec.min_quantity) / strategy.contract.contract_size)} lots"
        if config.feed.kind == "mqtt":
            return found
        bars = await venue.bars(strategy.symbol, strategy.timeframe, now - 1000 * strategy.timeframe, now)
    return f"{found}; " + (f"its last bar opened at {iso(bars['time'][-1])}" if len(bars) else "no recent bars")


async def _account(broker: BrokerSettings, config: Config) -> str:
    live = {name: await _listed(name, config) for name, strategy in config.strategies.items() if strategy.live}
    async with open_venue(broker, "hbread") as venue:
        account = await venue.account()
        for specs in (await tradeable_specs(venue, live)).values():
            if refused := [error for error in refusals(specs).values() if not isinstance(error, DelistedError)]:
                raise UserError(listing(refused, 3))
    kind = "demo" if account.demo else "REAL MONEY"
    return f"{account.id} ({kind}), equity {account.equity:,.2f} {account.currency}; live: {', '.join(live) or 'none'}"


def _trade(name: str, config: Config) -> str:
    if config.broker is None:
        raise UserError("a test trade needs a `broker` section")
    if config.strategies[name].live and is_running(config.state_dir):
        raise UserError("the running daemon trades this symbol; stop it first")
    return asyncio.run(place_test_trade(config.broker, name, asyncio.run(_listed(name, config))))


async def _listed(name: str, config: Config) -> StrategySettings:
    """Return the strategy with the instrument that the daemon would trade."""
    strategy = config.strategies[name]
    with suppress(UserError, VenueError):  # another check reports it
        if config.broker:
            async with open_venue(config.broker, "hbread") as venue:
                strategy = strategy.listed_as(await venue.instrument(strategy.symbol))
    with Journal(config.state_dir) as journal:
        return settled(name, strategy, journal)


def _data(name: str, config: Config) -> str:
    strategy = asyncio.run(_listed(name, config))
    with Journal(config.state_dir) as journal:
        engine, _ = restore_engine(name, strategy, journal)
    bars, points = read_history(strategy, time.time())
    history, point = bars.get(strategy.symbol, NO_BARS), points.get(strategy.symbol)
    strategy, lookback = strategy.with_point(point), strategy.policy.lookback
    have = engine.state.bars + int((history["time"] > (engine.state.last_bar or -(2**62))).sum())
    needed = strategy.bars_needed
    if have < needed:
        rest = "fetch them" if config.feed.kind == "broker" else "wait for the rest, unless a `history` file has them"
        return f"{have:,} of the {needed:,} bars needed; it will {rest}"
    market = engine.market or Market.observe(strategy, history[:lookback])
    return f"{have:,} bars; " + "; ".join(f"{key} {value}" for key, value in market.assumptions().items())


def _evidence(name: str, config: Config) -> str:
    """Say what the next start will do to the evidence."""
    strategy = config.strategies[name]
    with Journal(config.state_dir) as journal:
        engine, _ = restore_engine(name, strategy, journal)
        changes, _ = changed_keys(name, strategy, journal)
    if changes:
        return (
            f"changed: {', '.join(changes)}. The next start drops the evidence, closes any real position, and walks "
            f"the history again; the gate then opens at {engine.state_for_new_walk().gate.threshold:g}"
        )
    if engine.state.lineage.dropped_because == "damaged":
        raise UserError("the pinned model cannot be loaded; start the daemon, and pin another or unpin")
    return "kept" if engine.state.gate.bets else "none yet"


def _policy(strategy: StrategySettings) -> str:
    """Train an own policy once and check its decisions, in a process that is ended if it hangs."""
    with closing(Worker()) as worker:
        try:
            return worker.submit(partial(_try_policy, strategy)).result(strategy.training.deadline)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"the {strategy.policy.kind} policy failed with {error!r}") from None


def _try_policy(strategy: StrategySettings) -> str:
    bars = read_history(strategy, time.time()).bars.get(strategy.symbol, NO_BARS)[-strategy.training.window :]
    if len(bars) < strategy.policy.lookback + CHECKED_DECISIONS:
        bars = synthetic_bars(strategy.training.window, strategy.timeframe, end=10**9)
    market = Market.observe(strategy, bars[: strategy.policy.lookback])
    frozen = frozen_model(strategy)
    outcome = frozen or next(
        train(strategy, [market], Panel.single(strategy.symbol, bars), [(0, len(bars))], open_device("cpu"))
    )
    if not isinstance(outcome, Model):
        return f"not checked, since its training failed: {outcome.reason}"
    check_policy(strategy.policy, outcome.tensors, bars, market)
    return "its decisions are sound, and do not change with later bars"


def _device(strategy: StrategySettings) -> str:
    if not strategy.policy.learns:
        return "none needed: the policy learns nothing"
    if frozen := frozen_model(strategy):
        learned_on = frozen.other_symbols([strategy.symbol]) or strategy.symbol
        return f"none needed: the model is frozen, and was trained on {learned_on}"
    if is_plugin(strategy.policy) and not strategy.training.cluster:
        return device_for(strategy).description
    _, description, outcome = warm_up_training(strategy)
    cluster = strategy.training.cluster
    if cluster and isinstance(outcome, Model) and cluster.address not in outcome.provenance.device:
        raise UserError(f"{description}; start it, or correct training.cluster")
    return description
