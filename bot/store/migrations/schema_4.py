"""Turns the stored bars' spreads from points into price."""

import json
import sqlite3

import numpy as np

_LOOKBACK = 101


def migrate(db: sqlite3.Connection) -> None:
    """Use the point that each strategy saw in its first bars.

    One that the user stated is only in the config; `migrated_points` lets the next start put it in.
    """
    db.execute("CREATE TABLE migrated_points (strategy TEXT PRIMARY KEY, point REAL NOT NULL, until INTEGER NOT NULL)")
    for name, last in db.execute("SELECT strategy, max(time) FROM bars GROUP BY strategy").fetchall():
        state = db.execute("SELECT state FROM engine_states WHERE strategy = ?", (name,)).fetchone()
        first_bars = json.loads(state[0]).get("first_bars") if state else None
        point = (first_bars or {}).get("point") or _point_of(db, name)
        query = "UPDATE bars SET spread = iif(spread < 0.5, 0, round(spread * ?, ?)) WHERE strategy = ? AND spread > 0"
        db.execute(query, (point, 4 - round(np.log10(point)), name))
        db.execute("INSERT INTO migrated_points VALUES (?, ?, ?)", (name, point, last))


def _point_of(db: sqlite3.Connection, name: str) -> float:
    """Return the coarsest power of ten on which the first prices lie, or else their fifth digit."""
    query = "SELECT open, high, low, close FROM bars WHERE strategy = ? ORDER BY time LIMIT ?"
    prices = np.array(db.execute(query, (name, _LOOKBACK)).fetchall())
    for digits in range(max(1, 11 - int(np.log10(prices.max())))):
        steps = prices * 10.0**digits
        if np.mean(np.abs(steps - steps.round()) <= np.minimum(1.2e-7 * steps, 0.1)) >= 0.99:
            return 10.0**-digits
    return float(10 ** np.floor(np.log10(prices[-1, -1]) - 4))
