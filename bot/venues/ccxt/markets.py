"""Finds an exchange's markets by name, and notices when one has ended."""

import asyncio
import math
import time

from bot.errors import UserError
from bot.venues.ccxt.client import CcxtClient, Row, hint
from bot.venues.venue import DelistedError

_FRESH = 600  # seconds for which a list of markets is not read again
_ENDS = "deliveryTime", "deliveryDate", "expTime"  # when a contract is delisted, on Bybit, Binance and OKX


class UnknownSymbolError(UserError): ...


class Markets:
    """The markets of one connection. One that leaves the exchange's list stays here, for its last bars and deals."""

    def __init__(self, client: CcxtClient) -> None:
        self._client, self._exchange = client, client.exchange
        self._gone: set[str] = set()
        self._read_at, self._has_closed = -math.inf, False  # the second says that Bybit's delisted ones were read since
        self._reading = asyncio.Lock()  # ccxt's callers share one loading, and to cancel one cancels them all

    async def named(self, symbol: str) -> Row:
        """Find a market by ccxt's name or the exchange's id. An id shared with a spot pair means the perpetual."""
        if not self._known(symbol):
            await self._read()  # it may have been listed since
        if market := await self.find(symbol):
            return market
        advice = hint(symbol.upper(), self._exchange.markets, "BTC/USDT")
        raise UnknownSymbolError(f"{self._client.name} has no market {symbol!r}; {advice}")

    async def find(self, symbol: str) -> Row | None:
        """Find a market in the list as it was last read, so that a poll of the account waits for no other."""
        if not self._exchange.markets:
            await self._read()
        if not self._known(symbol):
            await self._read_closed()
        return self._known(symbol)

    async def has_ended(self, market: Row) -> bool:
        """Say whether the exchange has delisted the market, by a list that is at most ten minutes old."""
        await self._read()
        if market["symbol"] in self._gone and self.end_of(market) is None:
            await self._read_closed()
        return market["symbol"] in self._gone or self.end_of(market) is not None

    def end_of(self, market: Row) -> int | None:
        """Return when the market was delisted, if the exchange's last list says so."""
        market = self._exchange.markets.get(market["symbol"], market)
        info = market["info"] if isinstance(market["info"], dict) else {}
        stated = map(str, (market.get("expiry"), *(info.get(name) for name in _ENDS)))
        ends = [int(each) // 1000 for each in stated if each.isdigit() and 0 < int(each) <= time.time() * 1000]
        return ends[0] if ends and market["active"] is False else None

    def delisted(self, symbol: str) -> DelistedError:
        return DelistedError(f"{self._client.name} has delisted {symbol}")

    def _known(self, symbol: str) -> Row | None:
        markets: dict[str, Row] = self._exchange.markets or {}
        if symbol in markets or not markets:
            return markets.get(symbol)
        named = self._exchange.markets_by_id.get(symbol, [])
        names = [each["symbol"] for each in named if each["swap"]] or [each["symbol"] for each in named]
        if len(names) > 1:
            raise UserError(f"{symbol!r} names several markets on {self._client.name}; write one of {', '.join(names)}")
        return markets[names[0]] if names else None

    async def _read(self) -> None:
        async with self._reading:
            if abs(time.time() - self._read_at) < _FRESH:
                return
            if not (known := self._exchange.markets):
                await self._client.call(self._exchange.load_markets())
            else:
                listed = {each["symbol"]: each for each in await self._client.call(self._exchange.fetch_markets())}
                # A list without any market of a kind is a fault of the exchange's, and not a delisting.
                kinds = {_kind(each) for each in listed.values()}
                self._gone = {name for name, each in known.items() if name not in listed and _kind(each) in kinds}
                self._exchange.set_markets(known | listed)
            self._read_at, self._has_closed = time.time(), False

    async def _read_closed(self) -> None:
        """Add Bybit's delisted contracts, which it lists only when asked for them."""
        if self._client.name != "bybit" or self._has_closed:
            return
        async with self._reading:
            if self._has_closed:
                return
            query = {"category": "linear", "status": "Closed"}
            found = await self._client.call(self._exchange.fetch_future_markets(query))
            known = self._exchange.markets
            closed = {each["symbol"]: each for each in found if each["swap"] and each["info"].get("status") == "Closed"}
            self._gone |= closed.keys() - known.keys()
            self._exchange.set_markets(known | {name: each for name, each in closed.items() if name in self._gone})
            self._has_closed = True


def _kind(market: Row) -> tuple[str, bool]:
    return market["type"], bool(market.get("linear"))
