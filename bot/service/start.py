"""Starts each strategy: it applies changed settings, stores all the history to be found, and restores the engine."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import structlog

from bot.clock import Clock
from bot.config.schema import Config
from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.engine.state import EngineState
from bot.engine.trade import trades_of
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.feeds.polling import latest
from bot.files import read_bars, refuse_future
from bot.model_files import Fingerprint, load_model, load_model_for, model_path
from bot.service.runner import Services, StrategyRunner
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow
from bot.store.listing import require_convertible, settled
from bot.training.frozen import frozen_model
from bot.venues.venue import Venue, VenueError
from strategies.market.bars import NO_BARS, Bars, clock_slack, further_columns, min_gap, plain
from strategies.market.implied import with_implied_spreads
from strategies.market.narrowest import with_usual_spreads
from strategies.registry import is_plugin

log = structlog.get_logger()


async def start_runners(
    config: Config, services: Services, source: Venue | None, on_failure: Callable[[str, UserError], None]
) -> dict[str, StrategyRunner]:
    """Make the runners. `on_failure` is told of each strategy that cannot start, and may raise to end the start."""
    journal, runners, points = services.journal, {}, {}
    strategies = {name: settled(name, strategy, journal) for name, strategy in config.strategies.items()}

    @contextmanager
    def alone(name: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            del strategies[name]
            on_failure(name, error)

    for name, strategy in list(strategies.items()):
        with alone(name):
            journal.correct_migrated_point(name, strategy.instrument.point)
            apply_changes(name, strategy, journal)
            seen = journal.engine_state(name).bars
            history, points[name] = await _history(name, strategy, journal, services.clock.now())
            if source and 0 < seen + len(history) < strategy.bars_needed:
                history = await _extended(history, strategy, source, services.clock)
            store_history(name, with_implied_spreads(history, strategy), strategy.timeframe, journal)
    for name, strategy in list(strategies.items()):  # with no await, so that a `pause` cannot slip in between
        with alone(name):
            engine, row = restore_engine(name, strategy, journal)
            engine.relist(engine.strategy.with_point(points[name]))
            runners[name] = StrategyRunner(name, engine, row, services)
            runners[name].commit()
    return runners


def require_supported(name: str, strategy: StrategySettings) -> None:
    """Refuse what only a backtest can do: the daemon's journal and orders hold one symbol's plain bars."""
    if strategy.is_portfolio or strategy.policy.other_symbols:
        raise UserError(f"{name}: the daemon runs one symbol in a strategy; several can be backtested and trained")
    if strategy.policy.columns:
        raise UserError(f"{name}: the daemon's feeds bring no further columns, such as {strategy.policy.columns[0]}")
    if strategy.sizer and strategy.live:
        raise UserError(f"{name}: real orders do not follow `sizing`; remove it, or trade on paper")


def restore_engine(name: str, strategy: StrategySettings, journal: Journal) -> tuple[Engine, StrategyRow]:
    """Return a strategy's engine as the journal left it, and its row under the present settings."""
    require_supported(name, strategy)
    require_convertible(name, strategy := settled(name, strategy, journal))
    frozen = frozen_model(strategy)
    if frozen and (learned_on := frozen.other_symbols([strategy.symbol])):
        log.warning("the model was trained on another symbol", strategy=name, trained_on=learned_on)
    stored, identity = journal.strategy(name), Identity.of(strategy, frozen)
    row = StrategyRow(
        identity, stored.device if stored and not frozen else None, paused=stored is not None and stored.paused
    )
    if stored is None or journal.last_received(name) is None:
        return Engine(strategy, frozen), row
    if not identity.is_same_account(stored.identity):
        raise UserError(f"{journal.path} knows {name} as {stored.identity}; give the changed strategy a new name")
    state, models = journal.engine_state(name), {}
    if state.lineage.model and not frozen:
        strategy = _with_its_inputs(strategy, model_path(journal.path.parent, state.lineage.model))
    challenger = state.lineage.pending.model if state.lineage.pending else None
    for model in filter(None, () if frozen else (state.lineage.model, challenger)):
        try:
            models[model] = load_model_for(strategy, model_path(journal.path.parent, model))
        except UserError as error:
            if state.lineage.pinned and not state.lineage.frozen:
                log.error("the pinned model cannot serve; pin another, or unpin", strategy=name, cause=str(error))
            else:
                log.warning("a stored model cannot serve; training anew", strategy=name, cause=str(error))
    recent = journal.bars_until(name, state.last_bar, strategy.policy.memory)
    return Engine(strategy, frozen, state, recent, models), row


def _with_its_inputs(strategy: StrategySettings, serving: Path) -> StrategySettings:
    """Keep the default features that the serving model was trained on, though a later release may have others."""
    policy = strategy.policy
    if is_plugin(policy) or "features" in policy.model_fields_set:
        return strategy
    with suppress(UserError, KeyError, ValueError):  # the model is reported as it is loaded to serve
        learned = Fingerprint.of(load_model(serving).provenance.settings)
        if learned.kind == policy.kind and learned.features != policy.inputs and not learned.features.timeframe:
            kept = policy.with_defaults(features=learned.features.features, bars=learned.features.span)
            return strategy.model_copy(update={"policy": kept})
    return strategy


