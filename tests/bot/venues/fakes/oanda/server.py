"""OANDA's endpoints over HTTP, on loopback."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.bot.venues.fakes.oanda.description import description, require

TOKEN = "5f3a9c1e7b2d4680ace13579bdf02468-97531eca8642fdb0a1b2c3d4e5f60718"
SILENCE = 0, None  # in place of a reply, the connection is closed


def refusal(status, message, **fields):
    return status, {"errorMessage": message, **fields}


def _invalid(parameter):
    return refusal(400, f"Invalid value specified for '{parameter}'")


class Server(ThreadingHTTPServer):
    def __init__(self, account):
        super().__init__(("127.0.0.1", 0), Handler)
        self.account, self.lock = account, threading.RLock()
        self.properties = {"id": account.id, "tags": []}
        self.requests, self.breaches, self.connections = [], [], 0
        self.interceptors = []  # a pattern, and what to do instead for the next request that it fits

    def intercept(self, pattern, act):
        """`act` gets a function that serves the request, and returns the status and the body."""
        self.interceptors.append((pattern, act))

    def answer(self, method, target, headers, content):
        path, query = unquote(urlsplit(target).path), dict(parse_qsl(urlsplit(target).query, keep_blank_values=True))
        body = json.loads(content or "null")
        require(not content or headers["Content-Type"] == "application/json", "a body must be declared as JSON")
        if description():
            description().check_request(method, path, query, headers, body)
        line = f"{method} {path.removeprefix(f'/v3/accounts/{self.account.id}/')}"

        def serve():
            with self.lock:
                status, reply = self._admit(path, headers) or self._route(line, query, body)
                reply = json.loads(json.dumps(reply, default=lambda number: f"{number:f}"))
            if description():
                description().check_reply(method, path, status, reply)
            return status, reply

        with self.lock:
            self.requests.append(line)
            if chosen := next((each for each in self.interceptors if re.search(each[0], line)), None):
                self.interceptors.remove(chosen)
        return chosen[1](serve) if chosen else serve()

    def _admit(self, path, headers):
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return refusal(401, "Insufficient authorization to perform request.")
        if path.startswith("/v3/accounts/") and path.split("/")[3] != self.account.id:
            return refusal(403, "The provided request was forbidden.")
        return None

    def _route(self, line, query, body):
        account = self.account
        match re.split("[ /]+", line):
            case ["GET", "v3", "accounts"]:
                return 200, {"accounts": [self.properties]}
            case ["GET", "v3", "instruments", name, "candles"]:
                instrument = account.instruments.get(name) or account.unlisted.get(name)
                return (200, instrument.candles(query)) if instrument else _invalid("instrument")
            case ["GET", "pricing"]:
                return self._pricing(query)
            case ["GET", "positions"]:
                names = {each["instrument"] for each in account.transactions if each["type"] == "ORDER_FILL"}
                reply = {"positions": [{"instrument": name} for name in sorted(names)]}
            case ["GET", "summary"]:
                reply = {"account": account.summary()}
            case ["GET", "instruments"]:
                reply = {"instruments": [each.details() for each in account.instruments.values()]}
            case ["GET", "openTrades"]:
                reply = {"trades": account.trades[::-1]}
            case ["GET", "transactions", "sinceid"]:
                if int(query["id"]) > len(account.transactions):
                    return refusal(416, "The provided range of Transactions was invalid", errorCode="INVALID_RANGE")
                reply = {"transactions": account.transactions[int(query["id"]) :][:1000]}
            case ["POST", "orders"]:
                marked = {"clientExtensions", "tradeClientExtensions"} & body["order"].keys()
                require(not (marked and "mt4AccountID" in self.properties), "client extensions on an MT4 account")
                if body["order"]["instrument"] not in account.instruments:
                    return _invalid("order.instrument")
                reply = account.market_order(body["order"])
            case ["PUT", "trades", specifier, action]:
                if not (trade := self._trade(specifier)):
                    return refusal(404, "The Trade specified does not exist", errorCode="NO_SUCH_TRADE")
                if action == "orders" and account.would_close_a_newer_trade_first(trade, body):
                    return refusal(
                        400,
                        "It would violate the FIFO safeguard",
                        errorCode="SL_ORDER_WOULD_VIOLATE_FIFO_VIOLATION_SAFEGUARD",
                    )
                reply = self._change(trade, action, body)
            case _:
                require(False, f"{line} is not served")
        return 201 if line == "POST orders" else 200, reply | {"lastTransactionID": str(len(account.transactions))}

    def _pricing(self, query):
        names = query["instruments"].split(",")
        if not self.account.instruments.keys() >= set(names):
            return _invalid("instruments")
        reply = {}
        for name in names:
            for key, value in self.account.instruments[name].pricing(query).items():
                reply[key] = reply.get(key, []) + value if isinstance(value, list) else value
        return 200, reply

    def _trade(self, specifier):
        for trade in self.account.trades:
            if specifier in (trade["id"], "@" + trade.get("clientExtensions", {}).get("id", "")):
                return trade
        return None

    def _change(self, trade, action, body):
        if action == "close":
            return self.account.close(trade, body["units"])
        if action == "clientExtensions":
            return self.account.rename(trade, body["clientExtensions"])
        return self.account.set_levels(trade, body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections += 1
        with suppress(ConnectionError):  # the client may be killed
            super().handle()

    def respond(self):
        content = self.rfile.read(int(self.headers["Content-Length"] or 0))
        try:
            status, body = self.server.answer(self.command, self.path, self.headers, content)
        except Exception as error:
            self.server.breaches.append(f"{self.command} {self.path}: {error!r}")
            status, body = refusal(400, str(error))
        if (status, body) == SILENCE:
            self.close_connection = True
            return
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        if 300 <= status < 400:
            self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = respond  # noqa: N815

    def log_message(self, *_):
        pass
