"""Reads from the journal what each strategy is doing. It works while the daemon is down, and imports no numba."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from bot.config.schema import Config
from bot.config.strategy import StrategySettings
from bot.engine.schedule import is_overdue
from bot.engine.snapshot import gate_block_reason
from bot.engine.state import EngineState
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.view import RealAccount, RealPosition, real_account, real_accounts
from bot.model_files import model_path
from bot.service.health.blockers import (
    Blocker,
    failure_blocker,
    is_stale,
    real_blocker,
    symbol_blocker,
    virtual_blocker,
)
from bot.store.feed_states import FeedState, feed_state
from bot.store.journal import Journal, TrainingRow
from bot.store.lock import is_running
from bot.text import excerpt, listing
from strategies.market.bars import iso
from strategies.market.instrument import usual_capital
from strategies.settings import DAY


def status(config: Config, only: str | None = None, broken: Mapping[str, UserError] = {}) -> dict[str, Any]:
    """Describe every strategy, or `only` one. `broken` holds those whose policy does not load."""
    running, now = is_running(config.state_dir), time.time()
    with Journal(config.state_dir) as journal:
        journal.db.execute("BEGIN")  # so that all is of one moment
        ledger = Ledger(journal)
        strategies = {
            name: _strategy(name, each, journal, ledger, running, now)
            for name, each in config.strategies.items()
            if only in (None, name)
        }
    live = [name for name, facts in strategies.items() if facts["live"]]
    managed = {(each.account, name) for name in live for each in ledger.accounts_of(name)[-1:]}
    left = [
        {"strategy": real.strategy, **_real(real, position)}
        for real in real_accounts(ledger)
        if only in (None, real.strategy) and (real.account, real.strategy) not in managed
        for position in real.positions.values()
        if position.is_open
    ]
    strategies |= {name: {"not_trading": str(error)} for name, error in broken.items() if only in (None, name)}
    if only is not None and not (strategies or left):
        raise UserError(
            f"there is no strategy {excerpt(only)}; the config has {listing([*config.strategies, *broken], 50)}"
        )
    return {"running": running, "strategies": strategies, "left_open": left}


def _strategy(
    name: str, strategy: StrategySettings, journal: Journal, ledger: Ledger, running: bool | None, now: float
) -> dict[str, Any]:
    row, state, feed = journal.strategy(name), journal.engine_state(name), feed_state(journal, name)
    real = real_account(ledger, name)
    paused = row is not None and row.paused
    if running:
        strategy = strategy.model_copy(update={"live": row is not None and row.live})
    elif running is False:
        feed = FeedState(error=feed.error)  # which may be why it stopped
    lineage, gate = state.lineage, state.gate
    run = lineage.pending if lineage.pending and lineage.pending.reason != "study" else lineage.last_training
    reason = virtual_blocker(strategy, state, now, feed)
    if strategy.live or paused:
        reason = real_blocker(strategy, state, paused, real, reason)
    reason = failure_blocker(row) or reason
    if running and row is None:
        reason = Blocker("starting", "the daemon has not taken it up: it is still starting, or needs a restart")
    elif running is False:
        reason = Blocker("down", "the daemon is not running")
    symbols = _symbols(strategy, state, feed, real, now)
    own = dict.fromkeys(("position", "target")) if strategy.is_portfolio else symbols[strategy.symbol]
    currency = row.identity.unit.currency if row and row.identity.unit else strategy.currency
    volatility = state.volatility.yearly(strategy.account.capital or usual_capital(currency))
    return {
        "symbol": strategy.symbol,
        "bars": state.bars,
        "last_bar": _time(state.last_bar),
        "position": own["position"],
        "target": own["target"],
        "positions": sum(bool(each["position"]) for each in symbols.values()),
        "trades": sum(each["trades"] for each in symbols.values()),
        "profit": float(state.profit),
        "currency": currency,
        "volatility": volatility and round(volatility, 4),
        "target_volatility": strategy.sizer.volatility if strategy.sizer and (state.sizer or not state.bars) else None,
        "model": lineage.model,
        "pinned": lineage.pinned and strategy.policy.learns,
        "relevance": round(state.relevance.overall, 3),
        "relevance_parts": {part: round(getattr(state.relevance, part), 3) for part in ("age", "drift", "results")},
        "trainings": journal.count_trainings(name),
        "last_training": run and {"last_bar": iso(run.last_bar), "reason": run.reason, "outcome": run.outcome},
        "next_training": None if lineage.pinned else _time(lineage.grid_time),
        "overdue": is_overdue(strategy, state),
        "device": row and row.device,
        "gate": ("open" if gate.open else "shut") if strategy.gate.enabled else "off",
        "evidence": round(min(gate.evidence / gate.threshold, 1), 4),
        "not_proven": gate_block_reason(strategy, state),
        "days_to_open": (wait := state.seconds_to_open) and round(wait / DAY, 1),
        "live": strategy.live,
        "paused": paused,
        "real": real and _real_account(strategy, real),
        "feed_error": feed.error,
        "reason": reason and reason.code,
        "not_trading": reason and reason.text,
        "symbols": symbols,
    }


def _symbols(
    strategy: StrategySettings, state: EngineState, feed: FeedState, real: RealAccount | None, now: float
) -> dict[str, dict[str, Any]]:
    """Describe each symbol that is traded or has been, and each input whose feed is at fault."""
    positions, found = real.positions if real else {}, {}
    held = (symbol for symbol, each in positions.items() if each.is_open)
    for symbol in sorted({*strategy.traded, *state.symbols, *held, *feed.overdue, *feed.troubles}):
        own, position = state.of(symbol), positions.get(symbol)
        blocker = symbol_blocker(symbol, own, strategy.timeframe, feed, position if strategy.live else None, now)
        found[symbol] = {
            "last_bar": _time(own.last_bar),
            "stale": not own.ended and is_stale(own.last_bar, strategy.timeframe, now),
            "ended": own.ended,
            "position": own.account.position.lots,
            "target": own.account.intended_lots,
            "stop": (own.account.position.lots and own.account.position.stop) or None,
            "trades": own.account.trades,
            "profit": own.account.profit,
            "real": position and _position(position) | {"target": position.target},
            "reason": blocker and blocker.code,
            "not_trading": blocker and blocker.text,
        }
    return found


def _real_account(strategy: StrategySettings, real: RealAccount) -> dict[str, Any] | None:
    if not strategy.is_portfolio:
        return _real(real, own) if (own := real.positions.get(strategy.symbol)) else None
    whole = {"account": real.account, "symbol": strategy.symbol, "profit": real.profit, "fees": real.fees}
    held = {"positions": sum(bool(each.lots) for each in real.positions.values()), "exposure": real.exposure}
    return dict.fromkeys(("position", "stop", "last_order")) | whole | held | {"currency": real.currency}


def _real(real: RealAccount, position: RealPosition) -> dict[str, Any]:
    return {"account": real.account, "symbol": position.symbol, **_position(position), "currency": real.currency}


def _position(position: RealPosition) -> dict[str, Any]:
    figures = {"position": position.lots, "stop": position.stop, "profit": position.profit, "fees": position.fees}
    return figures | {"last_order": position.last_order}


def trainings(config: Config, name: str) -> list[dict[str, Any]]:
    """List each training that has taken effect, oldest first, with what became of its model."""
    with Journal(config.state_dir) as journal:
        lineage, records = journal.engine_state(name).lineage, journal.trainings(name)

    def outcome(record: TrainingRow) -> str:
        if record.model is None:
            return f"failed: {record.failure}"
        if record.model == lineage.model:
            return "pinned" if lineage.pinned else "serving"
        if not model_path(config.state_dir, record.model).exists():
            return "pruned"
        return "refused" if record.refused else "retired"

    return [
        {
            "model": each.model,
            "reason": each.reason,
            "last_bar": iso(each.last_bar),
            "took_effect": iso(each.took_effect),
            "state": outcome(each),
        }
        for each in records
    ]


@lru_cache(1024)
def _time(seconds: int | None) -> str | None:
    return None if seconds is None else iso(seconds)
