"""Walks the daemon's engine forward through bars."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine, StepResult
from bot.engine.relevance import PARTS
from bot.engine.state import Gate, TrainingRun
from bot.engine.symbol import SymbolEngine
from bot.errors import UserError
from bot.research.gated import GatedAccount, follow
from bot.research.symbol_result import SymbolResult
from bot.training.backends import LocalBackend, TrainingBackend
from bot.training.prefetch import TrainingPrefetcher
from kernels.arrays import Bools, Float32s, Floats, Integers, Records
from kernels.device import Device
from kernels.records import FILL, TARGET, TRADE
from strategies.market.bars import Bars, iso
from strategies.market.implied import with_implied_spreads
from strategies.model import RULES, Model
from strategies.pooling import markets_of
from strategies.portfolio.panel import Panel
from strategies.trend.settings import TrendSettings


@dataclass(frozen=True)
class Backtest:
    """Holds what a backtest recorded. The arrays have an entry for each step."""

    strategy: StrategySettings
    panel: Panel
    symbols: list[SymbolResult]
    device: str
    frozen: Model | None
    start: int  # the steps before it were only learned from
    first: int  # the first step on which a model decided
    profit: Floats
    relevance: Float32s
    gate: Bools
    evidence: Floats  # the returns, as far as the gate may count them; NaN where it may not
    e_values: Floats  # the gate's evidence so far
    last_gate: Gate
    seconds_to_open: float | None  # how long the evidence should still take to open the gate, at its rate so far
    runs: list[TrainingRun]  # trainings and online updates
    changes: list[int]  # the steps at which a change of the market was noticed

    @property
    def times(self) -> Integers:
        return self.panel.times

    @cached_property
    def trades(self) -> Records:
        """All the symbols' trades, in the order in which they closed."""
        trades = np.concatenate([symbol.trades for symbol in self.symbols])
        return trades[trades["close_time"].argsort(kind="stable")]

    @property
    def trainings(self) -> list[TrainingRun]:
        return [run for run in self.runs if run.reason != "study"]

    @property
    def bars_in_sample(self) -> int:
        """Count the steps up to the last one that a frozen model learned from."""
        return int((self.times <= self.frozen.provenance.last_bar).sum()) if self.frozen else 0

    @property
    def follows(self) -> Bools:
        """Whether a real account may follow, at each step."""
        return self.gate if self.strategy.gate.enabled else np.arange(len(self.gate)) >= self.first

    @cached_property
    def gated(self) -> GatedAccount:
        return follow(self.strategy, self.times, self.symbols, self.follows)

    @property
    def gated_profit(self) -> Floats:
        return self.gated.profit

    @cached_property
    def baseline(self) -> Floats | None:
        """The profit of the fixed rules on the same bars, terms and period, unless those are what was tested."""
        rules = TrendSettings()
        if self.strategy.policy.model_dump() == rules.model_dump():
            return None
        strategy = self.strategy.model_copy(update={"policy": rules, "model": None})
        try:
            return walk_forward(strategy, self.panel, None, start=int(self.times[self.first])).profit
        except UserError:  # the bars are too few for them
            return None


def require_bars(count: int, needed: int, purpose: str) -> None:
    if count < needed:
        raise UserError(f"there are {count:,} bars, and {needed:,} are needed {purpose}")


def priced(strategy: StrategySettings, bars: Bars | Panel) -> Panel:
    """Return the bars as a panel, with the spreads that they imply."""
    panel = bars if isinstance(bars, Panel) else Panel.single(strategy.symbol, bars)
    return panel.with_bars(tuple(map(with_implied_spreads, panel.bars, strategy.members)))


def backtest(
    strategy: StrategySettings,
    bars: Bars | Panel,
    source: Device | TrainingBackend | Model | None,
    progress: Callable[[int], None] = lambda _: None,
    start: int | None = None,
) -> Backtest:
    """Trade the bars in order, retraining as the daemon would. `source` is where to train, or a frozen model.

    Bars that open before `start` are only learned from. `progress` is told how many steps are done.
    """
    return walk_forward(strategy, priced(strategy, bars), source, progress, start)


