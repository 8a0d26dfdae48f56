"""Fetches bars from a venue: history in pages, and each new bar as it closes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from bot.clock import SYSTEM_CLOCK, Clock
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.logs import Throttle
from bot.retry import retry
from bot.venues.venue import PAGE, Venue, VenueError
from strategies.market.bars import NO_BARS, Bars, whole_gap
from strategies.settings import DAY

log = structlog.get_logger()
_LONGEST_CLOSURE = 12 * DAY  # a longer time without bars is the start of the venue's history
_SOONEST, _LATEST = 0.2, 30.0  # seconds between two questions


async def fetch_bars(
    venue: Venue, stream: Stream, start: int, end: int, tries: int, clock: Clock = SYSTEM_CLOCK
) -> Bars:
    return await retry(partial(venue.bars, *stream, start, end), (VenueError,), tries=tries, clock=clock)


async def pages(
    venue: Venue, stream: Stream, start: int, end: int, tries: int, clock: Clock = SYSTEM_CLOCK
) -> AsyncIterator[tuple[Bars, int]]:
    """Yield the finished bars that open from `start` up to `end`, with the time that each page reaches."""
    for first in range(start, end, span := PAGE * stream.timeframe):
        reached = min(first + span, end)
        yield await fetch_bars(venue, stream, first, reached, tries, clock), reached


async def latest(venue: Venue, stream: Stream, wanted: int, tries: int, clock: Clock) -> Bars:
    """Fetch as many of the last bars as the venue has, up to `wanted`."""
    found, have, span = [NO_BARS], 0, PAGE * stream.timeframe
    end = earliest = int(clock.now())
    while have < wanted and earliest - end < _LONGEST_CLOSURE and end > 0:
        found.append(await fetch_bars(venue, stream, max(end - span, 0), end, tries, clock))
        have, end = have + len(found[-1]), end - span
        earliest = int(found[-1]["time"][0]) if len(found[-1]) else earliest
    return np.concatenate(found[::-1])[-wanted:]


class Subscriber(NamedTuple):
    wanted: int  # bars of history, if it has none
    last: Callable[[], int | None]
    take: Callable[[Bars], None]  # the bars may have further columns
    on_polled: Callable[[], None] = lambda: None  # a catch-up has ended, so no older bars are to be waited for
    on_delisted: Callable[[], None] = lambda: None  # the stream has ended for good, and is polled no more


def pollers_for(venue: Venue, stream: Stream, subscribers: Iterable[Subscriber], clock: Clock) -> list["Poller"]:
    """Make a poller for each group of subscribers that have come equally far, so that none waits for a backlog."""
    level: dict[int | None, list[Subscriber]] = defaultdict(list)
    for subscriber in subscribers:
        level[subscriber.last()].append(subscriber)
    pollers: list[Poller] = []
    pollers += [Poller(venue, stream, each, pollers, clock) for each in level.values()]
    return pollers.copy()


class Poller:
    """Polls one stream. It always asks for everything after the last bar taken, so no gap can open."""

    def __init__(
        self, venue: Venue, stream: Stream, subscribers: list[Subscriber], peers: list["Poller"], clock: Clock
    ) -> None:
        """Make a poller. `peers` are all those of the stream, itself among them."""
        self._venue, self._stream, self._subscribers, self._peers = venue, stream, subscribers, peers
        self._clock = clock
        self._searched = 0  # before this the venue has nothing more
        self.connected = False

    async def run(self, strict: bool) -> None:
        """Poll until a peer can serve these subscribers too.

        If `strict`, a mistake such as an unknown symbol ends it, but only before the first answer.
        """
        throttle = Throttle(clock=self._clock.monotonic)

        def report(error: Exception) -> None:
            self.connected = False
            if attempts := throttle.allows("down"):
                log.warning("no bars from the venue", symbol=self._stream.symbol, cause=str(error), tries=attempts)

        while True:
            errors = (VenueError,) if strict else (VenueError, UserError)
            await retry(self._catch_up, errors, report, waits=(_SOONEST, _LATEST / 2), clock=self._clock)
            self.connected, strict = True, False
            for subscriber in self._subscribers:
                subscriber.on_polled()
            if self._join_a_peer():
                return
            await self._clock.sleep(self._poll_interval(self._clock.now()))

    def _last(self) -> int | None:
        return min((last for subscriber in self._subscribers if (last := subscriber.last()) is not None), default=None)

    def _join_a_peer(self) -> bool:
        for peer in self._peers:
            if peer is not self and peer.connected and peer._last() == self._last():
                peer._subscribers += self._subscribers
                self._peers.remove(self)
                return True
        return False

    async def _fetch_history(self) -> None:
        wanted = max(subscriber.wanted for subscriber in self._subscribers)
        started, history = int(self._clock.now()), await latest(self._venue, self._stream, wanted, 5, self._clock)
        log.info("fetched history", symbol=self._stream.symbol, bars=len(history), wanted=wanted)
        self._searched = int(history["time"][0]) if len(history) else started - self._stream.timeframe
        for subscriber in self._subscribers:
            for first in range(max(len(history) - subscriber.wanted, 0), len(history), PAGE):
                subscriber.take(history[first : first + PAGE])
                await asyncio.sleep(0)

    async def _catch_up(self) -> None:
        if self._last() is None and not self._searched:
            await self._fetch_history()
        now, last = int(self._clock.now()), self._last()
        start = max(self._searched, 0 if last is None else last + 1)
        async for bars, reached in pages(self._venue, self._stream, start, now, tries=1):
            for subscriber in self._subscribers:
                subscriber.take(bars)
            if reached < now - PAGE * self._stream.timeframe and not len(bars):
                self._searched = reached

    def _poll_interval(self, now: float) -> float:
        """Ask often just after a bar may have closed, and ever less often while none comes."""
        timeframe, last = self._stream.timeframe, self._last()
        if last is not None and (due := last + timeframe + whole_gap(timeframe)) > now:
            return min(due - now, 3600)
        since = now % (beat := min(timeframe, 3600))
        return max(_SOONEST, min(since / 2, beat - since, _LATEST))
