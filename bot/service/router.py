"""Between the MQTT connection and the strategies: bars go in, cursors come out."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable

import aiomqtt
import structlog

from bot.feeds.messages import Cursor, SkipError, Stream, cursor_payload, parse_bar
from bot.logs import Throttle
from bot.service.metrics import Metrics
from bot.service.runner import Runner

log = structlog.get_logger()


def stream_of(runner: Runner) -> Stream:
    return Stream(runner.strategy.symbol, runner.strategy.timeframe)


class Router:
    def __init__(self, runners: Iterable[Runner], metrics: Metrics) -> None:
        self._runners: dict[Stream, list[Runner]] = defaultdict(list)
        for runner in runners:
            self._runners[stream_of(runner)].append(runner)
        self.topics = {stream.topic("bars"): stream for stream in self._runners}
        self._metrics, self._throttle = metrics, Throttle()
        self._moved: set[Stream] = set()
        self._wake = asyncio.Event()

    def on_message(self, message: aiomqtt.Message) -> None:
        if (stream := self.topics.get(message.topic.value)) is None:
            return  # the broker remembers a subscription of a strategy that has been removed
        runners, now = self._runners[stream], time.time()
        try:
            bar = parse_bar(message.payload)
        except SkipError as skip:
            for runner in runners:
                self._skipped(runner, skip)
            return
        for runner in runners:
            try:
                runner.receive(bar, message.retain, now)
            except SkipError as skip:
                self._skipped(runner, skip)

    def on_commit(self, runner: Runner) -> None:
        self._moved.add(stream_of(runner))
        self._wake.set()

    async def publish_cursors(self, client: aiomqtt.Client) -> None:
        """A stream's cursor is that of its slowest strategy."""
        self._moved = set(self._runners)
        published: dict[Stream, Cursor] = {}
        while True:
            while self._moved:
                stream = self._moved.pop()
                times = zip(*(runner.cursor for runner in self._runners[stream]), strict=True)
                cursor = Cursor(*(None if None in each else min(each) for each in times))
                if published.get(stream) != cursor:
                    published[stream] = cursor
                    await client.publish(stream.topic("cursor"), cursor_payload(cursor), retain=True)
            self._wake.clear()
            await self._wake.wait()

    def _skipped(self, runner: Runner, skip: SkipError) -> None:
        self._metrics.skipped.labels(runner.name, skip.reason).inc()
        if count := self._throttle.allows(f"{stream_of(runner)} {skip.reason}"):
            log.warning("message skipped", strategy=runner.name, reason=skip.reason, detail=str(skip), count=count)
