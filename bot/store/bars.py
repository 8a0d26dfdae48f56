"""Stores each strategy's bars in the order of their steps, so that a step of many symbols fills only a few pages."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate, chain, groupby, islice, repeat
from typing import Any, TypeAlias

import numpy as np

from bot.store.database import Database
from kernels.arrays import Bools
from strategies.market.bars import CARRY, COLUMNS, FUNDING, NO_BARS, Bars, column, further_columns, layout
from strategies.portfolio.panel import NO_SERIES, Series

EARLIEST, LATEST = -(2**62), 2**62
Row: TypeAlias = tuple[Any, ...]
"""A step, a symbol, a bar's columns, its funding and its carry, its other columns as JSON, `fresh`, and `due`.

`due` is the step up to which the symbol has no further bar, if the feed has said so. It is the bar's own step where
the next one is sure to come, and `LATEST` after the symbol's last.
"""
STEP, SYMBOL, TIME, FRESH, DUE = 0, 1, 2, -2, -1
_RATES, _OTHERS = TIME + len(COLUMNS), -3
_ROW = f"step, symbol, {', '.join(COLUMNS)}, funding, carry, further, fresh, due"
_OF_SYMBOLS = "strategy = ? AND symbol IN (SELECT value FROM json_each(?))"
_CHUNK = 50_000  # rows held as Python objects at a time


def or_earliest(time: int | None) -> int:
    return EARLIEST if time is None else time


def bar_row(
    step: int, symbol: str, bar: tuple[Any, ...], further: Mapping[str, float], fresh: bool, due: int | None
) -> Row:
    others = {name: value for name, value in further.items() if name not in (FUNDING, CARRY)}
    rates = further.get(FUNDING), further.get(CARRY)
    return step, symbol, *bar, *rates, json.dumps(others) if others else None, fresh, due


def rows_of(symbol: str, series: Series, due: int | None = None) -> Iterator[Row]:
    """Yield the rows of a symbol's old bars. SQLite stores NaN as NULL."""
    bars = series.bars
    names = [name for name in further_columns(bars) if name not in (FUNDING, CARRY)]
    others = (json.dumps(dict(zip(names, bar, strict=True))) for bar in bars[names].tolist()) if names else repeat(None)
    values = (
        column.tolist() for column in (*(bars[name] for name in COLUMNS), *(column(bars, r) for r in (FUNDING, CARRY)))
    )
    return zip(series.steps.tolist(), repeat(symbol), *values, others, repeat(False), repeat(due), strict=False)


