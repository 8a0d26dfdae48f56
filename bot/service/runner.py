"""Drives one strategy's engine: it has the engine decide on each step, commits the result and publishes it."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine, StepResult
from bot.engine.plugins import PolicyError
from bot.engine.snapshot import TargetSnapshot
from bot.engine.state import TrainingRun
from bot.model_files import model_path, save_model
from bot.service.plugin_process import PluginProcess
from bot.service.services import Services
from bot.service.strategy_feed import StrategyFeed
from bot.service.telemetry.strategy import StrategyTelemetry, report_failure
from bot.store.identity import Identity
from bot.store.journal import StrategyRow
from bot.store.listing import require_convertible
from bot.training.trainer import run_on_journal
from strategies.market.bars import NO_BARS
from strategies.market.instrument import Instrument
from strategies.model import Model
from strategies.policy import Failure
from strategies.portfolio.account import Trading
from strategies.portfolio.panel import Panel
from strategies.registry import is_plugin

_FEW = 20
_GATHER, _MOST_WAITS, _GATHERED_STEPS = 0.005, 50, 8  # seconds of one wait for more old bars, and what ends the waits


class StrategyRunner:
    """Feeds one engine with the sealed steps of its feed."""

    def __init__(self, name: str, engine: Engine, row: StrategyRow, services: Services) -> None:
        self.name, self.engine, self.row = name, engine, row
        self._services, self._journal, self._clock = services, services.journal, services.clock
        self._telemetry = StrategyTelemetry(name, engine, services.metrics)
        self._wake, self._training_wanted = asyncio.Event(), asyncio.Event()
        self.feed = StrategyFeed(name, engine, row.identity, services, self._telemetry, self._wake.set)
        self._on_commit: Callable[[], None] = lambda: None
        self._trainer, self._own_processes = services.trainer, ExitStack()
        self._plugin: PluginProcess | None = None
        if is_plugin(engine.strategy.policy):
            self._plugin = process = PluginProcess(engine.strategy.policy, self._wake.set, self._clock)
            engine.decide_with(self._own_processes.enter_context(closing(process)).decide)
            self._trainer = self._own_processes.enter_context(closing(services.trainer.another()))

    @property
    def strategy(self) -> StrategySettings:
        return self.engine.strategy

    def snapshot(self) -> TargetSnapshot | None:
        """Return what the real account should follow; None unless the strategy is live."""
        if not self.strategy.live:
            return None
        if self.row.failure:
            return TargetSnapshot(self.strategy, None, exit_cause="failure")
        snapshot = self.engine.snapshot(may_enter=not self.row.paused)
        return snapshot._replace(
            targets=None if self.feed.is_behind else snapshot.targets, received_at=self.feed.received_at
        )

    def relist(self, listed: Mapping[str, Instrument]) -> None:
        """Take the venue's late word on the instruments, if no bar has come before it."""
        if not self.feed.has_bars:
            strategy = self.strategy.with_each(lambda terms: terms.listed_as(listed.get(terms.symbol, terms.listed)))
            require_convertible(self.name, strategy)
            self.engine.relist(strategy)
            frozen = None if strategy.trains else self.engine.lifecycle.model
            self.row = self.row._replace(identity=Identity.of(strategy, frozen))
            self.feed.relist(strategy)
            self.commit()

    def close(self) -> None:
        """End its processes, and store the bars that the feed has been told we have."""
        self._own_processes.close()
        self.feed.store()

    async def decide(self, on_commit: Callable[[], None]) -> None:
        """Decide on bars as they come, for ever, and call `on_commit` after each change."""
        self._on_commit = on_commit
        if self._plugin and self.strategy.live:
            self._plugin.start()
        while True:
            self._wake.clear()
            stepped = False
            with self._failing_alone():
                stepped = not self.row.failure and self._step()
            self.feed.store()
            on_commit()
            if self.engine.lifecycle.wanted:
                self._training_wanted.set()
            if stepped and self.feed.is_behind:
                await asyncio.sleep(0)
            else:
                await self._wake.wait()
                if self.feed.backlog.arrived:
                    await self._gather()

    async def train(self) -> None:
        """Run each training that the engine wants, for ever."""
        while await self._training_wanted.wait():
            self._training_wanted.clear()
            if (run := self.engine.lifecycle.wanted) and not self.row.failure:
                with self._failing_alone():
                    await self._run_training(run)

    def set_paused(self, paused: bool) -> None:
        self.row = self.row._replace(paused=paused)

    def note_device(self, device: str | None) -> None:
        self.row = self.row._replace(device=device)
        self.commit()

    def commit(self, durable: bool = False) -> None:
        """Store and publish a change that no bar brought."""
        with self._journal.transaction(durable):
            self._save()
        self._on_commit()
        self._wake.set()

    async def _gather(self) -> None:
        """Let old bars pile up while they keep coming. A block of several steps costs little more than one step."""
        feed, enough = self.feed, _GATHERED_STEPS * self.strategy.timeframe
        for _ in range(_MOST_WAITS):
            if feed.received_fresh:
                return
            before = feed.received_at
            await self._clock.sleep(_GATHER)
            if feed.received_at == before or feed.sealer.sealed - feed.backlog.taken >= enough:
                return
            feed.store()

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
        """Take the next block of bars. One transaction stores what has arrived and all that the block does."""
        started, feed, step = self._clock.monotonic(), self.feed, None
        if not (feed.is_behind or feed.has_delistings):
            return False
        with feed.backlog.transaction():
            if moved := bool(feed.backlog.late):
                self._hold_through_past_bars()
            elif feed.is_behind:
                panel, fresh = feed.backlog.block(feed.sealer.sealed)
                if len(panel) and (step := self.engine.on_bars(panel, fresh, not fresh and self._may_not_wait(panel))):
                    self._record(step)
                if moved := bool(step) or not len(panel):  # a step may hold only bars that are inputs
                    feed.backlog.advance(len(step.panel) if step else 0)
            if ended := feed.ended():
                self._journal.add_trading(self.name, [(each.terms, *each.end()) for each in ended])
            if moved or ended:
                self._journal.save_engine_state(self.name, self.engine.state)
        if step:
            self._telemetry.step(step, fresh, self._clock.monotonic() - started)
        if ended:
            self._telemetry.delisting([each.terms.symbol for each in ended])
        return moved

    def _hold_through_past_bars(self) -> None:
        self.feed.backlog.store()
        portfolio = self.engine.portfolio
        self._record_trading(portfolio.hold_through(self.feed.backlog.past_bars()))

    def _may_not_wait(self, block: Panel) -> bool:
        """Say whether old bars must go on without a training: before a fresh bar, or with a real position open."""
        if self._services.is_exposed(self.name):
            return not self.engine.is_walking_again  # then the position is closed anyway
        is_near = self.feed.sealer.sealed - int(block.times[0]) <= _FEW * self.strategy.timeframe
        return self.feed.received_fresh and is_near and bool(self.engine.lifecycle.model)

    def _record(self, step: StepResult) -> None:
        if step.completed_training:
            self._journal.add_training(self.name, step.completed_training, took_effect=int(step.panel.times[0]))
        if step.model:
            targets = (each.targets for each in step.symbols)
            self._journal.add_decisions(
                self.name, step.model, zip(step.panel.symbols, step.panel.bars, targets, strict=True)
            )
        self._record_trading(step.symbols)

    def _record_trading(self, traded: Sequence[Trading]) -> None:
        pairs = zip(self.engine.portfolio.symbols, traded, strict=True)
        self._journal.add_trading(self.name, ((symbol.terms, own.trades, own.fills) for symbol, own in pairs))

    def _save(self) -> None:
        self._journal.save_strategy(self.name, self.row._replace(live=self.strategy.live))
        if not self.row.failure:  # after a fault the engine may be ahead of its last commit
            self._journal.save_engine_state(self.name, self.engine.state)

    async def _run_training(self, run: TrainingRun) -> None:
        state_dir, trainer = self._services.state_dir, self._trainer
        async with trainer.turn:
            started = self._clock.monotonic()
            if run is not self.engine.lifecycle.wanted:
                return
            job, deadline = self.engine.job(NO_BARS), self.strategy.training.deadline
            try:
                outcome, worse, rounds = await trainer.run(partial(run_on_journal, state_dir, self.name, job), deadline)
            except PolicyError:
                raise
            except Exception as error:  # whatever else went wrong in there, the serving model trades on
                outcome, worse, rounds = Failure(f"{type(error).__name__}: {error}"), False, run.length
            if self.row.failure:
                return
            async with self._services.models_lock:
                if isinstance(outcome, Model):
                    await asyncio.to_thread(save_model, outcome, model_path(state_dir, outcome.name))
                    self.row = self.row._replace(device=outcome.provenance.device)
                self.engine.on_training(job, outcome, worse)
                self.commit()
        self._telemetry.training(run, outcome, rounds, self._clock.monotonic() - started)


Runners = Mapping[str, StrategyRunner]
