"""Monitors the daemon's health, and pings systemd's watchdog and a dead-man switch."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import structlog

from bot.clock import Clock
from bot.config.secrets import secret
from bot.errors import UserError
from bot.logs import Throttle
from bot.service import systemd
from bot.service.execution import ExecutionService
from bot.service.health.feed_monitor import FeedMonitor
from bot.service.router import FeedRouter
from bot.service.runner import StrategyRunner
from bot.service.services import Services

log = structlog.get_logger()
_STALLED = 10  # seconds without a turn of the loop


class HealthMonitor:
    def __init__(
        self, runners: Iterable[StrategyRunner], router: FeedRouter, execution: ExecutionService, services: Services
    ) -> None:
        self._router, self._execution, self._clock = router, execution, services.clock
        self.feeds = {
            runner.name: FeedMonitor(runner, services.journal, self._clock, partial(router.ask_again, runner))
            for runner in runners
        }
        self._last_turn = self._clock.monotonic()

    def faults(self) -> list[str]:
        """List what keeps the daemon from trading, other than its own decisions. Any thread may ask."""
        found = {
            "the event loop has stalled": self._clock.monotonic() - self._last_turn > _STALLED,
            "the feed is not connected": not self._router.is_connected(),
            "bars are overdue": any(feed.state.is_dead for feed in self.feeds.values()),
            "the venue does not answer": not self._execution.is_connected,
        }
        return [fault for fault, holds in found.items() if holds]

    async def run(self) -> None:
        try:
            while True:
                self._last_turn = self._clock.monotonic()
                systemd.notify("WATCHDOG=1")
                errors = self._router.errors()
                for feed in self.feeds.values():
                    feed.update(errors)
                    await asyncio.sleep(0)
                await self._clock.sleep(systemd.watchdog_interval())
        except asyncio.CancelledError:  # the feed's error may be why the daemon stops
            if errors := self._router.errors():
                with suppress(sqlite3.Error):
                    for feed in self.feeds.values():
                        feed.note(errors)
            raise


def heartbeat_url() -> str | None:
    if (url := secret("heartbeat_url")) and not url.strip().startswith(("https://", "http://")):
        raise UserError("the secret heartbeat_url must begin with https:// or http://")
    return url and url.strip()


async def send_heartbeats(url: str, every: Callable[[], int], faults: Callable[[], list[str]], clock: Clock) -> None:
    """Call a dead-man switch regularly, but only while all is well, since silence is its alarm."""
    import httpx

    throttle = Throttle(3600, clock.monotonic)
    async with httpx.AsyncClient(timeout=10) as client:
        while True:
            if faults():
                await clock.sleep(1)
                continue
            try:
                (await client.get(url)).raise_for_status()
            except Exception as error:  # httpx lets others' faults through, as of TLS or a port out of range
                if throttle.allows("failed"):
                    log.warning("the heartbeat was not taken", cause=type(error).__name__)  # its text has the URL
            await clock.sleep(every())
