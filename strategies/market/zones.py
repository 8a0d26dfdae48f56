"""Converts arrays of times between zones, including broker time: a zone plus a shift, such as New York + 7 hours."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from pydantic import AfterValidator

from kernels.arrays import Integers
from strategies.settings import DAY

BROKER = "America/New_York+7"  # the day ends at the forex rollover, as on most MetaTrader servers
_ERA = 512 * DAY  # changes of the clocks are looked up an era at a time


@dataclass(frozen=True)
class Zone:
    base: ZoneInfo
    shift: int

    def to_local(self, times: Integers) -> Integers:
        """Convert UTC seconds to wall-clock seconds."""
        if not len(times):
            return times
        starts, offsets = self.changes(int(times.min()), int(times.max()))
        return times + offsets[starts.searchsorted(times, "right") - 1] + self.shift

    def changes(self, first: int, last: int) -> tuple[Integers, Integers]:
        """Return when each offset from UTC starts, and that offset without `shift`, over at least this span."""
        return _changes(self.base, first // _ERA, last // _ERA)

    def readings(self, local: Integers) -> tuple[Integers, Integers]:
        """Return the earlier and the later UTC time that show this wall-clock time.

        They differ when the clocks go back. For a time that the clocks skipped, `to_local` gives neither back.
        """
        before, after = (local - (self.to_local(near) - near) for near in (local - 2 * DAY, local + 2 * DAY))
        first = np.where(self.to_local(before) == local, before, after)
        return first, np.where(self.to_local(after) == local, after, first)


@cache
def _changes(base: ZoneInfo, first_era: int, last_era: int) -> tuple[Integers, Integers]:
    table = [row for era in range(first_era, last_era + 1) for row in _changes_in(base, era)[era > first_era :]]
    starts, offsets = np.array(table).T.copy()
    return starts, offsets


@cache
def _changes_in(base: ZoneInfo, era: int) -> list[tuple[int, int]]:
    """Return the era's start and then each change, with the offset from then on."""

    def offset(time: int) -> int:
        delta = datetime.fromtimestamp(time, base).utcoffset()
        return int(delta.total_seconds()) if delta else 0

    table = [(era * _ERA, offset(era * _ERA))]
    for day in range(era * _ERA, (era + 1) * _ERA, DAY):
        if (new := offset(day + DAY)) != table[-1][1]:
            table.append((day + bisect_left(range(day, day + DAY), True, key=lambda time: offset(time) == new), new))
    return table


@cache
def zone(name: str) -> Zone:
    """Parse a zone such as `UTC`, `Europe/Athens`, `UTC+2`, `America/New_York+7` or `broker`."""
    text = BROKER if name.lower() == "broker" else re.sub(r"(?i)^(utc|gmt)", "UTC", name)
    # In Etc/GMT+2 the number is part of the name, and means two hours *behind*.
    shifted = re.fullmatch(r"(?!Etc/)(.+?) ?([+-]) ?(1?[0-9]|0[0-9])(?::([0-5][0-9]))?h?", text)
    base, sign, hours, minutes = shifted.groups(0) if shifted else (text, "+", 0, 0)
    try:
        return Zone(ZoneInfo(str(base)), int(f"{sign}1") * (int(hours) * 3600 + int(minutes) * 60))
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"unknown time zone; write a name such as {_nearest(str(base))}, "
            f"an offset such as UTC+2, or broker (which is {BROKER})"
        ) from None


_names = cache(available_timezones)  # it searches the disk


@cache
def _nearest(name: str) -> str:
    return next(iter(get_close_matches(name, _names(), n=1, cutoff=0.55)), "Europe/London")


def _known(name: str) -> str:
    zone(name)
    return name


ZoneName = Annotated[str, AfterValidator(_known)]
