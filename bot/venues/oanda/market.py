"""Reads OANDA's terms, candles and prices."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np

from bot.errors import UserError
from bot.venues.oanda.api import NotDoneError, RestClient
from bot.venues.oanda.catalog import Catalog, bare, delisted
from bot.venues.oanda.replies import AccountSummary, Candlestick, Candlesticks, InstrumentDetails, Price, Pricing
from bot.venues.venue import ZERO, InstrumentSpec, Quote, VenueError
from strategies.market.bars import BAR, NO_BARS, Bars, iso
from strategies.market.instrument import Instrument, Kind, of_kind, of_pair
from strategies.settings import duration_text, parse_duration

_SHORT = "S5 S10 S15 S30 M1 M2 M4 M5 M10 M15 M30 H1 H2 H3 H4 H6 H8 H12"
_GRANULARITIES = {parse_duration(name): name for name in _SHORT.split()} | {86_400: "D", 604_800: "W"}
# OANDA's own days end at 17:00 in New York, so its longer bars would move with that city's clocks.
_ALIGNMENT = {"alignmentTimezone": "UTC", "dailyAlignment": 0, "weeklyAlignment": "Monday"}
_KINDS: dict[str, Kind] = {"CURRENCY": "forex", "METAL": "metal"}
_MAX_UNITS = Decimal(100_000_000)
_PRICES_A_REQUEST = 100  # so that its address stays short


class MarketData:
    def __init__(self, api: RestClient, catalog: Catalog) -> None:
        self._api, self._catalog = api, catalog
        self._unit_values: dict[str, float] = {}  # in the account's currency, of instruments with a commission
        self._valuing = asyncio.Lock()

    async def spec(self, symbol: str) -> InstrumentSpec:
        return spec_of(await self._catalog.details(symbol))

    async def listed(self, symbol: str, account: AccountSummary) -> Instrument:
        details = await self._catalog.details(symbol)
        base, _, quote = details.name.rpartition("_")
        kind, spec, financing = _KINDS.get(details.type), spec_of(details), details.financing
        found = of_kind(kind, base, quote) if kind else of_pair(base, quote)  # coins are CFDs too
        found = found or Instrument(quote=quote, known=details.type == "CFD")
        in_units = found._replace(
            contract_size=1,
            point=float(spec.tick),
            lot_step=float(spec.step),
            min_lots=float(spec.min_quantity),
            margin_rate=max(details.margin_rate, account.margin_rate) or None,
            commission=await self._commission(details, account),
            swap_long=0 - financing.long_rate if financing else None,
            swap_short=0 - financing.short_rate if financing else None,
        )
        return in_units.with_contract_size(found.contract_size)

    async def bars(self, symbol: str, timeframe: int, start: int, end: int) -> Bars:
        if timeframe not in _GRANULARITIES:
            offered = ", ".join(map(duration_text, _GRANULARITIES))
            raise UserError(f"OANDA has no {duration_text(timeframe)} bars; choose from {offered}")
        details = (await self._catalog.listed()).get(bare(symbol))
        name = details.name if details else await self._catalog.former_name(symbol)
        start, end = max(start, 0), min(end, int(time.time()) - timeframe + 1)
        if start >= end:
            return NO_BARS
        # By count, as a `to` that is ahead of OANDA's clock is refused. The first candle may open before `start`.
        span = {"from": iso(start), "count": (end - start) // timeframe + 2}
        query = {"price": "BA", "granularity": _GRANULARITIES[timeframe], **span, **_ALIGNMENT}
        try:
            candles = (await self._api.get_in_bulk(Candlesticks, f"/instruments/{name}/candles", query)).candles
        except NotDoneError as error:
            if error.status in (400, 404) and bare(symbol) not in await self._catalog.listed(max_age=1):
                raise delisted(name) from None
            raise
        candles = [each for each in candles if each.time >= start]
        if not details and not any(each.complete or each.time >= end for each in candles):
            raise delisted(name)
        return np.array([_bar(each) for each in candles if each.complete and each.time < end], BAR)

    async def quotes(self, symbols: Sequence[str], account: AccountSummary) -> dict[str, Quote]:
        try:
            return await self._quotes(symbols, await self._catalog.listed(), account)
        except NotDoneError as error:
            if error.status != 400:
                raise
        # One name that OANDA has dropped spoils the whole request.
        return await self._quotes(symbols, await self._catalog.listed(max_age=0), account)

    async def spread(self, symbol: str) -> float:
        bid, ask = await self.bid_and_ask(symbol)
        return ask - bid

    async def bid_and_ask(self, symbol: str, urgent: bool = False) -> tuple[float, float]:
        name = (await self._catalog.details(symbol)).name
        get = self._api.get if urgent else self._api.get_in_bulk
        for price in (await get(Pricing, "pricing", {"instruments": name})).prices:
            if min(sides := _bid_and_ask(price)) > 0:
                return sides
        raise VenueError(f"OANDA has no price for {name}")

    async def _quotes(
        self, symbols: Sequence[str], listed: dict[str, InstrumentDetails], account: AccountSummary
    ) -> dict[str, Quote]:
        names = sorted({listed[key].name for key in map(bare, symbols) if key in listed})
        quotes: dict[str, Quote] = {}
        for first in range(0, len(names), _PRICES_A_REQUEST):
            page = ",".join(names[first : first + _PRICES_A_REQUEST])
            pricing = await self._api.get(Pricing, "pricing", {"instruments": page, "includeHomeConversions": True})
            rates = {each.currency: each.loss for each in pricing.home_conversions}
            for price in pricing.prices:
                key = bare(price.instrument or page)  # a lone price needs no name
                if key in listed and (quote := _quote(price, listed[key], rates, account)):
                    quotes[key] = quote
        return {symbol: quotes[key] for symbol in symbols if (key := bare(symbol)) in quotes}

    async def _commission(self, details: InstrumentDetails, account: AccountSummary) -> float | None:
        """Return the commission as a share of the value, at the present price."""
        if not (stated := details.commission) or not stated.commission:
            return 0.0 if stated else None
        async with self._valuing:
            if not self._unit_values:
                charged = [each.name for each in (await self._catalog.listed()).values() if each.commission]
                with suppress(VenueError):  # the typical commission will do
                    quotes = await self.quotes(charged, account)
                    self._unit_values = {name: quote.bid * quote.conversion for name, quote in quotes.items()}
        value = self._unit_values.get(details.name)
        return value and float(f"{stated.commission / stated.units_traded / value:.3g}")


def spec_of(details: InstrumentDetails) -> InstrumentSpec:
    if details.display_precision is None:
        raise VenueError(f"OANDA does not state the precision of {details.name}")
    step = Decimal(10) ** -details.trade_units_precision
    return InstrumentSpec(
        details.name,
        step,
        min_quantity=max(step, details.minimum_trade_size),
        max_quantity=details.maximum_order_units or _MAX_UNITS,
        tick=Decimal(10) ** -details.display_precision,
    )


def _bid_and_ask(price: Price) -> tuple[float, float]:
    """Return the best prices. A market that is shut may have none but those for a closeout."""
    bid = float(price.bids[0].price) if price.bids else price.closeout_bid
    return bid, float(price.asks[0].price) if price.asks else price.closeout_ask


def _quote(price: Price, details: InstrumentDetails, rates: dict[str, float], account: AccountSummary) -> Quote | None:
    bid, ask = _bid_and_ask(price)
    if min(bid, ask) <= 0:
        return None
    base, _, counter = details.name.rpartition("_")
    implied = {base: 1 / bid, counter: 1}.get(account.currency)
    if not (conversion := rates.get(counter) or price.quote_home_conversion_factors.loss or implied):
        return None
    tradeable = price.tradeable and price.status == "tradeable" and bool(price.bids and price.asks)
    return Quote(price.time, bid, ask, tradeable, conversion, max(details.margin_rate, account.margin_rate) or 1)


def _bar(candle: Candlestick) -> tuple[float, ...]:
    """Convert a candle to a bar, with the spread of its opening, where a backtest fills."""
    if (bid := candle.bid) is None:
        raise VenueError(f"OANDA's candle of {iso(int(candle.time))} has no usable prices")
    spread = max(ZERO, Decimal(repr((candle.ask or bid).open)) - Decimal(repr(bid.open)))
    return int(candle.time), bid.open, bid.high, bid.low, bid.close, candle.volume, float(spread)
