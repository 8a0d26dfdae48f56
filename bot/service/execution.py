"""Connects to the real account, and has it manage each live symbol and each position that an earlier config left open.

With nothing open, a strategy that the venue refuses at the start stops the daemon. With a position open it is only kept
from entries, since a daemon that is down can close nothing. So is one symbol among several.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from bot.clock import Clock
from bot.config.risk import AccountRiskSettings
from bot.config.secrets import redacted
from bot.engine.snapshot import TargetSnapshot
from bot.errors import UserError
from bot.execution.account_manager import AccountManager
from bot.execution.intake import SymbolIntake
from bot.execution.ledger import Ledger
from bot.execution.preflight import Specs, spec_to_close, tradeable_specs
from bot.execution.risk_engine import RiskEngine
from bot.execution.state import ExecutionState, StrategyState
from bot.retry import Result, retry
from bot.service.telemetry.alerts import OutageAlert
from bot.text import listing
from bot.venues.venue import Venue, VenueError

log = structlog.get_logger()
_FIRST_WAIT, _LONGEST_WAIT = 0.4, 15  # seconds between questions about a refused symbol; many wait that much longer


class ExecutionService:
    def __init__(self, ledger: Ledger, limits: AccountRiskSettings, clock: Clock) -> None:
        self.ledger, self._limits, self._clock = ledger, limits, clock
        self.is_strict = not any(state.is_open for state in ledger.states)
        self.listing = asyncio.Lock()  # held while the venue is asked what a lot is; no open position waits for it
        self.account: AccountManager | None = None
        self._live: dict[str, TargetSnapshot] = {}
        self._changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)  # a strategy may have symbols to take up
        self._alerts: dict[tuple[str, bool], OutageAlert] = {}

    @property
    def risk(self) -> RiskEngine | None:
        return self.account.risk if self.account else None

    @property
    def is_connected(self) -> bool:
        """Whether the venue answers, and every live strategy is taken up. Other threads ask."""
        if self.account is None:
            return not self._live
        return self.account.error is None and set(self.account.strategies) >= set(self._live)

    def publish(self, name: str, snapshot: TargetSnapshot | None) -> None:
        """Hand over a strategy's latest snapshot. None says that the strategy is not live."""
        old = self._live.get(name)
        if snapshot:
            self._live[name] = snapshot
        elif self._live.pop(name, None) and self.account:
            self._abandon(self.ledger.states_of(name))
        if (old and old.strategy) is not (snapshot and snapshot.strategy):
            self._changed[name].set()
        if self.account:
            self.account.follow(name, snapshot)
            if snapshot and (snapshot.exit_cause or any(each.fresh for each in (snapshot.targets or {}).values())):
                self.account.wake()

    async def run(self, venue: Venue | None) -> None:
        """Connect to the account, and manage its positions. Each live strategy must have published by now."""
        self._abandon([state for state in self.ledger.states if not self._is_followed(state)])
        if venue is None or (self.is_strict and not self._live):
            return
        holders = {state.strategy for state in self.ledger.states if state.is_open}
        known = [each for each in self.ledger.strategies if each.strategy in holders or each.strategy in self._live]
        real = await self._until_answered(venue.account, known)
        if self.is_strict:
            await self._until_listed()
        strategies = {name: snapshot.strategy for name, snapshot in self._live.items() if self.is_strict}
        specs = await self._until_answered(partial(tradeable_specs, venue, strategies), known)
        self.account = account = AccountManager(venue, self.ledger, real, self._limits, self._clock)
        log.info("real account", account=real.id, demo=real.demo, equity=real.equity, live=list(self._live))
        self._abandon([each for each in self.ledger.states if each.strategy in self._live and each.account != real.id])
        async with asyncio.TaskGroup() as tasks:
            for state in (state for state in account.risk.states if state.is_open):
                tasks.create_task(self._take_up_position(venue, account, state))
            for name, snapshot in self._live.items():
                account.follow(name, snapshot)
                tasks.create_task(self._take_up_symbols(venue, account, name, specs.get(name, {})))
            await asyncio.sleep(0)
            await account.run(partial(self._after_poll, account))

    def is_exposed(self, name: str) -> bool:
        """Say whether a live strategy has a real position, or may have."""
        return name in self._live and any(state.is_open for state in self.ledger.states_of(name))

    def flatten(self, name: str) -> list[ExecutionState]:
        """Have a strategy's positions closed, and return them."""
        if self.account:
            self.account.wake()
        return self.ledger.flatten(name)

    def reconfigure(self, limits: AccountRiskSettings) -> None:
        self._limits = limits
        if self.account:
            self.account.reconfigure(limits)

    def _is_followed(self, state: ExecutionState) -> bool:
        """Say whether a live strategy has the symbol, or is to close it."""
        snapshot = self._live.get(state.strategy)
        return snapshot is not None and (state.is_open or state.symbol in snapshot.strategy.traded)

    def _abandon(self, states: list[ExecutionState]) -> None:
        """Stop following targets with these, and raise an alert for each strategy that still has a position."""
        held: dict[tuple[str, str], list[str]] = defaultdict(list)
        with self.ledger.transaction():
            for state in states:
                if not state.is_open:
                    state.position.forget_history()
                    self.ledger.save(state)
                elif not self.ledger.strategy(state.account, state.strategy).flattened:
                    held[state.account, state.strategy].append(f"{state.lots:g} lots of {state.symbol}")
        for (account, name), positions in held.items():
            text = "a real position is no longer managed; `habibot flatten` closes it"
            log.error(text, strategy=name, account=account, positions=listing(positions))

    def _after_poll(self, account: AccountManager) -> None:
        """Raise alerts, and let go of the flat symbols that no live strategy has."""
        for name, strategy in account.strategies.items():
            states = [manager.state for manager in strategy.managers.values() if not manager.is_engaged]
            troubles = (f"{state.symbol}: {state.blocks.trouble}" for state in states if state.blocks.trouble)
            for is_own, error in ((False, account.error), (True, next(troubles, None))):
                if error or (name, is_own) in self._alerts:
                    self._alerts.setdefault((name, is_own), OutageAlert(name, self._clock)).update(error)
            symbols = set(self._live[name].strategy.traded if name in self._live else ())
            # A stop that is left behind is removed only for a strategy that may act.
            done = (state for state in states if state.is_cleared or not (state.is_open or strategy.may_act))
            if spare := [state for state in done if state.symbol not in symbols]:
                for state in spare:
                    account.release(state)
                self._abandon(spare)
                for changed in self._changed.values():
                    changed.set()

    async def _take_up_position(self, venue: Venue, account: AccountManager, state: ExecutionState) -> None:
        """Manage an open position at once. Its entries wait until the venue has agreed to trade the symbol."""
        state.blocks.note_refusal("it has not yet agreed to trade the symbol" if state.strategy in self._live else None)
        alert = OutageAlert(state.strategy, self._clock)
        spec = await self._retry(partial(spec_to_close, venue, state), state.blocks.note_trouble, alert)
        account.manage(state, spec)

    async def _take_up_symbols(self, venue: Venue, account: AccountManager, name: str, specs: Specs) -> None:
        """Have each of a live strategy's symbols managed, and ask again about those that the venue refuses."""
        await self._until_listed()
        intake, wait = SymbolIntake(name, venue, account, self.ledger, specs), _FIRST_WAIT
        alert = OutageAlert(name, self._clock, "nothing opens; exits go on")
        while snapshot := self._live.get(name):
            self._changed[name].clear()
            errors = await intake.take_up(snapshot.strategy.members)
            alert.update(
                listing((redacted(str(error)) for error in errors), 3) or None,
                any(isinstance(each, UserError) for each in errors),
            )
            with suppress(TimeoutError):
                async with self._clock.timeout(wait if errors else None):
                    await self._changed[name].wait()
            wait = min(2 * wait, _LONGEST_WAIT * max(len(errors), 1))

    async def _until_listed(self) -> None:
        async with self.listing:
            pass

    async def _until_answered(self, ask: Callable[[], Awaitable[Result]], strategies: list[StrategyState]) -> Result:
        def store(error: str) -> None:
            with self.ledger.transaction():
                for strategy in strategies:
                    strategy.note_poll(error)
                    self.ledger.save_strategy(strategy)

        return await self._retry(ask, store, OutageAlert(", ".join(each.strategy for each in strategies), self._clock))

    async def _retry(
        self, ask: Callable[[], Awaitable[Result]], note: Callable[[str], None], alert: OutageAlert
    ) -> Result:
        def report(error: Exception) -> None:
            note(cause := redacted(str(error)))
            alert.update(cause, at_once=isinstance(error, UserError))

        return await retry(ask, (VenueError,) if self.is_strict else (VenueError, UserError), report, clock=self._clock)
