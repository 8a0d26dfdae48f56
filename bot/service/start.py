"""Starts each strategy: it applies changed settings, stores all the history to be found, and restores the engine."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.errors import UserError
from bot.model_files import Fingerprint, load_model, load_model_for, model_path
from bot.service.history import gather_history, store_history
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.store.bars import EARLIEST, LATEST
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow
from bot.store.listing import require_convertible, settled
from bot.store.panels import recent_bars
from bot.text import listing
from bot.training.frozen import frozen_model
from bot.venues.venue import Venue
from strategies.market.implied import with_implied_spreads
from strategies.registry import is_plugin

log = structlog.get_logger()


async def start_runners(
    strategies: Mapping[str, StrategySettings],
    services: Services,
    source: Venue | None,
    on_failure: Callable[[str, UserError], None],
) -> dict[str, StrategyRunner]:
    """Make the runners of strategies that are on their terms.

    `on_failure` is told of each that cannot start, and may raise to end the start.
    """
    journal, runners, points, left = services.journal, {}, {}, dict(strategies)

    @contextmanager
    def alone(name: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            del left[name]
            on_failure(name, error)

    for name, strategy in list(left.items()):
        with alone(name):
            journal.correct_migrated_point(name, strategy.instrument.point)
            apply_changes(name, strategy, journal)
            history, points[name] = await gather_history(name, strategy, journal, source, services.clock)
            store_history(name, strategy, history, journal, is_whole=source is None)
    for name, strategy in list(left.items()):  # with no await, so that a `pause` cannot slip in between
        with alone(name):
            engine, row = restore_engine(name, strategy, journal)
            engine.relist(_with_points(engine.strategy, points[name]))
            runners[name] = StrategyRunner(name, engine, row, services)
            runners[name].commit()
    return runners


def _with_points(strategy: StrategySettings, points: Mapping[str, float | None]) -> StrategySettings:
    return strategy.with_each(lambda terms: terms.with_point(points.get(terms.symbol)))


def restore_engine(name: str, strategy: StrategySettings, journal: Journal) -> tuple[Engine, StrategyRow]:
    """Return a strategy's engine as the journal left it, and its row under the present settings."""
    require_convertible(name, strategy := settled(name, strategy, journal))
    frozen = frozen_model(strategy)
    if frozen and (learned_on := frozen.other_symbols(strategy.traded)):
        log.warning("the model was trained on another symbol", strategy=name, trained_on=learned_on)
    stored, identity = journal.strategy(name), Identity.of(strategy, frozen)
    row = StrategyRow(
        identity, stored.device if stored and not frozen else None, paused=stored is not None and stored.paused
    )
    if stored is None or journal.last_received(name) is None:
        return Engine(strategy, frozen), row
    if other := identity.other_account(stored.identity):
        raise UserError(f"{journal.path} knows {name} as {other}; give the changed strategy a new name")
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
    return Engine(strategy, frozen, state, recent_bars(name, strategy, state, journal), models), row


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
    (changes, is_resized), stored = changed_keys(name, strategy, journal), journal.strategy(name)
    is_new = stored is None or journal.last_received(name) is None
    if not (changes or is_resized or is_new or (stored and set(stored.identity.members) - set(strategy.traded))):
        return
    engine, row = restore_engine(name, strategy, journal)
    with journal.transaction(durable=True):
        if changes:
            state, archive = engine.state_for_new_walk(), journal.archive_results(name)
            _price_spreads_again(name, engine.strategy, journal)
            facts = {"keys": changes, "threshold": state.gate.threshold, "earlier_trades": archive}
            log.warning("settings have changed; walking the history again", strategy=name, **facts, notify=True)
        else:
            state, symbols = engine.state, engine.portfolio.symbols
            if stored and not is_new:
                _close_removed(name, engine, stored.identity, journal)
            journal.add_trading(name, [(each.terms, *each.resize()) for each in symbols if is_resized])
        journal.save_strategy(name, row)
        journal.save_engine_state(name, state)


def _price_spreads_again(name: str, strategy: StrategySettings, journal: Journal) -> None:
    for symbol, own in journal.bars_between(name, strategy.traded, EARLIEST, LATEST).items():
        priced = own._replace(bars=with_implied_spreads(own.bars, strategy.terms_of(symbol)))
        journal.set_spreads(name, symbol, priced.at(own.bars["spread"] != priced.bars["spread"]))


def _close_removed(name: str, engine: Engine, stored: Identity, journal: Journal) -> None:
    """Close the virtual positions of symbols that have left the basket, on the terms that they had."""
    if removed := sorted(set(stored.members) - set(engine.strategy.traded)):
        before = stored.with_its_members(engine.strategy)
        recent = recent_bars(name, before, engine.state, journal)
        journal.add_trading(
            name, [(terms := before.terms_of(each), *engine.remove(terms, recent[each])) for each in removed]
        )
        log.info("symbols have left the basket, and are closed", strategy=name, symbols=listing(removed), notify=True)
