"""Measures how well the serving model still fits the market, from 0 to 1: the least of its age, drift and results."""

from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.state import Relevance
from kernels.arrays import Float32s, Floats, Integers
from kernels.monitors import results_cusum
from strategies.drift import drift_score
from strategies.model import Model

PARTS = "age", "drift", "results"
_REGIME_CHANGE = 10.0  # the log-likelihood ratio at which poor results count as a change of the market
_MIN_DROP = 0.1  # of the return a bar. A model that expects no return must lose half of this to fall short


class RelevanceSeries(NamedTuple):
    """Relevance after each bar of a block."""

    parts: Floats  # (bars, PARTS)
    distances: Floats | None = None
    cusum: tuple[Floats, Integers] | None = None

    def last_state(self) -> Relevance:
        state = Relevance(**dict(zip(PARTS, self.parts[-1].tolist(), strict=True)))
        if self.distances is not None:
            state.distance = float(self.distances[-1])
        if self.cusum:
            state.results_cusum = float(self.cusum[0][-1])
            state.cusum_bars = int(self.cusum[1][-1])
        return state


def measure_relevance(
    strategy: StrategySettings, model: Model, age: int | None, before: Relevance, rows: Float32s | None, returns: Floats
) -> RelevanceSeries:
    """Measure age, drift and results after each bar.

    The results' CUSUM carries on across models, since one that learned mostly from the same bars is no cure.
    """
    parts, distances = np.ones((len(returns), len(PARTS))), None
    if age is not None:
        parts[:, 0] = 1 - (age + 1 + np.arange(len(returns))) / strategy.lifetime
    if not strategy.relevance.enabled:
        return RelevanceSeries(parts)
    if rows is not None and "drift.cells" in model.tensors:
        distances, parts[:, 1] = drift_score(model.tensors, rows, before.distance)
    expected = model.provenance.return_lower_bound
    drop = max(expected, _MIN_DROP)
    cusum = results_cusum(returns, expected, drop, _REGIME_CHANGE, before.results_cusum, before.cusum_bars)
    parts[:, 2] = 1 - cusum[0] / _REGIME_CHANGE
    return RelevanceSeries(parts, distances, cusum)
