"""A pooled policy: one LightGBM model forecasts every symbol from its slow features. It needs `lightgbm`."""

from functools import lru_cache

import numpy as np

from habibot import Features, Fit, ForecastSettings, Policy, Span, outcomes


class BoostedSettings(ForecastSettings):
    kind: str = "boosted"
    features: Features = ("trend", "returns", "breakout", "skew", "volatility", "carry")
    bars: Span = 1
    horizon: int = 20
    leaves: int = 6

    def build(self):
        return Boosted(self)


class Boosted(Policy):
    def __init__(self, settings):
        self.settings = settings

    def fit(self, blocks, seed, device):
        import lightgbm

        # Neighbouring rows share most of their outcome, so every third is enough.
        rows = np.concatenate([block.rows[::3] for block in blocks])
        labels = np.concatenate([outcomes(block, self.settings.horizon)[::3] for block in blocks])
        known = np.isfinite(labels)
        small = {"num_leaves": self.settings.leaves, "min_data_in_leaf": 1000, "learning_rate": 0.04}
        steady = {"feature_fraction": 0.3, "seed": seed % 2**31, "deterministic": True, "verbose": -1}
        trees = lightgbm.train(small | steady, lightgbm.Dataset(rows[known], labels[known].clip(-1, 1)))
        return Fit({"trees": np.frombuffer(trees.model_to_string().encode(), np.uint8)}, score=0)

    def forecasts(self, tensors, block):
        return booster(tensors["trees"].tobytes()).predict(block.rows)


@lru_cache(2)
def booster(text):
    import lightgbm

    return lightgbm.Booster(model_str=text.decode())
