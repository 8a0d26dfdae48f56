"""Runs the daemon's trainings in another process, one at a time, where they cannot delay or crash trading."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import structlog

from bot import logs
from bot.clock import SYSTEM_CLOCK, Clock
from bot.config.connections import ClusterSettings
from bot.config.strategy import StrategySettings
from bot.engine.plugins import check_policy
from bot.engine.training import TrainingJob
from bot.training.backends import DaskBackend, LocalBackend, Outcome, TrainingBackend, device_for
from kernels.workers import Result, Worker
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.market.synthetic import synthetic_bars
from strategies.model import Model
from strategies.policy import MIN_ROWS
from strategies.portfolio.panel import Panel
from strategies.settings import duration_text

_WARM_UP_LIMIT = 60  # seconds for which a cluster may hold up the start
_BEFORE_RESEARCH = 1  # Dask's priority: a trading model does not queue behind a sweep


class DeadlineError(Exception):
    pass


class Trainer:
    def __init__(self, prepare: Callable[[], None] = logs.configure, clock: Clock = SYSTEM_CLOCK) -> None:
        """Make a trainer, each of whose processes runs `prepare` first."""
        self._prepare, self._clock = prepare, clock
        self._worker = Worker(_lower_priority, prepare)
        self.turn = asyncio.Lock()

    def another(self) -> "Trainer":
        """Make a trainer with a process of its own."""
        return Trainer(self._prepare, self._clock)

    def close(self) -> None:
        self._worker.close()

    async def run(self, job: Callable[[], Result], deadline: int) -> Result:
        """Run a job, and kill it at its deadline. Hold `turn` while calling this."""
        try:
            async with self._clock.timeout(deadline):
                return await asyncio.wrap_future(self._worker.submit(job))
        except BaseException as error:
            self._worker.close()  # also after an error, since one of CUDA's poisons its process
            if isinstance(error, TimeoutError):
                raise DeadlineError(f"stopped at training.deadline, {duration_text(deadline)}") from None
            raise


def _lower_priority() -> None:
    os.nice(19)
    if sys.platform == "linux":  # even a nice process may finish its turn while a decision waits
        with suppress(OSError):  # some sandboxes refuse it
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class WarmUpResult(NamedTuple):
    device: str  # as a model's provenance names it
    description: str
    outcome: Outcome


def run_job(job: TrainingJob) -> tuple[Outcome, bool]:
    """Run a training, and say whether its model is clearly worse than the serving one."""
    limit = job.strategy.training.deadline / 2  # for a cluster, which leaves the rest for training here
    if isinstance(outcome := _backend(job.strategy, limit).run(job), Model) and (market := job.markets[0]):
        check_policy(job.strategy.policy, outcome.tensors, job.window.bars[0], market)
    return outcome, job.is_clearly_worse(outcome)


def warm_up_bars(strategy: StrategySettings) -> Bars:
    timeframe = strategy.policy.inputs.timeframe or 60  # a feature with a longer one needs enough of its own bars
    return synthetic_bars(strategy.policy.lookback + MIN_ROWS, timeframe, end=10**9)


def warm_up_training(strategy: StrategySettings) -> WarmUpResult:
    """Open the device and train once on invented bars, so that the first real training finds its kernels compiled."""
    bars = warm_up_bars(strategy)
    strategy = strategy.model_copy(update={"hours": None, "policy": strategy.policy.for_warm_up()})
    backend = _backend(strategy, _WARM_UP_LIMIT)
    outcome = next(
        backend.train(strategy, [Market.observe(strategy, bars)], Panel.single(strategy.symbol, bars), [(0, len(bars))])
    )
    if isinstance(backend, LocalBackend):
        return WarmUpResult(device_for(strategy).name, backend.description, outcome)
    if not isinstance(outcome, Model):
        return WarmUpResult(backend.description, backend.description, outcome)
    device = outcome.provenance.device
    return WarmUpResult(device, device + f", since {backend.description} is lost" * backend.is_lost, outcome)


def _backend(strategy: StrategySettings, limit: float) -> TrainingBackend:
    if strategy.training.cluster is None:
        return LocalBackend(device_for(strategy))
    backend = _dask_backend(strategy.training.cluster, strategy.training.device)
    backend.limit = limit
    return backend


@cache
def _dask_backend(cluster: ClusterSettings, choice: str) -> DaskBackend:
    """Return one backend for each cluster, so that it remembers between jobs whether the cluster is lost."""
    return DaskBackend(cluster, choice, structlog.get_logger().warning, _BEFORE_RESEARCH)
