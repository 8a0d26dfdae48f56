"""Answers signed requests with what the terminal says or does, one at a time and commands first."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import aiomqtt
import structlog
from pydantic import ValidationError, validate_call

from bot.config.brokers import Mt5Settings
from bot.errors import UserError
from bot.logs import Throttle
from bot.mqtt import MqttConnection
from bot.store.lock import exclusive
from bot.venues.mt5.command_log import CommandLog
from bot.venues.mt5.deals import DealHistory
from bot.venues.mt5.orders import OrderSender
from bot.venues.mt5.positions import OwnPositions
from bot.venues.mt5.request_builder import RequestBuilder
from bot.venues.mt5.symbols import Symbols
from bot.venues.mt5.terminal import NoSuchSymbolError, Terminal
from bot.venues.mt5.wire import ForgedError, Reply, Request, Wire
from bot.venues.venue import DelistedError, VenueError
from strategies.market.bars import Bars
from strategies.settings import DAY

log = structlog.get_logger()

MAX_SKEW = 5.0  # seconds by which our clock may be behind a client's, and so an order be late
_MAX_QUEUED = 1000
_BARS_AT_ONCE = 32  # requests, so that the waits for a basket's histories do not add up
_COMMANDS = "send", "protect"
_UNREADABLE = "the bridge cannot read the request; both sides need the same version of habibot"

ReadBars = Callable[..., Awaitable[Bars]]
Queue = asyncio.PriorityQueue[tuple[bool, int, Request]]


async def serve(settings: Mt5Settings, state_dir: Path, read_bars: ReadBars) -> None:
    wire = Wire(settings.account)
    terminal = Terminal(settings)
    folder = state_dir / "mt5-bridge"
    with exclusive(folder), closing(CommandLog(folder / "record.sqlite")) as commands:
        try:
            account = terminal.account()
            log.info("serving the terminal", account=account.id, demo=account.demo)
        except VenueError as error:
            log.warning("waiting for the terminal", cause=str(error))
        bridge = Bridge(wire, terminal, commands, read_bars)
        # An MQTT broker keeps one client of a name, so that two bridges never both get an order.
        connection = MqttConnection(settings, bridge.on_request, f"habibot-mt5-{settings.account}")
        await connection.keep([wire.requests], bridge.work)


class Bridge:
    def __init__(self, wire: Wire, terminal: Terminal, commands: CommandLog, read_bars: ReadBars) -> None:
        self._wire, self._terminal, self._commands, self._read_bars = wire, terminal, commands, read_bars
        self._symbols = symbols = Symbols(terminal, commands)
        own, builder = OwnPositions(terminal, symbols), RequestBuilder(terminal, symbols)
        deals = DealHistory(terminal, commands, symbols, own)
        orders = OrderSender(terminal, commands, symbols, own, deals, builder)
        # These names are on the wire, between machines that may be upgraded apart. `bars` is served by `read_bars`.
        calls: dict[str, Callable[..., Any]] = {
            "account": terminal.account,
            "spec": symbols.spec,
            "instrument": symbols.instrument,
            "quote": symbols.quote,
            "quotes": symbols.quotes,
            "require_trading": builder.require_trading,
            "holding": own.holding,
            "holdings": own.holdings,
            "deals": deals.deals,
            "histories": deals.histories,
            "send": orders.send,
            "find": orders.find,
            "protect": orders.set_stops,
        }
        self._calls = {name: validate_call(call) for name, call in calls.items()}
        self._trading, self._history = Queue(), Queue()
        self._arrivals = count()
        self._throttle = Throttle()

    def on_request(self, message: aiomqtt.Message) -> None:
        try:
            request = self._wire.open(Request, message.payload)
        except ForgedError as error:
            self._warn("ignored a message", error)
            return
        queue = self._history if request.call == "bars" else self._trading
        is_query = request.call not in _COMMANDS
        if queue.qsize() < _MAX_QUEUED * (1 if is_query else 2):
            queue.put_nowait((is_query, next(self._arrivals), request))

    async def work(self, client: aiomqtt.Client) -> None:
        async def drain(queue: Queue) -> None:
            while True:
                *_, request = await queue.get()
                reply = Reply(id=request.id, expires=request.expires, **await self._answer(request))
                with suppress(aiomqtt.MqttError):  # the connection reports its own loss
                    await client.publish(self._wire.replies(request.client), self._wire.seal(reply))

        await asyncio.gather(drain(self._trading), *(drain(self._history) for _ in range(_BARS_AT_ONCE)))

    async def _answer(self, request: Request) -> dict[str, Any]:
        try:
            value = await self._execute(request)
        except (UserError, VenueError) as error:
            self._warn(f"refused {request.call}", error)
            outcome = "mistake" if isinstance(error, UserError) else "fault"
            return {"outcome": outcome, "value": str(error), "delisted": isinstance(error, DelistedError)}
        except ValidationError:
            return {"outcome": "mistake", "value": _UNREADABLE}
        except Exception as error:  # such as a full disk; it must go on answering the rest
            if self._throttle.allows("failed"):
                log.exception("failed", call=request.call)
            return {"outcome": "fault", "value": f"the bridge failed: {error!r}"}
        if request.call in _COMMANDS:
            log.info(request.call, arguments=request.arguments, answer=value)
        return {"outcome": "done", "value": value}

    async def _execute(self, request: Request) -> Any:
        if (behind := request.sent - time.time()) > MAX_SKEW:
            raise UserError(f"the bridge's clock is {behind:.0f} s behind; synchronise both machines' clocks")
        if request.call == "send":  # it checks the expiry and the account last of all, and records its refusals too
            return self._calls["send"](*request.arguments)
        if time.time() > request.expires:
            raise VenueError("the request expired before its turn; if that recurs, check both machines' clocks")
        if request.call == "bars":
            return (await self._bars(*request.arguments)).tolist()
        if request.call not in self._calls:
            raise UserError(_UNREADABLE)
        if request.call == "protect" and not self._commands.claim_request(request.id, request.expires):
            raise VenueError("the request is a repeat")
        self._terminal.login()
        value = self._calls[request.call](*request.arguments)
        self._terminal.login()  # or the answer might be another account's
        return value

    async def _bars(self, symbol: str, timeframe: int, start: int, end: int) -> Bars:
        """Return the bars, or raise DelistedError if the symbol has ended and none is left."""
        try:
            bars = await self._read_bars(symbol, timeframe, start, end)
        except (NoSuchSymbolError, VenueError):
            self._symbols.require_prices_from(symbol, 1)
            raise
        if not len(bars):
            self._symbols.require_prices_from(symbol, self._terminal.clock.local(max(end, DAY)))
        return bars

    def _warn(self, event: str, error: Exception) -> None:
        if times := self._throttle.allows(event):
            log.warning(event, cause=str(error), times=times)
