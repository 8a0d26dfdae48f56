"""Reads finished bars from any exchange, however it pages its candles."""

import re
import time
from itertools import takewhile
from typing import Any

import numpy as np

from bot.errors import UserError
from bot.venues.ccxt.client import CcxtClient, Row
from strategies.market.bars import BAR, Bars
from strategies.settings import DAY, duration_text

SETTLED = 60  # seconds after its close at which a candle is final even though no later one has begun
_USUAL_PAGE = 100

Candle = list[Any]  # opening time in milliseconds, open, high, low, close, volume


class CandleReader:
    def __init__(self, client: CcxtClient) -> None:
        self._client, self._exchange = client, client.exchange
        self._exchange_time = 0  # in milliseconds, as its clock last read
        if client.name == "okx":  # its last column is "0" until the candle is final, and ccxt drops that
            parse = self._exchange.parse_ohlcv
            self._exchange.parse_ohlcv = lambda row, market: [*parse(row, market), row[-1]]

    async def bars(self, market: Row, timeframe: int, start: int, end: int) -> Bars:
        name = self._name(timeframe)
        most = self._exchange.feature_value(market["symbol"], "fetchOHLCV", "limit") or _USUAL_PAGE
        length, since = timeframe * 1000, max(start, 0) * 1000
        until = min(end, int(time.time()) - timeframe + 1) * 1000
        found: dict[int, Candle] = {}
        while since < until:
            now = int(time.time() * 1000)
            count = min(most, (now - since) // length + 2)  # up to the present, as some count back from there
            page = await self._page(market, name, length, since, count)
            final = list(takewhile(lambda candle: candle[-1] != "0", page))
            if final and final[-1] is page[-1] and not await self._has_passed(final[-1][0] + length, now):
                final.pop()
            if page and not final:
                break
            found |= {candle[0]: candle for candle in final if candle[0] < until}
            since = final[-1][0] + length if final else since + count * length  # the listing may come later
        return np.array([(each[0] // 1000, *each[1:5], each[5] or 0, 0) for each in found.values()], BAR)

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
