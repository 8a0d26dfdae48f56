"""Measures the virtual account's recent volatility from one profit a day, so that most bars pay nothing for it."""

import math

import numpy as np

from kernels.arrays import Floats, Integers
from strategies.settings import DAY
from strategies.stored import Stored

_HALF_LIFE, _ENOUGH = 60, 10  # days


class RealisedVolatility(Stored):
    day: int | None = None  # the last one that has had a step
    profit: float = 0  # after its first step
    squares: float = 0  # of the gains from one such step to the next, with less weight on older ones
    days: float = 0  # that those gains took, weighted alike

    def add(self, times: Integers, profits: Floats) -> None:
        """Take the account's profit after each of these steps. Days before its first position do not count."""
        if int(times[-1]) // DAY == self.day:
            return
        days, firsts = np.unique(times // DAY, return_index=True)
        last, before, squares, span = self.day, self.profit, self.squares, self.days
        for day, profit in zip(days.tolist(), profits[firsts].tolist(), strict=True):
            if last is not None and day <= last:
                continue
            if last is not None and (span or profit != before):
                kept = 0.5 ** ((day - last) / _HALF_LIFE)
                squares, span = kept * squares + (profit - before) ** 2, kept * span + day - last
            last, before = day, profit
        vars(self).update(day=last, profit=before, squares=squares, days=span)

    def yearly(self, capital: float) -> float | None:
        """Return a year's deviation as a share of the capital, once enough days have shown it."""
        return math.sqrt(self.squares / self.days * 365.25) / capital if self.days >= _ENOUGH else None
