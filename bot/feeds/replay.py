"""Publishes bars no faster than the daemon decides on them, and again from its cursors when some were lost."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import aiomqtt
import numpy as np
import structlog

from bot.config.schema import MqttFeed
from bot.errors import UserError
from bot.feeds.messages import Stream, bar_payload, messages_of, parse_cursor
from bot.logs import Throttle
from bot.mqtt import MqttConnection, publish_all
from bot.text import listing
from kernels.arrays import Integers
from strategies.market.bars import Bars, iso, longest_closure, min_gap
from strategies.portfolio.panel import Panel

log = structlog.get_logger()

_AHEAD = 500  # bars beyond the cursors; Mosquitto silently drops what it would have to queue past 1,000
_STEPS_AHEAD, _MOST_AHEAD = 16, 10_000  # of a basket, for as long as nothing is lost: the sockets hold thousands more
_TOGETHER = 64  # bars
_PATIENCE = 1.0  # seconds without a receipt, after which a bar counts as lost
_LONG_WAIT = 60  # such waits in a row, after which the user is told


class Replay:
    def __init__(
        self,
        bars: Mapping[str, Bars],
        timeframe: int,
        rate: float | None = None,
        progress: Callable[[int], None] = lambda _: None,
        points: Mapping[str, float | None] = {},
    ) -> None:
        """Replay each symbol's bars. One that stops long before the others is said to be delisted."""
        self._panel = panel = Panel.of({symbol: own for symbol, own in bars.items() if len(own)}, timeframe)
        self._timeframe, self._rate, self._progress, self._points = timeframe, rate, progress, points
        streams = [Stream(symbol, timeframe) for symbol in panel.symbols]
        self._topics = [stream.topic("bars") for stream in streams]
        self._cursors = {stream.topic("cursor"): place for place, stream in enumerate(streams)}
        self._times = [own["time"].copy() for own in panel.bars]
        self._counts = np.array([len(own) for own in panel.bars])
        # Each bar goes out with the step before it, so the daemon sees at once which symbols a step holds.
        turns = np.concatenate([np.append(panel.times[0] - 1, steps[:-1]) for steps in panel.steps])
        self._order = turns.argsort(kind="stable")  # of all the bars, numbered symbol after symbol
        self._turns, self._firsts = self._order.argsort(), self._counts.cumsum() - self._counts
        self._decided, self._received = np.full((2, len(streams)), -1)  # counts of bars; -1 until a cursor has come
        self._last: dict[int, int] = {}  # the time of each symbol's last bar in the daemon, which its file may lack
        self._moved, self._throttle = asyncio.Event(), Throttle()
        self.skipped = 0  # bars that the daemon had passed before the replay began

    async def run(self, feed: MqttFeed) -> None:
        """Publish until the daemon has decided on the last bars."""
        await MqttConnection(feed, self._on_cursor).keep(list(self._cursors), self._publish)

    def _on_cursor(self, message: aiomqtt.Message) -> None:
        if cursor := parse_cursor(message.payload):
            place = self._cursors[message.topic.value]
            gap = min_gap(self._timeframe)  # the daemon takes no bar that opens sooner after its last
            decided, received = (0 if at is None else int(self._times[place].searchsorted(at + gap)) for at in cursor)
            if cursor.received is not None:
                self._last[place] = cursor.received
            self.skipped += received if self._received[place] < 0 else 0
            self._decided[place], self._received[place] = decided, received
            self._moved.set()

    async def _publish(self, client: aiomqtt.Client) -> None:
        sent, has_begun, waits = np.zeros_like(self._counts), False, 0
        ahead = most = max(_AHEAD, min(_STEPS_AHEAD * len(sent), _MOST_AHEAD))
        while True:
            self._moved.clear()
            if not has_begun and (has_begun := bool((self._received >= 0).all())):
                await self._repeat_ends(client)
            self._progress(int(self._decided.clip(0).sum()))
            if (self._decided == self._counts).all():
                return
            sent = np.maximum(sent, self._received)
            await self._send_some(client, sent, ahead - int((sent - self._received).sum()))
            try:
                async with asyncio.timeout(_PATIENCE):
                    await self._moved.wait()
                ahead, waits = most, 0
            except TimeoutError:
                waiting, waits = np.flatnonzero(sent > self._received), waits + 1
                self._explain_wait(waiting, waits)
                most = max(_AHEAD, most // 2) if len(waiting) else most
                sent, ahead = self._received.clip(0), 1  # knock with one bar until the daemon answers

    def _explain_wait(self, waiting: Integers, waits: int) -> None:
        if len(waiting) and self._throttle.allows("silent"):
            topics = listing([self._topics[place] for place in waiting], 3)
            log.warning("waiting for `habibot run` to take bars", topic=topics)
        elif not len(waiting) and waits >= _LONG_WAIT and self._throttle.allows("undecided"):
            log.warning("waiting for decisions; `habibot status` says whether the strategy is training or has failed")

    async def _repeat_ends(self, client: aiomqtt.Client) -> None:
        """Send again the last bars that came in an earlier replay, which may have promised more, or not known the end.

        Only the daemon's last bar can take a promise back, so a file that lacks it would hold up the others for ever.
        """
        ends = np.array([times[-1] for times in self._times])
        if not (is_open := self._decided < self._counts).any():
            return
        whole = np.flatnonzero(self._received == self._counts).tolist()
        for place in whole:
            last, others = self._last[place], ends[is_open & (np.arange(len(ends)) != place)]
            if last != ends[place] and (others > last).any():
                raise UserError(
                    f"the daemon has bars of {self._panel.symbols[place]} up to {iso(last)}, but its file ends at "
                    f"{iso(ends[place])}; replay a file that reaches that bar, or start anew with another state_dir"
                )
        for place in whole:
            if self._last[place] == ends[place]:
                await client.publish(self._topics[place], self._payload(place, int(self._counts[place]) - 1), qos=1)

    async def _send_some(self, client: aiomqtt.Client, sent: Integers, count: int) -> None:
        """Send up to `count` of the next bars. QoS 0 is enough: `previous` shows the daemon any hole."""
        messages = islice(self._next_messages(sent), max(count, 0))
        while some := list(islice(messages, 1 if self._rate else _TOGETHER)):
            await publish_all(client, some)
            if self._rate:
                await asyncio.sleep(1 / self._rate)

    def _next_messages(self, sent: Integers) -> Iterator[tuple[str, str]]:
        """Yield the topics and payloads of the bars that may go out next, and note them in `sent`."""
        unsent = (self._firsts + sent)[sent < self._counts]
        if not len(unsent) or (self._received < 0).any():
            return
        for turn in range(self._turns[unsent].min(), len(self._order)):
            place = int(self._firsts.searchsorted(self._order[turn], "right")) - 1
            if (index := int(self._order[turn] - self._firsts[place])) == sent[place]:
                if index >= self._decided[place] + _AHEAD:
                    return
                sent[place] = index + 1
                yield self._topics[place], self._payload(place, index)

    def _payload(self, place: int, index: int) -> str:
        panel, times = self._panel, self._times[place]
        [message] = messages_of(panel.bars[place][index : index + 1])
        sequel: dict[str, Any]
        if index + 1 < len(times):
            sequel = {"next": int(times[index + 1])}
        elif times[-1] < panel.times[-1] - longest_closure(self._timeframe):
            sequel = {"delisted": True}
        else:
            sequel = {"until": int(panel.times[-1]) + self._timeframe}
        previous, point = int(times[index - 1]) if index else None, self._points.get(panel.symbols[place]) or 1
        if previous is not None and index == self._received[place]:
            previous = min(previous, self._last[place])
        hints = sequel if len(panel.symbols) > 1 else {}
        return bar_payload(message.bar, previous, point, True, further=message.further, **hints)  # screened as a file
