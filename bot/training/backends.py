"""Runs a strategy's trainings: on this machine, or on its cluster with this machine to fall back on."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from bot.config.connections import ClusterSettings
from bot.config.strategy import StrategySettings
from bot.engine.training import TrainingJob, train
from bot.errors import UserError
from bot.training.dask_client import ClusterError, connected
from kernels.device import Device, DeviceError, open_device
from kernels.workers import in_order
from strategies.model import Model
from strategies.policy import Failure, batches
from strategies.pooling import Markets
from strategies.portfolio.panel import Panel

Outcome: TypeAlias = Model | Failure
Task: TypeAlias = Callable[[], list[Outcome]]
Spans: TypeAlias = Sequence[tuple[int, int]]

PAUSE = 60.0  # seconds for which a lost cluster is left alone, since each try of it may take several
_MOST_WINDOWS = 64  # in one task; a GPU trains them together


def device_for(strategy: StrategySettings) -> Device:
    """Open the device that a strategy trains on."""
    try:
        return open_device(strategy.training.device)
    except DeviceError as error:
        raise UserError(f"the device is set to cuda, but {error}. Set training.device to auto or cpu") from None


class LocalBackend:
    def __init__(self, device: Device) -> None:
        self._device, self.description = device, device.description

    def run(self, job: TrainingJob) -> Outcome:
        return job.run(self._device)

    def train(self, strategy: StrategySettings, markets: Markets, panel: Panel, spans: Spans) -> Generator[Outcome]:
        return train(strategy, markets, panel, spans, self._device)


class DaskBackend:
    """Trains on a cluster, and notifies when that is lost or back. Work that takes over `limit` seconds loses it."""

    def __init__(self, cluster: ClusterSettings, device: str, notify: Callable[[str], None], priority: int = 0) -> None:
        self._cluster, self._device, self._notify, self._priority = cluster, device, notify, priority
        self._lost_at: float | None = None
        self.description = f"the cluster at {cluster.address}"
        self.limit = math.inf

    @property
    def is_lost(self) -> bool:
        return self._lost_at is not None

    def run(self, job: TrainingJob) -> Outcome:
        outcomes = list(self._on_cluster(lambda _: [partial(_run, job)]))
        return outcomes[0] if outcomes else self._local.run(job)

    def train(self, strategy: StrategySettings, markets: Markets, panel: Panel, spans: Spans) -> Generator[Outcome]:
        done = 0
        while done < len(spans):
            for outcome in self._on_cluster(partial(_tasks, strategy, markets, panel, spans[done:])):
                done += 1
                yield outcome
            for outcome in self._local.train(strategy, markets, panel, spans[done:]) if done < len(spans) else ():
                done += 1
                yield outcome
                if self._worth_trying:
                    break

    @property
    def _local(self) -> LocalBackend:
        return LocalBackend(open_device("cpu" if self._device == "cpu" else "auto"))  # `cuda` was said of the workers

    @property
    def _worth_trying(self) -> bool:
        return self._lost_at is None or time.monotonic() >= self._lost_at + PAUSE

    def _on_cluster(self, tasks_for: Callable[[int], list[Task]]) -> Iterator[Outcome]:
        """Yield the outcomes in order, for as long as the cluster gives them. `tasks_for` takes the worker count."""
        if not self._worth_trying:
            return
        try:
            with connected(self._cluster) as connection:
                tasks = tasks_for(connection.workers)
                for outcomes in in_order(connection.completed(tasks, self._priority, self.limit)):
                    if self.is_lost:
                        self._lost_at = None
                        self._notify(f"{self.description} is back")
                    yield from map(self._with_address, outcomes)
        except Exception as error:  # the cluster's own, or that of a training there
            cause = error if isinstance(error, ClusterError) else f"a training failed there with {error!r}"
            self._lost_at = time.monotonic()
            self._notify(f"cannot use {self.description}: {cause}. Training here instead, on {self._local.description}")

    def _with_address(self, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Failure):
            return outcome
        made = outcome.provenance
        return Model(outcome.tensors, replace(made, device=f"{made.device} at {self._cluster.address}"))


TrainingBackend: TypeAlias = LocalBackend | DaskBackend


def backend_for(strategy: StrategySettings, notify: Callable[[str], None]) -> TrainingBackend:
    training = strategy.training
    if training.cluster:
        return DaskBackend(training.cluster, training.device, notify)
    return LocalBackend(device_for(strategy))


def _tasks(strategy: StrategySettings, markets: Markets, panel: Panel, spans: Spans, workers: int) -> list[Task]:
    """Split the windows into a few tasks for each worker, each with only the bars that it spans."""
    size = min(math.ceil(len(spans) / (4 * workers)), _MOST_WINDOWS)
    return [partial(_train, strategy, markets, *batch) for batch in batches(panel, spans, size)]


def _run(job: TrainingJob) -> list[Outcome]:
    return [job.run(device_for(job.strategy))]


def _train(strategy: StrategySettings, markets: Markets, panel: Panel, spans: Spans) -> list[Outcome]:
    return list(train(strategy, markets, panel, spans, device_for(strategy)))
