"""Holds a strategy's bars from their arrival until the engine has taken them.

They are stored at once and read back in blocks, so a backlog costs no memory and survives a stop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import structlog

from bot.engine.engine import Engine
from bot.logs import Throttle
from bot.store.bars import EARLIEST, FRESH, STEP, SYMBOL, TIME, Row, by_symbol, or_earliest
from bot.store.journal import Journal
from bot.store.panels import as_panel
from strategies.portfolio.panel import Panel

_BLOCK_ROWS, _BLOCK_STEPS = 2048, 16  # a longer block would hold up other strategies
_LATE_TOGETHER = 16  # symbols


class Backlog:
    def __init__(self, name: str, engine: Engine, journal: Journal) -> None:
        self._name, self._engine, self._journal = name, engine, journal
        self._traded, self._throttle = frozenset(engine.strategy.traded), Throttle(3600)
        self.arrived: list[Row] = []  # not yet stored
        self.unstored: dict[str, int | None] = {}  # for each of their symbols, the time of its last stored bar
        self.taken = or_earliest(engine.state.last_bar)  # the engine has had every bar up to this step
        self.late: set[str] = set()  # but for these symbols, which have bars of steps that are past
        self._stored = or_earliest(journal.last_received(name))
        self._block: tuple[Panel, bool, int] | None = None  # read and not yet decided: if it is fresh, and its end

    def add(self, row: Row, previous: int | None) -> None:
        self.arrived.append(row)
        self.unstored.setdefault(row[SYMBOL], previous)
        if row[STEP] <= self.taken or self._block:
            self.reopen(row[SYMBOL], row[STEP])

    def reopen(self, symbol: str, step: int) -> None:
        """Note that a symbol may have bars from this step on which the engine has not had."""
        last = self._engine.state.last_bar
        if self._block and step <= self._block[2]:
            self._block = None
        if symbol in self._traded:
            if last is not None and step < last and len(self._traded) > 1:
                self.late.add(symbol)
                step = last
            self.taken = min(self.taken, step - 1)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open one in which bars are stored. If it fails they count as unstored, or later ones would leave a hole."""
        before = self.arrived, self.unstored, self._stored
        try:
            with self._journal.transaction():
                yield
        except BaseException:
            self.arrived, self.unstored, self._stored = before
            raise

    def store(self) -> list[Row]:
        """Write the bars that have arrived, and return them. It needs a transaction."""
        arrived, self.arrived, self.unstored = self.arrived, [], {}
        self._journal.add_bars(self._name, arrived)
        self._stored = max(self._stored, *(row[STEP] for row in arrived), EARLIEST)
        return arrived

    def past_bars(self) -> Panel:
        """Return some symbols' bars of steps that are past, which are then no longer late."""
        state, strategy, symbols = (
            self._engine.state,
            self._engine.strategy,
            list(islice(sorted(self.late), _LATE_TOGETHER)),
        )
        self.late.difference_update(symbols)
        taken = {symbol: or_earliest(state.symbols[symbol].last_bar) for symbol in symbols}
        found = self._journal.bars_between(
            self._name, symbols, min(taken.values()) - strategy.timeframe, (state.last_bar or 0) - 1
        )
        new = {symbol: own.at(own.bars["time"] > taken[symbol]) for symbol, own in found.items()}
        return as_panel(self._name, strategy, new, self._journal)

    def block(self, sealed: int) -> tuple[Panel, bool]:
        """Store what has arrived, and return the next sealed steps, all fresh or all old. It needs a transaction."""
        is_at_hand, rows = self._stored <= self.taken, self.store()
        if self._block is None:
            most = max(_BLOCK_ROWS, _BLOCK_STEPS * len(self._engine.strategy.streams))
            if not (is_at_hand and 0 < len(rows) <= most and self._stored <= sealed):
                rows = self._journal.rows_after(self._name, self.taken, sealed, most)
            self._block = self._first_block(rows, sealed)
        return self._block[:2]

    def advance(self, steps: int) -> None:
        """Note that the engine has taken the block's first steps."""
        assert self._block is not None
        panel, fresh, end = self._block
        self._block = (panel[steps:], fresh, end) if steps < len(panel) else None
        self.taken = int(panel.times[steps - 1]) if self._block else end

    def _first_block(self, rows: list[Row], sealed: int) -> tuple[Panel, bool, int]:
        """Cut the rows where their steps turn from fresh to old, or back.

        A step is fresh if any bar that it has yet to decide on is, so a late bar gains nothing from the punctual ones.
        """
        known = self._engine.state.symbols
        new = [
            row for row in rows if row[SYMBOL] in self._traded and row[TIME] > or_earliest(known[row[SYMBOL]].last_bar)
        ]
        steps, fresh = sorted({row[STEP] for row in new}) or [sealed], {row[STEP] for row in new if row[FRESH]}
        is_fresh, last = steps[0] in fresh, max((row[STEP] for row in rows), default=sealed)
        end = next((step - 1 for step in steps if (step in fresh) != is_fresh), last)
        strategy, bars = self._engine.strategy, by_symbol(row for row in new if row[STEP] <= end)
        panel = as_panel(self._name, strategy, bars, self._journal)
        for symbol, source in strategy.rates.items():
            if symbol in bars and not len(panel.bars[panel.symbols.index(symbol)]) and self._throttle.allows(symbol):
                text = f"bars are left out until {source.symbol} has one to convert their profit"
                structlog.get_logger().warning(text, strategy=self._name, symbol=symbol, notify=is_fresh)
        return panel, is_fresh, end
