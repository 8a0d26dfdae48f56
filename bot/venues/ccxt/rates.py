"""Keeps requests within the limits that Bybit and OKX document."""

import asyncio
from typing import NamedTuple

PERIOD = 1.1  # seconds; a little over one, as requests do not arrive as evenly as they leave


class _Rates(NamedTuple):
    """Requests in a period."""

    each: dict[str, int]  # by method and path
    usual: int
    is_shared: bool  # whether the other paths share `usual`, or each has as many


_BARS = "GET v5/market/kline", "GET v5/market/funding/history"
_RATES = {
    # Bybit bans an address that sends 600 requests in five seconds. Bars cannot take what is kept for the account.
    "bybit": _Rates(
        {"POST v5/order/create": 10, "POST v5/position/trading-stop": 10} | dict.fromkeys(_BARS, 25), 40, True
    ),
    "okx": _Rates(
        {"POST trade/order": 25, "GET trade/order": 25, "GET market/candles": 20, "GET public/funding-rate-history": 20}
        | dict.fromkeys(("POST trade/order-algo", "POST trade/cancel-algos", "GET trade/orders-algo-pending"), 10)
        | dict.fromkeys(("GET market/history-candles", "GET market/ticker", "GET account/leverage-info"), 10)
        | dict.fromkeys(("GET account/config", "GET account/bills-archive"), 2),
        5,
        False,
    ),
}


class RateLimits:
    """One exchange's limits, which its connections share."""

    def __init__(self, exchange: str) -> None:
        self._rates = _RATES[exchange]
        self._queues: dict[str, tuple[asyncio.Lock, asyncio.Semaphore]] = {}

    async def wait(self, method: str, path: str, urgent: bool = False) -> None:
        """Wait until a request may leave. An urgent one passes all others but the next."""
        rates, name = self._rates, f"{method} {path}"
        if rates.is_shared and name not in rates.each:
            name = ""
        if name not in self._queues:
            self._queues[name] = asyncio.Lock(), asyncio.Semaphore(rates.each.get(name, rates.usual))
        line, slots = self._queues[name]
        if urgent:
            await slots.acquire()
        else:
            async with line:
                await slots.acquire()
        asyncio.get_running_loop().call_later(PERIOD, slots.release)
