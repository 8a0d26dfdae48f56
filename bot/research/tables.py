"""Lists a backtest's trades and fills across its symbols, in the order of time, and writes them as CSV."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bot.engine.trade import Trade, csv_lines, trades_of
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
    return [SymbolTrade(*trade, result.symbols[owner].name) for trade, owner in zip(trades, owners, strict=True)]


def trade_lines(result: Backtest) -> Iterator[str]:
    records, owners = _joined([symbol.trades for symbol in result.symbols], "close_time")
    lines = csv_lines(trades_of(records))
    if len(result.symbols) == 1:
        return lines
    return map("{},{}".format, ["symbol", *_cells(result)[owners]], lines)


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


def fill_columns(result: Backtest) -> Columns:
    return _fill_columns(result, np.array(result.panel.symbols, object))


def fill_lines(result: Backtest) -> Iterator[str]:
    """Yield the fills as CSV, with 15 digits: enough to recompute equity, and too few to show a float's noise."""
    columns = _fill_columns(result, _cells(result))
    columns["time"] = np.datetime_as_string(columns["time"].astype("datetime64[s]"), timezone="UTC")
    yield csv_line(columns)
    yield from map("{},{},{:.15g},{:.15g},{:.15g},{}\n".format, *(column.tolist() for column in columns.values()))


def contract_sizes(result: Backtest) -> NDArray[np.float64]:
    return np.array([member.contract.contract_size for member in result.strategy.members], np.float64)


def _fill_columns(result: Backtest, names: NDArray[Any]) -> Columns:
    fills, owners = _joined([symbol.fills for symbol in result.symbols], "time")
    return {
        "time": fills["time"],
        "symbol": names[owners],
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


def _cells(result: Backtest) -> NDArray[Any]:
    return np.array([csv_line([symbol]).removesuffix("\n") for symbol in result.panel.symbols], object)
