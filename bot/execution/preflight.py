"""Checks at start-up that the venue can trade a strategy's symbols."""

from collections.abc import Mapping
from decimal import Decimal

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.execution.state import ExecutionState
from bot.venues.venue import DelistedError, InstrumentSpec, Venue, VenueError
from strategies.market.settings import MarketSettings

_FINEST = Decimal("1e-10")
Specs = dict[str, InstrumentSpec | UserError | VenueError]
"""Each symbol's steps and limits, or why the venue has not agreed to trade it."""


async def require_tradeable(venue: Venue, name: str, terms: MarketSettings, spec: InstrumentSpec) -> None:
    await venue.require_trading(terms.symbol)
    size = terms.contract.contract_size
    if spec.lot is not None and float(spec.lot) != size:
        raise UserError(
            f"{name}: a lot of {spec.name} is {spec.lot:f} units at the venue, and the strategy assumes {size:g}; "
            f"set instrument.contract_size: {spec.lot:f}, under a new name if it has run before"
        )


async def tradeable_specs(venue: Venue, strategies: Mapping[str, StrategySettings]) -> dict[str, Specs]:
    """Ask about every symbol. Raises UserError if a strategy may trade none, or if two would share a position.

    A fault is raised only if no symbol is agreed to, since one without a price must not hold up the account.
    """
    found: dict[str, Specs] = {name: {} for name in strategies}
    holders: dict[str, tuple[str, str]] = {}
    for name, strategy in strategies.items():
        for terms in strategy.members:
            try:
                found[name][terms.symbol] = spec = await venue.spec(terms.symbol)
                await require_tradeable(venue, name, terms, spec)
            except (UserError, VenueError) as error:
                found[name][terms.symbol] = error
                continue
            rival, symbol = holders.setdefault(spec.name, (name, terms.symbol))
            if rival != name:
                raise UserError(
                    f"{rival} and {name} would share one position in {spec.name}; let only one of them be live"
                )
            if symbol != terms.symbol:
                raise UserError(f"{name}: {symbol} and {terms.symbol} are both {spec.name} at the venue; remove one")
        if len(refused := [each for each in found[name].values() if isinstance(each, UserError)]) == len(found[name]):
            raise refused[0]
    if not holders and (faults := [e for own in found.values() for e in own.values() if isinstance(e, VenueError)]):
        raise faults[0]
    return found


def refusals(specs: Specs) -> dict[str, Exception]:
    return {symbol: spec for symbol, spec in specs.items() if isinstance(spec, Exception)}


async def spec_to_close(venue: Venue, state: ExecutionState) -> InstrumentSpec:
    """Return a held symbol's steps and limits. One that is delisted has none, but its settlement must be booked."""
    try:
        return await venue.spec(state.symbol)
    except DelistedError:
        return InstrumentSpec(state.venue_symbol, _FINEST, _FINEST, 1 / _FINEST**2, _FINEST)
