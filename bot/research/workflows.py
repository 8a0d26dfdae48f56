"""Runs a backtest or a training from start to end, for the commands and the Python API alike."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from bot.config.strategy import StrategySettings
from bot.engine.trade import Trade, csv_lines, trades_of
from bot.files import BarFile
from bot.research.backtest import Backtest, backtest
from bot.research.last_window import train_last_window
from bot.research.summary import format_summary, summarise
from bot.training.backends import TrainingBackend, backend_for
from bot.training.frozen import frozen_model
from kernels.arrays import Floats
from strategies.market.bars import seconds
from strategies.market.market import Market
from strategies.model import Model


@dataclass(frozen=True, repr=False)
class Result:
    summary: dict[str, Any]
    """The figures that `habibot backtest --json` prints."""
    details: Backtest

    @property
    def trades(self) -> list[Trade]:
        return trades_of(self.details.trades)

    @property
    def profit(self) -> Floats:
        """Return the profit so far at each bar's close."""
        return self.details.profit

    def write_trades(self, path: str | PathLike[str]) -> None:
        with Path(path).open("w", encoding="utf-8") as out:
            out.writelines(csv_lines(self.trades))

    def write_report(self, path: str | PathLike[str]) -> None:
        from bot.research.report.page import render_report

        Path(path).write_text(render_report(self.details, self.summary), encoding="utf-8")

    def __repr__(self) -> str:
        return format_summary(self.summary)


def model_source(strategy: StrategySettings, notify: Callable[[str], None]) -> TrainingBackend | Model:
    """Return the strategy's frozen model, or else the backend that trains its models."""
    return frozen_model(strategy) or backend_for(strategy, notify)


def run_backtest(
    strategy: StrategySettings,
    file: BarFile,
    source: TrainingBackend | Model,
    progress: Callable[[int], None] = lambda _: None,
) -> Result:
    details = backtest(strategy, file.charged(strategy), source, progress)
    return Result(summarise(details, file.timezone), details)


def train_once(
    strategy: StrategySettings, file: BarFile, backend: TrainingBackend, until: datetime | None
) -> tuple[Model, Market]:
    """Train one model on the last window of bars before `until`."""
    return train_last_window(strategy, file.charged(strategy), backend, seconds(until) if until else None)
