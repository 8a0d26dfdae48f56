"""Holds what trading on Bybit and on OKX have in common.

Requests are the exchanges' own, signed and carried by ccxt, whose unified calls have no deadline and share one queue.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from bot.config.brokers import CcxtSettings
from bot.config.secrets import secret
from bot.errors import UserError
from bot.venues.ccxt.client import CcxtClient, Row
from bot.venues.ccxt.errors import RequestError
from bot.venues.ccxt.markets import Markets
from bot.venues.ccxt.rates import RateLimits
from bot.venues.venue import Quote, VenueError

CURRENCY = "USDT"  # of the contracts that are traded, and so of the account
_SECRETS = {"apiKey": "broker_key", "secret": "broker_secret", "password": "broker_passphrase"}
SIGNING_TIME = 0.05  # seconds that may pass between reading the clock and stamping a request
_SETTINGS_AGE = 60  # seconds after which the account's settings are read again

ById = Mapping[str, Row]  # markets, by the exchange's id


class ExpiredError(VenueError):
    """The request was not sent."""


class PerpetualsExchange(ABC):
    """Signs and paces requests. A subclass adds `Venue`'s trading calls, which take ccxt's markets for the symbols."""

    leverages_at_once: int  # how many symbols one request for leverage may name

    def __init__(self, settings: CcxtSettings, owner: str, limits: RateLimits) -> None:
        self.demo, self.owner, self._limits = settings.demo, owner, limits
        credentials = {field: (secret(name) or "").strip() for field, name in _SECRETS.items()}
        self.client = CcxtClient(settings, credentials, limits)
        self.markets = Markets(self.client)
        self._leverages: dict[str, Decimal] = {}  # by id, the one read longest ago first
        self._leverages_read_at = 0.0
        self._spreads: dict[str, float] = {}  # the last that each book had
        self._asking: set[asyncio.Task[Any]] = set()
        self._waiting: dict[Any, asyncio.Task[Any]] = {}  # those of them that have not been sent
        self._settings: tuple[float, Any] = (-math.inf, None)

    @property
    def missing_secrets(self) -> list[str]:
        exchange = self.client.exchange
        needed = [field for field in _SECRETS if exchange.requiredCredentials[field]]
        return [_SECRETS[field] for field in needed if not getattr(exchange, field)]

    def require_secrets(self) -> None:
        if missing := self.missing_secrets:
            variables = ", ".join(f"HABIBOT_{name.upper()}" for name in missing)
            name = self.client.name
            raise UserError(f"{name} needs a login: set {variables}, or the systemd credentials of those names")

    async def call(
        self, method: str, path: str, fields: Any, api: str = "private", expires: float | None = None
    ) -> Any:
        """Send one request, within its endpoint's rate limit. An exit goes ahead of the entries that wait.

        Equal questions that wait share one request, so each answer is still from after its question.
        """
        if api == "private":
            self.require_secrets()
        if method != "GET":
            await self._limits.wait(method, path, urgent=isinstance(fields, dict) and bool(fields.get("reduceOnly")))
            return await self._send(method, path, fields, api, expires)
        question = path, tuple(fields.items())

        async def ask() -> Any:
            await self._limits.wait(method, path)
            del self._waiting[question]
            return await self._send(method, path, dict(question[1]), api, None)

        if question not in self._waiting:
            self._waiting[question] = task = asyncio.create_task(ask())
            self._asking.add(task)
            task.add_done_callback(self._forget)
        return await asyncio.shield(self._waiting[question])

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await self.client.close()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._asking.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio logs it, if everyone who asked has given up

    async def _send(self, method: str, path: str, fields: Any, api: str, expires: float | None) -> Any:
        if expires is not None and time.time() + 2 * SIGNING_TIME >= expires:
            raise ExpiredError("not sent: it had expired")

        async def request() -> Any:
            signed = self._signed(path, api, method, fields, expires)
            return await self.client.exchange.fetch(signed["url"], method, signed["headers"], signed["body"])

        return await self.client.call(request())

    async def quotes(self, markets: ById) -> dict[str, Quote]:
        """Return the quotes by id. A market whose book is empty has its last price, and is not tradeable."""
        tickers = {name: each for name, each in (await self._tickers(markets)).items() if name in markets}
        await self._update_leverages(list(tickers))
        quotes = {}
        for name, (milliseconds, *prices) in tickers.items():
            bid, ask, last = (_price(each) for each in prices)
            margin_rate = 1 / max(float(self._leverages.get(name, 1)), 1)
            if has_book := bool(bid and ask):
                self._spreads[name] = ask - bid
            else:
                bid, ask = last, last + self._spreads.get(name, 0)
            if bid:
                is_open = has_book and markets[name]["active"] is not False
                quotes[name] = Quote(int(milliseconds) / 1000, bid, ask, is_open, 1, margin_rate)
        return quotes

    async def _update_leverages(self, names: list[str]) -> None:
        """Read each symbol's leverage once. After that, read those of one request a minute, in turn."""
        wanted, now = [name for name in names if name not in self._leverages], time.time()
        if not wanted and abs(now - self._leverages_read_at) > _SETTINGS_AGE:
            quoted = set(names)
            wanted = [name for name in self._leverages if name in quoted][: self.leverages_at_once]
        for first in range(0, len(wanted), self.leverages_at_once):
            self._leverages_read_at = now
            try:
                found = await self._read_leverages(some := wanted[first : first + self.leverages_at_once])
            except RequestError as error:
                if error.outcome != "refused":  # a refusal for one symbol must not cost the others their quotes
                    raise
                found = {}
            for name in some:
                self._note_leverage(name, found.get(name))

    def _note_leverage(self, name: str, leverage: str | None) -> None:
        known = self._leverages.pop(name, Decimal(1))
        self._leverages[name] = number(leverage) or known

    async def _account_settings(self, path: str) -> Any:
        """Read a reply that is the same for every symbol, and which the exchange gives only a few times a second."""
        if abs(time.time() - self._settings[0]) > _SETTINGS_AGE:
            self._settings = time.time(), await self.call("GET", path, {})
        return self._settings[1]

    @abstractmethod
    def _signed(self, path: str, api: str, method: str, fields: Any, expires: float | None) -> Row: ...

    @abstractmethod
    async def _tickers(self, markets: ById) -> dict[str, tuple[Any, ...]]:
        """Return the time, bid, ask and last price of these markets at least, by id."""

    @abstractmethod
    async def _read_leverages(self, names: list[str]) -> dict[str, str | None]: ...


def number(value: object) -> Decimal:
    """Parse a number from a reply, where an empty one means zero."""
    return Decimal(str(value or 0))


def contract_size(market: Row) -> Decimal:
    return number(market["contractSize"]) if market["linear"] else Decimal(1)


def _price(text: str | None) -> float:
    """Parse a ticker's price, or return 0: one symbol's bad price must not cost the others their quotes."""
    try:
        return price if 0 < (price := float(text or 0)) < math.inf else 0
    except ValueError:
        return 0
