"""Computes performance metrics. Capital is constant, so a return is profit ÷ capital and nothing compounds."""

from typing import NamedTuple

import numpy as np

from kernels.arrays import Floats, Integers
from strategies.settings import DAY


def drawdown(profit: Floats) -> Floats:
    """Return how far the profit at each close lies under its highest so far."""
    return np.maximum.accumulate(np.maximum(profit, 0)) - profit


def drawdown_share(profit: Floats, capital: float) -> float:
    """Return the worst drawdown as a share of the equity's peak."""
    below = drawdown(profit)
    return float(np.max(below / (capital + profit + below)))


def profit_factor(profits: Floats) -> float | None:
    lost = -profits[profits < 0].sum()
    return float(profits[profits > 0].sum() / lost) if lost else None


def by_period(periods: Integers, profit: Floats) -> tuple[Integers, Floats]:
    """Return each period that has a bar, and the profit made in it."""
    last = np.flatnonzero(np.diff(periods, append=periods[-1] + 1))
    return periods[last], np.diff(profit[last], prepend=0)


class Daily(NamedTuple):
    """Holds the profit of each UTC day on which a bar closed. No interest is deducted."""

    days: Integers
    profits: Floats
    years: float

    @classmethod
    def of(cls, times: Integers, profit: Floats, timeframe: int) -> "Daily":
        days, profits = by_period(closing_days(times, timeframe), profit)
        return cls(days, profits, float(days[-1] - days[0] + max(timeframe / DAY, 1)) / 365.25)

    @property
    def days_a_year(self) -> float:
        return len(self.days) / self.years

    @property
    def yearly_profit(self) -> float:
        return float(self.profits.sum()) / self.years

    @property
    def deviation(self) -> float | None:
        """The deviation of a year's profit."""
        return float(self.profits.std(ddof=1) * np.sqrt(self.days_a_year)) if len(self.days) > 1 else None

    @property
    def sharpe_ratio(self) -> float | None:
        return self.yearly_profit / deviation if (deviation := self.deviation) else None

    def rolling_sharpe_ratio(self, window: int) -> Floats:
        """Return the Sharpe ratio of each run of this many days, and NaN where nothing moved."""
        runs = np.lib.stride_tricks.sliding_window_view(self.profits, window)
        deviations = runs.std(axis=1, ddof=1)
        ratios: Floats = runs.mean(axis=1) / np.where(deviations > 0, deviations, np.nan) * np.sqrt(self.days_a_year)
        return ratios


def closing_days(times: Integers, timeframe: int) -> Integers:
    """Return the UTC day in which each bar closes; midnight ends a day.

    By their openings, a Monday that starts on Sunday evening and one that starts at midnight would lie a day apart.
    Symbols that move together would then seem not to, and the volatility would come out too low.
    """
    return (times + timeframe - 1) // DAY


class Regression(NamedTuple):
    beta: float
    remainder: float  # a year, in money
    standard_error: float  # of that


def regress(own: Daily, other: Daily) -> Regression | None:
    """Explain one account's daily profits by another's, by least squares."""
    x, y, count = other.profits, own.profits, len(own.days)
    if count < 3 or not (squares := float(((x - x.mean()) ** 2).sum())):
        return None
    beta = float((x - x.mean()) @ y) / squares
    left = y - beta * x
    error = left.std(ddof=2) * np.sqrt(1 / count + x.mean() ** 2 / squares)
    return Regression(beta, float(left.mean()) * own.days_a_year, float(error) * own.days_a_year)
