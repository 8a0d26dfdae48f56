"""Carries out `pause` and `flatten` while the daemon is down."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from bot.clock import SYSTEM_CLOCK
from bot.config.brokers import BrokerSettings
from bot.config.load import load_config, load_part
from bot.config.risk import AccountRiskSettings
from bot.config.schema import BrokerConfig
from bot.errors import UserError
from bot.execution.account_manager import AccountManager
from bot.execution.ledger import Ledger
from bot.execution.preflight import spec_to_close
from bot.execution.state import ExecutionState
from bot.retry import retry
from bot.store.journal import Journal
from bot.store.lock import exclusive
from bot.text import listing
from bot.venues.venue import VenueError, open_venue

_PATIENCE = 60  # seconds for the positions to close, and one more for each


def pause(config: Path, state_dir: Path, strategy: str | None) -> str:
    with _journal(state_dir) as journal:
        return f"{listing(_pause(config, journal, strategy))}: paused; the daemon is down, and will start so"


def flatten(config: Path, state_dir: Path, strategy: str | None) -> str:
    """Close the real positions from this process. What is left open is closed when the daemon next starts."""
    with _journal(state_dir) as journal:
        ledger = Ledger(journal)
        held = {name: own for name in journal.pause(strategy) if (own := ledger.flatten(name))}
        states = [state for own in held.values() for state in own]
        closed = [
            f"{name}: closed {listing(f'{state.lots:g} lots of {state.symbol}' for state in own)}\n"
            for name, own in held.items()
        ]
        try:
            if states:
                asyncio.run(_close(load_part(BrokerConfig, config).broker, ledger, states))
        except (VenueError, UserError) as error:
            raise UserError(f"paused, but not closed: {error}. Run it again, or start the daemon") from None
        finally:  # not sooner, since reading the config runs the policies' files, which may hang
            names = _pause(config, journal, strategy)
    return "".join(closed or ["no real position; "]) + f"{listing(names)}: paused until `habibot resume`"


def _pause(config: Path, journal: Journal, strategy: str | None) -> list[str]:
    with suppress(UserError):  # the config's new strategies too, if it can be read
        journal.add_strategies(load_config(config, broken={}).strategies)
    if not (names := journal.pause(strategy)):
        raise UserError(f"the journal in {journal.path.parent} has no such strategy")
    return names


@contextmanager
def _journal(state_dir: Path) -> Iterator[Journal]:
    try:
        with exclusive(state_dir), Journal(state_dir, write=True) as journal:
            yield journal
    except sqlite3.OperationalError as error:
        fix = f"Free some space in {state_dir}, or close what locks the journal"
        raise UserError(f"not paused: {error}. {fix}") from None


async def _close(broker: BrokerSettings | None, ledger: Ledger, states: list[ExecutionState]) -> None:
    if broker is None:
        raise UserError("the config has no `broker` section")
    async with open_venue(broker, ledger.owner) as venue:
        account = await retry(venue.account, (VenueError,), tries=4)
        manager = AccountManager(venue, ledger, account, AccountRiskSettings(), SYSTEM_CLOCK)

        async def take_up(state: ExecutionState) -> None:
            if state.account != account.id:
                raise UserError(f"{state.symbol} is held on {state.account}, and the config names {account.id}")
            manager.manage(state, await retry(partial(spec_to_close, venue, state), (VenueError,), tries=4))

        left = [str(each) for each in await asyncio.gather(*map(take_up, states), return_exceptions=True) if each]
        managed = [each.state for each in manager.managers]
        await manager.step_until(lambda: all(state.is_cleared for state in managed), _PATIENCE + len(managed))
        left += [
            f"{each.symbol} is still open ({manager.error or each.latest_news})" for each in managed if each.is_open
        ]
        if left:
            raise UserError(listing(left, 5))
