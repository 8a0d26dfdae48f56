"""Forecasts by fixed trend and carry rules, after Robert Carver."""

import math

import numpy as np

from kernels.arrays import Float32s, Floats
from strategies.policy import Block, Policy, Tensors
from strategies.settings import DAY
from strategies.trend.settings import TrendSettings

_EDGE = 0.025  # deviations a day that a rule's value of 1 is taken to earn: a yearly Sharpe ratio of 0.4
_STRONGEST, _TRADING_WEEK = 2.0, 5


class TrendRules(Policy):
    def __init__(self, settings: TrendSettings) -> None:
        self._carry = settings.carry
        self._is_carry = np.array([feature.kind == "carry" for feature in settings.features for _ in feature.names])

    def forecasts(self, tensors: Tensors, block: Block) -> Floats:
        """Scale the rules by the root of the bar's length, so that they claim the same yearly Sharpe ratio on any."""
        days = min(block.market.terms.timeframe / DAY, _TRADING_WEEK)
        return _EDGE * math.sqrt(days) * self._rules(block.rows)

    def _rules(self, rows: Float32s) -> Floats:
        """Return the blend of trend and carry, from -2 to 2. Where there is only one of the two, it has all weight."""
        trend, carry = _mean(rows.T[~self._is_carry]), _mean(rows.T[self._is_carry])
        weight = 1.0 if self._is_carry.all() else self._carry * (carry != 0)
        blend: Floats = (1 - weight) * trend + weight * carry
        return blend


def _mean(columns: Float32s) -> Floats:
    total = sum(columns, np.zeros(columns.shape[1]))  # NumPy's own order of summation depends on the block's shape
    return np.clip(total / max(len(columns), 1), -_STRONGEST, _STRONGEST)
