"""Blends trend and carry features into one forecast, after Robert Carver. Learners start from it too."""

import math
from collections.abc import Sequence

import numpy as np

from kernels.arrays import Float32s, Floats
from strategies.settings import DAY

TREND_PERIODS, CARRY_PERIODS, CARRY_WEIGHT = (8, 16, 32, 64), (5, 60), 0.4
_EDGE = 0.025  # deviations a day that a rule's value of 1 is taken to earn: a yearly Sharpe ratio of 0.4
_STRONGEST, _TRADING_WEEK = 2.0, 5


def edge(timeframe: int) -> float:
    """Return what a blend of 1 earns a bar. It scales with the root of time, to claim one Sharpe ratio on any bars."""
    return _EDGE * math.sqrt(min(timeframe / DAY, _TRADING_WEEK))


def blend(rows: Float32s, trends: Sequence[int], carries: Sequence[int], carry_weight: float) -> Floats:
    """Blend these columns of the rows, from -2 to 2. Where there is only trend or only carry, it has all weight."""
    trend, carry = _mean(rows, trends), _mean(rows, carries)
    weight = carry_weight * (carry != 0) if trends else 1.0
    return (1 - weight) * trend + weight * carry


def usual_blend(rows: Float32s, names: Sequence[str]) -> Floats:
    """Blend the default rules, as far as the rows' columns, which have these names, hold their inputs."""
    wanted = (
        {f"{kind}{period}" for period in periods}
        for kind, periods in (("trend", TREND_PERIODS), ("carry", CARRY_PERIODS))
    )
    trends, carries = ([index for index, name in enumerate(names) if name in each] for each in wanted)
    return blend(rows, trends, carries, CARRY_WEIGHT)


def _mean(rows: Float32s, columns: Sequence[int]) -> Floats:
    total = sum((rows[:, index] for index in columns), np.zeros(len(rows)))  # NumPy's own order depends on the shape
    return np.clip(total / max(len(columns), 1), -_STRONGEST, _STRONGEST)