def walk_forward(
    strategy: StrategySettings,
    panel: Panel,
    source: Device | TrainingBackend | Model | None,
    progress: Callable[[int], None] = lambda _: None,
    start: int | None = None,
) -> Backtest:
    """Backtest a panel that is already `priced`."""
    frozen, prefetcher = None, None
    require_bars(max(map(len, panel.bars)), strategy.policy.lookback + 1, "for one decision and its fill")
    if isinstance(source, Model) or source is None or not strategy.policy.learns:
        frozen = source if isinstance(source, Model) else RULES
    else:
        rounds = int(panel.starts_round(strategy.timeframe).sum())
        strategy = strategy.for_history(rounds)
        needed = strategy.first_training + strategy.training.delay + 1
        advice = ", or lower training.window" * ("window" in strategy.training.model_fields_set)
        require_bars(rounds, needed, f"to train once and trade; bring more{advice}")
        backend = source if isinstance(source, TrainingBackend) else LocalBackend(source)
        prefetcher = TrainingPrefetcher(strategy, panel, markets_of(strategy.members, strategy.policy, panel), backend)

    engine = Engine(strategy, frozen)
    skipped = 0 if start is None else int(panel.times.searchsorted(start))
    if skipped > len(panel) - 2:
        raise UserError(f"nothing is left to trade from {iso(start or 0)}: the last bar is of {iso(panel.times[-1])}")
    engine.observe(panel[:skipped])
    record = _Recorder(panel, skipped)
    with closing(prefetcher) if prefetcher else nullcontext():
        while record.done < len(panel):
            if step := engine.on_bars(panel[record.done :]):
                record.add(step)
                progress(record.done)
            elif prefetcher and (wanted := engine.lifecycle.wanted):
                job = engine.job(prefetcher.window(wanted))
                outcome = prefetcher.outcome(job, engine.state.lineage.regime_start)
                engine.on_training(job, outcome, job.is_clearly_worse(outcome))
    if record.first is None:
        failure = record.runs[-1].failure if record.runs else None
        raise UserError(f"every training failed, the last because {failure}" if failure else "no bar was decided on")

    symbols = [record.symbol(index, symbol) for index, symbol in enumerate(engine.portfolio.symbols)]
    device = " and ".join(sorted(prefetcher.devices)) if prefetcher else "cpu"
    series = skipped, record.first, record.profit, record.relevance, record.gate, record.evidence, record.e_values
    gate = engine.state.gate, engine.state.seconds_to_open
    return Backtest(strategy, panel, symbols, device, frozen, *series, *gate, record.runs, record.changes)


class _Recorder:
    """Gathers the engine's results in arrays that span the whole panel."""

    def __init__(self, panel: Panel, skipped: int) -> None:
        self._panel, self.done, count = panel, skipped, len(panel)
        self.first: int | None = None
        self.profit, self.evidence, self.e_values = np.zeros(count), np.full(count, np.nan), np.ones(count)
        self.relevance, self.gate = np.zeros((count, len(PARTS)), np.float32), np.zeros(count, np.bool_)
        self.runs: list[TrainingRun] = []
        self.changes: list[int] = []
        self._seen = [len(bars) for bars in panel[:skipped].bars]
        sizes = map(len, panel.bars)
        self._series = [(np.zeros(size, TARGET), np.zeros(size), np.zeros(size), np.zeros(size)) for size in sizes]
        self._records = [(bytearray(), bytearray()) for _ in panel.bars]

    def add(self, step: StepResult) -> None:
        start, stop = self.done, self.done + len(step.panel)
        self.profit[start:stop], self.evidence[start + step.rounds] = step.profit, step.evidence
        for whole, new in ((self.relevance, step.relevance), (self.gate, step.gate), (self.e_values, step.e_values)):
            if len(new) < stop - start:  # a round's value holds until the next round
                lengths = np.diff(step.rounds, prepend=0, append=stop - start)
                new = np.concatenate(([whole[start - 1]], new)).repeat(lengths, axis=0)
            whole[start:stop] = new
        for index, (bars, traded) in enumerate(zip(step.panel.bars, step.symbols, strict=True)):
            self._seen[index] = seen = self._seen[index] + len(bars)
            own, span = self._series[index], slice(seen - len(traded.profit), seen)
            own[0][span], own[1][span], own[2][span] = traded.targets, traded.lots, traded.profit
            if step.signals:
                own[3][span] = step.signals[index]
            self._keep(index, traded.trades, traded.fills)
        if self.first is None and step.model and any(len(traded.profit) for traded in step.symbols):
            self.first = start
        self.runs += [step.completed_training] if step.completed_training else []
        self.changes += [stop - 1] if step.change else []
        self.done = stop

    def symbol(self, index: int, engine: SymbolEngine) -> SymbolResult:
        """Close what a symbol still holds, at its own last close, and return its results."""
        self._keep(index, *engine.finish())
        panel, (trades, fills) = self._panel, self._records[index]
        known = panel.symbols[index], engine.market, panel.bars[index], panel.steps[index]
        records = np.frombuffer(trades, TRADE), np.frombuffer(fills, FILL)
        return SymbolResult(*known, *self._series[index], *records, engine.state.prices.symptom)

    def _keep(self, index: int, *records: Records) -> None:
        for kept, new in zip(self._records[index], records, strict=True):
            kept += new.tobytes()
