"""Puts the daemon's parts together, and runs them until it is cancelled.

A bar goes from the `FeedRouter` to a `StrategyFeed`, which seals its step. A `StrategyRunner` has its `Engine` decide,
commits that to the journal, and publishes a `TargetSnapshot` to the `ExecutionService`, which sends the orders.
"""

import asyncio
import gc
import signal
import sqlite3
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from errno import EDQUOT, EFBIG, ENOSPC
from functools import partial

import structlog

from bot import logs
from bot.clock import SYSTEM_CLOCK, Clock
from bot.config.load import reloaded
from bot.config.schema import Config
from bot.config.strategy import StrategySettings
from bot.engine.snapshot import TargetSnapshot
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.service import systemd
from bot.service.control.commands import CommandHandler
from bot.service.control.socket import listening
from bot.service.execution import ExecutionService
from bot.service.health.endpoint import served
from bot.service.health.gauges import Gauges
from bot.service.health.monitor import HealthMonitor, heartbeat_url, send_heartbeats
from bot.service.listings import follow_venue, listings
from bot.service.pruning import keep_pruned
from bot.service.router import FeedRouter
from bot.service.runner import Runners, StrategyRunner
from bot.service.services import Services
from bot.service.start import start_runners
from bot.service.telemetry.alerts import Alerts, sender
from bot.service.telemetry.metrics import Metrics
from bot.service.telemetry.strategy import report_failure
from bot.service.terms import on_terms
from bot.service.warmup import warm_up_decisions, warm_up_trainings
from bot.store.database import damage
from bot.store.journal import Journal
from bot.store.lock import exclusive
from bot.training.trainer import Trainer
from bot.venues.venue import Venue, open_venue
from strategies.market.instrument import Instrument

log = structlog.get_logger()
_YOUNG_OBJECTS = 20_000  # before a collection; a large basket makes and frees thousands with each step


