"""Sums up a backtest in figures. Money is after costs and in the account's currency."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from bot.research import metrics
from bot.research.assumptions import assumptions, terms_of
from bot.research.backtest import Backtest
from bot.research.comparisons import daily, resized, rounding_matters
from bot.research.symbol_result import SymbolResult
from bot.research.verdict import capital_lost, verdict
from kernels.arrays import Floats, Records
from kernels.records import COSTS
from strategies.market.bars import iso
from strategies.settings import DAY


def summarise(result: Backtest, timezone: str, compare: bool = True) -> dict[str, Any]:
    """Return the figures that `habibot backtest --json` prints. Those that `compare` take further backtests."""
    strategy, profits, times = result.strategy, result.trades["profit"], result.times
    reasons = Counter(run.reason for run in result.runs)
    lost = None if (step := capital_lost(result)) is None else iso(step)
    return {
        "capital_lost": lost,
        "bars": len(times) - result.start,
        "first_bar": iso(times[result.start]),
        "last_bar": iso(times[-1]),
        "trainings": len(result.trainings),
        "early_trainings": reasons["relevance"] + reasons["change"],
        "refused_trainings": sum(run.refused for run in result.trainings),
        "failed_trainings": sum(run.model is None for run in result.trainings),
        "studies": reasons["study"],
        "market_changes": [iso(times[bar]) for bar in result.changes],
        "device": result.device,
        "trades": len(profits),
        "fills": sum(len(symbol.fills) for symbol in result.symbols),
        "win_rate": float(np.mean(profits > 0)) if len(profits) else None,
        "positions": _mean_positions(result, (symbol.lots for symbol in result.symbols)),
        **performance(result, result.profit),
        "costs": costs_paid(result),
        "profit_factor": metrics.profit_factor(profits),
        "in_sample": _in_sample(result),
        "gate": _gated(result),
        "baseline": baseline(result) if compare and strategy.is_portfolio else None,
        "without_lot_steps": _without_lot_steps(result) if compare else None,
        "symbols": {symbol.name: _of_symbol(symbol, times[result.start]) for symbol in result.symbols},
        "assumptions": assumptions(result) | {"timezone": timezone},
        "edge": bool(result.gate[-1]) and not lost,
        "verdict": verdict(result, lost),
    }


def performance(result: Backtest, profit: Floats) -> dict[str, Any]:
    """Return the figures of an account that has this profit at each step."""
    days, capital = daily(result, profit), result.strategy.capital
    return {
        "net_profit": float(profit[-1]),
        "yearly_return": days.yearly_profit / capital,
        "volatility": days.deviation and days.deviation / capital,
        "sharpe_ratio": days.sharpe_ratio,
        "max_drawdown": float(metrics.drawdown(profit).max()),
        "max_drawdown_share": metrics.drawdown_share(profit, capital),
    }


def baseline(result: Backtest) -> dict[str, Any] | None:
    return None if result.baseline is None else performance(result, result.baseline)


def costs_of(fills: Records) -> dict[str, float]:
    return {cost: float(fills[cost].sum()) for cost in COSTS}


def costs_paid(result: Backtest) -> dict[str, float]:
    return {cost: sum(float(symbol.fills[cost].sum()) for symbol in result.symbols) for cost in COSTS}


def _gated(result: Backtest) -> dict[str, Any]:
    gate, account = result.follows, result.gated
    return {
        "enabled": result.strategy.gate.enabled,
        "ever_open": bool(gate.any()),
        "open_share": float(gate[result.first :].mean()),
        "open_at_end": bool(gate[-1]),
        "net_profit": float(account.profit[-1]),
        "days_to_open": (wait := result.seconds_to_open) and wait / DAY,
        "compounds": result.strategy.compounds,
        "halted": None if account.halted is None else iso(account.halted),
        "limits": account.limits,
    }


def _of_symbol(symbol: SymbolResult, start: int) -> dict[str, Any]:
    times = symbol.bars["time"][symbol.steps.searchsorted(start) :]
    return {
        "bars": len(times),
        "first_bar": iso(times[0]) if len(times) else None,
        "last_bar": iso(times[-1]) if len(times) else None,
        "trades": len(symbol.trades),
        "fills": len(symbol.fills),
        "net_profit": float(symbol.profit[-1]) if len(times) else 0.0,
        "costs": costs_of(symbol.fills),
        "untradeable": symbol.symptom,
        "terms": terms_of(symbol),
    }


def _mean_positions(result: Backtest, lots: Iterable[Floats]) -> float:
    """Return how many symbols are held at a step, on average."""
    steps = 0
    for symbol, held in zip(result.symbols, lots, strict=True):
        places = result.times.searchsorted(symbol.steps) if len(result.symbols) > 1 else np.arange(len(held))
        steps += int(np.diff(places, append=places[-1:] + 1)[held != 0].sum())
    return steps / (len(result.times) - result.first)


def _without_lot_steps(result: Backtest) -> dict[str, Any] | None:
    """Say what the same signals would have made with any fraction of a lot, where that could differ."""
    if not (result.strategy.sizer and rounding_matters(result)):
        return None
    profit, lots = resized(result, result.strategy.sizer.model_copy(update={"whole_lots": False}))
    error = performance(result, result.profit - profit)["volatility"]
    return performance(result, profit) | {"tracking_error": error, "positions": _mean_positions(result, lots)}


def _in_sample(result: Backtest) -> dict[str, Any] | None:
    """Split a frozen model's profit at the end of its training data. The earlier part proves nothing."""
    if (known := result.bars_in_sample) <= result.start:
        return None
    seen = float(result.profit[known - 1])
    return {"bars": known - result.start, "net_profit": seen, "later_net_profit": float(result.profit[-1]) - seen}
