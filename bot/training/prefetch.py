"""Trains a backtest's scheduled windows ahead, many at a time. It is a cache: a window that it missed trains alone."""

from collections import deque
from collections.abc import Generator

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.schedule import Schedule
from bot.engine.state import TrainingRun
from bot.engine.training import TrainingJob
from bot.training.backends import Outcome, TrainingBackend
from strategies.model import Model
from strategies.pooling import Markets
from strategies.portfolio.panel import Panel


class TrainingPrefetcher:
    def __init__(self, strategy: StrategySettings, panel: Panel, markets: Markets, backend: TrainingBackend) -> None:
        self._strategy, self._panel, self._markets, self._backend = strategy, panel, markets, backend
        self._rounds = np.flatnonzero(panel.starts_round(strategy.timeframe))
        self._spans: deque[tuple[int, int]] = deque()
        self._outcomes: Generator[Outcome] | None = None
        self.devices: set[str] = set()  # that gave its models

    def window(self, request: TrainingRun) -> Panel:
        seen = self._seen(request)
        return self._panel[slice(*self._in_steps((seen - request.length, seen)))]

    def outcome(self, job: TrainingJob, regime_start: int) -> Outcome:
        if isinstance(outcome := self._outcome(job, regime_start), Model):
            self.devices.add(outcome.provenance.device)
        return outcome

    def close(self) -> None:
        """End the trainings that run ahead."""
        if self._outcomes:
            self._outcomes.close()

    def _outcome(self, job: TrainingJob, regime_start: int) -> Outcome:
        if job.request.reason != "schedule":
            return self._backend.run(job)
        seen = self._seen(job.request)
        span = seen - job.request.length, seen - job.request.held_out
        if self._outcomes is None or span not in self._spans:
            upcoming = Schedule(job.strategy).upcoming_windows(self._panel.times[self._rounds], seen, regime_start)
            self._spans = deque([span, *upcoming])
            spans = [self._in_steps(each) for each in self._spans]
            self.close()
            self._outcomes = self._backend.train(job.strategy, self._markets, self._panel, spans)
        while self._spans.popleft() != span:
            next(self._outcomes)
        return next(self._outcomes)

    def _seen(self, request: TrainingRun) -> int:
        """Return how many rounds had begun when this training was requested."""
        return request.handover + 1 - self._strategy.training.delay

    def _in_steps(self, span: tuple[int, int]) -> tuple[int, int]:
        return int(self._rounds[span[0]]), int(self._rounds[span[1] - 1]) + 1
