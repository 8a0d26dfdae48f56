"""The journal: one SQLite file in WAL mode, so that readers never hold up the daemon."""

import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bot.engine.state import Attempt, State
from bot.engine.trade import Trade
from bot.errors import UserError
from kernels.arrays import Flags, Records
from strategies.market.bars import BAR, COLUMNS, Bars

VERSION = 1
_SCHEMA = f"""
CREATE TABLE identity (client_id TEXT NOT NULL);
CREATE TABLE strategies (
    name TEXT PRIMARY KEY, symbol TEXT NOT NULL, timeframe INTEGER NOT NULL, device TEXT, state TEXT NOT NULL);
CREATE TABLE bars (
    strategy TEXT, time INTEGER, open REAL, high REAL, low REAL, close REAL, volume REAL, spread REAL, fresh INTEGER,
    PRIMARY KEY (strategy, time)) WITHOUT ROWID;
CREATE TABLE decisions (
    strategy TEXT, time INTEGER, model TEXT, keep INTEGER, lots REAL, stop REAL, take REAL,
    PRIMARY KEY (strategy, time)) WITHOUT ROWID;
CREATE TABLE trades (
    strategy TEXT, open_time INTEGER, close_time INTEGER, lots REAL, open_price REAL, close_price REAL, profit REAL,
    reason TEXT, PRIMARY KEY (strategy, open_time)) WITHOUT ROWID;
CREATE TABLE trainings (
    strategy TEXT, took_effect INTEGER, last_bar INTEGER, reason TEXT, model TEXT, failure TEXT, refused INTEGER,
    PRIMARY KEY (strategy, took_effect)) WITHOUT ROWID;
PRAGMA user_version = {VERSION};
"""
_BAR_COLUMNS = ", ".join(COLUMNS)
_EARLIEST = -(2**62)


class Entry(NamedTuple):
    symbol: str
    timeframe: int
    device: str | None
    state: State


class Training(NamedTuple):
    took_effect: int
    last_bar: int
    reason: str
    model: str | None
    failure: str | None
    refused: bool


class Journal:
    def __init__(self, state_dir: Path, write: bool = False) -> None:
        """A reader of a journal that does not exist yet sees an empty one."""
        path = state_dir.absolute() / "journal.sqlite"
        try:
            self._db = _connect(path, "rwc" if write else "ro" if path.exists() else "memory")
            version = self._value("PRAGMA user_version")
            if version > VERSION:
                raise UserError(f"{path} was written by a newer habibot; upgrade to open it")
            if write:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if version == 0:
                self._db = self._db if write else _connect(path, "memory")
                self._db.executescript(
                    f"BEGIN; {_SCHEMA} INSERT INTO identity VALUES ('{secrets.token_hex(7)}'); COMMIT;"
                )
        except sqlite3.Error as error:
            raise UserError(f"{path}: {error}; check the file and its folder's permissions") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @property
    def client_id(self) -> str:
        """The MQTT session belongs to the journal: a new journal must not inherit an old one's queued bars."""
        return f"habibot-{self._value('SELECT client_id FROM identity')}"

    def entry(self, name: str) -> Entry | None:
        row = self._db.execute(
            "SELECT symbol, timeframe, device, state FROM strategies WHERE name = ?", (name,)
        ).fetchone()
        return Entry(row[0], row[1], row[2], State.model_validate_json(row[3])) if row else None

    def save(self, name: str, entry: Entry) -> None:
        self._db.execute(
            "REPLACE INTO strategies VALUES (?, ?, ?, ?, ?)", (name, *entry[:3], entry.state.model_dump_json())
        )

    def add_bars(self, name: str, marked_bars: Iterable[tuple[Any, ...]]) -> None:
        """Each is a bar's columns, then whether it was fresh."""
        self._insert("bars", name, marked_bars, columns=8)

    def last_received(self, name: str) -> int | None:
        time: int | None = self._value("SELECT max(time) FROM bars WHERE strategy = ?", name)
        return time

    def bars_after(self, name: str, time: int | None, count: int) -> tuple[Bars, Flags]:
        """The next bars, and which of them were fresh."""
        query = f"SELECT {_BAR_COLUMNS}, fresh FROM bars WHERE strategy = ? AND time > ? ORDER BY time LIMIT ?"
        rows = self._db.execute(query, (name, _EARLIEST if time is None else time, count)).fetchall()
        return np.array([row[:-1] for row in rows], BAR), np.array([row[-1] for row in rows], np.bool_)

    def bars_until(self, name: str, time: int | None, count: int) -> Bars:
        """The last bars up to and including this one."""
        query = f"SELECT {_BAR_COLUMNS} FROM bars WHERE strategy = ? AND time <= ? ORDER BY time DESC LIMIT ?"
        return np.fromiter(self._db.execute(query, (name, time, count)), BAR)[::-1].copy()

    def add_decisions(self, name: str, model: str, bars: Bars, targets: Records) -> None:
        rows = ((time, model, *target) for time, target in zip(bars["time"].tolist(), targets.tolist(), strict=True))
        self._insert("decisions", name, rows, columns=6)

    def add_trades(self, name: str, trades: Iterable[Trade]) -> None:
        self._insert("trades", name, trades, columns=7)

    def trades(self, name: str) -> Iterator[Trade]:
        rows = self._db.execute("SELECT * FROM trades WHERE strategy = ? ORDER BY open_time", (name,))
        return (Trade(*row[1:]) for row in rows)

    def add_training(self, name: str, attempt: Attempt, took_effect: int) -> None:
        record = Training(took_effect, *(getattr(attempt, field) for field in Training._fields[1:]))
        self._insert("trainings", name, [record], columns=6)

    def trainings(self, name: str) -> list[Training]:
        rows = self._db.execute("SELECT * FROM trainings WHERE strategy = ? ORDER BY took_effect", (name,))
        return [Training(*row[1:]) for row in rows]

    def count_trainings(self, name: str) -> int:
        count: int = self._value("SELECT count(*) FROM trainings WHERE strategy = ? AND reason != 'study'", name)
        return count

    def _insert(self, table: str, name: str, rows: Iterable[tuple[Any, ...]], columns: int) -> None:
        self._db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * columns})", ((name, *row) for row in rows))

    def _value(self, query: str, *parameters: object) -> Any:
        return self._db.execute(query, parameters).fetchone()[0]


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, isolation_level=None)
