"""One strategy, from bars and finished trainings to targets and virtual trades."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bot.config.schema import Strategy
from bot.engine.schedule import Schedule
from bot.engine.state import Attempt, State
from bot.engine.training import recipe
from kernels.arrays import Floats, Records
from kernels.records import TARGET, TRADE
from strategies.market.account import close_out, follow
from strategies.market.bars import NO_BARS, Bars
from strategies.market.market import Market
from strategies.model import Model
from strategies.policy import Block, Failure

_LONGEST_BLOCK = 16_384  # keeps a block's features in cache, and memory level


class Step(NamedTuple):
    """What one block of bars did. One model, or none, decided all of them."""

    bars: Bars
    targets: Records
    trades: Records
    profit: Floats  # of the account so far, at each close, with the open position valued as if closed
    handover: Attempt | None  # the training whose outcome took effect at the first of these bars


class Engine:
    """The result does not depend on how the bars are cut into blocks, nor on restarts between them."""

    def __init__(self, strategy: Strategy, frozen: Model | None = None) -> None:
        self.strategy, self.state = strategy, State(recipe=recipe(strategy), model=_name(frozen))
        self.market: Market | None = None
        self._policy, self._schedule, self._lookback = (
            strategy.policy.build(),
            Schedule(strategy),
            strategy.policy.lookback,
        )
        self._frozen = self.model = frozen
        self._successor: Model | None = None
        self._recent = NO_BARS

    def resume(self, state: State, recent: Bars, models: Mapping[str, Model]) -> None:
        """Go on from a stored state and its last `lookback` bars. `models` holds those it names that are still usable.

        A lost model or changed settings start a training at once.
        """
        self.state, self._recent = state, recent[1 - self._lookback :]
        self.market = state.observed and Market(self.strategy, *state.observed)
        self.model = self._frozen or models.get(state.model or "")
        lost, changed = state.model is not None and self.model is None, state.recipe != recipe(self.strategy)
        state.model, state.recipe = _name(self.model), recipe(self.strategy)
        if self._frozen or lost or changed:
            state.pending = state.next_training = None
            if not self._frozen and state.bars >= self.strategy.training.window:
                self._ask_for_training()
        elif state.pending and state.pending.model:
            self._successor = models.get(state.pending.model)
            state.pending.model = _name(self._successor)

    @property
    def wanted(self) -> int | None:
        """The last bar of the window that should be in training now."""
        pending = self.state.pending
        return pending.last_bar if pending and not pending.finished else None

    def on_training(self, outcome: Model | Failure) -> None:
        """The outcome of the wanted training. It takes effect after `training.delay`, or at the next bar."""
        assert self.state.pending is not None
        if isinstance(outcome, Failure):
            self.state.pending.failure = outcome.reason
        else:
            self.state.pending.model, self._successor = outcome.name, outcome

    def on_bars(self, bars: Bars, fresh: bool = False) -> Step | None:
        """Decide on the first of these bars, up to where a training starts or takes over.

        Old bars wait for a training that is due, and then None is returned. Fresh bars never wait.
        """
        state, handover = self.state, None
        if state.pending and state.bars >= state.pending.handover:
            if state.pending.finished:
                handover = self._hand_over(state.pending)
            elif not fresh:
                return None

        bars, due = bars[:_LONGEST_BLOCK], len(bars)
        if state.pending and state.bars < state.pending.handover:
            bars = bars[: state.pending.handover - state.bars]
        elif not state.pending and not self._frozen:
            due = self._schedule.first_due(bars["time"], state.bars, state.next_training)
            bars = bars[: due + 1]
        step = Step(bars, *self._trade(bars), handover)
        if due < len(bars):
            self._ask_for_training()
        return step

    def finish(self) -> Records:
        """The trade that closes what is still open, if anything is."""
        return close_out(self.state.account, self.market, self._recent[-1:]) if self.market else np.empty(0, TRADE)

    def _trade(self, bars: Bars) -> tuple[Records, Records, Floats]:
        state, history, previous = self.state, _joined(self._recent, bars), self.state.last_bar
        self._recent = history[1 - self._lookback :].copy()
        state.bars, state.last_bar = state.bars + len(bars), int(bars["time"][-1])
        if self.market is None and len(history) >= self._lookback:
            self._observe(history[: self._lookback])

        targets = np.zeros(len(bars), TARGET)  # without a model, be flat
        if self.market is None:
            return targets, np.empty(0, TRADE), np.zeros(len(bars))
        if self.model:
            rows = self.strategy.policy.rows(history)
            if len(rows):
                block = Block(history, rows, self.market, state.account)
                targets[-len(rows) :] = self._policy.targets(self.model.tensors, block)
        return targets, *follow(state.account, self.market, bars, previous or int(bars["time"][0]), targets)

    def _observe(self, first_bars: Bars) -> None:
        self.market = Market.observe(self.strategy, first_bars)
        self.state.observed = self.market.seen_point, self.market.first_price

    def _ask_for_training(self) -> None:
        state = self.state
        assert state.last_bar is not None
        if self.market is None:  # the lookback was shortened before it had filled
            self._observe(self._recent)
        state.pending = Attempt(last_bar=state.last_bar, handover=state.bars - 1 + self.strategy.training.delay)
        state.next_training = self._schedule.after(state.last_bar)

    def _hand_over(self, attempt: Attempt) -> Attempt:
        state = self.state
        state.pending, state.last_training = None, attempt
        state.failures = 0 if attempt.model else state.failures + 1
        # Expiry counts failed trainings, not hours, so that a weekend does not age a model.
        if attempt.model or state.failures >= self.strategy.training.expire_after:
            state.model, self.model, self._successor = attempt.model, self._successor, None
        return attempt


def _name(model: Model | None) -> str | None:
    return model.name if model else None


def _joined(earlier: Bars, later: Bars) -> Bars:
    # As bytes: NumPy concatenates records field by field, ten times slower.
    return np.concatenate((earlier.view(np.uint8), later.view(np.uint8))).view(later.dtype)
