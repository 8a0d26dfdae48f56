"""Keeps what an engine knows of a symbol under that symbol's name, so that a strategy can have several."""

import json
import sqlite3


def migrate(db: sqlite3.Connection) -> None:
    query = "SELECT strategy, state, identity FROM engine_states JOIN strategies ON name = strategy"
    for name, text, identity in db.execute(query).fetchall():
        state = json.loads(text)
        own = {key: state.pop(key) for key in ("first_bars", "account", "prices") if key in state}
        state["symbols"] = {json.loads(identity)["symbol"]: own}
        db.execute("UPDATE engine_states SET state = ? WHERE strategy = ?", (json.dumps(state), name))
