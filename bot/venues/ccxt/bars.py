"""Reads a market's bars with their funding, and says when a delisting has left none to come."""

import time

from bot.venues.ccxt.candles import SETTLED, CandleReader
from bot.venues.ccxt.client import CcxtClient, Row
from bot.venues.ccxt.errors import RequestError
from bot.venues.ccxt.funding import FundingReader
from bot.venues.ccxt.markets import Markets
from strategies.market.bars import Bars


class BarReader:
    def __init__(self, client: CcxtClient, markets: Markets) -> None:
        self._markets, self._candles, self._funding = markets, CandleReader(client), FundingReader(client)
        self._next_close: dict[tuple[str, int], int] = {}

    async def bars(self, market: Row, timeframe: int, start: int, end: int) -> Bars:
        stream = market["symbol"], timeframe
        until = min(end, self._markets.end_of(market) or end)  # some go on with flat candles
        try:
            bars = await self._candles.bars(market, timeframe, start, until)
        except RequestError as error:
            if error.outcome == "refused" and await self._markets.has_ended(market):
                raise self._markets.delisted(market["symbol"]) from None
            raise
        # A fresh bar that is slow to show must not wait for a list of markets.
        is_closing = 0 <= time.time() - self._next_close.get(stream, 0) < 2 * SETTLED
        if len(bars):
            self._next_close[stream] = int(bars["time"][-1]) + 2 * timeframe
        elif time.time() < end + timeframe and not is_closing and await self._has_no_more(market, timeframe, start):
            raise self._markets.delisted(market["symbol"])
        return await self._funding.added(market, timeframe, start, bars)

    async def _has_no_more(self, market: Row, timeframe: int, start: int) -> bool:
        """Say whether the market has ended, and its last bar, which the delisting cut short, is not still to come."""
        if not await self._markets.has_ended(market):
            return False
        ended = self._markets.end_of(market)
        return not (ended and start + timeframe <= ended and time.time() < ended + timeframe)
