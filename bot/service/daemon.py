"""Puts the parts together and runs them until it is cancelled."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import structlog

from bot.config.schema import Config
from bot.feeds.mqtt import Connection
from bot.service.control import listening
from bot.service.metrics import Metrics
from bot.service.operator import obey
from bot.service.rehearsal import rehearse_all
from bot.service.restore import add_earlier_history, read_history, restore_engine
from bot.service.router import Router
from bot.service.runner import Runner, Services
from bot.service.trainer import Trainer
from bot.store.journal import Journal
from bot.store.lock import exclusive

log = structlog.get_logger()


async def serve(config: Config) -> None:
    with ExitStack() as stack:
        stack.enter_context(exclusive(config.state_dir))
        journal, trainer = stack.enter_context(Journal(config.state_dir, write=True)), stack.enter_context(Trainer())
        services = Services(config.state_dir, journal, trainer, Metrics())
        stack.enter_context(services.metrics.served(config.metrics.address))

        runners = await _runners(config, services)
        router = Router(runners, services.metrics)
        connection = Connection(config.feed, router.on_message, journal.client_id)
        services.metrics.connected.set_function(lambda: connection.connected)
        for runner in runners:
            stack.callback(runner.store_arrived)  # the broker has been told that we have these
        log.info("started", strategies=len(runners), state_dir=str(config.state_dir))
        control = listening(config.state_dir, partial(obey, {runner.name: runner for runner in runners}, services))
        async with control, asyncio.TaskGroup() as tasks:
            tasks.create_task(connection.keep(list(router.topics), router.publish_cursors))
            for runner in runners:
                tasks.create_task(runner.decide(on_commit=partial(router.on_commit, runner)))
                tasks.create_task(runner.train())


async def _runners(config: Config, services: Services) -> list[Runner]:
    devices, runners = await rehearse_all(config.strategies, services.trainer), []
    for name, strategy in config.strategies.items():
        restore = partial(restore_engine, name, strategy, services.journal, config.state_dir)
        engine, history = restore(), await asyncio.to_thread(read_history, strategy)
        if add_earlier_history(name, history, services.journal):
            engine = restore()
        runner = Runner(name, engine, devices[name], services)
        runner.add_history(history)
        runners.append(runner)
    return runners


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """SIGTERM and Ctrl-C cancel the work. No transaction spans an await, so any moment is safe."""
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
    log.info("stopped")
