"""Reads finished bars from any exchange, however it pages its candles."""

import re
import time
from itertools import takewhile
from typing import Any

import numpy as np
import structlog

from bot.errors import UserError
from bot.venues.ccxt.client import CcxtClient, Row
from bot.venues.ccxt.errors import RequestError
from strategies.market.bars import BAR, Bars
from strategies.settings import DAY, duration_text

log = structlog.get_logger()
SETTLED = 60  # seconds after its close at which a candle is final even though no later one has begun
_USUAL_PAGE = 100

Candle = list[Any]  # opening time in milliseconds, open, high, low, close, volume


class CandleReader:
    def __init__(self, client: CcxtClient) -> None:
        self._client, self._exchange = client, client.exchange
        self._exchange_time = 0  # in milliseconds, as its clock last read
        self._kept: dict[tuple[str, int], int] = {}  # how many candles it serves, where it refuses to give more
        if client.name == "okx":  # its last column is "0" until the candle is final, and ccxt drops that
            parse = self._exchange.parse_ohlcv
            self._exchange.parse_ohlcv = lambda row, market: [*parse(row, market), row[-1]]

    async def bars(self, market: Row, timeframe: int, start: int, end: int) -> Bars:
        name = self._name(timeframe)
        most = self._exchange.feature_value(market["symbol"], "fetchOHLCV", "limit") or _USUAL_PAGE
        length, since = timeframe * 1000, max(start, 0) * 1000
        until = min(end, int(time.time()) - timeframe + 1) * 1000
        found: dict[int, Candle] = {}
        while True:
            now = int(time.time() * 1000)
            if kept := self._kept.get((market["symbol"], length)):
                since = max(since, now - kept * length)
            if since >= until:
                break
            count = min(most, (now - since) // length + 2)  # up to the present, as some count back from there
            try:
                page = await self._page(market, name, length, since, count)
            except RequestError as error:
                if error.outcome != "refused" or not await self._find_kept(market, name, length, since):
                    raise
                continue
            final = list(takewhile(lambda candle: candle[-1] != "0", page))
            if final and final[-1] is page[-1] and not await self._has_passed(final[-1][0] + length, now):
                final.pop()
            if page and not final:
                break
            found |= {candle[0]: candle for candle in final if candle[0] < until}
            since = final[-1][0] + length if final else since + count * length  # the listing may come later
        return np.array([(each[0] // 1000, *each[1:5], each[5] or 0, 0) for each in found.values()], BAR)

    async def _find_kept(self, market: Row, name: str, length: int, since: int) -> bool:
        """Say whether candles were refused only for their age, as Gate does beyond 10,000, and note how many it has."""

        async def serves(count: int) -> bool:
            start = int(time.time() * 1000) - count * length
            try:
                await self._client.call(self._exchange.fetch_ohlcv(market["symbol"], name, start, 2))
            except RequestError as error:
                if error.outcome != "refused":
                    raise
                return False
            return True

        served, refused = _USUAL_PAGE, -((since - int(time.time() * 1000)) // length)
        if refused <= served or not await serves(served) or await serves(refused):
            return False
        while refused - served > 1:
            middle = (served + refused) // 2
            served, refused = (middle, refused) if await serves(middle) else (served, middle)
        self._kept[market["symbol"], length] = served - 1  # its limit moves on while we ask
        log.info("the exchange serves only its last bars", symbol=market["symbol"], bars=served)
        return True

    async def _has_passed(self, close: int, now: int) -> bool:
        """Say whether a candle's close lies well in the past. Our clock may be fast, so the exchange's must agree."""
        settled = close + SETTLED * 1000
        if self._exchange_time < settled <= now < settled + DAY * 1000 and self._exchange.has.get("fetchTime"):
            self._exchange_time = await self._client.call(self._exchange.fetch_time()) or 0
        return settled <= min(now, max(self._exchange_time, now - DAY * 1000))

    async def _page(self, market: Row, name: str, length: int, since: int, count: int) -> list[Candle]:
        """Fetch `count` candles. An exchange may give only the last of them, so a missing front is asked for again."""
        page: list[Candle] = []
        while count:
            candles = await self._client.call(self._exchange.fetch_ohlcv(market["symbol"], name, since, count))
            earlier = [each for each in candles if each[0] >= since and (not page or each[0] < page[0][0])]
            if not earlier:
                break
            page = sorted(earlier, key=lambda candle: candle[0]) + page
            missing = (page[0][0] - since) // length
            count = missing if missing < count else 0
        return page

    def _name(self, timeframe: int) -> str:
        if not self._exchange.has.get("fetchOHLCV"):
            raise UserError(f"{self._client.name} offers no bars; choose another exchange")
        names: list[str] = [each for each in self._exchange.timeframes or () if re.fullmatch(r"\d+[smhdw]", each)]
        for name in names:
            if self._exchange.parse_timeframe(name) == timeframe:
                return name
        raise UserError(f"{self._client.name} has no {duration_text(timeframe)} bars; choose from {', '.join(names)}")