class Daemon:
    def __init__(
        self,
        config: Config,
        read_again: Callable[[], Config] | None = None,
        clock: Clock = SYSTEM_CLOCK,
        broken: Mapping[str, UserError] = {},
    ) -> None:
        """Make a daemon. `broken` names the strategies that the config lacks, since their policy would not load."""
        self._config, self._read_again = config, read_again or (lambda: config)
        self._clock, self._metrics = clock, Metrics()
        self._alerts = Alerts(config.alerts, sender(), lambda outcome: self._metrics.alerts.labels(outcome).inc())
        self._broken, self._heartbeat_url = broken, heartbeat_url()
        self._sighup = asyncio.Event()
        self._faults: Callable[[], list[str]] = lambda: ["starting"]

    async def until_signalled(self) -> None:
        """Serve until SIGTERM or Ctrl-C. No transaction spans an await, so any moment is safe."""
        task, loop = asyncio.create_task(self.serve()), asyncio.get_running_loop()

        def stop() -> None:
            systemd.notify("STOPPING=1")
            task.cancel()

        for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, self._sighup.set)):
            loop.add_signal_handler(number, handler)
        with suppress(asyncio.CancelledError):
            await task

    async def serve(self) -> None:
        with exclusive(self._config.state_dir), self._alerts:
            try:
                async with AsyncExitStack() as stack:
                    await self._run(stack)
            except asyncio.CancelledError:
                log.info("stopped; real positions keep their stops", notify=True)
                raise
            except Exception as error:
                raise self._fatal(error) from None

    async def _run(self, stack: AsyncExitStack) -> None:
        """Manage the real positions and take commands from the first moment, and then start the strategies."""
        config, clock = self._config, self._clock
        journal = stack.enter_context(Journal(config.state_dir, write=True))
        journal.add_strategies(config.strategies)
        trainer = Trainer(partial(logs.configure, config.log.level, config.log.format), clock)
        stack.callback(trainer.close)
        stack.enter_context(served(config.metrics.address, self._metrics.registry, lambda: self._faults()))
        ledger = Ledger(journal)
        venue = await stack.enter_async_context(open_venue(config.broker, ledger.owner)) if config.broker else None
        execution = ExecutionService(ledger, config.risk, clock)

        source = venue if config.feed.kind == "broker" else None
        narrowest = source is not None and source.narrowest_spreads
        shared = config.state_dir, journal, trainer, self._metrics, clock, execution.is_exposed
        services = Services(*shared, narrowest_spreads=narrowest, is_polled=source is not None)
        runners: dict[str, StrategyRunner] = {}
        commands = CommandHandler(runners, execution, services, partial(self._reload, runners, execution))

        def on_failure(name: str, error: UserError) -> None:
            if execution.is_strict and name not in self._broken:  # a mistake in the config, and nothing is open
                raise error
            journal.note_failure(name, report_failure(name, error))
            commands.note_unstarted(name)
            if any(state.is_open for state in ledger.states_of(name)):
                execution.flatten(name)
            execution.publish(name, None)

        def publish(names: Iterable[str], listed: Mapping[str, Instrument]) -> dict[str, StrategySettings]:
            """Settle the strategies' terms, and tell the real account of the live ones."""
            strategies = {}
            for name in names:
                try:
                    strategies[name] = each = on_terms(name, config.strategies[name], journal, listed)
                    execution.publish(name, TargetSnapshot(each, None) if each.live else None)
                except UserError as error:
                    on_failure(name, error)
            return strategies

        for name, error in self._broken.items():
            on_failure(name, error)
        strategies = publish(config.strategies, {})
        async with listening(config.state_dir, commands.handle), asyncio.TaskGroup() as tasks:
            async with execution.listing:
                tasks.create_task(execution.run(venue))
                if listed := await listings(strategies, venue):
                    strategies = publish(strategies, listed)
            runners |= await start_runners(strategies, services, source, on_failure)
            for runner in runners.values():
                stack.callback(runner.close)
            commands.open_all()
            await warm_up_decisions(runners.values())
            warming = tasks.create_task(warm_up_trainings(runners.values(), trainer, execution.is_strict))
            if execution.is_strict:  # otherwise an exit would wait for it
                await warming
            for job in self._jobs(runners, execution, services, venue):
                tasks.create_task(job)
            gc.freeze()  # a full collection over all that was imported would hold up a decision for a tenth of a second
            gc.set_threshold(_YOUNG_OBJECTS)
            log.info("started", strategies=len(runners), state_dir=str(config.state_dir), notify=True)
            systemd.notify("READY=1")

    def _jobs(
        self, runners: Runners, execution: ExecutionService, services: Services, venue: Venue | None
    ) -> Iterator[Coroutine[None, None, None]]:
        """Connect the started strategies to the feed, the order managers and the monitors."""
        config, metrics, clock = self._config, self._metrics, self._clock
        router = FeedRouter(runners.values(), metrics, clock)
        health = HealthMonitor(runners.values(), router, execution, services)
        self._faults = health.faults
        metrics.registry.register(Gauges(runners.values(), execution, health, clock))
        metrics.connected.set_function(router.is_connected)
        metrics.healthy.set_function(lambda: not health.faults())

        def on_commit(runner: StrategyRunner) -> None:
            router.on_commit(runner)
            execution.publish(runner.name, runner.snapshot())

        if config.feed.kind == "mqtt":
            yield router.listen(config.feed, f"habibot-{services.journal.client_id}")
        elif venue:
            yield router.poll(venue, execution.is_strict)
        for runner in runners.values():
            yield runner.decide(partial(on_commit, runner))
            yield runner.train()
            if len(runner.feed.intakes) > 1:
                yield runner.feed.keep_waiting()
            if venue:
                yield follow_venue(runner, venue)
        yield health.run()
        yield self._reload_on_sighup(partial(self._reload, runners, execution))
        yield keep_pruned(runners.values(), services, lambda: self._config.storage)
        if url := self._heartbeat_url:
            yield send_heartbeats(url, lambda: self._config.alerts.heartbeat, health.faults, clock)

    async def _reload_on_sighup(self, reload: Callable[[], str]) -> None:
        """Reload at each SIGHUP. One that came during the start counts too, since the config had been read by then."""
        while await self._sighup.wait():
            self._sighup.clear()
            with suppress(UserError):  # it is in the log
                reload()

    def _reload(self, runners: Runners, execution: ExecutionService) -> str:
        try:
            self._config, deferred = reloaded(self._config, self._read_again())
        except UserError as error:
            self._metrics.reloaded.set(0)
            log.error("the config was not reloaded; the old one goes on", cause=str(error))
            raise UserError(f"not reloaded; the old config goes on. {error}") from None
        config = self._config
        logs.configure(config.log.level, config.log.format)
        self._alerts.settings = config.alerts
        for name, runner in runners.items():
            runner.engine.reconfigure(runner.strategy.reloaded(config.strategies[name]))
            runner.commit()
        execution.reconfigure(config.risk)
        self._metrics.reloaded.set(not deferred)
        if deferred:
            log.error("reloaded, but some changes need a restart", keys=deferred)
            return f"Reloaded, but these need a restart: {', '.join(deferred)}"
        log.info("reloaded")
        return "Reloaded"

    def _fatal(self, error: Exception) -> BaseException:
        """Report a fault, and return what to stop with. Only a restart is safe, as memory may be ahead of the disk."""
        if not self._alerts.is_held:
            systemd.note_failure()
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        error = damage(error, self._config.state_dir) or error
        if isinstance(error, sqlite3.OperationalError) or getattr(error, "errno", None) in (ENOSPC, EDQUOT, EFBIG):
            error = UserError(
                f"cannot write in {self._config.state_dir}: {error}. Free some space, or close what locks the journal"
            )
        if isinstance(error, UserError):
            self._alerts.queue(f"stopping; real positions keep their stops: {error}", urgent=True)
            return error
        log.error("stopping on a fault; real positions keep their stops", cause=repr(error), exc_info=error)
        return SystemExit(1)
