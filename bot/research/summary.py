"""Sums up a backtest in figures and a verdict. Money is after costs and in the account's currency."""

from collections import Counter
from textwrap import fill
from typing import Any

import numpy as np

from bot.research import metrics
from bot.research.backtest import Backtest
from bot.text import table
from kernels.records import COSTS
from strategies.market.bars import iso


def summarise(result: Backtest, timezone: str) -> dict[str, Any]:
    """Return the figures that `habibot backtest --json` prints."""
    profits = result.trades["profit"]
    times = result.times
    first = first_decision(result)
    reasons = Counter(run.reason for run in result.runs)
    gate = result.gate if result.strategy.gate.enabled else np.ones(len(times), np.bool_)
    return {
        "bars": len(times),
        "first_bar": iso(times[0]),
        "last_bar": iso(times[-1]),
        "trainings": len(result.trainings),
        "early_trainings": reasons["relevance"] + reasons["change"],
        "refused_trainings": sum(run.refused for run in result.trainings),
        "failed_trainings": sum(run.model is None for run in result.trainings),
        "studies": reasons["study"],
        "market_changes": [iso(times[bar]) for bar in result.changes],
        "device": result.device,
        "trades": len(profits),
        "win_rate": float(np.mean(profits > 0)) if len(profits) else None,
        "net_profit": float(result.profit[-1]),
        "costs": costs_paid(result),
        "max_drawdown": float(metrics.drawdown(result.profit).max()),
        "max_drawdown_share": metrics.drawdown_share(result.profit, result.strategy.capital),
        "profit_factor": metrics.profit_factor(profits),
        "sharpe_ratio": metrics.sharpe_ratio(times[first:], result.profit[first:]),
        "in_sample": _in_sample(result),
        "gate": {
            "enabled": result.strategy.gate.enabled,
            "ever_open": bool(gate.any()),
            "open_share": float(gate[first:].mean()),
            "open_at_end": bool(gate[-1]),
            "net_profit": float(result.gated_profit[-1]),
        },
        "assumptions": result.market.assumptions() | {"timezone": timezone},
        "edge": bool(result.gate[-1]),
        "verdict": _verdict(result) + _other_symbol(result),
    }


def first_decision(result: Backtest) -> int:
    return result.first


def costs_paid(result: Backtest) -> dict[str, float]:
    return {cost: sum(float(symbol.fills[cost].sum()) for symbol in result.symbols) for cost in COSTS}


def _in_sample(result: Backtest) -> dict[str, Any] | None:
    """Split a frozen model's profit at the end of its training data. The earlier part proves nothing."""
    if not (known := result.bars_in_sample):
        return None
    seen = float(result.profit[known - 1])
    return {"bars": known, "net_profit": seen, "later_net_profit": float(result.profit[-1]) - seen}


def _verdict(result: Backtest) -> str:
    turns = result.times[np.flatnonzero(np.diff(result.gate, prepend=False))]
    if result.symptom:
        return f"No edge shown, and these figures mean nothing, as nobody could trade these prices: {result.symptom}."
    if result.gate[-1]:
        return (
            f"There is an edge: out of sample and after costs the result has beaten luck since {iso(turns[-1])[:10]}. "
            "That holds for one test of these settings; if you tried many, confirm it on paper first."
        )
    if len(turns):
        return f"There was an edge, and it has faded: the evidence gate shut on {iso(turns[-1])[:10]}."
    if not result.last_gate.bets:
        return "No verdict on an edge: no bar is later than those the model learned from."
    profit = (_in_sample(result) or {"later_net_profit": result.profit[-1]})["later_net_profit"]
    if profit > 0:
        return (
            "No edge shown: the profit is within what luck would give. "
            f"The evidence stands at {result.last_gate.evidence:.2g}, and {result.last_gate.threshold:g} is needed."
        )
    return "No edge: " + ("it lost money after costs." if profit else "no trade was worth its costs.")


def _other_symbol(result: Backtest) -> str:
    symbol = result.strategy.symbol
    learned_on = result.frozen and result.frozen.other_symbols(result.panel.symbols)
    return f" The model was trained on {learned_on}, not on {symbol}." if learned_on else ""


def format_ratio(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f}"


def format_figures(summary: dict[str, Any]) -> dict[str, str]:
    """Return the main figures as labelled text, for the terminal and the report."""
    in_sample, gate = summary["in_sample"], summary["gate"]

    def money(amount: float, sign: str = "+") -> str:
        return f"{amount:{sign},.{2 if abs(amount) >= 1 or amount == 0 else 6}f} {summary['assumptions']['currency']}"

    counts = {kind: summary[f"{kind}_trainings"] for kind in ("early", "refused", "failed")}
    counts["online studies"] = summary["studies"]
    rows = {
        "bars": f"{summary['bars']:,}, from {summary['first_bar'][:10]} to {summary['last_bar'][:10]}",
        "trainings": f"{summary['trainings']:,} on {summary['device']}"
        + "".join(f", {n:,} {kind}" for kind, n in counts.items() if n),
        "market changes": str(len(summary["market_changes"])),
        "trades": f"{summary['trades']:,}" + (f", {summary['win_rate']:.1%} won" if summary["trades"] else ""),
        "net profit": money(summary["net_profit"]) + " after costs, " + "NOT " * bool(in_sample) + "out of sample",
    }
    if in_sample:
        later = summary["bars"] - in_sample["bars"]
        rows["  in sample"] = f"{money(in_sample['net_profit'])} on {in_sample['bars']:,} bars up to the model's last"
        rows["  out of sample"] = f"{money(in_sample['later_net_profit'])} on {later:,} later bars"
    gated = f"{money(gate['net_profit'])}, open on {gate['open_share']:.0%} of the bars"
    return rows | {
        "costs paid": money(sum(summary["costs"].values()), sign=""),
        "max drawdown": f"{money(summary['max_drawdown'], sign='')} ({summary['max_drawdown_share']:.1%})",
        "profit factor": format_ratio(summary["profit_factor"]),
        "Sharpe ratio": format_ratio(summary["sharpe_ratio"]),
        "with the gate": gated if gate["enabled"] else "the gate is turned off",
    }


def format_summary(summary: dict[str, Any]) -> str:
    verdict = fill(f"Verdict: {summary['verdict']}", 100)
    return f"{table(format_figures(summary))}\n\nAssumed\n{table(summary['assumptions'])}\n\n{verdict}"
