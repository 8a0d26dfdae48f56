"""Fetches bars from a venue: history in pages, and each new bar as it closes."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from bot.clock import SYSTEM_CLOCK, Clock
from bot.config.secrets import redacted
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.logs import Throttle
from bot.retry import retry
from bot.venues.venue import PAGE, DelistedError, Venue, VenueError
from strategies.market.bars import NO_BARS, Bars, whole_gap
from strategies.settings import DAY

log = structlog.get_logger()
_LONGEST_CLOSURE = 12 * DAY  # a longer time without bars is the start of the venue's history
_SOONEST, _LATEST = 0.2, 30.0  # seconds between two questions
_AT_ONCE = 16  # streams that may wait for the venue, whose own queue is then never long
_TRIES = 3  # that a stream fails while others answer, before its bars are no longer waited for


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
    found: list[Bars] = []
    have, count = 0, wanted + 1
    end = earliest = int(clock.now())
    while have < wanted and earliest - end < _LONGEST_CLOSURE and end > 0:
        span = min(count, PAGE) * stream.timeframe
        if len(page := await fetch_bars(venue, stream, max(end - span, 0), end, tries, clock)):
            found.append(page)
            have, earliest = have + len(page), int(page["time"][0])
        end, count = end - span, 2 * count
    return np.concatenate(found[::-1])[-wanted:] if found else NO_BARS


class Subscriber(NamedTuple):
    wanted: int  # bars of history, if it has none
    last: Callable[[], int | None]
    take: Callable[[Bars], None]  # the bars may have further columns
    on_polled: Callable[[], None] = lambda: None  # a catch-up has ended, so no older bars are to be waited for
    on_delisted: Callable[[], None] = lambda: None  # the stream has ended for good, and is polled no more


class Polling:
    """Polls a venue for many streams. They take turns, and one that fails holds up no other."""

    def __init__(self, venue: Venue, clock: Clock) -> None:
        self.venue, self.clock = venue, clock
        self.turns = asyncio.Semaphore(_AT_ONCE)
        self.throttle = Throttle(clock=clock.monotonic)
        self._pollers: list[Poller] = []

    @property
    def connected(self) -> bool:
        """Whether the venue answers, for one stream at least."""
        return not self._pollers or any(poller.connected for poller in self._pollers)

    @property
    def errors(self) -> dict[Stream, Exception]:
        """Why the venue gave nothing at the last try, for each stream of which that is so."""
        return {poller.stream: poller.error for poller in self._pollers if poller.error}

    def add(self, stream: Stream, subscribers: Iterable[Subscriber], is_essential: bool = True) -> None:
        """Make a poller for each group of subscribers that have come equally far, so that none waits for a backlog.

        A stream is essential if a strategy has no other.
        """
        level: dict[int | None, list[Subscriber]] = defaultdict(list)
        for subscriber in subscribers:
            level[subscriber.last()].append(subscriber)
        peers: list[Poller] = []
        peers += [Poller(self, stream, each, peers, is_essential) for each in level.values()]
        self._pollers += peers

    async def run(self, strict: bool) -> None:
        """Poll for ever. If `strict`, a mistake ends it when an essential stream, or every one, begins with it."""

        async def run(poller: Poller) -> None:
            await poller.run(strict)
            self._pollers.remove(poller)

        async with asyncio.TaskGroup() as tasks:
            for poller in self._pollers:
                tasks.create_task(run(poller))
        await asyncio.Event().wait()  # all are delisted, and their positions may still need the daemon

    def is_all_mistaken(self) -> bool:
        return all(poller.is_mistaken for poller in self._pollers)

    def has_answered_since(self, moment: float) -> bool:
        return any(poller.connected and poller.answered_at >= moment for poller in self._pollers)


class Poller:
    """Polls one stream. It always asks for everything after the last bar taken, so no gap can open."""

    def __init__(
        self, polling: Polling, stream: Stream, subscribers: list[Subscriber], peers: list["Poller"], is_essential: bool
    ) -> None:
        """Make a poller. `peers` are all those of the stream, itself among them."""
        self._polling, self.stream, self._subscribers, self._peers = polling, stream, subscribers, peers
        self._venue, self._clock, self._is_essential = polling.venue, polling.clock, is_essential
        self._searched = 0  # before this the venue has nothing more
        self._failing_since, self._lone_failures = 0.0, 0
        self.answered_at = -math.inf
        self.error: Exception | None = None  # of the last try

    @property
    def connected(self) -> bool:
        return self.answered_at > -math.inf and self.error is None

    @property
    def is_mistaken(self) -> bool:
        """Whether it has met a mistake such as an unknown symbol, and no answer before that."""
        return self.answered_at == -math.inf and isinstance(self.error, UserError)

    async def run(self, strict: bool) -> None:
        """Poll until the stream is delisted, or a peer can serve these subscribers too."""
        pause = _SOONEST
        while True:
            try:
                await self._catch_up()
            except DelistedError as error:
                log.warning("the symbol is delisted", symbol=self.stream.symbol, cause=str(error))
                self._peers.remove(self)
                for subscriber in self._subscribers:
                    subscriber.on_delisted()
                return
            except (VenueError, UserError) as error:
                self._note_failure(error)
                if strict and self.is_mistaken and (self._is_essential or self._polling.is_all_mistaken()):
                    raise
                await self._clock.sleep(pause)
                pause = min(2 * pause, _LATEST / 2)
                continue
            self.answered_at, self.error, self._lone_failures, pause = self._clock.monotonic(), None, 0, _SOONEST
            self._tell_polled()
            if self._join_a_peer():
                return
            await self._clock.sleep(self._poll_interval(self._clock.now()))

    def _note_failure(self, error: Exception) -> None:
        """Stop the wait for old bars only if the fault is this stream's own: after an outage, all have some."""
        if self.error is None:
            self._failing_since = -math.inf if self.answered_at == -math.inf else self._clock.monotonic()
        self.error, cause = error, redacted(str(error))
        if tries := self._polling.throttle.allows(cause if isinstance(error, UserError) else "down"):
            log.warning("no bars from the venue", symbol=self.stream.symbol, cause=cause, tries=tries)
        is_lone = self._polling.has_answered_since(self._failing_since)
        self._lone_failures = self._lone_failures + 1 if is_lone else 0
        if self._lone_failures >= (1 if isinstance(error, UserError) else _TRIES):
            self._tell_polled()

    def _tell_polled(self) -> None:
        for subscriber in self._subscribers:
            subscriber.on_polled()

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
        async with self._polling.turns:
            started, history = int(self._clock.now()), await latest(self._venue, self.stream, wanted, 5, self._clock)
        log.info("fetched history", symbol=self.stream.symbol, bars=len(history), wanted=wanted)
        self._searched = int(history["time"][0]) if len(history) else started - self.stream.timeframe
        for subscriber in self._subscribers:
            for first in range(max(len(history) - subscriber.wanted, 0), len(history), PAGE):
                subscriber.take(history[first : first + PAGE])
                await asyncio.sleep(0)

    async def _catch_up(self) -> None:
        if self._last() is None and not self._searched:
            await self._fetch_history()
        now, last, span = int(self._clock.now()), self._last(), PAGE * self.stream.timeframe
        reached = max(self._searched, 0 if last is None else last + 1)
        while (first := reached) < now:
            async with self._polling.turns:
                now = max(now, int(self._clock.now()))  # the turn may have taken minutes, in which more bars closed
                bars = await self._venue.bars(*self.stream, first, reached := min(first + span, now))
            for subscriber in self._subscribers:
                subscriber.take(bars)
            if reached < now - span and not len(bars):
                self._searched = reached

    def _poll_interval(self, now: float) -> float:
        """Ask often just after a bar may have closed, and ever less often while none comes."""
        timeframe, last = self.stream.timeframe, self._last()
        if last is not None and (due := last + timeframe + whole_gap(timeframe)) > now:
            return min(due - now, 3600)
        since = now % (beat := min(timeframe, 3600))
        return max(_SOONEST, min(since / 2, beat - since, _LATEST))
