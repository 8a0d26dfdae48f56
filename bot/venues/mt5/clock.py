"""Converts between UTC and the trade server's clock, in which the terminal gives all times, despite its manual."""

import time
from typing import Any, NamedTuple

import numpy as np

from bot.errors import UserError
from kernels.arrays import Integers
from strategies.market.zones import zone

TOLERANCE = 1200  # seconds; a demo account's quotes may be a quarter of an hour late
_ZONE_STEP = 1800
_WESTMOST = 12 * 3600 + TOLERANCE  # no zone is further behind UTC
_IN_STEP = 60
_RECENT = 300  # seconds; ticks seen further apart can keep step while old, as the last of two days do


class ClockSample(NamedTuple):
    stamp: float  # of a tick, by the server
    at: float  # when we first saw it


class ServerClock:
    def __init__(self, name: str) -> None:
        self._name, self._zone = name, zone(name)
        self._latest: dict[str, ClockSample] = {}
        self._previous: dict[str, ClockSample] = {}
        self._error = 0  # how far the server has been seen to run ahead of the zone

    def local(self, moment: float) -> int:
        return int(self._zone.to_local(np.array([int(moment)]))[0])

    def openings(self, local: Integers) -> Integers:
        """Convert bars' times to UTC. An hour that the clocks repeat has only one set of bars, which is the first."""
        return self._zone.readings(local)[0]

    def utc(self, stamp: float) -> float:
        """Convert a tick's or deal's time to UTC. A wrong zone is corrected once seen, so that exits can go on."""
        local = stamp - self._error
        first, second = (float(each[0]) + local % 1 for each in self._zone.readings(np.array([int(local)])))
        return second if second <= time.time() + _IN_STEP else first

    def observe(self, symbol: str, tick: Any) -> None:
        """Check the zone by a tick that lies ahead, or keeps step with our clock. An old one may just be the last."""
        new = ClockSample(tick.time_msc / 1000, time.time())
        old = self._latest.get(symbol)
        if old and old.stamp == new.stamp:
            return
        self._latest[symbol], self._previous[symbol] = new, old or new
        ahead = new.stamp - self.local(new.at)
        in_step = old and new.at - old.at < _RECENT and abs((new.stamp - old.stamp) - (new.at - old.at)) < _IN_STEP
        if ahead > TOLERANCE or (in_step and new.at - new.stamp < _WESTMOST):
            self._error = round(ahead / _ZONE_STEP) * _ZONE_STEP if abs(ahead) > TOLERANCE else 0

    def seconds_since_tick(self, symbol: str) -> float:
        return time.time() - self._latest[symbol].at

    def reached(self, symbol: str) -> float:
        """Return a server time that a symbol's prices have at least reached, however fast our clock is.

        A session's last tick may be first seen long after it came. The one seen before it was new then.
        """
        return time.time() + max(each.stamp - each.at for each in (self._latest[symbol], self._previous[symbol]))

    def require_right_zone(self) -> None:
        if self._error:
            now = int(time.time())
            offset = self.local(now) + self._error - now
            hours, minutes = divmod(abs(offset) // 60, 60)
            hint = f"UTC{'-' if offset < 0 else '+'}{hours}" + (f":{minutes:02}" if minutes else "")
            raise UserError(
                f"read in broker.timezone {self._name}, the latest prices are {abs(self._error) / 3600:g} h "
                f"{'in the future' if self._error > 0 else 'old'}; the trade server is now at {hint}, "
                "so set that, or the zone whose summer time it follows, and restart the bridge"
            )
