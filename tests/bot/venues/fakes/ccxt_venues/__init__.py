"""Bybit and OKX behind the real ccxt library, whose transport is replaced. They serve this process only."""

import asyncio
import json
import os
import time
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.bot.venues.fakes.ccxt_venues.book import SECRETS, LostError, Request
from tests.bot.venues.fakes.ccxt_venues.bybit import Bybit
from tests.bot.venues.fakes.ccxt_venues.okx import Okx

VARIANTS = ["bybit", "okx"]


@contextmanager
def transport(serve, paced=False):
    """`serve` turns a request into a reply, or a status and a reply. A request that it objects to fails the test.

    All waits between requests are skipped unless `paced`.
    """
    ccxt, broken = pytest.importorskip("ccxt.async_support"), []

    async def fetch(exchange, url, method="GET", headers=None, body=None):
        await asyncio.sleep(0)
        parts, headers = urlsplit(url), exchange.prepare_request_headers(headers)
        exchange.logger.debug("%s %s, Request: %s %s", method, url, headers, body)  # as ccxt's own does
        fields = json.loads(body) if body else dict(parse_qsl(parts.query))
        try:
            reply = serve(Request(method, parts.netloc, parts.path, parts.query, headers, body or "", fields))
        except LostError:
            raise ccxt.RequestTimeout(f"{exchange.id} {method} {url}") from None
        except Exception as error:  # the adapter would take it for a passing fault
            broken.append(error)
            raise
        status, reply = reply if isinstance(reply, tuple) else (200, reply)
        text = reply if isinstance(reply, str) else json.dumps(reply)
        parsed = exchange.parse_json(text)
        exchange.handle_errors(status, "", url, method, {}, text, parsed, headers, body)
        exchange.handle_http_status_code(status, "", url, method, text)
        return text if parsed is None else parsed

    async def at_once(*_, **__):
        pass

    def no_network(_):
        pytest.fail("ccxt tried to open a connection")

    throttle = ccxt.Exchange.throttle if paced else at_once
    rates = import_module("bot.venues.ccxt.rates")
    with (
        patch.multiple(ccxt.Exchange, fetch=fetch, open=no_network, throttle=throttle),
        patch.object(ccxt.Exchange, "milliseconds", staticmethod(lambda: int(time.time() * 1000))),
        patch.object(rates.RateLimits, "wait", rates.RateLimits.wait if paced else at_once),
    ):
        yield
    if broken:
        raise broken[0]


@contextmanager
def stage(variant, request=None, paced=False):
    """If `paced`, the stand-in enforces the exchange's rate limits, by the event loop's clock."""
    exchange = {"bybit": Bybit, "okx": Okx}[variant]()
    exchange.is_limited = paced
    with patch.dict(os.environ, SECRETS), transport(exchange.serve, paced):
        yield exchange
