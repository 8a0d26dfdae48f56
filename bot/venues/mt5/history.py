"""Reads finished bars, in UTC. While the terminal loads a history it gives what it has, and does not say so."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import numpy as np

from bot.errors import UserError
from bot.venues.mt5.clock import TOLERANCE
from bot.venues.mt5.terminal import Terminal
from bot.venues.venue import VenueError
from strategies.market.bars import BAR, NO_BARS, Bars, iso
from strategies.settings import DAY, duration_text

SETTLE = 3.0  # seconds for which a doubtful history must stay as it is
QUIET = 30.0  # seconds without a tick, after which the clock alone ends the last bar
_TRUSTED = 600.0  # seconds for which the same doubt is not raised again
_TIMEFRAMES = {60 * count: f"M{count}" for count in (1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30)}
_TIMEFRAMES |= {3600 * count: f"H{count}" for count in (1, 2, 3, 4, 6, 8, 12)} | {DAY: "D1", 7 * DAY: "W1"}


class HistorySnapshot(NamedTuple):
    bars: Bars
    oldest: int | None  # the first bar that the terminal has, if it has none before the span
    doubts: tuple[bool, ...]  # each is a reason to look again


class SettledBars:
    """Gives a doubtful history only if it stays as it is. Many symbols can wait for that at once."""

    def __init__(self, look: Callable[[str, int, int, int], Awaitable[HistorySnapshot]]) -> None:
        self._look, self._turn = look, asyncio.Lock()
        self._trusted_until: dict[tuple[object, ...], float] = {}

    async def bars(self, symbol: str, timeframe: int, start: int, end: int) -> Bars:
        async def snapshot() -> HistorySnapshot:
            async with self._turn:
                return await self._look(symbol, timeframe, start, end)

        seen = await snapshot()
        key = symbol, timeframe, seen.oldest, seen.doubts
        if any(seen.doubts) and time.monotonic() > self._trusted_until.get(key, 0):
            await asyncio.sleep(SETTLE)
            again = await snapshot()
            if any(again.doubts) and not (again.oldest == seen.oldest and np.array_equal(again.bars, seen.bars)):
                raise _loading(symbol)
            seen, self._trusted_until[key] = again, time.monotonic() + _TRUSTED
        return seen.bars


class BarHistory:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._mt5, self._clock = terminal, terminal.mt5, terminal.clock

    def snapshot(self, symbol: str, timeframe: int, start: int, end: int) -> HistorySnapshot:
        if timeframe not in _TIMEFRAMES:
            choices = ", ".join(map(duration_text, _TIMEFRAMES))
            raise UserError(f"MetaTrader has no {duration_text(timeframe)} bars; choose from {choices}")
        self._terminal.login()
        info = self._terminal.symbol(symbol)
        period = getattr(self._mt5, f"TIMEFRAME_{_TIMEFRAMES[timeframe]}")
        tick = self._terminal.tick(info)
        self._clock.require_right_zone()
        finished = self._finished_before(info, tick, period, timeframe)
        # Times go as plain numbers, since the package would read a datetime in this machine's zone.
        low, high = (self._clock.local(max(moment, DAY)) for moment in (start, end + 3600))  # an hour may repeat
        high = max(low, min(high, finished - 1))
        rates = self._mt5.copy_rates_from(info.name, period, high, (high - low) // timeframe + 2)
        times = np.empty(0, np.int64) if rates is None else rates["time"]
        oldest = None if len(times) and times[0] <= low else self._oldest(info, period)
        if oldest is not None and oldest <= high and oldest not in times:
            raise _loading(symbol)
        self._terminal.login()
        span = times[max(times.searchsorted(low, "right") - 1, 0) :]
        has_hole = bool((np.diff(span, append=high) > timeframe).any())
        seems_closed = time.time() - self._clock.utc(tick.time) > TOLERANCE  # or the zone is wrong: a new tick tells
        bars = NO_BARS if rates is None else self._in_utc(rates[times < finished])
        wanted = (start <= bars["time"]) & (bars["time"] < end)
        return HistorySnapshot(bars[wanted], oldest, (oldest is not None, has_hole, seems_closed))

    def _finished_before(self, info: Any, tick: Any, period: int, timeframe: int) -> int:
        """Return the server time before which every bar that opens is final."""
        if (newest := self._bar_at(info, period, 0)) is None:
            raise _loading(info.name)
        opening, closing = int(newest["time"]), int(newest["time"]) + timeframe
        if tick.time >= closing:  # unless only the ask has moved, a bar is missing
            if newest["close"] != (tick.last if info.chart_mode == self._mt5.SYMBOL_CHART_MODE_LAST else tick.bid):
                raise _loading(info.name)
            return closing
        silence, now = self._clock.seconds_since_tick(info.name), self._clock.local(time.time() - QUIET)
        reached = max(self._clock.reached(info.name), now - TOLERANCE)  # our clock may be fast
        is_over = silence >= QUIET and min(now, reached) >= closing
        return closing if is_over else opening

    def _oldest(self, info: Any, period: int) -> int:
        most = self._terminal.need(self._mt5.terminal_info()).maxbars
        count = bisect_left(range(most), True, key=lambda place: self._bar_at(info, period, place) is None)
        if not count or (bar := self._bar_at(info, period, count - 1)) is None:
            raise _loading(info.name)
        if count >= most - 1:
            raise UserError(
                f"the terminal shows {info.name} only from {iso(int(self._clock.utc(bar['time'])))}; raise "
                '"Max bars in chart" under Tools, Options, Charts and restart it, or ask for less'
            )
        return int(bar["time"])

    def _bar_at(self, info: Any, period: int, place: int) -> Any:
        """Return the bar that is `place` bars back from the newest, if there is one."""
        rates = self._mt5.copy_rates_from_pos(info.name, period, place, 1)
        return rates[0] if rates is not None and len(rates) else None

    def _in_utc(self, rates: Any) -> Bars:
        bars = np.zeros(len(rates), BAR)
        for name in ("open", "high", "low", "close", "spread"):
            bars[name] = rates[name]
        bars["time"], bars["volume"] = self._clock.openings(rates["time"]), rates["tick_volume"]
        if (np.diff(bars["time"]) <= 0).any():
            raise UserError("the server has bars in an hour that broker.timezone skips; set the zone that it follows")
        return bars


def _loading(symbol: str) -> VenueError:
    return VenueError(f"the terminal is still loading the history of {symbol}")
