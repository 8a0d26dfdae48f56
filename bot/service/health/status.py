"""Reads from the journal what each strategy is doing. It works while the daemon is down, and imports no numba."""

import time
from collections.abc import Mapping
from typing import Any

from bot.config.schema import Config
from bot.config.strategy import StrategySettings
from bot.engine.schedule import is_overdue
from bot.engine.snapshot import gate_block_reason
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.view import RealAccount, RealPosition, real_account, real_accounts
from bot.model_files import model_path
from bot.service.health.blockers import failure_blocker, real_blocker, virtual_blocker
from bot.store.journal import Journal, TrainingRow
from bot.store.lock import is_running
from strategies.market.bars import iso
from strategies.settings import DAY


def status(config: Config, only: str | None = None, broken: Mapping[str, UserError] = {}) -> dict[str, Any]:
    """Describe every strategy, or `only` one. `broken` holds those whose policy does not load."""
    running, now = is_running(config.state_dir), time.time()
    with Journal(config.state_dir) as journal:
        ledger = Ledger(journal)
        strategies = {
            name: _strategy(name, each, journal, ledger, bool(running), now) for name, each in config.strategies.items()
        }
    if running is False:
        for facts in strategies.values():
            facts["not_trading"] = "the daemon is not running"
    managed = [real_account(ledger, name) for name, facts in strategies.items() if facts["live"]]
    left = [
        {"strategy": real.strategy, **_real(real, position)}
        for real in real_accounts(ledger)
        for position in real.positions.values()
        if position.is_open and real not in managed
    ]
    strategies |= {name: {"not_trading": str(error)} for name, error in broken.items()}
    if only is not None:
        left = [facts for facts in left if facts["strategy"] == only]
        if only not in strategies and not left:
            raise UserError(f"there is no strategy {only}; the config has {', '.join(strategies)}")
        strategies = {name: facts for name, facts in strategies.items() if name == only}
    return {"running": running, "strategies": strategies, "left_open": left}


def _strategy(
    name: str, strategy: StrategySettings, journal: Journal, ledger: Ledger, running: bool, now: float
) -> dict[str, Any]:
    row, state = journal.strategy(name), journal.engine_state(name)
    real = real_account(ledger, name)
    paused = row is not None and row.paused
    if running:
        strategy = strategy.model_copy(update={"live": row is not None and row.live})
    lineage, gate_block = state.lineage, gate_block_reason(strategy, state)
    run = lineage.pending if lineage.pending and lineage.pending.reason != "study" else lineage.last_training
    target = state.sole.account.target
    reason = virtual_blocker(strategy, state, now)
    if strategy.live or paused:
        reason = real_blocker(strategy, state, paused, real, now)
    reason = failure_blocker(row) or reason
    not_trading = reason.text if reason else None
    if running and row is None:
        not_trading = "the daemon has not taken it up: it is still starting, or needs a restart"
    return {
        "symbol": strategy.symbol,
        "bars": state.bars,
        "last_bar": _time(state.last_bar),
        "position": state.sole.account.position.lots,
        "target": target.lots if not target.keep else state.sole.account.position.lots,  # from the next bar's open
        "trades": state.sole.account.trades,
        "profit": state.sole.account.profit,
        "currency": row.identity.unit.currency if row and row.identity.unit else strategy.currency,
        "model": lineage.model,
        "pinned": lineage.pinned,
        "relevance": round(state.relevance.overall, 3),
        "relevance_parts": {part: round(getattr(state.relevance, part), 3) for part in ("age", "drift", "results")},
        "trainings": journal.count_trainings(name),
        "last_training": run and {"last_bar": iso(run.last_bar), "reason": run.reason, "outcome": run.outcome},
        "next_training": None if lineage.pinned else _time(lineage.grid_time),
        "overdue": is_overdue(strategy, state),
        "device": row and row.device,
        "gate": ("open" if state.gate.open else "shut") if strategy.gate.enabled else "off",
        "not_proven": gate_block,
        "days_to_open": (wait := state.seconds_to_open) and round(wait / DAY, 1),
        "live": strategy.live,
        "paused": paused,
        "real": real and (own := real.positions.get(strategy.symbol)) and _real(real, own),
        "not_trading": not_trading,
    }


def _real(real: RealAccount, position: RealPosition) -> dict[str, Any]:
    return {
        "account": real.account,
        "symbol": position.symbol,
        "position": position.lots,
        "stop": position.stop,
        "profit": position.profit,
        "fees": position.fees,
        "currency": real.currency,
        "last_order": position.last_order,
    }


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


def _time(seconds: int | None) -> str | None:
    return None if seconds is None else iso(seconds)
