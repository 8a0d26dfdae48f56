"""Keys the real accounts' states and orders by symbol, and parts from them what holds for a whole strategy."""

import json
import sqlite3

_TABLES = """
ALTER TABLE execution_states RENAME TO old_states;
CREATE TABLE execution_states (
    account TEXT, strategy TEXT, symbol TEXT, state TEXT NOT NULL, PRIMARY KEY (account, strategy, symbol));
CREATE TABLE strategy_states (account TEXT, strategy TEXT, state TEXT NOT NULL, PRIMARY KEY (account, strategy));
ALTER TABLE orders RENAME TO old_orders;
CREATE TABLE orders (
    id TEXT PRIMARY KEY, account TEXT NOT NULL, strategy TEXT NOT NULL, symbol TEXT NOT NULL, state TEXT NOT NULL,
    details TEXT NOT NULL);
INSERT INTO orders SELECT id, account, strategy, json_extract(details, '$.request.symbol'), state, details
    FROM old_orders ORDER BY rowid;
DROP TABLE old_orders
"""


def migrate(db: sqlite3.Connection) -> None:
    for statement in _TABLES.split(";"):
        db.execute(statement)
    for account, name, text in db.execute("SELECT * FROM old_states").fetchall():
        state = json.loads(text)
        blocks = state["blocks"]
        whole = {key: state[key] for key in ("account", "strategy", "currency")}
        whole |= {key: state.pop(key) for key in ("losses", "shortfall")}
        whole |= {key: blocks.pop(key) for key in ("flattened", "venue_error")}
        whole["connected_at"] = blocks.pop("polled_at")
        state["goal"] = {"units_per_virtual_lot": state["orders"].pop("units_per_virtual_lot")}
        db.execute("INSERT INTO strategy_states VALUES (?, ?, ?)", (account, name, json.dumps(whole)))
        row = account, name, state["symbol"], json.dumps(state)
        db.execute("INSERT INTO execution_states VALUES (?, ?, ?, ?)", row)
    db.execute("DROP TABLE old_states")
