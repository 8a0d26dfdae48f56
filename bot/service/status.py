"""What each strategy is doing, read from the journal. It works while the daemon is down, and imports no numba."""

import time
from typing import Any

import numpy as np

from bot.config.schema import Config, Strategy
from bot.engine.gate import why_unproven
from bot.engine.state import State
from bot.store.journal import Journal, Training
from bot.store.lock import is_running
from strategies.market.bars import iso

_LOST = {
    "expired": "the model has expired",
    "change": "the market has changed, and there is no model from since then yet",
    None: "there is no model yet",
}


def status(config: Config) -> dict[str, Any]:
    running, now = is_running(config.state_dir), time.time()
    with Journal(config.state_dir) as journal:
        strategies = {name: _strategy(name, each, journal, running, now) for name, each in config.strategies.items()}
    return {"running": running, "strategies": strategies}


def _strategy(name: str, strategy: Strategy, journal: Journal, running: bool | None, now: float) -> dict[str, Any]:
    entry = journal.entry(name)
    state = entry.state if entry else State()
    lineage, unproven = state.lineage, why_unproven(strategy, state)
    attempt = lineage.pending if lineage.pending and lineage.pending.reason != "study" else lineage.last_training
    return {
        "symbol": strategy.symbol,
        "bars": state.bars,
        "last_bar": _time(state.last_bar),
        "position": state.account.position.lots,
        "trades": state.account.trades,
        "profit": state.account.profit,
        "currency": strategy.currency,
        "model": lineage.model,
        "pinned": lineage.pinned,
        "relevance": round(state.relevance.overall, 3),
        "relevance_parts": {part: round(getattr(state.relevance, part), 3) for part in ("age", "drift", "results")},
        "trainings": journal.count_trainings(name),
        "last_training": attempt
        and {"last_bar": iso(attempt.last_bar), "reason": attempt.reason, "outcome": attempt.outcome},
        "next_training": None if lineage.pinned else _time(lineage.grid_time),
        "overdue": is_overdue(strategy, state),
        "device": entry and entry.device and entry.device.split(",")[0],
        "gate": ("open" if state.gate.open else "shut") if strategy.gate.enabled else "off",
        "not_proven": unproven,
        "not_trading": "the daemon is not running" if running is False else why_not_trading(strategy, state, now),
    }


def is_overdue(strategy: Strategy, state: State) -> bool:
    """Whether two slots of the schedule have passed without a new model."""
    trained = None if state.lineage.pinned else state.lineage.trained
    return trained is not None and state.bars - trained > 2 * strategy.every_bars + strategy.training.delay


def why_not_trading(strategy: Strategy, state: State, now: float) -> str | None:
    needed, lineage = strategy.bars_needed, state.lineage
    if state.last_bar is None or (state.bars < needed and (strategy.model or not lineage.model)):
        return f"warming up: {state.bars:,} of the {needed:,} bars needed; a `history` file would supply them"
    if lineage.model is None:
        failure = lineage.last_training and lineage.last_training.failure
        return _LOST[lineage.lost] + (f"; the last training failed: {failure}" if failure else "")
    closed = state.last_bar + strategy.timeframe
    if now - closed > max(2 * strategy.timeframe, 5):
        return f"no fresh bars: the last one closed at {iso(closed)}"
    if strategy.hours and not strategy.hours.sessions(np.array([closed]))[0]:
        return f"outside trading hours, {strategy.hours}"
    return None


def trainings(config: Config, name: str) -> list[dict[str, Any]]:
    """Each training that has taken effect, oldest first, with what became of its model."""
    with Journal(config.state_dir) as journal:
        entry, records = journal.entry(name), journal.trainings(name)
    lineage = (entry.state if entry else State()).lineage

    def fate(record: Training) -> str:
        if record.model is None:
            return f"failed: {record.failure}"
        if record.model == lineage.model:
            return "pinned" if lineage.pinned else "serving"
        return "refused" if record.refused else "retired"

    return [
        {
            "model": each.model,
            "reason": each.reason,
            "last_bar": iso(each.last_bar),
            "took_effect": iso(each.took_effect),
            "state": fate(each),
        }
        for each in records
    ]


def _time(seconds: int | None) -> str | None:
    return None if seconds is None else iso(seconds)
