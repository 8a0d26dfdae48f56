"""Runs the daemon's trainings in another process, one at a time, where they cannot delay or crash trading."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import structlog

from bot import logs
from bot.clock import SYSTEM_CLOCK, Clock
from bot.config.connections import ClusterSettings
from bot.config.strategy import StrategySettings
from bot.engine.inputs import lined_up
from bot.engine.plugins import check_policy
from bot.engine.training import TrainingJob
from bot.store.journal import Journal
from bot.store.panels import window
from bot.training.backends import DaskBackend, LocalBackend, Outcome, TrainingBackend, device_for
from kernels.workers import Result, Worker
from strategies.market.bars import with_columns
from strategies.market.synthetic import synthetic_bars
from strategies.model import Model
from strategies.policy import MIN_ROWS
from strategies.pooling import markets_of
from strategies.portfolio.panel import Panel, Series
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


def run_on_journal(state_dir: Path, name: str, job: TrainingJob) -> tuple[Outcome, bool, int]:
    """Run a job on the stored bars, and also count their rounds. They are read here, to spare the daemon's memory."""
    with Journal(state_dir) as journal:
        bars = window(name, job.strategy, job.request, journal)
    return *run_job(job._replace(window=bars)), int(bars.starts_round(job.strategy.timeframe).sum())


def run_job(job: TrainingJob) -> tuple[Outcome, bool]:
    """Run a training, and say whether its model is clearly worse than the serving one."""
    limit = job.strategy.training.deadline / 2  # for a cluster, which leaves the rest for training here
    if isinstance(outcome := _backend(job.strategy, limit).run(job), Model):
        longest = max(range(len(job.markets)), key=lambda at: len(job.window.bars[at]))
        tensors, market = outcome.tensors_for(job.window.symbols[longest]), job.markets[longest]
        if market and tensors is not None:
            check_policy(job.strategy.policy, tensors, job.window.bars[longest], market)
    return outcome, job.is_clearly_worse(outcome)


def for_warm_up(strategy: StrategySettings) -> tuple[StrategySettings, Panel]:
    """Return the strategy with two members at most, and invented bars for them that have every column it reads."""
    timeframe = strategy.policy.inputs.timeframe or 60  # a feature with a longer one needs enough of its own bars
    if strategy.is_portfolio:
        few = strategy.members[:2]
        strategy = strategy.model_copy(update={"symbols": tuple(each.symbol for each in few)}).with_members(few)
    strategy, bars = strategy.with_rates({}), synthetic_bars(strategy.policy.lookback + MIN_ROWS, timeframe, end=10**9)
    columns = {symbol: dict.fromkeys(strategy.columns_of(symbol), bars["close"]) for symbol in strategy.streams}
    known = {symbol: Series.of(with_columns(bars, own), timeframe) for symbol, own in columns.items()}
    return strategy, lined_up(strategy, {symbol: known[symbol] for symbol in strategy.traded}, known)


def warm_up_training(strategy: StrategySettings) -> WarmUpResult:
    """Open the device and train once on invented bars, so that the first real training finds its kernels compiled."""
    strategy, panel = for_warm_up(strategy.with_each(lambda terms: terms.model_copy(update={"hours": None})))
    strategy = strategy.model_copy(update={"policy": strategy.policy.for_warm_up()})
    backend, markets = _backend(strategy, _WARM_UP_LIMIT), markets_of(strategy.members, strategy.policy, panel)
    outcome = next(backend.train(strategy, markets, panel, [(0, len(panel))]))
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
