"""A clock for tests, so that none need wait for real seconds."""

import asyncio
import selectors
import time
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
