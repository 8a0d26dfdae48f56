"""Trains a backtest's scheduled windows ahead, many at a time. It is a cache: a window that it missed trains alone."""

from collections import deque
from collections.abc import Iterator

from bot.engine.schedule import Schedule
from bot.engine.training import Job, train
from kernels.device import Device
from strategies.market.bars import Bars
from strategies.model import Model
from strategies.policy import Failure


class Ahead:
    def __init__(self, bars: Bars, device: Device) -> None:
        self._bars, self._device = bars, device
        self._spans: deque[tuple[int, int]] = deque()
        self._outcomes: Iterator[Model | Failure] = iter(())

    def outcome(self, job: Job, seen: int, origin: int) -> Model | Failure:
        """Of the job whose window ends after `seen` bars."""
        span = seen - job.attempt.length, seen - job.attempt.held_out
        if span not in self._spans:
            if job.attempt.reason != "schedule":
                return job.run(self._device)
            self._spans = deque([span, *Schedule(job.strategy).foresee(self._bars["time"], seen, origin)])
            self._outcomes = train(job.strategy, job.market, self._bars, list(self._spans), self._device)
        while self._spans.popleft() != span:
            next(self._outcomes)
        return next(self._outcomes)
