"""Forecasts by fixed trend and carry rules."""

from kernels.arrays import Floats
from strategies.policy import Block, Policy, Tensors
from strategies.trend.rules import blend, edge
from strategies.trend.settings import TrendSettings


class TrendRules(Policy):
    def __init__(self, settings: TrendSettings) -> None:
        kinds = [feature.kind for feature in settings.features for _ in feature.names]
        self._carries = [index for index, kind in enumerate(kinds) if kind == "carry"]
        self._trends = [index for index, kind in enumerate(kinds) if kind != "carry"]
        self._carry_weight = settings.carry

    def forecasts(self, tensors: Tensors, block: Block) -> Floats:
        return edge(block.market.terms.timeframe) * blend(block.rows, self._trends, self._carries, self._carry_weight)

    def reads_only_rows(self, tensors: Tensors) -> bool:
        return True
