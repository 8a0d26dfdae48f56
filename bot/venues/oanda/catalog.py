"""Keeps the account's list of instruments, and tells one that OANDA has ended from one that the account never had."""

import asyncio
import math
import re
import time
from difflib import get_close_matches

from bot.errors import UserError
from bot.venues.oanda.api import NotDoneError, RestClient
from bot.venues.oanda.replies import Candlesticks, InstrumentDetails, Instruments, PastPositions
from bot.venues.venue import DelistedError, VenueError
from strategies.settings import DAY

_FRESH = 600  # seconds for which the list is not read again
_LONGEST_CLOSURE = 5 * DAY  # a weekend between two holidays is shorter


def bare(symbol: str) -> str:
    """Return what all ways of writing an instrument's name have in common."""
    return re.sub("[/_]", "", symbol.upper())


class Catalog:
    def __init__(self, api: RestClient) -> None:
        self._api, self._reading, self._read_at = api, asyncio.Lock(), -math.inf
        self._listed: dict[str, InstrumentDetails] = {}
        self._ever_listed: dict[str, str] = {}  # OANDA's names, by bare name

    async def listed(self, max_age: float = _FRESH) -> dict[str, InstrumentDetails]:
        """Return the instruments by bare name. If they cannot be read again, the last list serves."""
        if self._listed and time.time() - self._read_at < max_age:
            return self._listed
        asked = self._read_at
        async with self._reading:
            if self._read_at == asked:  # or another caller has read them meanwhile
                await self._read()
        return self._listed

    async def details(self, symbol: str, max_age: float = _FRESH) -> InstrumentDetails:
        if found := (await self.listed(max_age)).get(bare(symbol)):
            return found
        raise delisted(await self.former_name(symbol))

    async def former_name(self, symbol: str) -> str:
        """Return the name under which a symbol that is not listed once traded, or raise UserError if it never did."""
        if (key := bare(symbol)) not in self._ever_listed:
            past = await self._api.get(PastPositions, "positions")
            self._ever_listed |= {bare(each.instrument): each.instrument for each in past.positions}
        name = symbol.upper().replace("/", "_") if key != symbol.upper() else f"{key[:-3]}_{key[-3:]}"
        if key in self._ever_listed or await self._has_stopped(name):
            return self._ever_listed.setdefault(key, name)
        nearest = [self._listed[each].name for each in get_close_matches(key, self._listed)]
        advice = f"the nearest are {', '.join(nearest)}" if nearest else "write OANDA's name, such as EUR_USD"
        raise UserError(f"this OANDA account has no instrument {symbol!r}; {advice}")

    async def _read(self) -> None:
        try:
            if not (instruments := (await self._api.get(Instruments, "instruments")).instruments):
                raise VenueError("OANDA lists no instruments for this account")
        except VenueError:
            if not self._listed:
                raise
        else:
            self._listed = {bare(each.name): each for each in instruments}
            self._ever_listed |= {key: each.name for key, each in self._listed.items()}
        self._read_at = time.time()

    async def _has_stopped(self, name: str) -> bool:
        """Tell whether its candles have ended. Those of an instrument that only other divisions offer go on."""
        if not re.fullmatch("[A-Z0-9_]+", name):
            return False
        try:
            reply = await self._api.get_in_bulk(
                Candlesticks, f"/instruments/{name}/candles", {"granularity": "H1", "count": 1}
            )
        except NotDoneError as error:
            if error.status in (400, 404):
                return False
            raise
        return any(time.time() - candle.time > _LONGEST_CLOSURE for candle in reply.candles)


def delisted(name: str) -> DelistedError:
    return DelistedError(f"OANDA no longer offers {name} to this account; take it out of the config")
