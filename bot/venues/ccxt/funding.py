"""Gives a perpetual's bars their funding: the sum of the rates settled after a bar opens, up to its very close."""

import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import structlog

from bot.venues.ccxt.client import CcxtClient, Row
from bot.venues.ccxt.errors import AccessError, RequestError
from kernels.arrays import Floats, Integers
from strategies.market.bars import FUNDING, Bars, with_columns
from strategies.settings import DAY

log = structlog.get_logger()
_HOUR = 3600  # settlements fall on whole hours
_USUAL = 8 * _HOUR  # the longest time between two, on most exchanges
_PATIENCE = 120  # seconds for which a bar waits for a settlement that is due, if that is under half its length
_TRIES = 5  # after which bars go without their funding
_FULL = 10  # settlements; a shorter page cannot have been cut off

Rates = dict[int, float]  # by the time of their settlement


class _Seen(NamedTuple):
    """How far a stream has come."""

    close: int  # of the last bar given
    counted: int  # settlements up to here are in a bar, or were given up for unknown
    rates: Rates  # of the last day
    read_at: float


class FundingReader:
    def __init__(self, client: CcxtClient) -> None:
        self._client, self._exchange = client, client.exchange
        self._seen: dict[tuple[str, int], _Seen] = {}
        self._failures: Counter[str] = Counter()

    async def added(self, market: Row, timeframe: int, start: int, bars: Bars) -> Bars:
        """Return the bars from `start` with their funding, but not one that still waits for a settlement."""
        if not (market["swap"] and self._exchange.has.get("fetchFundingRateHistory")):
            return bars
        if not len(bars):
            return with_columns(bars, {FUNDING: np.empty(0)})
        symbol, opens, closes = market["symbol"], bars["time"], bars["time"] + timeframe
        seen = self._seen.get((symbol, timeframe))
        if not (seen and seen.close - timeframe < start <= seen.close):
            seen = _Seen(start, int(opens[0]), {}, 0)
        rates, read_at, now = seen.rates, seen.read_at, time.time()
        if closes[-1] // _HOUR * _HOUR + _PATIENCE > read_at:
            rates, read_at = await self._rates(symbol, int(opens[0]) - DAY, int(closes[-1])), now

        times = np.array(sorted(rates), np.int64)
        is_due = _await_a_settlement(times, opens, closes)
        is_unknown = is_due | _lack_a_settlement(times, opens, closes)
        # One that nobody expected, and that was published after its bar was given, falls to the next bar.
        funding = np.where(is_unknown, np.nan, _sums(rates, times[times > seen.counted], closes))
        waits = is_due & (now < closes + min(_PATIENCE, timeframe / 2))
        if count := int(waits.argmax()) if waits.any() else len(bars):
            close = int(closes[count - 1])
            counted = max(seen.counted, *times[times <= close][-1:], *closes[:count][is_unknown[:count]][-1:], 0)
            recent = {when: rate for when, rate in rates.items() if when > close - DAY}
            self._seen[symbol, timeframe] = _Seen(close, int(counted), recent, min(read_at, closes[-1] + _PATIENCE))
        return with_columns(bars[:count], {FUNDING: funding[:count]})

    async def _rates(self, symbol: str, since: int, until: int) -> Rates:
        """Fetch the rates between two times. Where candles come and rates keep failing, there are none."""
        try:
            rates = await self._paged(symbol, since, until)
        except (RequestError, AccessError) as error:
            self._failures[symbol] += error.outcome != "unread"
            if isinstance(error, RequestError) and self._failures[symbol] < _TRIES:
                raise
            log.warning("the funding of these bars stays unknown", symbol=symbol, cause=str(error))
            rates = {}
        self._failures.pop(symbol, None)
        return rates

    async def _paged(self, symbol: str, since: int, until: int) -> Rates:
        """Go on in both directions, since some exchanges give the oldest of a span and others the newest."""
        rates = await self._page(symbol, since, until)
        earliest = latest = sorted(rates)
        while len(earliest) >= _FULL and earliest[0] - since >= earliest[1] - earliest[0]:
            rates |= (page := await self._page(symbol, since, earliest[0] - 60))
            earliest = sorted(page)
        while len(latest) >= _FULL and until - latest[-1] >= latest[-1] - latest[-2]:
            rates |= (page := await self._page(symbol, latest[-1] + 60, until))
            latest = sorted(page)
        return rates

    async def _page(self, symbol: str, since: int, until: int) -> Rates:
        """Fetch one page. A span that is refused, as too long or too old, loses its older half."""
        while True:
            request = self._exchange.fetch_funding_rate_history(
                symbol, max(since, 0) * 1000, None, {"until": (until + 29) * 1000}
            )
            try:
                rows = await self._client.call(request)
                break
            except RequestError as error:
                if error.outcome != "refused":
                    raise
                if until - since < 2 * DAY:
                    return {}
                since = (since + until) // 2
        # Some stamp a settlement a few milliseconds after the hour.
        rates = {round(row["timestamp"] / 60_000) * 60: row["fundingRate"] for row in rows if row["timestamp"]}
        return {when: rate for when, rate in rates.items() if since <= when <= until and rate is not None}


def _sums(rates: Rates, times: Integers, closes: Integers) -> Floats:
    """Add each settlement to the first bar that closes with it or later, so that a missing bar loses none."""
    places, amounts = np.searchsorted(closes, times), [rates[when] for when in times.tolist()]
    return np.round(np.bincount(places, amounts, len(closes) + 1)[: len(closes)].astype(float), 12)


def _await_a_settlement(times: Integers, opens: Integers, closes: Integers) -> np.ndarray:
    """Tell which bars hold a settlement that is due after the last known one, at the last interval."""
    if not len(times):
        return np.zeros(len(opens), bool)
    interval = min(times[-1] - times[-2], _longest(times)) if len(times) > 1 else _USUAL
    return np.asarray((closes - times[-1]) // interval > np.maximum(opens - times[-1], 0) // interval)


def _lack_a_settlement(times: Integers, opens: Integers, closes: Integers) -> np.ndarray:
    """Tell which bars lie before the known settlements, long after them, or in a hole among them."""
    if not len(times):
        return np.ones(len(opens), bool)
    gaps = np.diff(times)
    lacks = (opens < times[0] - (min(gaps[0], _longest(times)) if len(gaps) else _USUAL)) | (opens > times[-1] + DAY)
    # An exchange may change the interval, so a hole is a gap that is longer than those on both sides.
    sides = np.pad(gaps, 1, constant_values=DAY)
    usual = np.minimum(np.maximum(sides[:-2], sides[2:]), _longest(times))
    for at in np.flatnonzero(gaps > usual):
        first = times[at] + usual[at]
        lacks |= (closes >= first) & (opens < max(first, times[at + 1] - usual[at]))
    return np.asarray(lacks)


def _longest(times: Integers) -> int:
    return max(_USUAL, int(np.median(np.diff(times)))) if len(times) > 2 else _USUAL
