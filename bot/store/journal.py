"""Stores each strategy's decisions, virtual trades and fills, trainings and engine state."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState, TrainingRun
from bot.engine.trade import Trade, VirtualFill, fills_of, trades_of
from bot.store.bars import BarTables
from bot.store.database import dump
from bot.store.identity import Identity
from kernels.arrays import Records
from strategies.market.bars import Bars
from strategies.market.settings import MarketSettings


class StrategyRow(NamedTuple):
    """What the daemon remembers of a strategy, beside its engine's state."""

    identity: Identity
    device: str | None = None
    live: bool = False  # as the daemon has it; the config may since have changed
    paused: bool = False  # the real account opens nothing
    failure: str | None = None  # why it has stopped, until the next start


class TrainingRow(NamedTuple):
    took_effect: int
    last_bar: int
    reason: str
    model: str | None
    failure: str | None
    refused: bool


class Journal(BarTables):
    def strategy(self, name: str) -> StrategyRow | None:
        query = "SELECT identity, device, live, paused, failure FROM strategies WHERE name = ?"
        row = self.db.execute(query, (name,)).fetchone()
        return row and StrategyRow(self.parse(Identity, row[0]), row[1], bool(row[2]), bool(row[3]), row[4])

    def save_strategy(self, name: str, row: StrategyRow) -> None:
        self.db.execute("REPLACE INTO strategies VALUES (?, ?, ?, ?, ?, ?, 0)", (name, dump(row.identity), *row[1:]))

    def add_strategies(self, strategies: Mapping[str, StrategySettings]) -> None:
        """Give a row to each that has none yet, so that it can be paused."""
        with self.transaction():
            for name, strategy in strategies.items():
                if self.value("SELECT 1 FROM strategies WHERE name = ?", name) is None:
                    self.save_strategy(name, StrategyRow(Identity.of(strategy)))

    def names(self) -> list[str]:
        return [name for (name,) in self.db.execute("SELECT name FROM strategies WHERE NOT archived")]

    def note_failure(self, name: str, failure: str) -> None:
        self.db.execute("UPDATE strategies SET failure = ? WHERE name = ?", (failure, name))

    def archive_results(self, name: str) -> str:
        """Make way for a new walk: keep the trades and trainings under another name, which is returned."""
        names = (f"{name}.{number}" for number in itertools.count(1))
        archive = next(each for each in names if self.strategy(each) is None)
        copy = "INSERT INTO strategies SELECT ?, identity, device, 0, 0, NULL, 1 FROM strategies WHERE name = ?"
        self.db.execute(copy, (archive, name))
        for table in ("trades", "virtual_fills", "trainings"):
            self.db.execute(f"UPDATE {table} SET strategy = ? WHERE strategy = ?", (archive, name))
        self.db.execute("DELETE FROM decisions WHERE strategy = ?", (name,))
        self.db.execute("UPDATE bars SET fresh = 0 WHERE strategy = ?", (name,))
        return archive

    def engine_state(self, name: str) -> EngineState:
        query = "SELECT state, weeks FROM engine_states LEFT JOIN sizer_weeks USING (strategy) WHERE strategy = ?"
        text, weeks = self.db.execute(query, (name,)).fetchone() or ("{}", b"")
        if (state := self.parse(EngineState, text)).sizer:
            state.sizer.weeks = np.frombuffer(weeks, "<f8").reshape(-1, len(state.sizer.names))
        return state

    def save_engine_state(self, name: str, state: EngineState) -> None:
        # REPLACE would move the row and rewrite the index too, with every bar.
        query = "INSERT INTO engine_states VALUES (?, ?) ON CONFLICT (strategy) DO UPDATE SET state = excluded.state"
        self.db.execute(query, (name, dump(state, exclude=state.sizer and {"sizer": {"weeks"}})))
        if state.sizer:  # of a row that keeps its size, SQLite writes only the pages that differ
            query = "INSERT INTO sizer_weeks VALUES (?, ?) ON CONFLICT (strategy) DO UPDATE SET weeks = excluded.weeks"
            self.db.execute(query, (name, state.sizer.weeks.astype("<f8", copy=False).data))

    def pause(self, name: str | None, paused: bool = True) -> list[str]:
        """Pause or resume this strategy, or all, and return their names."""
        query = "UPDATE strategies SET paused = ? WHERE name = coalesce(?, name) AND NOT archived RETURNING name"
        with self.transaction(durable=True):
            return [each for (each,) in self.db.execute(query, (paused, name))]

    def add_decisions(self, name: str, model: str, decided: Iterable[tuple[str, Bars, Records]]) -> None:
        """Store each symbol's targets, which are those of its last bars."""
        rows = (
            (time, symbol, model, *target)
            for symbol, bars, targets in decided
            for time, target in zip(bars["time"][len(bars) - len(targets) :].tolist(), targets.tolist(), strict=True)
        )
        self._insert("decisions", name, rows, columns=7)

    def add_trading(self, name: str, traded: Iterable[tuple[MarketSettings, Records, Records]]) -> None:
        """Store each symbol's virtual trades and fills."""
        trades, fills = [], []
        for terms, closed, filled in traded:
            if len(filled):
                trades += [(*trade, terms.symbol) for trade in trades_of(closed)]
                fills += fills_of(terms, filled)
        self._insert("trades", name, trades, columns=8)
        self._insert("virtual_fills", name, fills, columns=6)

    def trades(self, name: str) -> Iterator[Trade]:
        return (trade for _, trade in self.symbol_trades(name))

    def symbol_trades(self, name: str) -> Iterator[tuple[str, Trade]]:
        """Yield the closed virtual trades with their symbols, in the order in which they closed."""
        rows = self.db.execute(
            "SELECT * FROM trades WHERE strategy = ? ORDER BY close_time, symbol, open_time", (name,)
        )
        return ((row[-1], Trade(*row[1:-1])) for row in rows)

    def trade_opened_at(self, name: str, symbol: str, time: int) -> Trade | None:
        query = "SELECT * FROM trades WHERE strategy = ? AND open_time = ? AND symbol = ?"
        row = self.db.execute(query, (name, time, symbol)).fetchone()
        return row and Trade(*row[1:-1])

    def virtual_fills(self, name: str) -> Iterator[VirtualFill]:
        rows = self.db.execute("SELECT * FROM virtual_fills WHERE strategy = ? ORDER BY time, symbol, rowid", (name,))
        return (VirtualFill(*row[1:]) for row in rows)

    def add_training(self, name: str, run: TrainingRun, took_effect: int) -> None:
        row = took_effect, run.last_bar, run.reason, run.model, run.failure, run.refused
        self.db.execute("REPLACE INTO trainings VALUES (?, ?, ?, ?, ?, ?, ?)", (name, *row))

    def trainings(self, name: str) -> list[TrainingRow]:
        rows = self.db.execute("SELECT * FROM trainings WHERE strategy = ? ORDER BY took_effect", (name,))
        return [TrainingRow(*row[1:]) for row in rows]

    def count_trainings(self, name: str) -> int:
        count: int = self.value("SELECT count(*) FROM trainings WHERE strategy = ? AND reason != 'study'", name)
        return count

    def models_in_use(self, kept: int) -> set[str]:
        """Name the models that serve or are about to, and each strategy's latest `kept`, or with -1 all."""
        query = "SELECT model FROM trainings WHERE strategy = ? AND model IS NOT NULL ORDER BY took_effect DESC LIMIT ?"
        models = set()
        for name in self.names():
            lineage = self.engine_state(name).lineage
            models |= {lineage.model, lineage.pending.model if lineage.pending else None}
            models |= {model for (model,) in self.db.execute(query, (name, kept))}
        return set(filter(None, models))
