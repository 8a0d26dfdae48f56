"""A policy that does what each bar's volume says, so that a test can steer the real daemon."""

import numpy as np

from habibot import TARGET, Features, Fit, Policy, PolicySettings, Span

LONG, SHORT, FLAT, KEEP = 1, 2, 3, 100


class ObedientSettings(PolicySettings):
    kind: str = "obedient"
    features: Features = ("candle",)
    bars: Span = 1

    trained: bool = True

    @property
    def learns(self):
        return self.trained

    def build(self):
        return Obedient()


class Obedient(Policy):
    def train(self, bars, windows, market, device):
        return (Fit({"nothing": np.zeros(1)}, score=0) for _ in windows)

    def targets(self, tensors, block):
        said, targets = block.bars["volume"][-len(block.rows) :], np.zeros(len(block.rows), TARGET)
        targets["lots"] = np.select([said == LONG, said == SHORT], [block.market.lots, -block.market.lots])
        targets["keep"], targets["stop"] = said == KEEP, 0.01
        return targets
