"""Says when to train, and on which bars.

Scheduled trainings lie on a fixed grid of bar time, counted from 1970 in UTC, which no restart, clock change or early
training moves.
"""

from bisect import bisect_left
from collections.abc import Iterator

from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState, Lineage, TrainingReason
from kernels.arrays import Integers
from strategies.policy import MIN_ROWS

_MIN_HOLDOUT = 30


class Schedule:
    def __init__(self, strategy: StrategySettings) -> None:
        self._strategy, self._training = strategy, strategy.training
        self._lead = strategy.policy.lookback - 1  # bars before a window's first decision

    def grid_after(self, bar_time: int) -> int:
        """Return the first grid point after this bar's close."""
        every = self._strategy.every
        return ((bar_time + self._strategy.timeframe) // every + 1) * every

    def earliest(self, lineage: Lineage) -> int:
        """Return how many bars must have been seen before a training. Only the first waits for more than a few."""
        return (
            max(lineage.regime_start, self._lead) + MIN_ROWS + 1
            if lineage.last_requested
            else self._strategy.first_training
        )

    def next_due(self, times: Integers, seen: int, lineage: Lineage) -> tuple[int, TrainingReason]:
        """Return how many bars will have been seen when the next training is due, and why. It may lie past `times`."""
        dues: list[tuple[int, TrainingReason]] = [(seen + self._on_grid(times, lineage.grid_time) + 1, "schedule")]
        if lineage.next_refit is not None:
            dues.insert(0, (lineage.next_refit, "change"))
        dues = [(max(due, self.earliest(lineage)), reason) for due, reason in dues]
        if lineage.online_segment and self._strategy.policy.fine_tune_every:
            dues.append((lineage.online_segment.start + self._strategy.policy.fine_tune_every, "study"))
        return min(((max(due, seen + 1), reason) for due, reason in dues), key=lambda due: due[0])

    def window(self, seen: int, regime_start: int, with_holdout: bool) -> tuple[int, int]:
        """Return the length of the window that ends here, and how many of its last bars are held out."""
        length = min(self._training.window, seen - regime_start + self._lead, seen)
        held_out = min(self._training.trial, (length - self._lead) // 10, length - self._lead - MIN_ROWS - 1)
        with_holdout &= not self._strategy.is_portfolio
        return length, held_out if with_holdout and held_out >= _MIN_HOLDOUT else 0

    def next_refit(self, seen: int, regime_start: int) -> int | None:
        """Return when to train next after a change of regime: when its bars have grown by half.

        None once the regular schedule is as quick.
        """
        wait = max((seen - regime_start) // 2, MIN_ROWS)
        growing = regime_start and seen - regime_start + self._lead < self._training.window
        return seen + wait if growing and wait < self._strategy.every_bars else None

    def upcoming_windows(self, times: Integers, seen: int, regime_start: int) -> Iterator[tuple[int, int]]:
        """Yield the windows of the scheduled trainings after the one at `seen`, supposing that nothing intervenes."""
        while True:
            on_grid = self._on_grid(times, self.grid_after(int(times[seen - 1]))) + 1
            if (seen := max(seen + self._training.delay, on_grid)) > len(times):
                return
            length, held_out = self.window(seen, regime_start, with_holdout=True)
            yield seen - length, seen - held_out

    def _on_grid(self, times: Integers, grid_time: int | None) -> int:
        return 0 if grid_time is None else bisect_left(times, grid_time - self._strategy.timeframe)


def is_overdue(strategy: StrategySettings, state: EngineState) -> bool:
    """Say whether two slots of the schedule have passed without a new model."""
    trained = None if state.lineage.pinned else state.lineage.last_trained
    return trained is not None and state.bars - trained > 2 * strategy.every_bars + strategy.training.delay
