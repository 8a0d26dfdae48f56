"""Finds the positions that count as ours: all on a netting account, and on a hedging one our own."""

from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from bot.venues.mt5.command_log import is_habibots, owns
from bot.venues.mt5.symbols import Symbols
from bot.venues.mt5.terminal import Terminal, units
from bot.venues.venue import ZERO, PositionReport, to_decimal


def signed_units(row: Any, info: Any) -> Decimal:
    """Return the signed units of a position or a deal. For both, type 0 is a buy."""
    return units(-row.volume if row.type else row.volume, info)


class OwnPositions:
    def __init__(self, terminal: Terminal, symbols: Symbols) -> None:
        self._terminal, self._mt5, self._symbols = terminal, terminal.mt5, symbols
        self._opening_magic = lru_cache(4096)(self._look_up_opening_magic)

    def everyones(self, info: Any) -> list[Any]:
        return list(self._terminal.rows(self._mt5.positions_get(symbol=info.name)))

    def positions(self, owner: str, info: Any) -> list[Any]:
        """Return our open positions in a symbol, oldest first."""
        return self._ours(owner, self.everyones(info), shared=not self._terminal.is_hedging())

    def holding(self, owner: str, symbol: str) -> PositionReport:
        return self.holdings(owner, [symbol])[symbol]

    def holdings(self, owner: str, symbols: list[str]) -> dict[str, PositionReport]:
        rows, shared = defaultdict(list), not self._terminal.is_hedging()
        for row in self._terminal.rows(self._mt5.positions_get()):
            rows[row.symbol].append(row)
        return {symbol: self._report(owner, symbol, rows[symbol], shared) for symbol in symbols}

    def is_ours(self, owner: str, magic: int, position: int) -> bool:
        """Tell whether a position is ours. A close by hand has no magic number, but the deal that opened it has."""
        with suppress(LookupError):
            return owns(owner, magic) or owns(owner, self._opening_magic(position))
        return False

    def _ours(self, owner: str, rows: list[Any], shared: bool) -> list[Any]:
        ours = (row for row in rows if shared or self.is_ours(owner, row.magic, row.identifier))
        return sorted(ours, key=lambda row: row.identifier)

    def _report(self, owner: str, symbol: str, everyones: list[Any], shared: bool) -> PositionReport:
        if not everyones:
            return PositionReport(shared=shared)
        info = self._symbols.sized(symbol)
        if not (rows := self._ours(owner, everyones, shared)):
            # What another journal opened may be this strategy's own position, from before its journal was lost.
            lost = sum((abs(signed_units(row, info)) for row in everyones if is_habibots(row.magic)), ZERO)
            return PositionReport(shared=shared, opposing_units=lost)
        held = sum((signed_units(row, info) for row in rows), ZERO)
        price = sum(row.price_open * row.volume for row in rows) / sum(row.volume for row in rows)
        stops, takes = {row.sl for row in rows}, {row.tp for row in rows}
        stop = to_decimal(min(stops) if held > 0 else max(stops)) if all(stops) else None
        take = to_decimal(takes.pop()) if all(takes) and len(takes) == 1 else None
        return PositionReport(held, price, stop, take, shared, accrued=-sum(row.swap for row in rows))

    def _look_up_opening_magic(self, position: int) -> int:
        rows = self._terminal.rows(self._mt5.history_deals_get(position=position))
        magic: int = sorted(rows, key=lambda row: row.ticket)[0].magic  # raises if there is none, which is not cached
        return magic