def by_symbol(rows: Iterable[Row]) -> dict[str, Series]:
    """Turn rows into each symbol's bars, with the further columns if any of their values is known."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row[SYMBOL]].append(row)
    if len(groups) == 1:
        return {symbol: _series(own) for symbol, own in groups.items()}
    bars, steps = _series(list(chain.from_iterable(groups.values())))
    ends = list(accumulate(map(len, groups.values())))
    return {
        symbol: Series(bars[own], steps[own]) for symbol, own in zip(groups, map(slice, [0, *ends], ends), strict=True)
    }


def _series(rows: list[Row]) -> Series:
    steps = np.array([row[STEP] for row in rows], np.int64)
    if any(row[_OTHERS] for row in rows):
        others = [json.loads(row[_OTHERS] or "{}") for row in rows]
        names = tuple(dict.fromkeys(name for each in others for name in each))
        values = [(*row[TIME:_OTHERS], *map(each.get, names)) for row, each in zip(rows, others, strict=True)]
        return Series(np.array(values, layout((FUNDING, CARRY, *names))), steps)
    count = 2 if any(row[_RATES + 1] is not None for row in rows) else int(any(row[_RATES] is not None for row in rows))
    return Series(np.array([row[TIME : _RATES + count] for row in rows], layout((FUNDING, CARRY)[:count])), steps)


class BarTables(Database):
    def add_bars(self, name: str, rows: Iterable[Row]) -> None:
        self._insert("bars", name, rows, columns=14)

    def set_spreads(self, name: str, symbol: str, series: Series) -> None:
        rows = zip(series.bars["spread"].tolist(), repeat(name), series.steps.tolist(), repeat(symbol))
        self.db.executemany("UPDATE bars SET spread = ? WHERE strategy = ? AND step = ? AND symbol = ?", rows)

    def correct_migrated_point(self, name: str, point: float | None) -> None:
        """Convert the bars that a migration found in points again, in the point that only the config knows."""
        query = "SELECT point, until FROM migrated_points WHERE strategy = ?"
        if migrated := self.db.execute(query, (name,)).fetchone():
            with self.transaction():
                if point and abs(point / migrated[0] - 1) > 1e-9:
                    query = "UPDATE bars SET spread = spread * ? WHERE strategy = ? AND step <= ?"
                    self.db.execute(query, (point / migrated[0], name, migrated[1]))
                self.db.execute("DELETE FROM migrated_points WHERE strategy = ?", (name,))

    def hold_bars(self, name: str, symbol: str, messages: list[Any]) -> None:
        """Replace the messages that a symbol's feed holds in doubt."""
        self.db.execute("REPLACE INTO held_bars VALUES (?, ?, ?)", (name, symbol, json.dumps(messages)))

    def held_bars(self, name: str, symbol: str) -> list[Any]:
        query = "SELECT messages FROM held_bars WHERE strategy = ? AND symbol = ?"
        return list(json.loads(self.value(query, name, symbol) or "[]"))

    def first_received(self, name: str) -> int | None:
        step: int | None = self.value("SELECT min(step) FROM bars WHERE strategy = ?", name)
        return step

    def first_steps(self, name: str) -> dict[str, int]:
        return dict(self.db.execute("SELECT symbol, min(step) FROM bars WHERE strategy = ? GROUP BY symbol", (name,)))

    def last_received(self, name: str) -> int | None:
        step: int | None = self.value("SELECT max(step) FROM bars WHERE strategy = ?", name)
        return step

    def count_bars(self, name: str, step: int, until: int) -> dict[str, int]:
        """Count each symbol's bars after one step, up to and including another."""
        query = "SELECT symbol, count(*) FROM bars WHERE strategy = ? AND step > ? AND step <= ? GROUP BY symbol"
        return dict(self.db.execute(query, (name, step, until)))

    def step_after(self, name: str, symbol: str, time: int | None, timeframe: int) -> int:
        """Return the step of a symbol's next bar, or `LATEST` if it has none."""
        query = (
            "SELECT step FROM bars WHERE strategy = ?1 AND symbol = ?2 AND step > ?3 - ?4 AND time > ?3 ORDER BY step"
        )
        step = self.value(query, name, symbol, or_earliest(time), timeframe)
        return LATEST if step is None else int(step)

    def due(self, name: str, symbol: str, step: int) -> int | None:
        due: int | None = self.value(
            "SELECT due FROM bars WHERE strategy = ? AND step = ? AND symbol = ?", name, step, symbol
        )
        return due

    def set_due(self, name: str, symbol: str, step: int, due: int | None) -> None:
        self.db.execute(
            "UPDATE bars SET due = ? WHERE strategy = ? AND step = ? AND symbol = ?", (due, name, step, symbol)
        )

    def rows_after(self, name: str, step: int, until: int, count: int) -> list[Row]:
        """Return the rows of the next whole steps: up to `count`, which must exceed those of any step."""
        query = f"SELECT {_ROW} FROM bars WHERE strategy = ? AND step > ? AND step <= ? ORDER BY step, symbol LIMIT ?"
        rows = self.db.execute(query, (name, step, until, count)).fetchall()
        return [row for row in rows if row[STEP] < rows[-1][STEP]] if len(rows) == count else rows

    def bars_between(self, name: str, symbols: Collection[str], step: int, until: int) -> dict[str, Series]:
        """Return each symbol's bars after one step, up to and including another."""
        query = f"SELECT {_ROW} FROM bars WHERE {_OF_SYMBOLS} AND step > ? AND step <= ? ORDER BY step"
        cursor = self.db.execute(query, (name, json.dumps(list(symbols)), step, until))
        parts = [by_symbol(rows) for rows in iter(lambda: cursor.fetchmany(_CHUNK), [])]
        return {symbol: Series.joined(part[symbol] for part in parts if symbol in part) for symbol in symbols}

    def last_bars(
        self, name: str, symbols: Collection[str], count: int, until: int = LATEST, times: Mapping[str, int] = {}
    ) -> dict[str, Series]:
        """Return each symbol's last `count` bars up to a step, and up to its time among the `times`."""
        query = (
            f"SELECT {_ROW} FROM bars WHERE {_OF_SYMBOLS} AND (step, symbol) < (?, ?) ORDER BY 1 DESC, 2 DESC LIMIT ?"
        )
        parts: dict[str, list[Series]] = {symbol: [] for symbol in symbols}
        wanted, before = dict.fromkeys(symbols, count), (until + 1, "")
        while wanted := {symbol: left for symbol, left in wanted.items() if left > 0}:
            limit = min(max(sum(wanted.values()), 100), _CHUNK)
            if not (rows := self.db.execute(query, (name, json.dumps(list(wanted)), *before, limit)).fetchall()):
                break
            before = rows[-1][:2]
            for symbol, series in by_symbol(
                row for row in rows[::-1] if row[TIME] <= times.get(row[SYMBOL], LATEST)
            ).items():
                parts[symbol].append(series.at(slice(-wanted[symbol], None)))
                wanted[symbol] -= len(series.bars)
        return {symbol: Series.joined(reversed(own)) for symbol, own in parts.items()}

    def bars_until(self, name: str, symbol: str, time: int | None, count: int) -> Bars:
        """Return a symbol's last bars up to and including this one."""
        return NO_BARS if time is None else self.last_bars(name, [symbol], count, time)[symbol].bars

    def bars_after(self, name: str, symbol: str, time: int | None, count: int) -> tuple[Bars, Bools]:
        """Return a symbol's next bars, and which of them were fresh."""
        query = f"SELECT {_ROW} FROM bars WHERE strategy = ?1 AND symbol = ?2 AND step > ?3 AND time > ?3 ORDER BY step"
        rows = self.db.execute(f"{query} LIMIT ?4", (name, symbol, or_earliest(time), count)).fetchall()
        return by_symbol(rows).get(symbol, NO_SERIES).bars, np.array([row[FRESH] for row in rows], np.bool_)

    def round_before(
        self, name: str, symbols: Collection[str], timeframe: int, until: int | None, count: int
    ) -> int | None:
        """Return the first step of the `count` rounds that end with this step; None if there are fewer."""
        query = f"SELECT DISTINCT step FROM bars WHERE {_OF_SYMBOLS} AND step <= ? ORDER BY step DESC"
        steps = (step for (step,) in self.db.execute(query, (name, json.dumps(list(symbols)), until)))
        rounds = groupby(steps, lambda step: step // (timeframe if len(symbols) > 1 else 1))
        return next((min(own) for _, own in islice(rounds, count - 1, None)), None)

    def drop_before(self, name: str, step: int, spared: Mapping[str, int]) -> Iterator[None]:
        """Delete old bars and decisions, and yield after every few. `spared` is some symbols' first step to keep."""
        query = (
            "SELECT step, symbol FROM bars WHERE strategy = ? AND (step, symbol) > (?, ?) AND step < ? "
            "ORDER BY 1, 2 LIMIT 500"
        )
        after = EARLIEST, ""
        while keys := self.db.execute(query, (name, *after, step)).fetchall():
            after, old = keys[-1], ((name, at, symbol) for at, symbol in keys if at < spared.get(symbol, LATEST))
            with self.transaction():
                self.db.executemany("DELETE FROM bars WHERE strategy = ? AND step = ? AND symbol = ?", old)
                self.db.execute("DELETE FROM decisions WHERE strategy = ? AND time <= ?", (name, after[0]))
            yield
