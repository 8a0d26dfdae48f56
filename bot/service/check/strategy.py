"""Checks a strategy that is on its terms: its evidence, its history, its device and its own policy."""

import time
from collections import Counter
from contextlib import closing
from functools import partial

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.engine.inputs import lined_up
from bot.engine.plugins import CHECKED_DECISIONS, check_policy
from bot.engine.training import train
from bot.errors import UserError
from bot.files.folder import Symbols
from bot.files.instruments import read_instruments
from bot.service.history import History, read_history
from bot.service.start import changed_keys
from bot.service.terms import instruments_file
from bot.store.bars import or_earliest
from bot.store.journal import Journal
from bot.text import listing
from bot.training.backends import device_for
from bot.training.frozen import frozen_model
from bot.training.trainer import for_warm_up, warm_up_training
from kernels.device import open_device
from kernels.workers import Worker
from strategies.market.bars import NO_BARS, with_columns
from strategies.market.market import Market
from strategies.market.synthetic import synthetic_bars
from strategies.model import Model
from strategies.pooling import markets_of
from strategies.portfolio.panel import Series
from strategies.registry import is_plugin
from strategies.settings import percent_text


def check_evidence(name: str, engine: Engine, journal: Journal) -> str:
    """Say what the next start will do to the evidence, and to the symbols that were added or removed."""
    state, traded = engine.state, set(engine.strategy.traded)
    if changes := changed_keys(name, engine.strategy, journal)[0]:
        return (
            f"changed: {listing(changes)}. The next start drops the evidence, closes any real position, and walks "
            f"the history again; the gate then opens at {engine.state_for_new_walk().gate.threshold:g}"
        )
    if state.lineage.dropped_because == "damaged":
        raise UserError("the pinned model cannot be loaded; start the daemon, and pin another or unpin")
    found, row = ["kept" if state.gate.bets else "none yet"], journal.strategy(name)
    before = set(row.identity.members) if row and row.identity.members and state.bars else traded
    if added := sorted(traded - before):
        found.append(f"the next start adds {listing(added)}, whose earlier bars are only learned from")
    if removed := sorted(before - traded):
        found.append(f"the next start removes {listing(removed)}, and closes any position there")
    return "; ".join(found)


def check_data(engine: Engine, has_venue_feed: bool) -> str:
    strategy, history = engine.strategy, read_history(engine.strategy, time.time())
    needed, last = strategy.bars_needed, or_earliest(engine.state.last_bar)
    times = np.concatenate([history.bars.get(symbol, NO_BARS)["time"] for symbol in strategy.traded])
    later = times[times > last]
    have = engine.state.bars + len(np.unique(later // strategy.timeframe) if strategy.is_portfolio else later)
    rest = "fetch them" if has_venue_feed else "wait for the rest, unless `history` has them"
    found = [f"{have:,} of the {needed:,} bars needed; it will {rest}" if have < needed else f"{have:,} bars"]
    if have >= needed and not strategy.is_portfolio:
        terms, first = strategy.with_point(history.points.get(strategy.symbol)), history.bars.get(strategy.symbol)
        market = engine.market or (first is not None and Market.observe(terms, first[: strategy.policy.lookback]))
        found += [f"{key} {value}" for key, value in (market.assumptions() if market else {}).items()]
    return "; ".join(found + (_lacking(engine, history) if strategy.history and len(strategy.streams) > 1 else []))


def _lacking(engine: Engine, history: History) -> list[str]:
    """Name the symbols whose history is missing or too short, and which will so join later."""
    strategy, files = engine.strategy, history.bars
    new = [symbol for symbol in strategy.streams if engine.state.of(symbol).last_bar is None]
    short = [symbol for symbol in new if symbol in files and len(files[symbol]) < strategy.policy.lookback]
    missing = [symbol for symbol in new if symbol not in files]
    return [
        f"files for {len(files):,} of {len(strategy.streams):,} symbols",
        *[f"none for {listing(missing)}"] * bool(missing),
        *[f"fewer than {strategy.policy.lookback} bars for {listing(short)}"] * bool(short),
    ]


def check_terms(strategy: StrategySettings) -> str:
    """Sum up a portfolio's account and its members' terms, and name those that are only a guess."""
    members, sizer = strategy.members, strategy.sizer
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(each.contract.kind for each in members).items())
    found = [kinds, f"capital {strategy.capital:,.10g} {strategy.currency}"]
    found.append(f"sized to a volatility of {percent_text(sizer.volatility)}" if sizer else "each trades as if alone")
    if inputs := sorted(set(strategy.inputs) - set(strategy.traded)):
        found.append(f"it also needs the bars of {listing(inputs)}")
    if table := instruments_file(strategy):
        rows = Symbols(read_instruments(table))
        unlisted = [each.symbol for each in members if not rows.find(each.symbol)]
        found.append(f"{table} has " + (f"no row for {listing(unlisted)}" if unlisted else "a row for each"))
    if guessed := [each.symbol for each in members if not each.contract.known and each.costs.commission is None]:
        found.append(f"unknown, and so on guessed costs: {listing(guessed)}")
    return "; ".join(found)


def check_own_policy(strategy: StrategySettings) -> str:
    """Train an own policy once and check its decisions, in a process that is ended if it hangs."""
    with closing(Worker()) as worker:
        try:
            return worker.submit(partial(_try_policy, strategy)).result(strategy.training.deadline)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"the {strategy.policy.kind} policy failed with {error!r}") from None


def _try_policy(strategy: StrategySettings) -> str:
    """Try it on two symbols at most: on their history, or on invented bars if any of that is too short."""
    history, frozen = read_history(strategy, time.time()).bars, frozen_model(strategy)
    strategy, window = for_warm_up(strategy)[0], strategy.training.window
    bars = {symbol: history.get(symbol, NO_BARS)[-window:] for symbol in strategy.streams}
    if min(map(len, bars.values())) < strategy.policy.lookback + CHECKED_DECISIONS:
        invented = synthetic_bars(window, strategy.timeframe, end=10**9)
        bars = {
            each: with_columns(invented, dict.fromkeys(strategy.columns_of(each), invented["close"])) for each in bars
        }
    known = {symbol: Series.of(own, strategy.timeframe) for symbol, own in bars.items()}
    panel = lined_up(strategy, {symbol: known[symbol] for symbol in strategy.traded}, known)
    markets = markets_of(strategy.members, strategy.policy, panel)
    outcome = frozen or next(train(strategy, markets, panel, [(0, len(panel))], open_device("cpu")))
    if not isinstance(outcome, Model):
        return f"not checked, since its training failed: {outcome.reason}"
    for symbol, own, market in zip(panel.symbols, panel.bars, markets, strict=True):
        if market and (tensors := outcome.tensors_for(symbol)) is not None:
            check_policy(strategy.policy, tensors, own, market)
    return "its decisions are sound, and do not change with later bars"


def check_device(strategy: StrategySettings) -> str:
    if not strategy.policy.learns:
        return "none needed: the policy learns nothing"
    if frozen := frozen_model(strategy):
        learned_on = frozen.other_symbols(strategy.traded) or strategy.symbol
        return f"none needed: the model is frozen, and was trained on {learned_on}"
    if is_plugin(strategy.policy) and not strategy.training.cluster:
        return device_for(strategy).description
    _, description, outcome = warm_up_training(strategy)
    cluster = strategy.training.cluster
    if cluster and isinstance(outcome, Model) and cluster.address not in outcome.provenance.device:
        raise UserError(f"{description}; start it, or correct training.cluster")
    return description
