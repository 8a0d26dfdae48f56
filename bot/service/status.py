"""What each strategy is doing, read from the journal. It works while the daemon is down, and imports no numba."""

import time
from typing import Any

import numpy as np

from bot.config.schema import Config, Strategy
from bot.engine.state import Attempt, State
from bot.store.journal import Journal
from bot.store.lock import is_running
from strategies.market.bars import iso


def status(config: Config) -> dict[str, Any]:
    running, now = is_running(config.state_dir), time.time()
    with Journal(config.state_dir) as journal:
        strategies = {
            name: _strategy(name, strategy, journal, running, now) for name, strategy in config.strategies.items()
        }
    return {"running": running, "strategies": strategies}


def _strategy(name: str, strategy: Strategy, journal: Journal, running: bool | None, now: float) -> dict[str, Any]:
    entry = journal.entry(name)
    state = entry.state if entry else State()
    return {
        "symbol": strategy.symbol,
        "bars": state.bars,
        "last_bar": _time(state.last_bar),
        "position": state.account.position.lots,
        "trades": state.account.trades,
        "profit": state.account.realised + state.account.unrealised,
        "currency": strategy.currency,
        "model": state.model,
        "trainings": journal.trainings(name),
        "last_training": _attempt(state.pending or state.last_training),
        "next_training": _time(state.next_training),
        "device": entry and entry.device and entry.device.split(",")[0],
        "not_trading": "the daemon is not running" if running is False else why_not_trading(strategy, state, now),
    }


def why_not_trading(strategy: Strategy, state: State, now: float) -> str | None:
    needed = strategy.bars_needed
    if state.last_bar is None or (state.bars < needed and (strategy.model or not state.model)):
        return f"warming up: {state.bars:,} of the {needed:,} bars needed; a `history` file would supply them"
    if state.model is None:
        if state.failures and state.last_training:
            return (
                f"no model: {state.failures} failed training(s) in a row, the last with: {state.last_training.failure}"
            )
        return "no model yet: one takes over when its training and training.delay have passed"
    closed = state.last_bar + strategy.timeframe
    if now - closed > max(2 * strategy.timeframe, 5):
        return f"no fresh bars: the last one closed at {iso(closed)}"
    if strategy.hours and not strategy.hours.sessions(np.array([closed]))[0]:
        return f"outside trading hours, {strategy.hours}"
    return None


def _attempt(attempt: Attempt | None) -> dict[str, str] | None:
    if attempt is None:
        return None
    outcome = "ok" if attempt.model else f"failed: {attempt.failure}" if attempt.finished else "running"
    return {"last_bar": iso(attempt.last_bar), "outcome": outcome}


def _time(seconds: int | None) -> str | None:
    return None if seconds is None else iso(seconds)
