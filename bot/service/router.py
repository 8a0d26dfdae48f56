"""Routes bars from the feed to the strategies that trade them. On MQTT, it publishes their cursors back."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import aiomqtt
import structlog

from bot.clock import Clock
from bot.config.connections import MqttSettings
from bot.config.secrets import redacted
from bot.feeds.messages import (
    Cursor,
    SkippedMessageError,
    Stream,
    cursor_payload,
    messages_of,
    parse_bar,
    require_valid,
)
from bot.feeds.polling import Polling, Subscriber
from bot.logs import Throttle
from bot.mqtt import MqttConnection, publish_all
from bot.service.runner import StrategyRunner
from bot.service.telemetry.metrics import Metrics
from bot.venues.venue import Venue
from strategies.market.bars import Bars

log = structlog.get_logger()
_CURSORS_TOGETHER = 32  # more would hold up a bar that comes meanwhile


class FeedRouter:
    def __init__(self, runners: Iterable[StrategyRunner], metrics: Metrics, clock: Clock) -> None:
        self._runners: dict[Stream, list[StrategyRunner]] = defaultdict(list)
        self._streams = {
            each: [Stream(symbol, each.strategy.timeframe) for symbol in each.feed.intakes] for each in runners
        }
        for runner, streams in self._streams.items():
            for stream in streams:
                self._runners[stream].append(runner)
        self._topics = {stream.topic("bars"): stream for stream in self._runners}
        self._metrics, self._clock = metrics, clock
        self._throttle = Throttle(clock=clock.monotonic)
        self._moved: set[Stream] = set()
        self._published: dict[Stream, Cursor] = {}
        self._wake = asyncio.Event()
        self._sources: list[MqttConnection | Polling] = []

    def is_connected(self) -> bool:
        return bool(self._sources) and all(source.connected for source in self._sources)

    def errors(self) -> dict[Stream, str]:
        """Say why the feed gives nothing, for each stream of which that is so."""
        found: dict[Stream, Exception] = {}
        for source in self._sources:
            if isinstance(source, Polling):
                found |= source.errors
            elif source.error:
                found |= dict.fromkeys(self._runners, source.error)
        return {stream: redacted(str(error)) for stream, error in found.items()}

    async def listen(self, feed: MqttSettings, client_id: str) -> None:
        self._sources = [connection := MqttConnection(feed, self._on_message, client_id)]
        await connection.keep(list(self._topics), self._publish_cursors)

    async def poll(self, venue: Venue, strict: bool) -> None:
        polling = Polling(venue, self._clock)
        for stream, runners in self._runners.items():
            is_essential = any(len(self._streams[each]) == 1 for each in runners)
            polling.add(stream, [self._subscriber(stream, each) for each in runners], is_essential)
        self._sources = [polling]
        await polling.run(strict)

    def ask_again(self, runner: StrategyRunner) -> None:
        """Publish a strategy's cursors again, so that the publisher resends from there."""
        for stream in self._streams[runner]:
            self._published.pop(stream, None)
        self.on_commit(runner)

    def _subscriber(self, stream: Stream, runner: StrategyRunner) -> Subscriber:
        feed, symbol = runner.feed, stream.symbol
        admission, take = feed.intakes[symbol].admission, partial(self._take, stream, runner)
        news = partial(feed.note_poll, symbol), partial(feed.note_delisting, symbol)
        return Subscriber(runner.strategy.bars_needed, lambda: admission.last_seen, take, *news)

    def _take(self, stream: Stream, runner: StrategyRunner, bars: Bars) -> None:
        now = self._clock.now()
        for message in messages_of(bars):
            try:
                require_valid(message.bar)
                runner.feed.receive(stream.symbol, message, False, now)
            except SkippedMessageError as skip:
                self._count(stream, runner, skip)

    def _on_message(self, message: aiomqtt.Message) -> None:
        if (stream := self._topics.get(message.topic.value)) is None:
            return  # the MQTT broker remembers a subscription of a strategy that has been removed
        now, runners = self._clock.now(), self._runners[stream]
        try:
            bar = parse_bar(message.payload)
        except SkippedMessageError as skip:
            for runner in runners:
                self._count(stream, runner, skip)
            return
        for runner in runners:
            try:
                runner.feed.receive(stream.symbol, bar, message.retain, now)
            except SkippedMessageError as skip:
                self._count(stream, runner, skip)

    def on_commit(self, runner: StrategyRunner) -> None:
        self._moved.update(self._streams[runner])
        self._wake.set()

    async def _publish_cursors(self, client: aiomqtt.Client) -> None:
        """Publish each stream's cursor as it moves."""
        self._moved, self._published = set(self._runners), {}
        while True:
            while self._moved:
                streams = [self._moved.pop() for _ in range(min(len(self._moved), _CURSORS_TOGETHER))]
                news = {each: cursor for each in streams if (cursor := self._cursor(each)) != self._published.get(each)}
                self._published |= news
                messages = [(stream.topic("cursor"), cursor_payload(cursor)) for stream, cursor in news.items()]
                await publish_all(client, messages, retain=True)
            self._wake.clear()
            await self._wake.wait()

    def _cursor(self, stream: Stream) -> Cursor:
        """Return the cursor of the stream's slowest strategy. A failed one counts only if all have failed."""
        runners = [runner for runner in self._runners[stream] if not runner.row.failure] or self._runners[stream]
        times = zip(*(runner.feed.cursor(stream.symbol) for runner in runners), strict=True)
        return Cursor(*(None if None in each else min(each) for each in times))

    def _count(self, stream: Stream, runner: StrategyRunner, skip: SkippedMessageError) -> None:
        runner.feed.intakes[stream.symbol].admission.on_skip(skip)
        if skip.reason == "filler":
            self.on_commit(runner)  # its cursor has passed the bar
        self._metrics.skipped.labels(runner.name, skip.reason).inc()
        if count := self._throttle.allows(f"{self._streams[runner][0]} {skip.reason}"):
            facts = {"symbol": stream.symbol, "reason": skip.reason, "detail": str(skip), "count": count}
            log.warning("message skipped", strategy=runner.name, **facts)
