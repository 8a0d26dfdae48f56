"""Logs what the bridge has been told to do, and in which symbols. Each command is on disk before it is carried out."""

import sqlite3
import time
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from bot.errors import UserError
from bot.venues.venue import OrderReport, OrderRequest
from strategies.settings import DAY

RETENTION = 400 * DAY  # an order names its deals, which a daemon may ask for after a long pause
_OWNER_BITS, _ORDER_BITS = 22, 40
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS requests (id TEXT PRIMARY KEY, expires REAL NOT NULL);
CREATE TABLE IF NOT EXISTS orders (
    magic INTEGER PRIMARY KEY, id TEXT NOT NULL, buys INTEGER NOT NULL, expires REAL NOT NULL, ticket INTEGER,
    answer BLOB);
CREATE INDEX IF NOT EXISTS orders_by_expiry ON orders (expires);
CREATE TABLE IF NOT EXISTS earlier_legs (magic INTEGER NOT NULL, ticket INTEGER NOT NULL, PRIMARY KEY (magic, ticket));
CREATE TABLE IF NOT EXISTS symbols (name TEXT PRIMARY KEY, contract_size REAL NOT NULL);
"""
_REPORT = TypeAdapter(OrderReport)


def owner_of(order_id: str) -> str:
    return order_id[:6]


def magic_of(order_id: str) -> int:
    """Return an order's magic number, with its owner in the high bits. Unlike a comment, brokers leave it alone."""
    return _owner_prefix(owner_of(order_id)) << _ORDER_BITS | _hashed(order_id, _ORDER_BITS)


def owns(owner: str, magic: int) -> bool:
    return magic >> _ORDER_BITS == _owner_prefix(owner)


def is_habibots(magic: int) -> bool:
    return magic >> (_ORDER_BITS + _OWNER_BITS) == 1


def _owner_prefix(owner: str) -> int:
    return 1 << _OWNER_BITS | _hashed(owner, _OWNER_BITS)  # far above the numbers that people choose


def _hashed(text: str, bits: int) -> int:
    return int.from_bytes(sha256(text.encode()).digest()) % (1 << bits)


class LoggedOrder(NamedTuple):
    id: str
    buys: bool
    ticket: int | None  # the terminal's, for the order's last request
    report: OrderReport | None
    earlier_legs: set[int]  # the tickets of its requests before that, if it is a cut that took several


class CommandLog:
    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path)
            self._db.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise UserError(f"{path}: {error}; check the file and its folder's permissions") from None

    def close(self) -> None:
        self._db.close()

    def claim_request(self, request_id: str, expires: float) -> bool:
        """Log a request, and tell whether it is new. It is kept well past its expiry, in case the clock is put back."""
        with self._db:
            self._db.execute("DELETE FROM requests WHERE expires < ?", (time.time() - DAY,))
            return self._db.execute("INSERT OR IGNORE INTO requests VALUES (?, ?)", (request_id, expires)).rowcount > 0

    def claim_order(self, order: OrderRequest) -> bool:
        """Log an order, and tell whether it is new."""
        row = magic_of(order.id), order.id, order.units > 0, order.expires
        with self._db:
            if self._db.execute("DELETE FROM orders WHERE expires < ?", (time.time() - RETENTION,)).rowcount:
                self._db.execute("DELETE FROM earlier_legs WHERE magic NOT IN (SELECT magic FROM orders)")
            return self._db.execute("INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?, NULL, NULL)", row).rowcount > 0

    def save(self, order: OrderRequest, report: OrderReport, ticket: int | None = None) -> OrderReport:
        with self._db:
            row = ticket, _REPORT.dump_json(report), magic_of(order.id)
            self._db.execute("UPDATE orders SET ticket = ?, answer = ? WHERE magic = ?", row)
        return report

    def save_leg(self, order: OrderRequest, ticket: int) -> None:
        """Log a request of the order that has filled, before another is sent."""
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO earlier_legs VALUES (?, ?)", (magic_of(order.id), ticket))

    def order(self, magic: int) -> LoggedOrder | None:
        row = self._db.execute("SELECT id, buys, ticket, answer FROM orders WHERE magic = ?", (magic,)).fetchone()
        legs = {ticket for (ticket,) in self._db.execute("SELECT ticket FROM earlier_legs WHERE magic = ?", (magic,))}
        return row and LoggedOrder(row[0], bool(row[1]), row[2], row[3] and _REPORT.validate_json(row[3]), legs)

    def contract_sizes(self) -> dict[str, float]:
        return dict(self._db.execute("SELECT name, contract_size FROM symbols").fetchall())

    def save_contract_size(self, symbol: str, size: float) -> None:
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO symbols VALUES (?, ?)", (symbol, size))
