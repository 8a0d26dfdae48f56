"""Defines the settings of the trend and carry rules."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from strategies.features.rows import Features
from strategies.policy import ForecastSettings
from strategies.settings import Percent
from strategies.trend.rules import CARRY_PERIODS, CARRY_WEIGHT, TREND_PERIODS

_RULES = {"kind": "trend", "periods": TREND_PERIODS}, {"kind": "carry", "periods": CARRY_PERIODS}
_DIRECTED = "trend", "returns", "breakout", "carry"


class TrendSettings(ForecastSettings):
    kind: Literal["trend"] = "trend"
    features: Features = Field(default=_RULES, validate_default=True)
    """The [rules](policies.md#trend): any of `trend`, `returns`, `breakout` and `carry`."""
    bars: Literal[1] = 1
    """The rules read only the latest values."""
    carry: Annotated[Percent, Field(ge=0, le=1)] = CARRY_WEIGHT
    """The weight of the carry rules, where a symbol's carry is known. The other rules share the rest."""

    @property
    def learns(self) -> bool:
        return False

    @property
    def horizon_bars(self) -> float:
        """Rules on a longer timeframe hold for as many of its bars."""
        own = self.inputs.timeframe or 1
        return super().horizon_bars * min(feature.timeframe or own for feature in self.features) / own

    @field_validator("features")
    @classmethod
    def _say_a_direction(cls, features: Features) -> Features:
        if other := next((feature.kind for feature in features if feature.kind not in _DIRECTED), None):
            raise ValueError(
                f"`{other}` is no rule; choose from {', '.join(_DIRECTED)}, or let the policy mlp learn from it"
            )
        return features
