"""When to train: on a fixed grid of bar time, counted from 1970 in UTC, so that no restart or clock change moves it."""

from bisect import bisect_left
from collections.abc import Iterator

from bot.config.schema import Strategy
from kernels.arrays import Integers


class Schedule:
    def __init__(self, strategy: Strategy) -> None:
        self._timeframe, self._every = strategy.timeframe, strategy.every
        self._window, self._delay = strategy.training.window, strategy.training.delay

    def after(self, bar_time: int) -> int:
        """The first grid point after this bar's close."""
        return ((bar_time + self._timeframe) // self._every + 1) * self._every

    def first_due(self, times: Integers, seen: int, grid_point: int | None) -> int:
        """The index of the bar that ends the next window; len(times) or more if none of these does."""
        earliest = max(0, self._window - 1 - seen)
        return earliest if grid_point is None else max(earliest, bisect_left(times, grid_point - self._timeframe))

    def foresee(self, times: Integers) -> Iterator[int]:
        """The bars at which an engine that starts on these times, and waits for each training, will ask for one."""
        index = self.first_due(times, 0, None)
        while index < len(times):
            yield index
            index = max(index + self._delay, self.first_due(times, 0, self.after(int(times[index]))))
