"""Wraps one ccxt connection. Its exceptions may quote a key or a signature, so none of them leaves this file."""

from collections.abc import Awaitable, Iterable
from difflib import get_close_matches
from typing import Any

from bot.config.brokers import CcxtSettings
from bot.errors import UserError
from bot.venues.ccxt.errors import Reply, ccxt, explain, read_reply
from bot.venues.ccxt.rates import RateLimits

Row = dict[str, Any]  # an object in a reply, or one of ccxt's markets

_KINDS = {"bybit": ["spot", "linear", "inverse"], "okx": ["spot", "swap", "future"]}  # options are slow to list


class CcxtClient:
    def __init__(self, settings: CcxtSettings, credentials: dict[str, str], limits: RateLimits | None) -> None:
        """Make a connection. `limits` replace ccxt's own, which are one slow queue for all endpoints."""
        if (name := settings.exchange) not in ccxt.exchanges:
            raise UserError(f"ccxt knows no exchange {name!r}; {hint(name.lower(), ccxt.exchanges, 'bybit')}")
        options = {"fetchMarkets": {"types": _KINDS[name]}} if name in _KINDS else {}
        self.name, self._secrets = name, [each for each in credentials.values() if each]
        # With aiohttp_trust_env it heeds HTTPS_PROXY and NO_PROXY.
        config = {**credentials, "options": options, "timeout_on_exit": 0, "aiohttp_trust_env": True}
        self.exchange = getattr(ccxt, name)(config)
        self.exchange.logger.disabled = True  # it logs each request's headers
        if credentials:
            self.exchange.has["fetchCurrencies"] = False  # it would need a key that may see the wallet
        if settings.host:
            self._use_host(settings.host)
        if limits:
            self._pace(limits)
        self._keep_replies()

    @property
    def has_steps(self) -> bool:
        """Tell whether a market's precision is a step size. A few exchanges count digits."""
        return bool(self.exchange.precisionMode == ccxt.TICK_SIZE)

    async def call(self, request: Awaitable[Any]) -> Any:
        try:
            return await request
        except Exception as error:  # not only ccxt's own: its parsers and aiohttp raise others
            failure = explain(self.name, error, getattr(error, "reply", Reply()), self._secrets)
        raise failure  # outside the handler, so that the original is not chained to it

    async def close(self) -> None:
        await self.exchange.close()

    def _use_host(self, host: str) -> None:
        urls = str(self.exchange.urls["api"])
        if "{hostname}" not in urls:
            raise UserError(f"ccxt knows no regional hosts of {self.name}; remove `broker.host`")
        self.exchange.hostname = host.removeprefix("api.") if "api.{hostname}" in urls else host

    def _pace(self, limits: RateLimits) -> None:
        send = self.exchange.fetch2

        async def paced(path: str, api: Any, method: str, *fields: Any) -> Any:
            await limits.wait(method, path)
            return await send(path, api, method, *fields)

        self.exchange.fetch2, self.exchange.enableRateLimit = paced, False

    def _keep_replies(self) -> None:
        """Attach its reply to each exception, since ccxt's classes lose the HTTP status and the code."""
        exchange, check = self.exchange, self.exchange.handle_errors

        def checked(status: int, reason: str, url: str, method: str, headers: Any, text: str, *rest: Any) -> None:
            body, *request = rest
            reply = read_reply(status, body)
            if self.name == "okx" and reply.is_verdict:  # ccxt reads `sCode` only under a `code` of failure
                body = body | {"code": "0" if reply.code == "0" else "1"}
            try:
                check(status, reason, url, method, headers, text, body, *request)
                exchange.handle_http_status_code(status, reason, url, method, text)
            except ccxt.BaseError as error:
                error.reply = reply
                raise

        exchange.handle_errors = checked


def hint(name: str, known: Iterable[str], example: str) -> str:
    nearest = get_close_matches(name, known)
    return f"did you mean {' or '.join(nearest)}?" if nearest else f"write it as ccxt does, such as {example}"
