"""Runs a backtest or a training from start to end, for the commands and the Python API alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bot.config.strategy import StrategySettings
from bot.engine.trade import Trade
from bot.files.market_data import MarketData
from bot.research import frames, tables
from bot.research.backtest import Backtest, backtest
from bot.research.last_window import train_last_window
from bot.research.period import WHOLE, Period
from bot.research.summary import summarise
from bot.research.summary_text import format_summary
from bot.training.backends import TrainingBackend, backend_for
from bot.training.frozen import frozen_model
from kernels.arrays import Floats
from strategies.market.bars import seconds
from strategies.model import Model

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Result:
    summary: dict[str, Any]
    """The figures that `habibot backtest --json` prints."""
    details: Backtest

    @property
    def trades(self) -> list[Trade] | list[tables.SymbolTrade]:
        """The trades, in the order in which they closed. A portfolio's also have their `symbol`."""
        return tables.trade_list(self.details)

    @property
    def profit(self) -> Floats:
        """Return the profit so far at each bar's close."""
        return self.details.profit

    @property
    def equity(self) -> "DataFrame":
        """The virtual account's `equity` and that of the `gated` one, at each close from the first decision on."""
        return frames.equity_frame(self.details)

    @property
    def positions(self) -> "DataFrame":
        """The signed units held of each symbol, at the same closes."""
        return frames.positions_frame(self.details)

    @property
    def fills(self) -> "DataFrame":
        """The fills, with the columns of `--fills`."""
        return frames.frame(tables.fill_columns(self.details))

    @property
    def trades_frame(self) -> "DataFrame":
        """The trades by their closing time, with the columns of `--trades`."""
        return frames.frame(tables.trade_columns(self.details))

    def write_trades(self, path: str | PathLike[str]) -> None:
        _write(path, tables.trade_lines(self.details))

    def write_fills(self, path: str | PathLike[str]) -> None:
        _write(path, tables.fill_lines(self.details))

    def write_report(self, path: str | PathLike[str]) -> None:
        from bot.research.report.page import render_report

        Path(path).write_text(render_report(self.details, self.summary), encoding="utf-8")

    def __repr__(self) -> str:
        return format_summary(self.summary)


def _write(path: str | PathLike[str], lines: Iterable[str]) -> None:
    with Path(path).open("w", encoding="utf-8") as out:
        out.writelines(lines)


def model_source(strategy: StrategySettings, notify: Callable[[str], None]) -> TrainingBackend | Model:
    """Return the strategy's frozen model, or else the backend that trains its models."""
    return frozen_model(strategy) or backend_for(strategy, notify)


def run_backtest(
    data: MarketData,
    source: TrainingBackend | Model,
    period: Period = WHOLE,
    notify: Callable[[str], None] = lambda _: None,
    progress: Callable[[float], None] = lambda _: None,
    compare: bool = True,
) -> Result:
    """Backtest the period. `progress` takes the share that is done, and `compare` adds the comparisons."""
    for note in period.check(data):
        notify(note)
    panel = data.panel(period.end)
    details = backtest(data.strategy, panel, source, lambda done: progress(done / len(panel)), start=period.start)
    summary = summarise(details, data.timezone, compare)
    summary["assumptions"] |= data.assumed
    return Result(summary, details)


def train_once(data: MarketData, backend: TrainingBackend, until: datetime | None) -> tuple[Model, dict[str, Any]]:
    """Train one model on the last window of bars before `until`. Return it, and what was assumed."""
    model, market = train_last_window(data.strategy, data.panel(), backend, seconds(until) if until else None)
    strategy, assumed = data.strategy, market.assumptions()
    if strategy.is_portfolio:  # the rest are the terms of one symbol
        assumed = {"symbol": strategy.symbol} | {key: assumed[key] for key in ("timeframe", "currency", "hours")}
    return model, assumed | {"timezone": data.timezone, **data.assumed}
