"""Sends requests to OANDA: each command once, all within its rate limits, and with no error that shows the token."""

import asyncio
import math
import re
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from bot.config.brokers import OandaSettings
from bot.config.secrets import secret
from bot.errors import UserError
from bot.retry import retry
from bot.venues.oanda.replies import ErrorReply, OandaModel
from bot.venues.venue import VenueError

Shape = TypeVar("Shape", bound=OandaModel)

_DEADLINE = 10  # seconds for a request, and as many for its wait for a turn
_BULK_WAIT = 60  # for a turn, when every symbol asks at once
_PAUSES_AFTER_401 = 0.25, 2.0  # the first and the longest; OANDA refuses good tokens too, in bursts
_LONGEST_BURST = 20  # seconds, after which a token that has never worked is taken for wrong
_NOT_DONE = 400, 401, 403, 404, 405, 429  # after any other status, an order may have been carried out


class NotDoneError(VenueError):
    """The request certainly had no effect."""

    def __init__(self, message: str, status: int | None = None, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class UnauthorizedError(NotDoneError):
    """OANDA has refused the token, which may pass."""


class RateLimiter:
    """Lets at most `per_second` callers through in any one second."""

    def __init__(self, per_second: int) -> None:
        self._free_at = deque([-math.inf] * per_second, per_second)

    async def wait(self) -> None:
        now = time.monotonic()
        turn = max(now, self._free_at[0])
        self._free_at.append(turn + 1)
        await asyncio.sleep(turn - now)


class Lane:
    """Lets requests through two at a time and at a limited rate, so that those of another lane never wait for them."""

    def __init__(self, per_second: int, connections: RateLimiter) -> None:
        self._turns, self._requests, self.connections = asyncio.Semaphore(2), RateLimiter(per_second), connections

    @asynccontextmanager
    async def turn(self, patience: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(patience):
                await self._turns.acquire()
        except TimeoutError:
            raise NotDoneError(f"OANDA did not answer earlier requests within {patience} s") from None
        try:
            await self._requests.wait()
            yield
        finally:
            self._turns.release()


class RestClient:
    """Calls OANDA's REST API. A path that does not begin with a slash is under the account."""

    def __init__(self, settings: OandaSettings) -> None:
        self._settings = settings
        try:
            self._client = httpx.AsyncClient(
                base_url=f"{settings.url}/v3",
                timeout=httpx.Timeout(None, connect=4),
                limits=httpx.Limits(keepalive_expiry=30),
                trust_env=not settings.local,  # a proxy would see the token of an unencrypted request
            )
        except (ValueError, ImportError, httpx.InvalidURL):  # its text may quote the proxy's password
            raise UserError(
                "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used; write http://HOST:PORT, "
                'or for socks5:// run pip install "httpx[socks]"'
            ) from None
        # OANDA allows 100 requests and 2 new connections a second.
        connections = RateLimiter(1)
        self._queries, self._bulk, self._commands = (
            Lane(20, connections),
            Lane(30, connections),
            Lane(45, RateLimiter(1)),
        )
        self._has_worked, self._refused_since = False, math.inf

    async def aclose(self) -> None:
        await self._client.aclose()

    async def get(self, shape: type[Shape], path: str, params: dict[str, Any] | None = None) -> Shape:
        return await self._query(self._queries, _DEADLINE, shape, path, params)

    async def get_in_bulk(self, shape: type[Shape], path: str, params: dict[str, Any]) -> Shape:
        """Ask what each symbol asks for itself, without holding up the questions about the account."""
        return await self._query(self._bulk, _BULK_WAIT, shape, path, params)

    async def command(
        self, shape: type[Shape], method: str, path: str, body: object = None, expires: float = math.inf
    ) -> Shape:
        """Send a request once, ahead of all queries, unless it expires before its turn."""
        async with self._commands.turn(_DEADLINE):
            return await self._send(self._commands, shape, method, path, expires, json=body)

    async def _query(self, lane: Lane, patience: float, shape: type[Shape], path: str, params: object) -> Shape:
        async def ask() -> Shape:
            async with lane.turn(patience):
                return await self._send(lane, shape, "GET", path, math.inf, params=params)

        return await retry(ask, (UnauthorizedError,), tries=5, waits=_PAUSES_AFTER_401)

    async def _send(
        self, lane: Lane, shape: type[Shape], method: str, path: str, expires: float, **options: Any
    ) -> Shape:
        def require_in_time() -> None:
            if time.time() > expires:  # OANDA takes no expiry for a market order
                raise NotDoneError("not sent: it had expired")

        async def on_step(step: str, _: object) -> None:
            if step == "connection.connect_tcp.started" and not self._settings.local:
                await lane.connections.wait()
                require_in_time()

        require_in_time()
        token = _token()
        url = path if path.startswith("/") else f"/accounts/{self._settings.account}/{path}"
        options |= {"headers": {"Authorization": f"Bearer {token}"}, "extensions": {"trace": on_step}}
        try:
            async with asyncio.timeout(_DEADLINE):
                reply = await self._client.request(method, url, **options)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise NotDoneError(f"cannot connect to {self._settings.url}: {str(error) or 'timed out'}") from None
        except httpx.ProxyError as error:
            raise NotDoneError(
                f"the proxy does not connect to {self._settings.url} ({error}); check HTTPS_PROXY"
            ) from None
        except (httpx.HTTPError, OSError) as error:  # TLS faults and our deadline too. Its text may quote the request
            raise VenueError(f"OANDA's reply did not come ({type(error).__name__})") from None
        if not reply.is_success:
            raise self._error(reply, token)
        self._has_worked = True
        try:
            return shape.model_validate_json(reply.content)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"])) or "JSON"
            raise VenueError(f"OANDA's reply to {path} has no usable {where}") from None

    def _error(self, reply: httpx.Response, token: str) -> Exception:
        status = reply.status_code
        try:
            refusal = ErrorReply.model_validate_json(reply.content)
        except ValidationError:
            refusal = ErrorReply()
        words = " ".join(f"{refusal.code} {refusal.error_message}".replace(token, "…").split())[:200]
        message = f"OANDA answered {status} {words}".strip()
        is_query = reply.request.method == "GET"
        if status not in _NOT_DONE or not (words or is_query):  # a wordless one may be a gateway's, and prove nothing
            return VenueError(message)
        if status == 401 or (status == 403 and is_query) or "'accountID'" in words:
            return self._login_error(status)
        return NotDoneError(message, status, refusal.code)

    def _login_error(self, status: int) -> Exception:
        message = (
            f"{self._settings.url} refuses the token for account {self._settings.account} ({status}); check "
            "broker.account and HABIBOT_BROKER_TOKEN, and that both are for this server: practice and live differ. "
            "OANDA's EU and Global Markets divisions have no v20 API: for them, use broker.kind mt5"
        )
        self._refused_since = min(self._refused_since, time.monotonic())
        may_pass = self._has_worked or time.monotonic() - self._refused_since < _LONGEST_BURST
        return UnauthorizedError(message, status) if status == 401 and may_pass else UserError(message)


def _token() -> str:
    token = (secret("broker_token") or "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise UserError(
            "OANDA needs an API token, even for bars: put it, alone and on one line, in HABIBOT_BROKER_TOKEN "
            "or the systemd credential broker_token"
        )
    return token
