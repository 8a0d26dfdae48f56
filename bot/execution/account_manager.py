"""Polls one real account for all its strategies and symbols, and starts the orders that are due.

Each symbol's calls to the venue run on their own, so one that is slow or in doubt holds up no other.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar, TypeVarTuple

from bot.clock import Clock
from bot.config.risk import AccountRiskSettings
from bot.config.secrets import redacted
from bot.engine.snapshot import TargetSnapshot
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.order_manager import OrderManager
from bot.execution.order_tracker import Job
from bot.execution.pretrade import Reading
from bot.execution.risk_engine import RiskEngine
from bot.execution.rules import overall_limits
from bot.execution.state import ExecutionState
from bot.execution.strategy_manager import Readings, StrategyManager
from bot.venues.venue import Account, InstrumentSpec, Venue, VenueError

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
_TIMEOUT_BEFORE_EXIT = 2.0  # seconds
_SOONEST, _LATEST = 0.1, 5.0  # seconds between polls
_REST_FOR_A_SYMBOL, _LONGEST_REST = 0.005, 1.0  # seconds: a large account's polls must leave its rate limit to orders
_BATCH = 10  # orders after one poll, and as many other calls. More would wait in the venue's queue until they are stale


class AccountManager:
    def __init__(
        self, venue: Venue, ledger: Ledger, account: Account, limits: AccountRiskSettings, clock: Clock
    ) -> None:
        self._venue, self._ledger, self._clock, self._stated_limits = venue, ledger, clock, limits
        self.risk = RiskEngine(ledger, account, limits, clock.now())
        self.strategies: dict[str, StrategyManager] = {}
        self._snapshots: dict[str, TargetSnapshot] = {}
        self._wake = asyncio.Event()
        self._errors: list[str] = []  # of the poll under way
        self._has_backlog = self._was_cut_short = False
        self.error: str | None = None  # of the last poll

    @property
    def managers(self) -> list[OrderManager]:
        return [manager for strategy in self.strategies.values() for manager in strategy.managers.values()]

    def take_up(self, name: str) -> StrategyManager:
        """Return a strategy's manager. The ledger must have a symbol of it on this account."""
        if name not in self.strategies:
            state = self._ledger.strategy(self.risk.account.id, name)
            state.note_connected(self._clock.now())
            self.strategies[name] = StrategyManager(state, self._ledger, self.risk)
            self.strategies[name].follow(self._snapshots.get(name))
        return self.strategies[name]

    def manage(self, state: ExecutionState, spec: InstrumentSpec) -> OrderManager:
        """Take a symbol into the polls, unless it is in them. No other strategy may have it."""
        strategy = self.take_up(state.strategy)
        if state.symbol not in strategy.managers:
            strategy.managers[state.symbol] = OrderManager(state, spec, self._venue, self._ledger, strategy.outcomes)
        self.wake()
        return strategy.managers[state.symbol]

    def manager_of(self, name: str, symbol: str) -> OrderManager | None:
        return self.strategies[name].managers.get(symbol) if name in self.strategies else None

    def release(self, state: ExecutionState) -> None:
        """Take a flat symbol out of the polls."""
        del self.strategies[state.strategy].managers[state.symbol]
        state.blocks.note_refusal(None)
        self.error = self.error if self.managers else None  # no poll would clear it

    def follow(self, name: str, snapshot: TargetSnapshot | None) -> None:
        """Take a strategy's latest snapshot. None says that it is not live."""
        old = self._snapshots.pop(name, None)
        if snapshot:
            self._snapshots[name] = snapshot
        if (old and old.strategy) is not (snapshot and snapshot.strategy):
            self.reconfigure(self._stated_limits)
        if strategy := self.strategies.get(name):
            strategy.follow(snapshot)

    def reconfigure(self, limits: AccountRiskSettings) -> None:
        self._stated_limits = limits
        self.risk.limits = overall_limits(limits, (snapshot.strategy for snapshot in self._snapshots.values()))

    def wake(self) -> None:
        self._wake.set()

    async def run(self, on_poll: Callable[[], None] = lambda: None) -> None:
        """Poll and act for ever."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                for job in await self.poll():
                    tasks.create_task(job())
                on_poll()
                if rest := min(_REST_FOR_A_SYMBOL * max(len(self.managers) - 1, 0), _LONGEST_REST):
                    await self._clock.sleep(rest)
                with suppress(TimeoutError):
                    async with self._clock.timeout(max(self._poll_interval - rest, 0.001)):
                        await self._wake.wait()

    async def step(self) -> None:
        """Poll once, and wait for the calls that follow from it."""
        async with asyncio.TaskGroup() as tasks:
            for job in await self.poll():
                tasks.create_task(job())

    async def step_until(self, is_done: Callable[[], bool], seconds: float) -> bool:
        """Step until a condition holds and no order is under way. Returns False if the time ran out first."""
        deadline = self._clock.monotonic() + seconds
        while self._clock.monotonic() < deadline:
            await self.step()
            if is_done() and not any(manager.tracker.is_busy for manager in self.managers):
                return True
            await self._clock.sleep(min(self._poll_interval, 1))
        return False

    @property
    def _poll_interval(self) -> float:
        """The seconds until the next poll is due: the fewer, the more recent an order is."""
        now, managers = self._clock.now(), self.managers
        ages = [order.age(now) for manager in managers if (order := manager.state.orders.latest)]
        soonest = _LONGEST_REST if any(manager.is_engaged for manager in managers) else _SOONEST
        return soonest if self._has_backlog else min(max(min(ages, default=2 * _LATEST) / 2, soonest), _LATEST)

    async def poll(self) -> list[Job]:
        """Read the account, book what it shows, and return the calls that are due. Each must be run."""
        if not (idle := [manager for manager in self.managers if not manager.is_engaged]):
            return []
        readings, now = await self._read(idle), self._clock.now()
        with self._ledger.transaction():
            for manager, reading in readings.items():
                manager.update(reading, now)
            for strategy in self.strategies.values():
                strategy.state.note_poll(self.error)
                strategy.compare_with_virtual()
            if readings:
                self.risk.check_losses({name: each.strategy.risk for name, each in self._snapshots.items()}, now)
            self._size_targets(now)
            known = {
                each: reading for each, reading in readings.items() if each.state.position.history_cursor is not None
            }
            jobs = self._jobs(known, now)
            for strategy in self.strategies.values():
                self._ledger.save_strategy(strategy.state)
            self._ledger.save_changed([manager.state for manager in self.managers], now)
        return jobs

    async def _read(self, managers: list[OrderManager]) -> dict[OrderManager, Reading]:
        """Ask the venue about these symbols. An exit needs only the positions, and waits little for the rest."""
        venue, now, self._errors = self._venue, self._clock.now(), []
        # If the last poll was cut short in vain, the exit may need what it lacked.
        hurries = not self._was_cut_short and any(each.is_exit_due(now) for each in self.strategies.values())
        timeout, self._was_cut_short = _TIMEOUT_BEFORE_EXIT if hurries else None, False
        cursors = {each.state.symbol: each.state.position.history_cursor for each in managers}
        histories, reports, quotes, _ = await asyncio.gather(
            self._ask(timeout, venue.histories, cursors),
            self._ask(None, venue.positions, list(cursors)),
            self._ask(timeout, venue.quotes, list(cursors)),
            self._ask(timeout, self.risk.refresh_account, venue, now),
        )
        self.error = next(iter(self._errors), None)
        if reports is None or self.risk.account_changed:
            return {}
        return {
            each: Reading(reports[symbol], (histories or {}).get(symbol), (quotes or {}).get(symbol))
            for each in managers
            if (symbol := each.state.symbol) in reports
        }

    def _size_targets(self, now: float) -> None:
        """Turn the new decisions into goals. All first say what they want, so that the limits scale them as one."""
        new = {
            strategy: decisions for strategy in self.strategies.values() if (decisions := strategy.take_targets(now))
        }
        for strategy, decisions in new.items():
            strategy.want(decisions, now)
        if new:
            rules = {name: each.rules for name, each in self.strategies.items() if each.rules and each.rules.tracks}
            scales = self.risk.scales(rules, now)
            for strategy, decisions in new.items():
                strategy.settle(decisions, *scales.get(strategy.state.strategy, (1.0, False, None)))

    def _jobs(self, readings: Readings, now: float) -> list[Job]:
        """Choose one call at most for each symbol: an exit, or else an entry, or else the upkeep."""
        acting = {each: reading for each, reading in readings.items() if self.strategies[each.state.strategy].may_act}
        in_turn = sorted(readings, key=lambda each: (readings[each].report.stop is not None, each.served_at))
        exits = ((each, job) for each in in_turn if each in acting and (job := each.exit(acting[each], now)))
        orders = dict(islice(exits, _BATCH))
        self._was_cut_short &= not orders
        if not self.error:
            orders |= self._entries({each: acting[each] for each in acting if each not in orders}, orders, now)
        upkeep = (
            (each, job)
            for each in in_turn
            if each not in orders and (job := each.upkeep_due(readings[each], each in acting, now))
        )
        calls = dict(islice(upkeep, _BATCH))
        self._has_backlog = len(orders) >= _BATCH or len(calls) >= _BATCH
        for manager in (*orders, *calls):
            manager.is_engaged, manager.served_at = True, now
        return [partial(self._serve, each, job, each in orders) for each, job in (orders | calls).items()]

    def _entries(self, readings: Readings, exits: Mapping[OrderManager, Job], now: float) -> dict[OrderManager, Job]:
        """Choose the entries of one strategy after another. Reductions go first, unless they have failed before."""
        chosen: dict[OrderManager, Job] = {}
        reducing = {each.state.strategy for each in exits if not each.tracker.has_failed_exits}
        for name, strategy in self.strategies.items():
            if name not in reducing and (due := strategy.entries_due(readings, now)):
                chosen |= islice(strategy.share_room(due, now), max(_BATCH - len(exits) - len(chosen), 0))
        return chosen

    async def _serve(self, manager: OrderManager, job: Job, is_order: bool) -> None:
        try:
            await job()
        finally:
            manager.is_engaged = False
        if is_order and not any(each.is_engaged for each in self.managers):
            self.wake()

    async def _ask(
        self, seconds: float | None, call: Callable[[*Arguments], Awaitable[Result]], *args: *Arguments
    ) -> Result | None:
        """Call the venue. If it fails or takes too long, note that and return None."""
        try:
            async with self._clock.timeout(seconds):
                return await call(*args)
        except (VenueError, UserError, TimeoutError) as error:
            self._was_cut_short |= seconds is not None and isinstance(error, TimeoutError)
            self._errors.append(redacted(str(error)) or "the venue is slow to answer")
            return None
