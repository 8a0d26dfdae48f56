"""Clocks for tests, so that none need wait for real seconds."""

import asyncio
import selectors
import time
from contextlib import asynccontextmanager, suppress
from unittest.mock import patch

from bot.clock import Clock


class FastClock(Clock):
    """Stands still until it is advanced. Its waits are so many times shorter than they say."""

    def __init__(self, now=None, speed=100):
        self.time, self.speed = time.time() if now is None else now, speed

    def now(self):
        return self.time

    monotonic = now

    def sleep(self, seconds):
        return asyncio.sleep(seconds / self.speed)

    def timeout(self, seconds):
        return asyncio.timeout(seconds and seconds / self.speed)


class ManualClock(FastClock):
    """A wait of over a second ends only when `advance_to` has passed it, so no stall of the machine can end one."""

    def __init__(self, now):
        super().__init__(now)
        self._alarms, self._sleepers = {}, set()

    def advance_to(self, moment):
        assert moment >= self.time
        self.time = moment
        for ring, due in list(self._alarms.items()):
            if due <= moment:
                del self._alarms[ring]
                ring()

    async def sleep(self, seconds):
        self._sleepers.add(woken := asyncio.Event())
        try:
            with suppress(TimeoutError):
                async with self.timeout(seconds):
                    await woken.wait()
        finally:
            self._sleepers.remove(woken)

    def end_sleeps(self):
        """Whatever sleeps between its rounds takes another. Timeouts stay."""
        for woken in self._sleepers:
            woken.set()

    @asynccontextmanager
    async def timeout(self, seconds):
        is_long = seconds is not None and seconds > 1
        async with super().timeout(None if is_long else seconds) as timeout:

            def ring():
                timeout.reschedule(0)

            if is_long:
                self._alarms[ring] = self.time + seconds
            try:
                yield
            finally:
                self._alarms.pop(ring, None)


def in_virtual_time(main, start):
    """Run `main(clock)` in a loop that jumps over every wait, from `start`. `time.time()` follows it."""
    elapsed, clock = 0.0, Clock()

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            nonlocal elapsed
            elapsed += timeout  # None would be a wait that nothing ends
            return []

    loop = asyncio.SelectorEventLoop(Selector())
    loop.time = clock.monotonic = lambda: elapsed
    clock.now = lambda: start + elapsed
    with patch("time.time", clock.now), asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(main(clock))
