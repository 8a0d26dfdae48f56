"""Monitors the daemon's health: it notices a stale feed, and pings systemd's watchdog and a dead-man switch."""

from collections.abc import Callable, Iterable

import structlog

from bot.clock import Clock
from bot.config.secrets import secret
from bot.errors import UserError
from bot.logs import Throttle
from bot.service import systemd
from bot.service.execution import ExecutionService
from bot.service.health.blockers import is_stale
from bot.service.router import FeedRouter
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.store.journal import Journal
from strategies.market.hours import is_quiet
from strategies.settings import DAY

log = structlog.get_logger()
_STALLED = 10  # seconds without a turn of the loop


class HealthMonitor:
    def __init__(
        self, runners: Iterable[StrategyRunner], router: FeedRouter, execution: ExecutionService, services: Services
    ) -> None:
        self._runners, self._router, self._execution = list(runners), router, execution
        self._journal, self._clock = services.journal, services.clock
        self.stale_feeds: set[str] = set()  # the strategies whose bars have stopped in an open market
        self._last_turn = self._clock.monotonic()

    def faults(self) -> list[str]:
        """List what keeps the daemon from trading, other than its own decisions. Any thread may ask."""
        found = {
            "the event loop has stalled": self._clock.monotonic() - self._last_turn > _STALLED,
            "the feed is not connected": not self._router.is_connected(),
            "bars are overdue": bool(self.stale_feeds),
            "the venue does not answer": not self._execution.is_connected,
        }
        return [fault for fault, holds in found.items() if holds]

    async def run(self) -> None:
        while True:
            self._last_turn = self._clock.monotonic()
            systemd.notify("WATCHDOG=1")
            for runner in self._runners:
                self._check_feed(runner, self._clock.now())
            await self._clock.sleep(systemd.watchdog_interval())

    def _check_feed(self, runner: StrategyRunner, now: float) -> None:
        silent = now - runner.feed.received_at > min(max(2 * runner.strategy.timeframe, 5), 60)
        if not is_stale(runner.strategy, runner.engine.state, now):
            if runner.name in self.stale_feeds:
                self.stale_feeds.remove(runner.name)
                log.info("bars are fresh again", strategy=runner.name, notify=True)
        elif not (silent or runner.name in self.stale_feeds) or not expects_bars(runner, self._journal, now):
            self.stale_feeds.discard(runner.name)
        elif runner.name not in self.stale_feeds:
            self.stale_feeds.add(runner.name)
            if cause := runner.feed.trouble:
                log.error("the feed's last bar was not taken; nothing opens", strategy=runner.name, cause=cause)
            else:
                log.error("bars have stopped in an open market; nothing opens", strategy=runner.name)
            self._router.ask_again(runner)


def expects_bars(runner: StrategyRunner, journal: Journal, now: float) -> bool:
    """Say whether the market is open. Where its sessions are not known, the same time a week ago tells."""
    kind, timeframe = runner.strategy.contract.kind, runner.strategy.timeframe
    if kind != "crypto" and any(is_quiet(now - bars * timeframe) for bars in range(3)):
        return False
    if kind in ("crypto", "forex"):
        return True
    known = journal.bars_until(runner.name, runner.strategy.traded[0], then := int(now) - 7 * DAY, 3)["time"]
    return len(known) < 3 or bool(known[0] > then - 3 * timeframe)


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
