"""Keeps each symbol's bars, decisions, trades and state under its name, so that a strategy can have several."""

import json
import sqlite3

_TABLES = """
CREATE TEMP TABLE symbols AS SELECT name AS strategy, json_extract(identity, '$.symbol') AS symbol FROM strategies;
ALTER TABLE bars RENAME TO old_bars;
ALTER TABLE decisions RENAME TO old_decisions;
ALTER TABLE trades RENAME TO old_trades;
CREATE TABLE bars (
    strategy TEXT, step INTEGER, symbol TEXT, time INTEGER, open REAL, high REAL, low REAL, close REAL, volume REAL,
    spread REAL, funding REAL, carry REAL, further TEXT, fresh INTEGER, due INTEGER,
    PRIMARY KEY (strategy, step, symbol)) WITHOUT ROWID;
CREATE TABLE decisions (
    strategy TEXT, time INTEGER, symbol TEXT, model TEXT, keep INTEGER, lots REAL, stop REAL, take REAL,
    PRIMARY KEY (strategy, time, symbol)) WITHOUT ROWID;
CREATE TABLE trades (
    strategy TEXT, open_time INTEGER, close_time INTEGER, lots REAL, open_price REAL, close_price REAL,
    profit REAL, reason TEXT, symbol TEXT, PRIMARY KEY (strategy, open_time, symbol)) WITHOUT ROWID;
CREATE TABLE virtual_fills (strategy TEXT, time INTEGER, symbol TEXT, units REAL, price REAL, cost REAL, reason TEXT);
CREATE TABLE sizer_weeks (strategy TEXT PRIMARY KEY, weeks BLOB NOT NULL);
CREATE TABLE held_bars (strategy TEXT, symbol TEXT, messages TEXT, PRIMARY KEY (strategy, symbol));
CREATE TABLE feed_states (strategy TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO bars SELECT strategy, time, coalesce(symbol, ''), time, open, high, low, close, volume, spread,
    NULL, NULL, NULL, fresh, NULL FROM old_bars LEFT JOIN symbols USING (strategy);
INSERT INTO decisions SELECT strategy, time, coalesce(symbol, ''), model, keep, lots, stop, take
    FROM old_decisions LEFT JOIN symbols USING (strategy);
INSERT INTO trades SELECT old_trades.*, coalesce(symbol, '') FROM old_trades LEFT JOIN symbols USING (strategy);
DROP TABLE old_bars;
DROP TABLE old_decisions;
DROP TABLE old_trades
"""


def migrate(db: sqlite3.Connection) -> None:
    for statement in _TABLES.split(";"):
        db.execute(statement)
    for name, text, symbol in db.execute("SELECT * FROM engine_states JOIN symbols USING (strategy)").fetchall():
        state = json.loads(text)
        own = {key: state.pop(key) for key in ("first_bars", "account", "prices") if key in state}
        state["symbols"] = {symbol: own | {"last_bar": state.get("last_bar")}}
        db.execute("UPDATE engine_states SET state = ? WHERE strategy = ?", (json.dumps(state), name))
    db.execute("DROP TABLE symbols")
