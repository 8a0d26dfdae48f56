"""Walks the daemon's engine forward through bars."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.engine.relevance import PARTS
from bot.engine.state import Gate, TrainingRun
from bot.errors import UserError
from bot.training.backends import LocalBackend, TrainingBackend
from bot.training.prefetch import TrainingPrefetcher
from kernels.arrays import Bools, Float32s, Floats, Records
from kernels.device import Device
from kernels.records import TARGET
from strategies.market.bars import Bars
from strategies.market.implied import with_implied_spreads
from strategies.market.market import Market
from strategies.model import Model
from strategies.portfolio.account import simulate
from strategies.portfolio.account_state import AccountState


@dataclass(frozen=True)
class Backtest:
    """Holds what a backtest recorded. Every array but `trades` has an entry for each bar's close."""

    strategy: StrategySettings
    bars: Bars
    market: Market
    device: str
    frozen: Model | None
    trades: Records
    targets: Records
    profit: Floats
    relevance: Float32s
    gate: Bools
    last_gate: Gate
    runs: list[TrainingRun]  # trainings and online updates
    changes: list[int]  # the bars at which a change of the market was noticed
    evidence: Floats  # the returns, as far as the gate may count them; NaN where it may not
    symptom: str | None  # why nobody could have traded the last bars' prices

    @property
    def trainings(self) -> list[TrainingRun]:
        return [run for run in self.runs if run.reason != "study"]

    @property
    def bars_in_sample(self) -> int:
        """Count the bars up to the last one that a frozen model learned from."""
        return int((self.bars["time"] <= self.frozen.provenance.last_bar).sum()) if self.frozen else 0

    @cached_property
    def gated_profit(self) -> Floats:
        if not self.strategy.gate.enabled:
            return self.profit
        return gated_profit(self.market, self.bars, self.targets, self.trades, self.gate)


def require_bars(bars: Bars, needed: int, purpose: str) -> None:
    if len(bars) < needed:
        raise UserError(f"there are {len(bars):,} bars, and {needed:,} are needed {purpose}")


def backtest(
    strategy: StrategySettings,
    bars: Bars,
    source: Device | TrainingBackend | Model,
    progress: Callable[[int], None] = lambda _: None,
) -> Backtest:
    """Trade the bars in order, retraining as the daemon would. `source` is where to train, or a frozen model."""
    bars = with_implied_spreads(bars, strategy)
    if isinstance(source, Model):
        require_bars(bars, strategy.policy.lookback + 1, "for one decision and its fill")
        frozen, prefetcher = source, None
    else:
        needed = strategy.training.window + strategy.training.delay + 1
        require_bars(bars, needed, "to train once and trade; bring more, or lower training.window")
        backend = source if isinstance(source, TrainingBackend) else LocalBackend(source)
        frozen, prefetcher = None, TrainingPrefetcher(bars, backend)

    engine = Engine(strategy, frozen)
    count = len(bars)
    trades, runs, changes = [], [], []
    targets, profit, evidence = np.empty(count, TARGET), np.empty(count), np.empty(count)
    relevance, gate = np.empty((count, len(PARTS)), np.float32), np.empty(count, np.bool_)
    while (done := engine.state.bars) < count:
        if step := engine.on_bars(bars[done:]):
            span = slice(done, engine.state.bars)
            targets[span], profit[span], evidence[span] = step.targets, step.profit, step.evidence
            relevance[span], gate[span] = step.relevance, step.gate
            trades.append(step.trades.tobytes())
            runs += [step.completed_training] if step.completed_training else []
            changes += [engine.state.bars - 1] if step.change else []
            progress(engine.state.bars)
        elif prefetcher and (wanted := engine.lifecycle.wanted):
            seen = wanted.handover + 1 - strategy.training.delay
            job = engine.job(bars[seen - wanted.length : seen])
            outcome = prefetcher.outcome(job, seen, engine.state.lineage.regime_start)

            engine.on_training(job, outcome, job.is_clearly_worse(outcome))
    if runs and not any(run.model for run in runs):
        raise UserError(f"every training failed, the last because {runs[-1].failure}")

    assert engine.market is not None
    last = engine.finish()
    closed = np.frombuffer(b"".join([*trades, last.tobytes()]), last.dtype)
    device = " and ".join(sorted(prefetcher.devices)) if prefetcher else "cpu"
    series = targets, profit, relevance, gate
    last_gate, symptom = engine.state.gate, engine.state.prices.symptom
    return Backtest(
        strategy, bars, engine.market, device, frozen, closed, *series, last_gate, runs, changes, evidence, symptom
    )


def gated_profit(market: Market, bars: Bars, targets: Records, trades: Records, gate: Bools) -> Floats:
    """Return the profit, at each close, of an account that follows the targets only while the gate is open.

    It goes flat when the gate shuts, and after it opens waits for the next virtual entry.
    """
    if not gate.any():
        return np.zeros(len(bars))
    index = np.arange(len(bars))
    enters = np.zeros(len(bars), np.bool_)
    enters[np.ascontiguousarray(bars["time"]).searchsorted(trades["open_time"]) - 1] = True
    following = np.maximum.accumulate(np.where(enters, index, -1)) > np.maximum.accumulate(np.where(gate, -1, index))
    followed = targets.copy()
    followed[~following] = 0
    return simulate(AccountState(), market, bars, 0, followed).profit
