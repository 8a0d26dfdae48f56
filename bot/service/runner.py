"""Drives one strategy's engine: it stores each bar, has the engine decide, commits the result and publishes it."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bot.clock import SYSTEM_CLOCK, Clock
from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine, StepResult
from bot.engine.plugins import PolicyError
from bot.engine.snapshot import TargetSnapshot
from bot.engine.state import TrainingRun
from bot.engine.trade import Trade, trades_of
from bot.feeds.admission import Admission
from bot.feeds.messages import BarMessage, Cursor
from bot.feeds.spreads import FeedSpreads
from bot.model_files import model_path, save_model
from bot.service.plugin_process import PluginProcess
from bot.service.telemetry.metrics import Metrics
from bot.service.telemetry.strategy import StrategyTelemetry, report_failure
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow, split_fresh_flags
from bot.store.listing import require_convertible
from bot.training.trainer import Trainer, run_job
from strategies.market.bars import NO_BARS, Bars, fresh_until
from strategies.market.implied import MEMORY
from strategies.market.instrument import Instrument
from strategies.model import Model
from strategies.policy import Failure
from strategies.registry import is_plugin

_READ_AHEAD = 2048  # bars taken from the journal at a time; a longer block would hold up other strategies
_FEW = 20
_GATHER = 0.005  # seconds for old bars to pile up into one block


@dataclass(frozen=True)
class Services:
    """What all the runners of a daemon share."""

    state_dir: Path
    journal: Journal
    trainer: Trainer
    metrics: Metrics
    clock: Clock = SYSTEM_CLOCK
    is_exposed: Callable[[str], bool] = lambda _: False  # whether a strategy has a real position
    narrowest_spreads: bool = False  # of the feed's bars
    models_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # keeps pruning off a model not yet named


class StrategyRunner:
    """Feeds one engine. Bars are stored with the next step, so a backlog costs no memory and survives a stop."""

    def __init__(self, name: str, engine: Engine, row: StrategyRow, services: Services) -> None:
        self.name, self.engine, self.row = name, engine, row
        self._services, self._journal, self._clock = services, services.journal, services.clock
        self._telemetry = StrategyTelemetry(name, engine, services.metrics)
        self._arrived: list[tuple[Any, ...]] = []  # not yet stored
        self._backlog, self._fresh = NO_BARS, np.empty(0, np.bool_)  # stored, and next to be decided
        self._stored = self.last_received = self._journal.last_received(name)
        self.admission = Admission(name, engine.strategy, self._journal)
        self._wake, self._training_wanted = asyncio.Event(), asyncio.Event()
        self.received_at = self._clock.now()
        self._received_fresh = self._decided_fresh = False
        self._on_commit: Callable[[], None] = lambda: None
        self.spreads, self.quote_wanted = self._feed_spreads(), asyncio.Event()
        self._trainer, self._own_processes = services.trainer, ExitStack()
        if is_plugin(engine.strategy.policy):
            process = PluginProcess(engine.strategy.policy, self._wake.set, self._clock)
            engine.decide_with(self._own_processes.enter_context(closing(process)).decide)
            self._trainer = self._own_processes.enter_context(closing(services.trainer.another()))

    @property
    def strategy(self) -> StrategySettings:
        return self.engine.strategy

    @property
    def cursor(self) -> Cursor:
        # Bars that were held or dropped need not be sent again, and must not keep a publisher waiting.
        decided, seen = self.engine.state.last_bar, self.admission.last_seen
        return Cursor(seen if decided == self.last_received else decided, self._stored if self._arrived else seen)

    def snapshot(self) -> TargetSnapshot | None:
        """Return what the real account should follow; None unless the strategy is live."""
        if not self.strategy.live:
            return None
        if self.row.failure:
            return TargetSnapshot(self.strategy, None, exit_cause="failure")
        snapshot = self.engine.snapshot(self._decided_fresh, may_enter=not self.row.paused)
        is_behind = self.engine.state.last_bar != self.last_received
        return snapshot._replace(target=None if is_behind else snapshot.target, received_at=self.received_at)

    def receive(self, message: BarMessage, retained: bool, now: float) -> None:
        """Take a bar from the feed. Raises SkippedMessageError unless it is the next one."""
        was_holding = bool(self.admission.held)
        fresh = not retained and now <= fresh_until(message.time, self.strategy.timeframe)
        for admitted in self.admission.admit(message._replace(fresh=fresh), now):
            self._take(admitted, now)
        if was_holding or self.admission.held:
            self._store_arrived()  # first, so that no kill can leave a hole before a held bar, or lose a released one
            self.admission.save()
            self._wake.set()

    def _take(self, message: BarMessage, now: float) -> None:
        timeframe, last = self.strategy.timeframe, self.last_received
        self._received_fresh = fresh = message.fresh
        if fresh and last is not None and message.time - last > timeframe:
            self._telemetry.gap(last, message.time)
        if message.point != 1:
            self.engine.relist(self.strategy.with_point(message.point))
        self._arrived.append((*self.spreads.priced(message), fresh))
        if self.spreads.wants_quote:
            self.quote_wanted.set()
        self.last_received, self.received_at = message.time, now
        self._wake.set()

    def relist(self, listed: Instrument) -> None:
        """Take the venue's late word on the instrument, if no bar has come before it."""
        if self.last_received is None:
            require_convertible(self.name, strategy := self.strategy.listed_as(listed))
            self.engine.relist(strategy)
            frozen = None if strategy.trains else self.engine.lifecycle.model
            self.row = self.row._replace(identity=Identity.of(strategy, frozen))
            self.spreads = self._feed_spreads()
            self.commit()

    def _feed_spreads(self) -> FeedSpreads:
        earlier, first = (
            self._journal.bars_until(self.name, self.last_received, MEMORY),
            self.engine.state.sole.first_bars,
        )
        terms = self.strategy.listed_as(self.row.identity.listed)  # without a file's point, which is not the feed's
        seen_point = self.strategy.contract.point or (first.point if first else None)
        return FeedSpreads(terms, earlier, seen_point, self._services.narrowest_spreads)

    def close(self) -> None:
        """End its processes, and store the bars that the feed has been told we have."""
        self._own_processes.close()
        self._store_arrived()

    def _store_arrived(self) -> None:
        if self._arrived:
            with self._journal.transaction():
                self._journal.add_bars(self.name, self._arrived)
            self._arrived, self._stored = [], self.last_received

    async def decide(self, on_commit: Callable[[], None]) -> None:
        """Decide on bars as they come, for ever, and call `on_commit` after each change."""
        self._on_commit = on_commit
        while True:
            self._wake.clear()
            stepped = False
            with self._failing_alone():
                stepped = not self.row.failure and self._step()
            self._store_arrived()
            on_commit()
            if self.engine.lifecycle.wanted:
                self._training_wanted.set()
            if stepped and self.engine.state.last_bar != self.last_received:
                await asyncio.sleep(0)
            else:
                await self._wake.wait()
                if self._arrived and not self._received_fresh:
                    await self._clock.sleep(_GATHER)

    async def train(self) -> None:
        """Run each training that the engine wants, for ever."""
        while await self._training_wanted.wait():
            self._training_wanted.clear()
            if (run := self.engine.lifecycle.wanted) and not self.row.failure:
                with self._failing_alone():
                    await self._run_training(run)

    def set_paused(self, paused: bool) -> None:
        self.row = self.row._replace(paused=paused)
        self._decided_fresh &= paused  # after `resume` the real account waits for the next entry

    def note_device(self, device: str | None) -> None:
        self.row = self.row._replace(device=device)
        self.commit()

    def commit(self, durable: bool = False) -> None:
        """Store and publish a change that no bar brought."""
        with self._journal.transaction(durable):
            self._save()
        self._on_commit()
        self._wake.set()

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """Stop this strategy on any fault but the journal's, which stops the daemon. Its bars are still stored."""
        try:
            yield
        except sqlite3.Error:
            raise
        except Exception as error:
            if isinstance(error, OSError) and not is_plugin(self.strategy.policy):
                raise
            self.row = self.row._replace(failure=report_failure(self.name, error))
            self._own_processes.close()
            self.commit()

    def _step(self) -> bool:
        """Decide on the next block of bars. One transaction stores what has arrived and all that the block does."""
        started = self._clock.monotonic()
        journal, last_bar = self._journal, self.engine.state.last_bar
        if last_bar == self.last_received:
            return False
        with journal.transaction():
            journal.add_bars(self.name, self._arrived)
            if last_bar == self._stored:
                self._backlog, self._fresh = split_fresh_flags(self._arrived[:_READ_AHEAD])
            elif not len(self._backlog):
                self._backlog, self._fresh = journal.bars_after(self.name, last_bar, _READ_AHEAD)
            fresh = bool(self._fresh[0])
            alike = int((self._fresh != fresh).argmax()) or len(self._fresh)  # a block is all fresh or all old
            if step := self.engine.on_bars(self._backlog[:alike], fresh, not fresh and self._may_not_wait()):
                self._record(step, trades := trades_of(step.trades))
        self._arrived, self._stored = [], self.last_received
        if step:
            self._backlog, self._fresh = self._backlog[len(step.bars) :], self._fresh[len(step.bars) :]
            self._decided_fresh = fresh
            self._telemetry.step(step, trades, fresh, self._clock.monotonic() - started)
        return step is not None

    def _may_not_wait(self) -> bool:
        """Say whether old bars must go on without a training: before a fresh bar, or with a real position open."""
        if self._services.is_exposed(self.name):
            return not self.engine.is_walking_again  # then the position is closed anyway
        behind = (self.last_received or 0) - int(self._backlog["time"][0])
        return self._received_fresh and behind <= _FEW * self.strategy.timeframe and bool(self.engine.lifecycle.model)

    def _record(self, step: StepResult, trades: list[Trade]) -> None:
        if step.completed_training:
            self._journal.add_training(self.name, step.completed_training, took_effect=int(step.bars["time"][0]))
        if step.model:
            self._journal.add_decisions(self.name, step.model, step.bars, step.targets)
        if trades:
            self._journal.add_trades(self.name, trades)
        self._journal.save_engine_state(self.name, self.engine.state)

    def _save(self) -> None:
        self._journal.save_strategy(self.name, self.row._replace(live=self.strategy.live))
        if not self.row.failure:  # after a fault the engine may be ahead of its last commit
            self._journal.save_engine_state(self.name, self.engine.state)

    async def _run_training(self, run: TrainingRun) -> None:
        state_dir, trainer = self._services.state_dir, self._trainer

        def window() -> Bars:
            with Journal(state_dir) as reader:
                return reader.bars_until(self.name, run.last_bar, run.length)

        async with trainer.turn:  # before the window is read, so that waiting strategies hold no bars
            started = self._clock.monotonic()
            bars = await asyncio.to_thread(window)
            if run is not self.engine.lifecycle.wanted:
                return
            job = self.engine.job(bars)
            try:
                outcome, worse = await trainer.run(partial(run_job, job), self.strategy.training.deadline)
            except PolicyError:
                raise
            except Exception as error:  # whatever else went wrong in there, the serving model trades on
                outcome, worse = Failure(f"{type(error).__name__}: {error}"), False
            if self.row.failure:
                return
            async with self._services.models_lock:
                if isinstance(outcome, Model):
                    await asyncio.to_thread(save_model, outcome, model_path(state_dir, outcome.name))
                    self.row = self.row._replace(device=outcome.provenance.device)
                self.engine.on_training(job, outcome, worse)
                self.commit()
        self._telemetry.training(run, outcome, len(bars), self._clock.monotonic() - started)


Runners = Mapping[str, StrategyRunner]
