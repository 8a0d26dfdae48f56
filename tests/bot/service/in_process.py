"""Runs the whole daemon in the test's own event loop, on a clock that only the test moves."""

import asyncio
import gc
import json
import time
from contextlib import asynccontextmanager
from itertools import count
from unittest.mock import patch

from bot.config.load import load_config
from bot.execution.account_manager import AccountManager
from bot.execution.ledger import Ledger, statement
from bot.execution.view import real_account
from bot.service.control.commands import CommandHandler
from bot.service.control.socket import Command
from bot.service.daemon import Daemon
from bot.service.health.status import status
from bot.store.journal import Journal
from tests.servers import free_port

PATIENCE = 120  # real seconds


class InProcess:
    def __init__(self, folder, clock, **sections):
        self.config, self.clock = folder / "habibot.yaml", clock
        self.sections = sections | {"metrics": {"listen": f"127.0.0.1:{free_port()}"}}
        self.polls, self._task, self._handler = 0, None, None

    def configure(self, strategies):
        self.config.write_text(json.dumps(self.sections | {"strategies": strategies}, default=str))

    @asynccontextmanager
    async def running(self):
        poll, open_all, self._handler = AccountManager.poll, CommandHandler.open_all, None

        async def counted(account):
            began = self.clock.now()
            jobs = await poll(account)
            is_idle = not (jobs or account.error or any(manager.is_engaged for manager in account.managers))
            self.polls = self.polls + 1 if is_idle and began == self.clock.now() else 0
            return jobs

        def opened(handler):
            open_all(handler)
            self._handler = handler

        self._daemon = daemon = Daemon(load_config(self.config), lambda: load_config(self.config), self.clock)
        with patch.object(AccountManager, "poll", counted), patch.object(CommandHandler, "open_all", opened):
            self._task = asyncio.create_task(daemon.serve())
            try:
                await self.until(lambda: self._handler)
                yield
            finally:
                self._task.cancel()
                await asyncio.wait([self._task])
                gc.unfreeze()

    @property
    def runners(self):
        return self._handler._runners

    @property
    def execution(self):
        return self._handler._execution

    def real(self, name):
        return real_account(self.execution.ledger, name)

    def status(self, name=None):
        report = status(load_config(self.config))
        return report["strategies"][name] if name else report

    def metric(self, name, **labels):
        samples = (sample for family in self._daemon._metrics.registry.collect() for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def statement(self, name):
        with Journal(self.config.with_name("state")) as journal:
            header, *rows = statement(Ledger(journal), name)
        return [dict(zip(header, row, strict=True)) for row in rows]

    def tell(self, action, **options):
        return self._handler.handle(Command(action=action, **options))

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        for turn in count(1):
            if condition():
                return
            if not turn % 50:  # a poller may have fallen asleep just as the clock moved
                self.clock.end_sleeps()
            assert not self._task.done(), self._task.result()
            assert time.monotonic() < deadline, "the condition never held"
            await asyncio.sleep(0.002)

    async def settle(self, moment=None):
        """Moves the clock, and waits until the real account has been polled and has nothing left to send."""
        self.clock.advance_to(moment or self.clock.now())
        self.polls = 0

        def is_idle():
            if account := self.execution.account:
                account.wake()
            return self.polls >= 2 or not (account and account.managers)

        await self.until(is_idle)
