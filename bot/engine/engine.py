"""Runs one strategy: bars and finished trainings go in, and targets and virtual trades come out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.lifecycle import ModelLifecycle
from bot.engine.plugins import decider_for
from bot.engine.portfolio import Outcome, Portfolio
from bot.engine.relevance import PARTS, RelevanceSeries, measure_relevance
from bot.engine.snapshot import TargetSnapshot, take_snapshot
from bot.engine.state import EngineState, Gate, Lineage, PaperResults, Relevance, TrainingRun
from bot.engine.symbol import Decide, Proposal, SymbolEngine
from bot.engine.training import TrainingJob
from kernels.arrays import Bools, Floats, Integers, Records
from kernels.monitors import restart_gate, update_gate
from strategies.market.bars import NO_BARS, Bars
from strategies.market.market import Market
from strategies.market.settings import MarketSettings
from strategies.model import RULES, Model
from strategies.policy import Failure
from strategies.portfolio.account import Trading
from strategies.portfolio.panel import Panel

# These keep memory level. At a power of two, a row's features would all compete for one cache set.
_MOST_STEPS, _MOST_BARS = 10_000, 250_000


class StepResult(NamedTuple):
    """What one block of steps did. One model, or none, decided all of them."""

    panel: Panel
    model: str | None
    symbols: list[Trading]  # each covers its symbol's last bars: those that have their lookback
    profit: Floats  # of the account so far, after each step, with open positions valued as if closed
    rounds: Integers  # the steps that start one. The next four have an entry for each of those
    relevance: Floats  # (rounds, PARTS)
    gate: Bools  # open
    evidence: Floats  # the returns, as far as the gate may count them; NaN where it may not
    e_values: Floats  # the gate's evidence so far
    completed_training: TrainingRun | None  # whose outcome took effect at the first step
    change: bool  # whether the last step showed that the market had changed
    signals: Sequence[Floats] = ()  # of each symbol's traded bars, if they were sized


class Engine:
    """Decides on bars and trades the virtual account. Neither block sizes nor restarts change its results.

    It counts time in rounds, which settings call bars: the steps within one length of the timeframe.
    """

    def __init__(
        self,
        strategy: StrategySettings,
        frozen: Model | None = None,
        state: EngineState | None = None,
        recent: Bars | Mapping[str, Bars] = NO_BARS,
        models: Mapping[str, Model] | None = None,
    ) -> None:
        """Start a strategy, or resume one from its stored state, each symbol's last `memory` bars and its models.

        A lost model starts a training at once. If it was pinned, nothing trades until the operator has chosen.
        """
        self.strategy, frozen = strategy, frozen if strategy.policy.learns else RULES
        self._decide: Decide = decider_for(strategy.policy, is_sized=strategy.sizer is not None)
        self._completed: TrainingRun | None = None  # and not yet reported in a step
        self.state = state = state or EngineState()
        self.portfolio = Portfolio(
            strategy, state, recent if isinstance(recent, Mapping) else {strategy.symbol: recent}
        )
        self._most_steps = min(_MOST_STEPS, _MOST_BARS // len(strategy.members))
        self.lifecycle = ModelLifecycle(strategy, state, {frozen.name: frozen} if frozen else models or {})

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
        self._take_confidence()

    @property
    def market(self) -> Market | None:
        """The market of a strategy that has one symbol, once its first bars have shown it."""
        return self.portfolio.symbols[0].market

    def on_bars(self, bars: Bars | Panel, fresh: bool = False, skip_training_wait: bool = False) -> StepResult | None:
        """Decide on a leading run of these steps, up to the next event of a model. The caller gives the rest again.

        Old bars wait for a training that is due, and then None is returned. Fresh bars, just closed, never wait.
        It is None too while the function given to `decide_with` has no answer. The first step may be the last one
        again, with the bars that came late for it.
        """
        state, lifecycle = self.state, self.lifecycle
        if lifecycle.awaits_training and not (fresh or skip_training_wait):
            return None
        self._completed = lifecycle.promote_if_due() or self._completed
        panel, starts_round = self._block_of(bars)
        rounds = starts_round.nonzero()[0]
        if len(rounds) and (stop := rounds[lifecycle.bars_until_event(panel.times[rounds]) - 1] + 1) < len(panel):
            panel, starts_round = panel[:stop], starts_round[:stop]
        if (proposals := self.portfolio.propose(panel, lifecycle.model, self._decide)) is None:
            return None
        outcome, relevance = self._evaluate(panel, starts_round, proposals)
        if (alarm := self._first_alarm(relevance)) is not None and (stop := rounds[alarm] + 1) < len(panel):
            dropped = map(len, panel[stop:].bars)
            panel, proposals = panel[:stop], list(map(Proposal.without_last, proposals, dropped))
            outcome, relevance = self._evaluate(panel, starts_round[:stop], proposals)

        model, rounds = lifecycle.model.name if lifecycle.model else None, rounds[: len(outcome.returns)]
        completed, self._completed = self._completed, None
        evidence, untradeable = self._commit(outcome, fresh)
        gate, e_values = self._update_gate(panel.times[rounds], evidence)
        gate &= ~untradeable
        symbols = [draft.trading for draft in outcome.drafts]
        if fresh:
            state.paper.add(outcome.returns, sum(len(each.trades) for each in symbols), state.gate)
        if len(rounds):
            state.relevance = relevance.last_state()
        if change := alarm is not None and state.relevance.results == 0:
            lifecycle.on_regime_change(state.relevance.cusum_bars)
            self._restart_evidence()
            gate[-1] = False
        if len(rounds):
            lifecycle.request_if_due(panel.times, irrelevant=alarm is not None)
        series = outcome.profit, rounds, relevance.parts, gate, evidence, e_values
        return StepResult(panel, model, symbols, *series, completed, change, outcome.signals)

    def observe(self, panel: Panel) -> None:
        """Take the first steps only to learn from: nothing is traded on them, and nothing trained before their end."""
        while len(panel):
            block, starts_round = self._block_of(panel)
            proposals = self.portfolio.propose(block, None, self._decide) or []
            self._commit(self.portfolio.evaluate(block, starts_round, proposals), fresh=False)
            if not len(panel := panel[len(block) :]):
                self.lifecycle.request_if_due(block.times, irrelevant=False)

    def remove(self, terms: MarketSettings, recent: Bars) -> tuple[Records, Records]:
        """Close the position of a symbol that is no longer a member, and return that trade and its fill."""
        return SymbolEngine(self.strategy, terms, self.state.symbols[terms.symbol], recent).end()

    def snapshot(self, may_enter: bool = True) -> TargetSnapshot:
        """Return each symbol's last decision, for the real account."""
        snapshot = take_snapshot(self.strategy, self.state, self.portfolio.symbols, may_enter)
        return snapshot._replace(exit_cause="gate") if self.is_walking_again else snapshot

    def job(self, window: Bars | Panel) -> TrainingJob:
        """Describe the wanted training, given the `length` rounds that end with its `last_bar`."""
        run = self.lifecycle.wanted
        assert run is not None
        markets = [symbol.market for symbol in self.portfolio.symbols]
        return TrainingJob(self.strategy, markets, run, self._as_panel(window), self.lifecycle.model)

    def on_training(self, job: TrainingJob, outcome: Model | Failure, worse: bool) -> None:
        """Take a training's outcome, which takes effect after `training.delay`. A job no longer wanted is ignored."""
        if job.request is self.lifecycle.wanted:
            self.lifecycle.receive(outcome, worse)

    def pin(self, model: Model) -> None:
        """Make this model serve until `unpin`. The evidence starts again, unless it is serving already."""
        is_other = model.name != self.state.lineage.model
        self.lifecycle.pin(model)
        if is_other:
            self.state.paper = PaperResults()
            self._restart_evidence()

    def unpin(self) -> None:
        self.lifecycle.restart_training()

    def retrain(self) -> bool:
        """Request a training now. Returns False if there are too few bars."""
        return self.lifecycle.train_now("operator")

    def reconfigure(self, strategy: StrategySettings) -> None:
        """Take reloaded settings, which may differ only in keys that change no decision."""
        changes = {key: getattr(strategy, key) for key in ("risk", "gate", "live", "training")}
        self.strategy = self.strategy.model_copy(update=changes)
        self._take_confidence()

    def relist(self, strategy: StrategySettings) -> None:
        """Take the same settings with more known of their instruments, where no first bars have settled that."""
        self.strategy = strategy
        self.portfolio.relist(strategy)

    def decide_with(self, decide: Decide) -> None:
        """Have this function decide, in place of the policy in this process."""
        self._decide = decide

    def state_for_new_walk(self) -> EngineState:
        """Return the state from which changed settings walk the history again. Each such try faces twice the odds."""
        old, gate = self.state, self.state.gate.record()[0]
        if old.gate.bets:
            restart_gate(gate)
        pin = old.lineage.model_dump(include={"model", "pinned", "frozen"}) if old.lineage.pinned else {}
        until = old.walked_until if self.is_walking_again else old.last_bar
        return EngineState(lineage=Lineage(**pin), gate=Gate.of(gate), odds=old.odds, walked_until=until)

    @property
    def is_walking_again(self) -> bool:
        until, last = self.state.walked_until, self.state.last_bar
        return until is not None and (last is None or last < until)

    def _as_panel(self, bars: Bars | Panel) -> Panel:
        return bars if isinstance(bars, Panel) else Panel.single(self.strategy.symbol, bars)

    def _block_of(self, bars: Bars | Panel) -> tuple[Panel, Bools]:
        """Return the leading steps that can make one block, and which of them start a round."""
        panel = self._as_panel(bars[: self._most_steps])
        if leading := self.portfolio.leading_steps(panel):
            panel = panel[:leading]
        return panel, panel.starts_round(self.strategy.timeframe, self.state.last_bar)

    def _evaluate(
        self, panel: Panel, starts_round: Bools, proposals: list[Proposal]
    ) -> tuple[Outcome, RelevanceSeries]:
        """Run the virtual account and the relevance monitors over a block."""
        outcome, lifecycle = self.portfolio.evaluate(panel, starts_round, proposals), self.lifecycle
        if lifecycle.model is None or all(
            each.missing and not new.count for each, new in zip(self.portfolio.symbols, proposals, strict=True)
        ):
            return outcome, RelevanceSeries(np.zeros((len(outcome.returns), len(PARTS))))
        block = proposals[0].block if len(proposals) == 1 else None
        monitored = self.state.relevance, block.rows if block else None, outcome.returns
        return outcome, measure_relevance(self.strategy, lifecycle.model, lifecycle.age, *monitored)

    def _commit(self, outcome: Outcome, fresh: bool) -> tuple[Floats, Bools]:
        state = self.state
        state.since = state.since or (int(outcome.panel.times[0]), state.bars + 1)
        state.bars, state.last_bar = state.bars + len(outcome.returns), int(outcome.panel.times[-1])
        state.peak = max(state.peak, float(outcome.profit.max()))
        state.volatility.add(outcome.panel.times, outcome.profit)
        return self.portfolio.commit(outcome, fresh)

    def _first_alarm(self, relevance: RelevanceSeries) -> int | None:
        """Find the first round that shows a change of the market, or that would start an early training."""
        settings, count = self.strategy.relevance, len(relevance.parts)
        if not settings.enabled or self.lifecycle.model is None or self.state.lineage.pinned:
            return None
        if relevance.parts.min(initial=1) > settings.floor:  # as on most bars
            return None
        alarms: Bools = relevance.parts[:, PARTS.index("results")] == 0
        if (earliest := self.lifecycle.early_training_from) is not None:
            may_train = self.state.bars + 1 + np.arange(count) >= earliest
            alarms |= (relevance.parts.min(axis=1) < settings.floor) & may_train
        return int(alarms.argmax()) if alarms.any() else None

    def _update_gate(self, times: Integers, returns: Floats) -> tuple[Bools, Floats]:
        """Add these rounds' returns to the evidence. Returns whether the gate is open after each, and the evidence.

        Evidence counts from the first model on, and only on bars later than those the serving one learned from.
        """
        gate, model = self.state.gate, self.lifecycle.model
        opens, levels = np.full(len(times), gate.open), np.full(len(times), float(gate.evidence))
        if model or gate.bets or (gate.threshold > self.state.odds and self.state.lineage.serving_since):
            in_sample = int(times.searchsorted(model.provenance.last_bar, "right")) if model else 0
            update_gate(returns[in_sample:], record := gate.record(), opens[in_sample:], levels[in_sample:])
            self.state.gate = Gate.of(record[0])
        return opens, levels

    def _take_confidence(self) -> None:
        """Move the threshold with `gate.confidence`. An open gate whose evidence no longer suffices bets on."""
        state, gate, odds = self.state, self.state.gate, self.strategy.gate.odds
        if odds != state.odds:
            gate.threshold, state.odds = gate.threshold / state.odds * odds, odds
            gate.open &= gate.evidence >= gate.threshold

    def _restart_evidence(self) -> None:
        restart_gate(record := self.state.gate.record()[0])
        self.state.gate, self.state.relevance = Gate.of(record), Relevance.anew(self.lifecycle.model is not None)
