"""Runs the checks in turn. One that fails keeps no other from running, unless that depends on it."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bot.config.brokers import BrokerSettings
from bot.config.schema import Config
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.execution.test_trade import place_test_trade
from bot.feeds.messages import Stream
from bot.service.check.feed import check_feed
from bot.service.check.finding import Finding, Findings
from bot.service.check.strategy import check_data, check_device, check_evidence, check_own_policy, check_terms
from bot.service.check.venue import SymbolSurvey, check_account
from bot.service.health.endpoint import served
from bot.service.health.monitor import heartbeat_url
from bot.service.listings import listings
from bot.service.start import restore_engine
from bot.service.telemetry.alerts import sender
from bot.service.telemetry.metrics import Metrics
from bot.service.terms import on_terms
from bot.store.journal import Journal
from bot.store.lock import is_running
from bot.venues.venue import open_venue
from strategies.market.instrument import Instrument
from strategies.registry import is_plugin

Strategies = dict[str, StrategySettings]


def check(config: Config, trade: bool = False, alert: bool = False) -> Iterator[Finding]:
    yield from _tried("state", partial(_state, config))
    yield from _tried("metrics", partial(_metrics, config))
    yield from _tried("alerts", partial(_alerts, alert))
    found = Findings()
    strategies = asyncio.run(_at_the_venue(config.broker, config, trade, found)) if config.broker else None
    if strategies is None:
        strategies = _on_terms(config, {}, found)
    yield from found
    if (feed := config.feed).kind == "mqtt":
        known = (config.strategies | strategies).values()
        streams = {Stream(symbol, each.timeframe) for each in known for symbol in each.streams}
        yield from _tried("feed", lambda: asyncio.run(check_feed(feed, streams)))
    for name, strategy in strategies.items():
        if trade:
            yield from _tried(f"{name}: test trade", partial(_trade, name, strategy, config))
        yield from _stored(name, strategy, config)
        yield from _tried(f"{name}: device", partial(check_device, strategy))
        if is_plugin(strategy.policy):
            yield from _tried(f"{name}: policy", partial(check_own_policy, strategy))


def _tried(subject: str, run_check: Callable[[], str]) -> Findings:
    with (found := Findings()).trying(subject) as details:
        details.append(run_check())
    return found


async def _at_the_venue(broker: BrokerSettings, config: Config, trade: bool, found: Findings) -> Strategies | None:
    """Check the symbols and the account, and return the strategies on the venue's terms; None if it does not open."""
    strategies = None
    with found.trying("broker"):
        async with open_venue(broker, "hbread") as venue:
            strategies = _on_terms(config, await listings(config.strategies, venue), found)
            survey = SymbolSurvey(venue, has_feed=config.feed.kind == "broker")
            for name, strategy in (config.strategies | strategies).items():
                with found.trying(f"{name}: broker") as details:
                    details.append(await survey.check(strategy))
            if (live := {name: each for name, each in strategies.items() if each.live}) or trade:
                with found.trying("account") as details:
                    details.append(await check_account(venue, live))
    return strategies


def _on_terms(config: Config, listed: Mapping[str, Instrument], found: Findings) -> Strategies:
    """Return the strategies as the daemon would trade them, without those whose terms cannot be read."""
    strategies = {}
    with found.trying("journal"), Journal(config.state_dir) as journal:
        for name, strategy in config.strategies.items():
            with found.trying(f"{name}: terms") as details:
                strategies[name] = on_terms(name, strategy, journal, listed, is_strict=True)
                details += [check_terms(strategies[name])] if strategy.is_portfolio else []
    return strategies


def _stored(name: str, strategy: StrategySettings, config: Config) -> Findings:
    engine = None
    with (found := Findings()).trying(f"{name}: evidence") as details, Journal(config.state_dir) as journal:
        engine, _ = restore_engine(name, strategy, journal)
        details.append(check_evidence(name, engine, journal))
    if engine:
        found += _tried(f"{name}: data", partial(check_data, engine, config.feed.kind == "broker"))
    return found


def _state(config: Config) -> str:
    nearest = next(path for path in (config.state_dir, *config.state_dir.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"{nearest} is not a folder that this user may write; set another state_dir")
    return f"{config.state_dir}" + (", in use by a running daemon" if is_running(config.state_dir) else "")


def _metrics(config: Config) -> str:
    with served(None if is_running(config.state_dir) else config.metrics.address, Metrics().registry, list):
        return f"http://{config.metrics.listen}/metrics" if config.metrics.listen else "off"


def _alerts(try_them: bool) -> str:
    send, heartbeat = sender(), "; a heartbeat" if heartbeat_url() else ""
    if send is None and try_them:
        raise UserError("set HABIBOT_ALERT_URLS, or the systemd credential alert_urls")
    if send and try_them and not send("This is a test from `habibot check`.", False):
        raise UserError("no service took the test message; check the URLs")
    found = "a test was sent" if try_them else "set; --alert tests them" if send else "only the log"
    return found + heartbeat


def _trade(name: str, strategy: StrategySettings, config: Config) -> str:
    if config.broker is None:
        raise UserError("a test trade needs a `broker` section")
    if strategy.live and is_running(config.state_dir):
        raise UserError("the running daemon trades this strategy; stop it first")
    return asyncio.run(place_test_trade(config.broker, name, strategy))
