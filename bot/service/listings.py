"""Asks the venue what each strategy's instrument is, and what spread it quotes as each fresh bar closes."""

import asyncio
from collections.abc import Mapping

import structlog

from bot.config.secrets import redacted
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.logs import Throttle
from bot.service.runner import StrategyRunner
from bot.venues.venue import Venue, VenueError, to_decimal
from strategies.market.instrument import Instrument

log = structlog.get_logger()
_SOON = 1  # second, which is less than the feed waits for a venue that stays down
_PATIENCE = 10  # seconds; the journal has the last answer, and no start may hang on a venue that is down


async def listings(strategies: Mapping[str, StrategySettings], venue: Venue | None) -> dict[str, Instrument]:
    """Return what the venue states of each symbol, as far as it answers."""
    found: dict[str, Instrument] = {}

    async def ask(venue: Venue, symbol: str) -> None:
        try:
            async with asyncio.timeout(_PATIENCE):
                found[symbol] = await venue.instrument(symbol)
        except (VenueError, UserError, TimeoutError) as error:
            if throttle.allows("undescribed"):
                log.info("the venue did not describe the symbol", symbol=symbol, cause=redacted(str(error)))

    throttle, symbols = Throttle(), {symbol for strategy in strategies.values() for symbol in strategy.traded}
    await asyncio.gather(*(ask(venue, symbol) for symbol in sorted(symbols) if venue))
    return found


async def follow_venue(runner: StrategyRunner, venue: Venue) -> None:
    """Keep a strategy's terms those of the venue, for ever."""
    while not runner.feed.has_bars:  # the venue may have been down, and the journal may hold only a guess
        await asyncio.sleep(_SOON)
        try:
            runner.relist({symbol: await venue.instrument(symbol) for symbol in runner.strategy.traded})
        except VenueError:
            continue
        except UserError as error:
            log.warning("going on with a guess at the instrument", strategy=runner.name, cause=redacted(str(error)))
        break
    await _quote_spreads(runner, venue)


async def _quote_spreads(runner: StrategyRunner, venue: Venue) -> None:
    """Fetch the spread after each fresh bar that left its own open, for ever. No decision waits for it."""
    throttle, feed = Throttle(), runner.feed
    while await feed.quote_wanted.wait():
        feed.quote_wanted.clear()
        for intake in (feed.intakes[symbol] for symbol in runner.strategy.traded):
            if not intake.spreads.wants_quote or intake.spreads.quoted_after == (after := intake.time or 0):
                continue
            try:
                async with asyncio.timeout(_PATIENCE):
                    intake.spreads.note_quote(after, float(to_decimal(await venue.spread(intake.symbol))))
            except (VenueError, UserError, TimeoutError) as error:
                if throttle.allows("no quote"):
                    log.info("no quote; the bars' own spread applies", strategy=runner.name, cause=redacted(str(error)))
