"""Says when to trade: a strategy's own hours, and the forex week from Sunday to Friday at 17:00 in New York."""

import re
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, model_validator

from kernels.arrays import Integers
from strategies.market.zones import BROKER, ZoneName, zone
from strategies.settings import DAY, Settings


def _parse_clock(value: object) -> int:
    match = re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9]))?(?::([0-5][0-9]))?", str(value))
    if not match or (total := int(match[1]) * 3600 + int(match[2] or 0) * 60 + int(match[3] or 0)) > DAY:
        raise ValueError("write a time of day from 00:00 to 24:00, such as 17:00")
    return total


def _clock_text(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}" + (f":{seconds % 60:02}" if seconds % 60 else "")


TimeOfDay = Annotated[int, BeforeValidator(_parse_clock), PlainSerializer(_clock_text)]


class Hours(Settings):
    """Covers each day from `start` up to `end`, which may be on the next day."""

    start: TimeOfDay
    """A time of day."""
    end: TimeOfDay
    """A time of day. It may be on the next day."""
    timezone: ZoneName = "UTC"
    """A zone."""

    @model_validator(mode="after")
    def _part_of_a_day(self) -> Self:
        if (self.end - self.start) % DAY == 0:
            raise ValueError("start and end are the same time of day; to trade all day, leave `hours` out")
        return self

    def sessions(self, times: Integers) -> Integers:
        """Number the session in which each time falls; 0 is outside the hours."""
        day, into = np.divmod(zone(self.timezone).to_local(times) - self.start, DAY)
        return np.where(into < (self.end - self.start) % DAY, 2 * day + 1, 0)

    def seconds_left(self, times: Integers) -> Integers:
        """Return how long the session still lasts at each time; 0 outside the hours."""
        return np.maximum((self.end - self.start) % DAY - (zone(self.timezone).to_local(times) - self.start) % DAY, 0)

    def contains(self, time: float) -> bool:
        return bool(self.sessions(np.array([int(time)]))[0])

    def __str__(self) -> str:
        return f"{_clock_text(self.start)} to {_clock_text(self.end)} {self.timezone}"


def weekend_left(times: Integers, margin: int = 0) -> Integers:
    """Return how long the weekend, with a margin at each end, still lasts at each time; 0 in the week."""
    return np.maximum(2 * (DAY + margin) - (_into_week(times) - 5 * DAY + margin) % (7 * DAY), 0)


def rollover_left(times: Integers) -> Integers:
    """Return the same for the time around the daily rollover at 17:00 in New York, when spreads are at their widest."""
    return np.maximum(1200 - (_into_week(times) + 300) % DAY, 0)


def is_weekend(time: float, margin: int = 0) -> bool:
    return bool(weekend_left(np.array([int(time)]), margin)[0])


def is_rollover(time: float) -> bool:
    return bool(rollover_left(np.array([int(time)]))[0])


def is_quiet(time: float) -> bool:
    """Say whether missing bars are normal at this time."""
    return is_weekend(time, margin=900) or is_rollover(time)


def _into_week(times: Integers) -> Integers:
    return (zone(BROKER).to_local(times) + 3 * DAY) % (7 * DAY)
