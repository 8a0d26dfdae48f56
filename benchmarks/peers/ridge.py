"""The usual pooled ridge regression on the slow features, as an own policy."""

import numpy as np

from habibot import Features, Fit, ForecastSettings, Policy, Span, outcomes


class RidgeSettings(ForecastSettings):
    kind: str = "pooled ridge"
    features: Features = ("trend", "returns", "breakout", "skew", "volatility", "carry")
    bars: Span = 1

    def build(self):
        return Ridge()


class Ridge(Policy):
    def fit(self, blocks, seed, device):
        rows = np.concatenate([block.rows for block in blocks])
        labels = np.concatenate([outcomes(block) for block in blocks]).clip(-1.5, 1.5)
        known = np.isfinite(labels)
        rows = np.column_stack([rows, np.ones(len(rows))])[known]
        weights = np.linalg.solve(rows.T @ rows + 10_000 * np.eye(rows.shape[1]), rows.T @ labels[known])
        return Fit({"weights": weights}, score=0)

    def forecasts(self, tensors, block):
        return block.rows @ tensors["weights"][:-1] + tensors["weights"][-1]
