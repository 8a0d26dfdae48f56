"""Logs go to standard error, and a fault that repeats is told once a minute."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable

import structlog


def configure(level: int = logging.INFO) -> None:
    renderer = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(),
        sort_keys=False,
        repr_native_str=True,  # so that no message can forge a line of the log
        exception_formatter=structlog.dev.plain_traceback,  # rich's would print local variables
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%SZ"),
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


class Throttle:
    def __init__(self, interval: float = 60, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval, self._clock = interval, clock
        self._quiet_until: dict[str, float] = {}
        self._counts: Counter[str] = Counter()

    def allows(self, kind: str) -> int:
        """0 if this kind was told lately; otherwise how often it has happened since it was last told."""
        self._counts[kind] += 1
        if (now := self._clock()) < self._quiet_until.get(kind, now):
            return 0
        self._quiet_until[kind] = now + self._interval
        return self._counts.pop(kind)

    def reset(self, kind: str) -> None:
        self._quiet_until.pop(kind, None)
