"""Presents a crypto exchange as a venue: bars from any, and orders on Bybit and OKX."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from decimal import Decimal
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter

from bot.config.brokers import CcxtSettings
from bot.errors import UserError
from bot.venues.ccxt.bars import BarReader
from bot.venues.ccxt.bybit import Bybit
from bot.venues.ccxt.client import CcxtClient, Row
from bot.venues.ccxt.errors import CodedError, RequestError
from bot.venues.ccxt.markets import Markets, UnknownSymbolError
from bot.venues.ccxt.okx import Okx
from bot.venues.ccxt.perpetuals import CURRENCY, ExpiredError, contract_size, number
from bot.venues.ccxt.rates import RateLimits
from bot.venues.venue import (
    Account,
    Deal,
    History,
    InstrumentSpec,
    OrderReport,
    OrderRequest,
    PositionReport,
    Quote,
    Venue,
    VenueError,
)
from strategies.market.bars import Bars
from strategies.market.instrument import Instrument, of_kind

Reading = TypeVar("Reading", Account, Quote, PositionReport, Deal, OrderReport)
_validator: Any = cache(partial(TypeAdapter, config=ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)))
_EXCHANGES: dict[str, type[Bybit | Okx]] = {"bybit": Bybit, "okx": Okx}
_USE_FOR_ORDERS = f"for orders, use {' or '.join(_EXCHANGES)}"
_HISTORY_LAG = 3600  # seconds for which deals are read again, in case one shows late
_FINEST, _UNLIMITED = Decimal("1e-8"), Decimal(10**15)  # where an exchange states no step or limit


@asynccontextmanager
async def connect(settings: CcxtSettings, owner: str) -> AsyncIterator[Venue]:
    async with AsyncExitStack() as stack:
        limits = RateLimits(settings.exchange) if settings.exchange in _EXCHANGES else None
        public = CcxtClient(settings, {}, limits)
        stack.push_async_callback(public.close)
        trading = _EXCHANGES[settings.exchange](settings, owner, limits) if limits else None
        if trading:
            stack.push_async_callback(trading.close)
        yield CcxtVenue(public, trading)


class CcxtVenue:
    """A `Venue` on ccxt. Bars have their own keyless connection to the real market, so a backfill holds up no order."""

    narrowest_spreads = False

    def __init__(self, public: CcxtClient, trading: Bybit | Okx | None) -> None:
        self._public, self._trading_if_any = public, trading
        self._markets = Markets(public)
        self._bars = BarReader(public, self._markets)

    async def account(self) -> Account:
        with _readable():
            return _checked(await self._trading.account())

    async def spec(self, symbol: str) -> InstrumentSpec:
        trading = self._trading_if_any
        # A demo's contracts may differ from the real ones.
        market = await self._named(
            trading.markets if trading and not trading.missing_secrets else self._markets, symbol
        )
        with _readable():
            return self._spec(market)

    async def instrument(self, symbol: str) -> Instrument:
        market = await self._named(self._markets, symbol)
        with _readable():
            steps, spec = market["precision"] if self._public.has_steps else {}, self._spec(market)
            point = float(f"1e{min(int(spec.tick.normalize().as_tuple().exponent), 0)}") if steps.get("price") else None
            usual = of_kind("crypto", market["base"], market["quote"])
            listed = usual._replace(point=point, commission=market["taker"])
            if not steps.get("amount") or market["inverse"]:  # an inverse contract is no fixed number of coins
                return listed
            least = float(spec.min_quantity)
            return listed._replace(lot_step=float(spec.step), min_lots=least, min_value=spec.min_notional or None)

    async def spread(self, symbol: str) -> float:
        exchange, name = self._public.exchange, (await self._markets.named(symbol))["symbol"]
        with _readable():
            ticker = await self._public.call(exchange.fetch_ticker(name))
            if ticker["bid"] and ticker["ask"]:
                return float(number(ticker["ask"]) - number(ticker["bid"]))
            book = await self._public.call(exchange.fetch_order_book(name))  # some tickers have no quotes
            return float(number(book["asks"][0][0]) - number(book["bids"][0][0]))

    async def require_trading(self, symbol: str) -> None:
        if self._trading_if_any is None:
            name = (await self._markets.named(symbol))["symbol"]
            if not self._public.exchange.feature_value(name, "createOrder", "attachedStopLossTakeProfit"):
                raise UserError(f"{self._public.name} cannot attach a stop to an order for {name}; {_USE_FOR_ORDERS}")
        market = await self._market(symbol)
        if await self._trading.markets.has_ended(market):
            raise self._markets.delisted(symbol)
        if not market["active"]:
            raise UserError(f"{self._public.name} does not trade {market['symbol']} now; choose another symbol")
        with _readable():
            await self._trading.require_trading(market)

    async def bars(self, symbol: str, timeframe: int, start: int, end: int) -> Bars:
        with _readable():
            return await self._bars.bars(await self._named(self._markets, symbol), timeframe, start, end)

    async def quotes(self, symbols: Sequence[str]) -> dict[str, Quote]:
        ids, markets = await self._traded(symbols)
        with _readable():
            quotes = await self._trading.quotes(markets) if markets else {}
            return {symbol: _checked(quotes[name]) for symbol, name in ids.items() if name in quotes}

    async def positions(self, symbols: Sequence[str]) -> dict[str, PositionReport]:
        ids, markets = await self._traded(symbols)
        with _readable():
            held = {name: _checked(each) for name, each in (await self._trading.positions(markets)).items()}
        return {symbol: held.get(ids.get(symbol, ""), PositionReport(shared=True)) for symbol in symbols}

    async def histories(self, cursors: Mapping[str, str | None]) -> dict[str, History]:
        """Return the deals since each cursor, which is a time in milliseconds on the exchange's clock."""
        ids, markets = await self._traded(symbol for symbol, cursor in cursors.items() if cursor is not None)
        with _readable():
            now = str(await self._trading.server_time()) if None in cursors.values() else ""
            histories = {symbol: History([], cursor or now) for symbol, cursor in cursors.items()}
            since = {symbol: int(histories[symbol].cursor) for symbol in ids}
            settled, deals = int(time.time() - _HISTORY_LAG) * 1000, defaultdict(list)
            for name, deal in await self._trading.deals(markets, min(since.values())) if since else ():
                deals[name].append(_checked(deal))
        for symbol, first in since.items():
            later = [deal for deal in deals[ids[symbol]] if round(deal.time * 1000) >= first]
            histories[symbol] = History(later, str(max(first, settled)))
        return histories

    async def send(self, order: OrderRequest) -> OrderReport:
        try:
            market = await self._market(order.symbol)
        except (UserError, VenueError) as error:
            return OrderReport("rejected", detail=f"not sent: {error}")
        try:
            await self._trading.send(market, order)
        except ExpiredError as error:
            return OrderReport("rejected", detail=str(error))
        except CodedError as error:
            return OrderReport("unknown" if error.outcome == "unknown" else "rejected", detail=str(error))
        return OrderReport("accepted")  # the reply holds only ids, so `find` tells the outcome

    async def find(self, order: OrderRequest) -> OrderReport:
        _, markets = await self._traded([order.symbol])
        if not markets:
            return OrderReport("unknown", detail=f"{self._public.name} has no perpetual {order.symbol}")
        with _readable():
            return _checked(await self._trading.find(next(iter(markets.values())), order))

    async def set_stops(self, symbol: str, stop: Decimal | None, take: Decimal | None) -> str | None:
        try:
            with _readable():
                await self._trading.set_stops(await self._market(symbol), stop, take)
        except RequestError as error:
            if error.outcome == "refused":
                return str(error)
            raise
        return None

    @property
    def _trading(self) -> Bybit | Okx:
        if self._trading_if_any is None:
            raise UserError(f"habibot takes only bars from {self._public.name}; {_USE_FOR_ORDERS}")
        return self._trading_if_any

    async def _market(self, symbol: str) -> Row:
        """Return the symbol's market, or raise UserError if it cannot be traded."""
        self._trading.require_secrets()
        market = await self._named(self._trading.markets, symbol)
        if not _is_traded(market):
            what = "a spot pair, which cannot be sold short" if market["spot"] else f"not a {CURRENCY} perpetual"
            raise UserError(f"{market['symbol']} is {what}; for orders, use {market['base']}/{CURRENCY}:{CURRENCY}")
        return market

    async def _traded(self, symbols: Iterable[str]) -> tuple[dict[str, str], dict[str, Row]]:
        """Return the symbols' ids, and their markets by id. One that the account cannot have held is left out."""
        self._trading.require_secrets()
        ids, markets = {}, {}
        for symbol in symbols:
            listed = await self._trading.markets.find(symbol)
            if (listed is None or _is_traded(listed)) and (market := listed or await self._former(symbol)):
                ids[symbol], markets[market["id"]] = market["id"], market
        return ids, markets

    async def _named(self, markets: Markets, symbol: str) -> Row:
        try:
            return await markets.named(symbol)
        except UnknownSymbolError:
            if await self._former(symbol):
                raise markets.delisted(symbol) from None
            raise

    async def _former(self, symbol: str) -> Row | None:
        """Return a market that OKX has forgotten, if the account's history knows it."""
        if isinstance(okx := self._trading_if_any, Okx) and not okx.missing_secrets:
            with _readable():
                return await okx.former_market(symbol)
        return None

    def _spec(self, market: Row) -> InstrumentSpec:
        size, limits = contract_size(market), market["limits"]
        steps = market["precision"] if self._public.has_steps else {}
        step = number(steps.get("amount")) * size or _FINEST
        smallest = number(limits["amount"]["min"]) * size or step
        largest = number(limits["amount"]["max"]) * size or _UNLIMITED
        if self._trading_if_any and _is_traded(market):
            largest = min(largest, self._trading.largest_order(market) or largest)
        tick = number(steps.get("price")) or _FINEST
        return InstrumentSpec(market["symbol"], step, smallest, largest, tick, float(number(limits["cost"]["min"])))


def _is_traded(market: Row) -> bool:
    return bool(market["swap"] and market["linear"] and market["settle"] == CURRENCY)


def _checked(reading: Reading) -> Reading:
    """Validate what was read from a reply. A NaN would pass every limit, and be stored but never read back."""
    checked: Reading = _validator(type(reading)).validate_python(reading)
    return checked


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise VenueError(f"the exchange's reply cannot be read ({type(error).__name__})") from None
