"""Gives the built-in learners their defaults on daily and longer bars."""

from typing import Self

from strategies.features.slow import SLOW_FEATURES
from strategies.policy import PolicySettings
from strategies.settings import DAY


class LearnerSettings(PolicySettings):
    def for_timeframe(self, timeframe: int | None) -> Self:
        """On daily and longer bars, default to the slow features and to a forecast of a week."""
        if timeframe is None or timeframe < DAY or not self.gives_forecasts:
            return super().for_timeframe(timeframe)
        slow = {} if "features" in self.model_fields_set else {"features": SLOW_FEATURES, "bars": 1}
        weekly = self.with_defaults(**slow).looking_ahead(max(5 * DAY // timeframe, 1))
        return super(LearnerSettings, weekly).for_timeframe(timeframe)

    def looking_ahead(self, bars: int) -> Self:
        """Return settings that forecast this many bars, unless the user has said how many."""
        raise NotImplementedError
