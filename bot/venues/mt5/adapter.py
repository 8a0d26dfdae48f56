"""Presents MetaTrader to the daemon as a venue, by sending each call to the bridge as a request."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from functools import cache
from types import NoneType
from typing import Any, TypeVar, cast

import aiomqtt
import numpy as np
import structlog
from pydantic import TypeAdapter, ValidationError

from bot.config.brokers import Mt5Settings
from bot.errors import UserError
from bot.mqtt import MqttConnection
from bot.venues.mt5.wire import ForgedError, Reply, Request, Wire
from bot.venues.venue import (
    Account,
    Deal,
    DelistedError,
    History,
    InstrumentSpec,
    OrderReport,
    OrderRequest,
    PositionReport,
    Quote,
    Venue,
    VenueError,
)
from strategies.market.bars import BAR, Bars
from strategies.market.instrument import Instrument, guess_instrument
from strategies.market.points import to_price

log = structlog.get_logger()

_BARS_TIMEOUT = 30.0  # seconds; the terminal may have to fetch them
CONNECT_TIMEOUT = 3.0  # seconds to wait for the MQTT broker
REQUEST_TIMEOUT = 10.0  # for the bridge to begin on a request
REPLY_TIMEOUT = 1.0  # and then for its reply
FIRST_TICK = 1.0  # for a price, once a symbol has been added to Market Watch

Result = TypeVar("Result")
_validator: Any = cache(TypeAdapter)


class NotSentError(VenueError):
    """The request never left this process."""


class OlderBridgeError(VenueError):
    """The bridge does not know the call."""


class BridgeClient:
    """Sends requests to the bridge, at QoS 0 and only once, so that none is queued to arrive late."""

    def __init__(self, settings: Mt5Settings) -> None:
        self._settings, self._wire = settings, Wire(settings.account)
        self._name = secrets.token_hex(8)
        self._connection = MqttConnection(settings, self._on_reply)
        self._client: asyncio.Future[aiomqtt.Client] = asyncio.Future()
        self._waiting: dict[tuple[str, float], asyncio.Future[Reply]] = {}

    async def stay_connected(self) -> None:
        await self._connection.keep([self._wire.replies(self._name)], self._share_connection)

    async def call(self, result: type[Result], call: str, *arguments: object, expires: float | None = None) -> Result:
        await asyncio.wait([self._client], timeout=CONNECT_TIMEOUT)
        if not self._client.done():
            raise NotSentError(f"no MQTT broker at {self._settings.url}; check that it runs, and the login")
        now = time.time()
        token = secrets.token_hex(8)
        expires = expires or now + REQUEST_TIMEOUT
        request = Request(id=token, expires=expires, sent=now, client=self._name, call=call, arguments=[*arguments])
        self._waiting[token, expires] = answered = asyncio.Future[Reply]()
        try:
            async with asyncio.timeout(max(expires - now, 0) + REPLY_TIMEOUT):
                await self._client.result().publish(self._wire.requests, self._wire.seal(request))
                reply = await answered
        except (TimeoutError, aiomqtt.MqttError):
            raise VenueError(
                f"the bridge of account {self._settings.account} does not answer; check that `habibot mt5-bridge` "
                "runs beside the terminal, with the same broker section and HABIBOT_BROKER_SECRET"
            ) from None
        finally:
            del self._waiting[token, expires]
        if reply.delisted:
            raise DelistedError(reply.value)
        if reply.outcome == "fault" and f"KeyError({call!r})" in reply.value:
            raise OlderBridgeError("the bridge is of an older version of habibot; upgrade it")
        if reply.outcome != "done":
            raise (UserError if reply.outcome == "mistake" else VenueError)(reply.value)
        try:
            return cast(Result, _validator(result).validate_python(reply.value))
        except ValidationError:
            raise UserError("the bridge's reply cannot be read; both sides need the same version of habibot") from None

    async def _share_connection(self, client: aiomqtt.Client) -> None:
        self._client.set_result(client)
        try:
            await asyncio.Future()
        finally:
            self._client = asyncio.Future()

    def _on_reply(self, message: aiomqtt.Message) -> None:
        with suppress(ForgedError, KeyError, asyncio.InvalidStateError):  # not ours, too late, or repeated
            reply = self._wire.open(Reply, message.payload)
            self._waiting[reply.id, reply.expires].set_result(reply)


class Mt5Venue:
    narrowest_spreads = True

    def __init__(self, client: BridgeClient, owner: str) -> None:
        self._call, self._owner = client.call, owner
        self._points: dict[str, float] = {}
        self._takes_baskets: bool | None = None

    async def account(self) -> Account:
        return await self._call(Account, "account")

    async def spec(self, symbol: str) -> InstrumentSpec:
        return await self._call(InstrumentSpec, "spec", symbol)

    async def instrument(self, symbol: str) -> Instrument:
        try:
            if (listed := await self._call(Instrument, "instrument", symbol)).margin_rate is None:
                await asyncio.sleep(FIRST_TICK)
                return await self._call(Instrument, "instrument", symbol)
            return listed
        except OlderBridgeError:
            spec = await self.spec(symbol)  # all that it tells. A tick is never less than a point
        return guess_instrument(symbol)._replace(contract_size=float(spec.lot or 1), point=float(spec.tick))

    async def spread(self, symbol: str) -> float:
        quote = await self._call(Quote, "quote", symbol)
        return quote.ask - quote.bid

    async def require_trading(self, symbol: str) -> None:
        await self._call(NoneType, "require_trading", symbol)

    async def bars(self, symbol: str, timeframe: int, start: int, end: int) -> Bars:
        rows = list[tuple[float, ...]]
        expires = time.time() + _BARS_TIMEOUT
        bars = np.array(await self._call(rows, "bars", symbol, timeframe, int(start), int(end), expires=expires), BAR)
        if symbol not in self._points:
            self._points[symbol] = (await self.instrument(symbol)).point or 1
        bars["spread"] = to_price(bars["spread"], self._points[symbol])  # the bridge sends the terminal's points
        return bars

    async def quotes(self, symbols: Sequence[str]) -> dict[str, Quote]:
        if await self._bridge_takes_baskets():
            return await self._call(dict[str, Quote], "quotes", list(symbols))
        return {symbol: await self._call(Quote, "quote", symbol) for symbol in symbols}

    async def positions(self, symbols: Sequence[str]) -> dict[str, PositionReport]:
        if await self._bridge_takes_baskets():
            return await self._call(dict[str, PositionReport], "holdings", self._owner, list(symbols))
        return {symbol: await self._call(PositionReport, "holding", self._owner, symbol) for symbol in symbols}

    async def histories(self, cursors: Mapping[str, str | None]) -> dict[str, History]:
        deals: dict[str, dict[str, Deal]] = {symbol: {} for symbol in cursors}
        while True:
            page, more = await self._page_of_histories(cursors)
            for symbol, history in page.items():
                deals[symbol] |= {deal.id: deal for deal in history.deals}
            if not more:
                return {symbol: History(list(deals[symbol].values()), page[symbol].cursor) for symbol in cursors}
            cursors = {symbol: history.cursor for symbol, history in page.items()}

    async def send(self, order: OrderRequest) -> OrderReport:
        try:
            return await self._call(OrderReport, "send", order, expires=order.expires)
        except (VenueError, UserError) as error:
            return OrderReport("rejected" if isinstance(error, NotSentError) else "unknown", detail=str(error))

    async def find(self, order: OrderRequest) -> OrderReport:
        return await self._call(OrderReport, "find", order)

    async def set_stops(self, symbol: str, stop: Decimal | None, take: Decimal | None) -> str | None:
        return await self._call(str, "protect", self._owner, symbol, stop, take) or None

    async def _page_of_histories(self, cursors: Mapping[str, str | None]) -> tuple[dict[str, History], bool]:
        if await self._bridge_takes_baskets():
            return await self._call(tuple[dict[str, History], bool], "histories", self._owner, dict(cursors))
        pages = {
            each: await self._call(tuple[list[Deal], str, bool], "deals", self._owner, each, cursor)
            for each, cursor in cursors.items()
        }
        return {symbol: History(*page[:2]) for symbol, page in pages.items()}, any(page[2] for page in pages.values())

    async def _bridge_takes_baskets(self) -> bool:
        """Ask once. The bridge of release 0.1.0 serves a symbol at a time, and ignores a long request in silence."""
        if self._takes_baskets is None:
            try:
                await self._call(dict[str, Quote], "quotes", [])
                self._takes_baskets = True
            except OlderBridgeError:
                self._takes_baskets = False
                log.warning(
                    "the MetaTrader bridge is of an older version, which is slower and states no swaps; upgrade it"
                )
        return self._takes_baskets


@asynccontextmanager
async def connect(settings: Mt5Settings, owner: str) -> AsyncIterator[Venue]:
    client = BridgeClient(settings)
    connection = asyncio.create_task(client.stay_connected())
    try:
        yield Mt5Venue(client, owner)
    finally:
        connection.cancel()
        await asyncio.wait([connection])
