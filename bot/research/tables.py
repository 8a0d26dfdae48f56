"""Lists a backtest's trades and fills across its symbols, in the order of time, and writes them as CSV."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bot.engine import trade
from bot.engine.trade import Trade, basket_lines, csv_lines, trades_of
from bot.research.backtest import Backtest
from bot.text import csv_line
from kernels.arrays import Integers, Records
from kernels.records import REASONS

Columns = dict[str, NDArray[Any]]


class SymbolTrade(NamedTuple):
    """A portfolio's trade: a `Trade`'s fields, and then its symbol."""

    open_time: int
    close_time: int
    lots: float
    open_price: float
    close_price: float
    profit: float
    reason: str
    symbol: str

    @property
    def side(self) -> str:
        return Trade(*self[:-1]).side


def trade_list(result: Backtest) -> list[Trade] | list[SymbolTrade]:
    records, owners = _joined([symbol.trades for symbol in result.symbols], "close_time")
    trades = trades_of(records)
    if len(result.symbols) == 1:
        return trades
    return [SymbolTrade(*each, result.symbols[owner].name) for each, owner in zip(trades, owners, strict=True)]


def trade_lines(result: Backtest) -> Iterator[str]:
    records, owners = _joined([symbol.trades for symbol in result.symbols], "close_time")
    if len(result.symbols) == 1:
        return csv_lines(trades_of(records))
    return basket_lines([(result.panel.symbols[owner], each) for owner, each in zip(owners, trades_of(records), strict=True)])


def trade_columns(result: Backtest) -> Columns:
    trades, owners = _joined([symbol.trades for symbol in result.symbols], "close_time")
    return {
        "close_time": trades["close_time"],
        "symbol": np.array(result.panel.symbols, object)[owners],
        "open_time": trades["open_time"],
        "side": np.where(trades["lots"] > 0, "buy", "sell"),
        "lots": np.abs(trades["lots"]),
        **{name: trades[name] for name in ("open_price", "close_price", "profit")},
        "reason": np.array(REASONS, object)[trades["reason"]],
    }






def fill_lines(result: Backtest) -> Iterator[str]:
    return trade.fill_lines(zip(*(column.tolist() for column in fill_columns(result).values()), strict=True))


def contract_sizes(result: Backtest) -> NDArray[np.float64]:
    return np.array([member.contract.contract_size for member in result.strategy.members], np.float64)


def fill_columns(result: Backtest) -> Columns:
    fills, owners = _joined([symbol.fills for symbol in result.symbols], "time")
    return {
        "time": fills["time"],
        "symbol": np.array(result.panel.symbols, object)[owners],
        "units": fills["lots"] * contract_sizes(result)[owners],
        "price": fills["price"],
        "cost": fills["commission"],
        "reason": np.array(REASONS, object)[fills["reason"]],
    }


def _joined(parts: Sequence[Records], time: str) -> tuple[Records, Integers]:
    """Join each symbol's records in the order of this field. Return them, and the index of each one's symbol."""
    records = np.concatenate(parts)
    order = records[time].argsort(kind="stable")
    return records[order], np.arange(len(parts)).repeat([len(part) for part in parts])[order]