def changed_keys(name: str, strategy: StrategySettings, journal: Journal) -> tuple[list[str], bool]:
    """List the keys that bear on decisions and have changed since the last start, and say whether the size has."""
    if (stored := journal.strategy(name)) is None or journal.last_received(name) is None:
        return [], False
    identity = Identity.of(strategy, frozen_model(strategy))
    return identity.changes_since(stored.identity), identity.is_resized_from(stored.identity)


def apply_changes(name: str, strategy: StrategySettings, journal: Journal) -> None:
    """Bring a strategy's stored state in line with settings that the user has changed."""
    changes, is_resized = changed_keys(name, strategy, journal)
    if not (changes or is_resized or journal.last_received(name) is None):
        return
    engine, row = restore_engine(name, strategy, journal)
    with journal.transaction(durable=True):
        if changes:
            state, archive = engine.state_for_new_walk(), journal.archive_results(name)
            bars = journal.bars_until(name, journal.last_received(name), -1)
            journal.set_spreads(name, with_implied_spreads(bars, engine.strategy)[bars["spread"] == 0])
            facts = {"keys": changes, "threshold": state.gate.threshold, "earlier_trades": archive}
            log.warning("settings have changed; walking the history again", strategy=name, **facts, notify=True)
        else:
            journal.add_trades(name, trades_of(engine.portfolio.symbols[0].resize()))
            state = engine.state
        journal.save_strategy(name, row)
        journal.save_engine_state(name, state)


def store_history(name: str, history: Bars, timeframe: int, journal: Journal) -> None:
    """Store the bars that the journal lacks. Earlier ones count only while the strategy awaits its first model."""
    first, last = journal.bars_after(name, None, 1)[0], journal.last_received(name)
    earlier, later, state = NO_BARS, history, journal.engine_state(name)
    if last is not None:
        earlier = history[history["time"] <= first["time"][0] - min_gap(timeframe)]
        later = history[history["time"] >= last + min_gap(timeframe)]
    if state.bars and journal.time_before(name, state.last_bar, state.bars) is None:
        earlier = NO_BARS  # the journal has had them, and they were pruned
    elif len(earlier) and state.bars and (state.lineage.last_requested or state.lineage.model):
        text = "history from before the journal's first bar is left out; a new name would use it"
        log.warning(text, strategy=name, bars=len(earlier))
        earlier = NO_BARS
    with journal.transaction():
        journal.add_bars(name, ((*bar.item(), False) for bars in (earlier, later) for bar in bars))
        if len(earlier) and state.bars:
            journal.save_engine_state(name, EngineState(gate={"threshold": state.gate.threshold}, odds=state.odds))


def read_history(strategy: StrategySettings, now: float) -> tuple[Bars, float | None]:
    """Read the history file's finished bars, and its point.

    Terminals export the forming bar too: it closes after the file's time.
    """
    if strategy.history is None:
        return NO_BARS, None
    file = read_bars(strategy.history, strategy.timezone, strategy.timeframe, strategy.file, strategy.contract)
    if columns := further_columns(file.bars):
        log.warning("the daemon ignores these columns of the history, so a backtest differs", columns=list(columns))
    bars = plain(file.charged(strategy.with_point(file.spreads.point)))
    refuse_future(strategy.history, bars[:-1], strategy.timeframe)
    written = min(strategy.history.stat().st_mtime, now) + clock_slack(strategy.timeframe)
    return bars[:-1] if bars["time"][-1] + strategy.timeframe > written else bars, file.spreads.point


async def _history(name: str, strategy: StrategySettings, journal: Journal, now: float) -> tuple[Bars, float | None]:
    """Read the history file. A strategy that has its bars starts without it, as it may have a position to manage."""
    try:
        return await asyncio.to_thread(read_history, strategy, now)
    except UserError as error:
        if journal.time_before(name, journal.last_received(name), strategy.bars_needed) is None:
            raise
        log.error("the history file cannot be read; going on from the journal", strategy=name, cause=str(error))
        return NO_BARS, None


async def _extended(history: Bars, strategy: StrategySettings, source: Venue, clock: Clock) -> Bars:
    """Put the venue's bars before a history that is too short. If that fails, the feed will say what is wrong."""
    with suppress(VenueError, UserError):
        earlier = await latest(source, Stream(strategy.symbol, strategy.timeframe), strategy.bars_needed, 3, clock)
        earlier = with_usual_spreads(earlier, strategy) if source.narrowest_spreads else earlier
        return np.concatenate((earlier[earlier["time"] < history["time"][0]], history)) if len(history) else earlier
    return history
