"""Runs one strategy: bars and finished trainings go in, and targets and virtual trades come out."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.lifecycle import ModelLifecycle
from bot.engine.plugins import policy_for
from bot.engine.relevance import PARTS, RelevanceSeries, measure_relevance
from bot.engine.snapshot import TargetSnapshot, target_position
from bot.engine.state import EngineState, FirstBars, Gate, Lineage, PaperResults, Relevance, TrainingRun
from bot.engine.training import TrainingJob
from kernels.arrays import Bools, Float32s, Floats, Records
from kernels.monitors import restart_gate, update_gate
from kernels.records import SIGNAL, TARGET, TRADE
from strategies.market.bars import NO_BARS, Bars, fresh_until
from strategies.market.market import RISK_BARS, Market
from strategies.market.tradeability import watch_prices
from strategies.model import Model
from strategies.policy import Block, Failure, Tensors
from strategies.portfolio.account import close_out, simulate
from strategies.portfolio.account_state import AccountState, TargetState

Decide = Callable[[Tensors, Block], Records | None]
_LONGEST_BLOCK = 10_000  # keeps memory level. At a power of two, a row's features would all compete for one cache set


class StepResult(NamedTuple):
    """What one block of bars did. One model, or none, decided all of them."""

    bars: Bars
    model: str | None
    targets: Records
    trades: Records
    profit: Floats  # of the account so far, at each close, with the open position valued as if closed
    relevance: Floats  # (bars, PARTS)
    gate: Bools  # open, after each bar
    completed_training: TrainingRun | None  # whose outcome took effect at the first of these bars
    change: bool  # whether the last of them showed that the market had changed
    evidence: Floats  # the returns, as far as the gate may count them; NaN where it may not


class _BlockResult(NamedTuple):
    """What a block of bars would do, before the state is changed."""

    account: AccountState
    targets: Records
    trades: Records
    profit: Floats
    returns: Floats  # each bar's profit, over the position's volatility
    relevance: RelevanceSeries


class Engine:
    """Decides on bars and trades the virtual account. Neither block sizes nor restarts change its results."""

    def __init__(
        self,
        strategy: StrategySettings,
        frozen: Model | None = None,
        state: EngineState | None = None,
        recent: Bars = NO_BARS,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        """Start a strategy, or resume one from its stored state, its last `lookback` bars and its usable models.

        A lost model starts a training at once. If it was pinned, nothing trades until the operator has chosen.
        """
        self.strategy = strategy
        self._decide: Decide | None = None
        self._completed: TrainingRun | None = None  # and not yet reported in a step
        self._lookback = strategy.policy.lookback
        self.state = state = state or EngineState()
        self.lifecycle = ModelLifecycle(strategy, state, {frozen.name: frozen} if frozen else models or {})
        self.recent = recent[1 - self._lookback :]
        self.market = Market(strategy, first.point, first.price) if (first := state.first_bars) else None
        if self.market is None and len(recent) >= self._lookback:  # the lookback was shortened before it had filled
            self._init_market(recent)

        lineage = state.lineage
        lost = lineage.model is not None and self.lifecycle.model is None
        if frozen:
            if lost or not lineage.frozen:
                self.lifecycle.pin(frozen)
        elif lineage.pinned and not lineage.frozen:
            lineage.dropped_because = "damaged" if lost else None
        elif lost or lineage.frozen:
            self.lifecycle.restart_training()
        lineage.frozen = frozen is not None

    def on_bars(self, bars: Bars, fresh: bool = False, skip_training_wait: bool = False) -> StepResult | None:
        """Decide on a leading run of these bars, up to the next event of a model. The caller gives the rest again.

        Old bars wait for a training that is due, and then None is returned. Fresh bars, just closed, never wait.
        It is None too while the function given to `decide_with` has no answer.
        """
        state, lifecycle = self.state, self.lifecycle
        if lifecycle.awaits_training and not (fresh or skip_training_wait):
            return None
        self._completed = lifecycle.promote_if_due() or self._completed
        missing = self._lookback - 1 - len(self.recent)
        bars = bars[: min(lifecycle.bars_until_event(bars["time"]), missing if missing > 0 else _LONGEST_BLOCK)]
        history = _joined(self.recent, bars)
        if self.market is None and missing <= 0:
            self._init_market(history[: self._lookback])
        rows = self.strategy.policy.rows(history) if lifecycle.model and missing <= 0 else None
        if (targets := self._targets(history, rows, len(bars))) is None:
            return None
        block = self._evaluate(history, rows, targets)
        alarm = self._first_alarm(block.relevance)
        if alarm is not None and (count := alarm + 1) < len(bars):
            bars, history = bars[:count], history[: len(self.recent) + count]
            block = self._evaluate(history, rows if rows is None else rows[:count], targets[:count])

        model = lifecycle.model.name if lifecycle.model else None
        completed, self._completed = self._completed, None
        self.recent = history[1 - self._lookback :].copy()
        state.bars, state.last_bar = state.bars + len(bars), int(bars["time"][-1])
        state.account = block.account
        state.relevance = block.relevance.last_state()
        state.peak = max(state.peak, float(block.profit.max()))
        doubts = watch_prices(state.prices, bars, self.market.round_trip(bars) / 2 if self.market else 0)
        gate = self._update_gate(bars, evidence := doubts.evidence(block.returns)) & ~doubts.untradeable
        if fresh:
            state.paper.add(block.returns, len(block.trades), state.gate)
        if change := alarm is not None and state.relevance.results == 0:
            lifecycle.on_regime_change(state.relevance.cusum_bars)
            self._restart_evidence()
            gate[-1] = False
        lifecycle.request_if_due(bars["time"], irrelevant=alarm is not None)
        series = block.targets, block.trades, block.profit, block.relevance.parts, gate
        return StepResult(bars, model, *series, completed, change, evidence)

    def snapshot(self, fresh: bool, may_enter: bool) -> TargetSnapshot:
        """Return the last decision, for the real account. `fresh` says whether it was made on a fresh bar."""
        strategy, state, position = self.strategy, self.state, self.state.account.position
        cause = "gate" if self.is_walking_again else None
        if self.market is None or state.last_bar is None:
            return TargetSnapshot(strategy, None, exit_cause=cause)
        target = target_position(strategy, state, self.market, self.recent, fresh, may_enter)
        target = target._replace(close=float(self.recent["close"][-1]))
        opened = position.time if position.lots else None
        until = fresh_until(state.last_bar, strategy.timeframe)
        return TargetSnapshot(strategy, target, state.last_bar, self.market, opened, until, exit_cause=cause)

    def job(self, window: Bars) -> TrainingJob:
        """Describe the wanted training, given the `length` bars that end with its `last_bar`."""
        run = self.lifecycle.wanted
        assert run is not None and self.market is not None  # noqa: PT018
        return TrainingJob(self.strategy, self.market, run, window, self.lifecycle.model)

    def on_training(self, job: TrainingJob, outcome: Model | Failure, worse: bool) -> None:
        """Take a training's outcome, which takes effect after `training.delay`. A job no longer wanted is ignored."""
        if job.request is self.lifecycle.wanted:
            self.lifecycle.receive(outcome, worse)

    def pin(self, model: Model) -> None:
        """Make this model serve until `unpin`. The evidence starts again, unless it is serving already."""
        if model.name != self.state.lineage.model:
            self.state.paper = PaperResults()
            self._restart_evidence()
        self.lifecycle.pin(model)

    def unpin(self) -> None:
        self.lifecycle.restart_training()

    def retrain(self) -> bool:
        """Request a training now. Returns False if there are too few bars."""
        return self.lifecycle.train_now("operator")

    def reconfigure(self, strategy: StrategySettings) -> None:
        """Take reloaded settings, which may differ only in keys that change no decision."""
        self.strategy = strategy.listed_as(self.strategy.listed)

    def relist(self, strategy: StrategySettings) -> None:
        """Take the same settings with more known of their instrument, unless the first bars have settled that."""
        if self.market is None:
            self.strategy = strategy

    def decide_with(self, decide: Decide) -> None:
        """Have this function give the targets, in place of the policy in this process."""
        self._decide = decide

    def resize(self) -> Records:
        """Take a changed size: close the position at the last close, and open it anew at the next open."""
        account, market = self.state.account, self.market
        held, target = account.position, account.target
        if market is None:
            return np.empty(0, TRADE)
        if target.keep and held.lots:
            close = float(self.recent["close"][-1])
            stop, take = (abs(level - close) if level else 0.0 for level in (held.stop, held.take))
            target = TargetState(lots=held.lots, stop=stop, take=take)
        account.target = target.model_copy(update={"lots": float(np.sign(target.lots)) * market.lots})
        trades = self.finish()
        trades["reason"] = SIGNAL
        return trades

    def state_for_new_walk(self) -> EngineState:
        """Return the state from which changed settings walk the history again. Each such try faces twice the odds."""
        old, gate = self.state, self.state.gate.record()[0]
        if old.gate.bets:
            restart_gate(gate)
        pin = old.lineage.model_dump(include={"model", "pinned", "frozen"}) if old.lineage.pinned else {}
        until = old.walked_until if self.is_walking_again else old.last_bar
        return EngineState(lineage=Lineage(**pin), gate=Gate.of(gate), walked_until=until)

    @property
    def is_walking_again(self) -> bool:
        until, last = self.state.walked_until, self.state.last_bar
        return until is not None and (last is None or last < until)

    def finish(self) -> Records:
        """Close what is still open, as a backtest must, and return that trade."""
        return close_out(self.state.account, self.market, self.recent[-1:])[0] if self.market else np.empty(0, TRADE)

    def _targets(self, history: Bars, rows: Float32s | None, count: int) -> Records | None:
        if rows is None or not (self.market and self.lifecycle.model):
            return np.zeros(count, TARGET)  # without a model, be flat
        self._decide = self._decide or policy_for(self.strategy.policy).targets
        return self._decide(self.lifecycle.model.tensors, Block(history, rows, self.market, self.state.account))

    def _evaluate(self, history: Bars, rows: Float32s | None, targets: Records) -> _BlockResult:
        """Run the virtual account and the relevance monitors over the last bars, which have these targets."""
        state, market, model, count = self.state, self.market, self.lifecycle.model, len(targets)
        ready = len(history) - count >= self._lookback - 1
        account = state.account.model_copy()
        trades = np.empty(0, TRADE)
        profit, returns = np.zeros(count), np.zeros(count)
        relevance = RelevanceSeries(np.zeros((count, len(PARTS))))

        if market:
            trades, _, _, profit, *_ = simulate(account, market, history[-count:], state.last_bar or 0, targets)
        if market and ready:
            before = np.concatenate(([state.account.profit], profit[:-1]))
            returns = (profit - before) / market.pnl_volatility(history[-count - RISK_BARS :])
            if model and rows is not None:
                relevance = measure_relevance(self.strategy, model, self.lifecycle.age, state.relevance, rows, returns)
        return _BlockResult(account, targets, trades, profit, returns, relevance)

    def _first_alarm(self, relevance: RelevanceSeries) -> int | None:
        """Find the first bar that shows a change of the market, or that would start an early training."""
        settings, count = self.strategy.relevance, len(relevance.parts)
        if not settings.enabled or self.lifecycle.model is None or self.state.lineage.pinned:
            return None
        if relevance.parts.min() > settings.floor:  # as on most bars
            return None
        alarms: Bools = relevance.parts[:, PARTS.index("results")] == 0
        if (earliest := self.lifecycle.early_training_from) is not None:
            may_train = self.state.bars + 1 + np.arange(count) >= earliest
            alarms |= (relevance.parts.min(axis=1) < settings.floor) & may_train
        return int(alarms.argmax()) if alarms.any() else None

    def _update_gate(self, bars: Bars, returns: Floats) -> Bools:
        """Add these returns to the evidence, and mark the bars after which the gate is open.

        Evidence counts from the first model on, and only on bars later than those the serving one learned from.
        """
        gate, model = self.state.gate, self.lifecycle.model
        opens = np.full(len(bars), gate.open)
        if model or gate.bets or (gate.threshold > Gate().threshold and self.state.lineage.serving_since):
            in_sample = int(bars["time"].searchsorted(model.provenance.last_bar, "right")) if model else 0
            update_gate(returns[in_sample:], record := gate.record(), opens[in_sample:])
            self.state.gate = Gate.of(record[0])
        return opens

    def _restart_evidence(self) -> None:
        restart_gate(record := self.state.gate.record()[0])
        self.state.gate, self.state.relevance = Gate.of(record), Relevance()

    def _init_market(self, first_bars: Bars) -> None:
        self.market = Market.observe(self.strategy, first_bars)
        self.state.first_bars = FirstBars(point=self.market.seen_point, price=self.market.first_price)


def _joined(earlier: Bars, later: Bars) -> Bars:
    # As bytes: NumPy concatenates records field by field, ten times slower.
    return np.concatenate((earlier.view(np.uint8), later.view(np.uint8))).view(later.dtype)
