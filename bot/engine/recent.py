"""Keeps a symbol's last bars with room after them, so that a new bar does not copy them all."""

import numpy as np

from strategies.market.bars import Bars, joined

_ROOM = 64  # bars


class RecentBars:
    def __init__(self, bars: Bars, most: int) -> None:
        self._most, self.bars, self._end = most, bars, 0
        self._copy(bars)

    def followed_by(self, bars: Bars) -> Bars:
        """Return the kept bars and then these, without keeping them. The next call may overwrite the new ones."""
        start, end = self._end - len(self.bars), self._end + len(bars)
        if end > len(self._buffer) or bars.dtype is not self._buffer.dtype:
            return joined(self.bars, bars)
        self._buffer[self._end : end] = bars
        return self._buffer[start:end]

    def keep(self, history: Bars) -> None:
        """Keep the last of the bars that `followed_by` last gave, or of their first part."""
        if history.base is self._buffer:
            self._end, self.bars = self._end + len(history) - len(self.bars), history[-self._most :]
        else:
            self._copy(history)

    def _copy(self, bars: Bars) -> None:
        bars = np.ascontiguousarray(bars[-self._most :])
        self._buffer, self._end = np.empty(len(bars) + _ROOM, bars.dtype), len(bars)
        self.bars = self._buffer[: self._end]
        self.bars.view(np.uint8)[:] = bars.view(np.uint8)  # NumPy copies records field by field
