"""Runs a backtest or a training from start to end, for the commands and the Python API alike."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from bot.config.strategy import StrategySettings
from bot.engine.plugins import check_policy
from bot.engine.trade import Trade, csv_lines, trades_of
from bot.errors import UserError
from bot.files.market_data import MarketData
from bot.model_files import load_model_for
from bot.research.backtest import Backtest, backtest, require_bars
from bot.research.period import WHOLE, Period
from bot.research.summary import format_summary, summarise
from bot.text import listing
from bot.training.backends import TrainingBackend, backend_for
from kernels.arrays import Floats
from strategies.market.bars import iso, seconds
from strategies.market.implied import with_implied_spreads
from strategies.market.market import Market
from strategies.model import Model
from strategies.policy import Failure
from strategies.portfolio.panel import Panel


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

    def write_fills(self, path: str | PathLike[str]) -> None:
        raise UserError("the engine keeps no fills yet")

    def write_report(self, path: str | PathLike[str]) -> None:
        from bot.research.report.page import render_report

        Path(path).write_text(render_report(self.details, self.summary), encoding="utf-8")

    def __repr__(self) -> str:
        return format_summary(self.summary)


def model_source(strategy: StrategySettings, notify: Callable[[str], None]) -> TrainingBackend | Model:
    """Return the strategy's frozen model, or else the backend that trains its models."""
    return load_model_for(strategy, strategy.model) if strategy.model else backend_for(strategy, notify)


def run_backtest(
    data: MarketData,
    source: TrainingBackend | Model | None,
    period: Period = WHOLE,
    notify: Callable[[str], None] = lambda _: None,
    progress: Callable[[float], None] = lambda _: None,
) -> Result:
    """Backtest the period. `progress` takes the share that is done."""
    panel = data.panel(period.end)
    _check_period(data, panel, period, notify)
    details = _bridge(data.strategy, panel, source, lambda done: progress(done / len(panel)), start=period.start)
    summary = summarise(details, data.timezone)
    summary["assumptions"] |= data.assumed
    return Result(summary, details)


def _bridge(strategy: StrategySettings, panel: Panel, source: Any, progress: Any, start: int | None) -> Backtest:
    """Stands in until the engine takes panels; then call `backtest` itself."""
    if "start" in backtest.__code__.co_varnames:
        return backtest(strategy, panel, source, progress, start=start)  # type: ignore[arg-type,call-arg]
    return backtest(strategy, panel.bars[0], source, progress)


def _check_period(data: MarketData, panel: Panel, period: Period, notify: Callable[[str], None]) -> None:
    """Refuse a period without bars, and name the symbols that cannot be traded in it."""
    lookback, start = data.strategy.policy.lookback, period.start
    inside = [len(bars) and (start is None or bars["time"][-1] >= start) for bars in panel.bars]
    if not any(inside) and period != WHOLE:
        whole = data.panel().times
        raise UserError(f"no bar lies in that period: they run from {iso(whole[0])} to {iso(whole[-1])}")
    if not data.strategy.is_portfolio:
        return
    if outside := [symbol for symbol, has_bars in zip(panel.symbols, inside, strict=True) if not has_bars]:
        notify(f"Not traded, as they have no bars in that period: {listing(outside)}")
    counts = zip(panel.symbols, map(len, panel.bars), strict=True)
    if short := [symbol for symbol, count in counts if count <= lookback and symbol not in outside]:
        notify(f"Not traded, as a decision and its fill take {lookback + 1:,} bars: {listing(short)}")


def train_once(data: MarketData, backend: TrainingBackend, until: datetime | None) -> tuple[Model, dict[str, Any]]:
    """Train one model on the last window of bars before `until`. Return it, and what was assumed."""
    strategy = data.strategy
    bars = with_implied_spreads(data.panel(seconds(until) if until else None).bars[0], strategy)
    window = strategy.training.window
    require_bars(bars, window, "to train; bring more, or lower training.window")
    market = Market.observe(strategy, bars[: strategy.policy.lookback])
    outcome = next(backend.train(strategy, market, bars, [(len(bars) - window, len(bars))]))
    if isinstance(outcome, Failure):
        raise UserError(f"the training failed: {outcome.reason}")
    check_policy(strategy.policy, outcome.tensors, bars, market)
    return outcome, market.assumptions() | {"timezone": data.timezone, **data.assumed}
