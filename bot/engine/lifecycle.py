"""Decides which model serves: it requests trainings, promotes their models, and handles expiry and pins."""

from collections.abc import Mapping

from bot.config.strategy import StrategySettings
from bot.engine.schedule import Schedule
from bot.engine.state import EngineState, OnlineSegment, Relevance, TrainingReason, TrainingRun
from kernels.arrays import Integers
from strategies.model import Model
from strategies.policy import Failure


class ModelLifecycle:
    """Holds the serving model and its challenger. Only the engine calls the methods that change them."""

    def __init__(self, strategy: StrategySettings, state: EngineState, models: Mapping[str, Model]) -> None:
        """Resume from the state. `models` holds those that it names and that are still usable."""
        self._strategy, self._state, self._lineage = strategy, state, state.lineage
        self._schedule = Schedule(strategy)
        self.model = models.get(state.lineage.model or "")
        self._challenger = None
        if (pending := state.lineage.pending) and pending.model:
            self._challenger = models.get(pending.model)
            pending.model = self._challenger.name if self._challenger else None

    @property
    def wanted(self) -> TrainingRun | None:
        """The training that should be running now."""
        pending = self._lineage.pending
        return pending if pending and not pending.finished else None

    @property
    def awaits_training(self) -> bool:
        """Whether the wanted training's model should decide the next bar."""
        return self.wanted is not None and self._state.bars >= self.wanted.handover

    @property
    def age(self) -> int | None:
        """The serving model's age in bars; None for a pinned one, which does not age."""
        return None if self._lineage.pinned else self._state.bars - self._lineage.serving_since

    @property
    def early_training_from(self) -> int | None:
        """How many bars must have been seen before low relevance may start a training; None if it cannot now."""
        lineage = self._lineage
        return None if lineage.pending or lineage.pinned else lineage.last_requested + self._strategy.relevance.cooldown

    def receive(self, outcome: Model | Failure, worse: bool) -> None:
        """Record the wanted training's outcome, and whether its model did clearly worse than the serving one."""
        assert self.wanted is not None
        if isinstance(outcome, Failure):
            self.wanted.failure = outcome.reason
        else:
            self._challenger = outcome
            self.wanted.refused = worse
            self.wanted.model = outcome.name

    def promote_if_due(self) -> TrainingRun | None:
        """Let a finished training take effect before a bar, and retire an expired model. Returns that training."""
        run = self._lineage.pending
        if run and run.finished and self._state.bars >= run.handover:
            self._hand_over(run)
        else:
            run = None
        if self.model and (self.age or 0) >= self._strategy.lifetime:
            self._serve(None)
            self._lineage.dropped_because = "expired"
        return run

    def bars_until_event(self, times: Integers) -> int:
        """Count how many of the coming bars can pass before a model or a training must change."""
        lineage, seen = self._lineage, self._state.bars
        limits = [len(times)]
        if self.model and self.age is not None:
            limits.append(self._strategy.lifetime - self.age)
        if lineage.pending and seen < lineage.pending.handover:
            limits.append(lineage.pending.handover - seen)
        elif not lineage.pending and not lineage.pinned:
            limits.append(self._schedule.next_due(times, seen, lineage)[0] - seen)
        return min(limits)

    def request_if_due(self, times: Integers, irrelevant: bool) -> None:
        """Request the training that the last of these decided bars calls for, if any."""
        lineage, seen = self._lineage, self._state.bars
        if lineage.pending or lineage.pinned:
            return
        due, reason = self._schedule.next_due(times[-1:], seen - 1, lineage)
        if irrelevant and seen >= self._schedule.earliest(lineage) and (due > seen or reason == "study"):
            due, reason = seen, "relevance"
        if due <= seen:
            self._request(reason)

    def on_regime_change(self, bars_ago: int) -> None:
        """Drop the model and any training under way, since the market has changed."""
        lineage = self._lineage
        lineage.regime_start = lineage.next_refit = max(self._state.bars - bars_ago, 1)
        lineage.pending, lineage.dropped_because = None, "change"
        self._serve(None)

    def pin(self, model: Model) -> None:
        """Serve this model from the next bar, and train nothing until `restart_training`."""
        self._lineage.pinned, self._lineage.pending = True, None
        self._serve(model)

    def restart_training(self) -> None:
        """Lift any pin, and train at once if there are enough bars. A model that is at hand serves meanwhile."""
        lineage = self._lineage
        if lineage.pinned or self.model is None:
            lineage.pinned, lineage.last_trained = False, None
            self._state.relevance = Relevance.anew(self.model is not None)
            self._serve(self.model)
        lineage.pending = lineage.grid_time = None
        self.train_now("schedule")

    def train_now(self, reason: TrainingReason) -> bool:
        """Request a training whose model takes over without a comparison. Returns False if there are too few bars."""
        if ready := self._state.bars >= self._schedule.earliest(self._lineage):
            self._request(reason, with_holdout=False)
        return ready

    def _request(self, reason: TrainingReason, with_holdout: bool = True) -> None:
        lineage, schedule = self._lineage, self._schedule
        seen, last_bar = self._state.bars, self._state.last_bar
        assert last_bar is not None
        self._challenger = account = traded = None  # a challenger may be left from a training that was called off
        if reason == "study" and lineage.online_segment:
            traded = seen - lineage.online_segment.start
            length, held_out = min(traded + self._strategy.policy.memory - 1, seen), 0
            account = lineage.online_segment.account
        else:
            with_holdout = with_holdout and self.model is not None and reason != "change"
            length, held_out = schedule.window(seen, lineage.regime_start, with_holdout)
            lineage.last_requested, lineage.last_trained = seen, lineage.last_trained or seen
            lineage.grid_time = schedule.grid_after(last_bar)
            lineage.next_refit = schedule.next_refit(seen, lineage.regime_start)
        handover = seen - 1 + self._strategy.training.delay
        lineage.pending = TrainingRun(
            reason=reason,
            last_bar=last_bar,
            length=length,
            held_out=held_out,
            handover=handover,
            account=account,
            traded=traded,
        )

    def _hand_over(self, run: TrainingRun) -> None:
        lineage, strategy, challenger = self._lineage, self._strategy, self._challenger
        lineage.pending = self._challenger = None
        if run.reason == "study":
            self.model = challenger or self.model
            lineage.model = self.model.name if self.model else None
        else:
            # A model that would expire before the next training gives way even to a worse one.
            run.refused &= self.model is not None and (self.age or 0) + strategy.every_bars < strategy.lifetime
            lineage.last_training = run
            if challenger:
                lineage.last_trained = self._state.bars
            if challenger and not run.refused:
                self._serve(challenger)
        if self.model and strategy.policy.fine_tune_every:
            own = self._state.of(strategy.symbol)
            account = own.policy_account or own.account
            lineage.online_segment = OnlineSegment(start=self._state.bars, account=account.model_copy())

    def _serve(self, model: Model | None) -> None:
        lineage = self._lineage
        self.model, lineage.model = model, model.name if model else None
        lineage.serving_since = self._state.bars
        lineage.online_segment = self._state.relevance.distance = None
        if model:
            lineage.dropped_because = None
        elif lineage.pending and lineage.pending.reason == "study":
            lineage.pending = None
