"""A backtest's figures, all after costs and in the account's currency."""

from typing import Any

import numpy as np

from bot.research.backtest import Backtest
from bot.text import table
from strategies.market.bars import iso


def summarise(result: Backtest, timezone: str) -> dict[str, Any]:
    profits, times = result.trades["profit"], result.bars["time"]
    won, lost = float(profits[profits > 0].sum()), float(-profits[profits < 0].sum())
    return {
        "bars": len(times),
        "first_bar": iso(times[0]),
        "last_bar": iso(times[-1]),
        "trainings": len(result.trainings),
        "failed_trainings": sum(attempt.model is None for attempt in result.trainings),
        "device": result.device,
        "trades": len(profits),
        "win_rate": float(np.mean(profits > 0)) if len(profits) else None,
        "net_profit": float(result.profit[-1]),
        "max_drawdown": float(np.max(np.maximum.accumulate(np.maximum(result.profit, 0)) - result.profit)),
        "profit_factor": won / lost if lost else None,
        "in_sample": _in_sample(result),
        "assumptions": result.market.assumptions() | {"timezone": timezone},
    }


def _in_sample(result: Backtest) -> dict[str, Any] | None:
    """The part of a frozen model's result that lies before the end of its training, and so proves nothing."""
    known = int((result.bars["time"] <= result.frozen.provenance.last_bar).sum()) if result.frozen else 0
    if not known:
        return None
    seen = float(result.profit[known - 1])
    return {"bars": known, "net_profit": seen, "later_net_profit": float(result.profit[-1]) - seen}


def describe(summary: dict[str, Any]) -> str:
    assumed, in_sample = summary["assumptions"], summary["in_sample"]

    def money(amount: float, sign: str = "+") -> str:
        return f"{amount:{sign},.{2 if abs(amount) >= 1 or amount == 0 else 6}f} {assumed['currency']}"

    failed = f", {summary['failed_trainings']:,} failed" if summary["failed_trainings"] else ""
    rows = {
        "bars": f"{summary['bars']:,}, from {summary['first_bar']} to {summary['last_bar']}",
        "trainings": f"{summary['trainings']:,} on {summary['device']}{failed}",
        "trades": f"{summary['trades']:,}" + (f", {summary['win_rate']:.1%} won" if summary["trades"] else ""),
        "net profit": money(summary["net_profit"]) + " after costs, " + ("NOT " * bool(in_sample)) + "out of sample",
    }
    if in_sample:
        later = summary["bars"] - in_sample["bars"]
        rows["  in sample"] = f"{money(in_sample['net_profit'])} on {in_sample['bars']:,} bars up to the model's last"
        rows["  out of sample"] = f"{money(in_sample['later_net_profit'])} on {later:,} later bars"
    rows["max drawdown"] = money(summary["max_drawdown"], sign="")
    rows["profit factor"] = (
        "none: no trade lost" if summary["profit_factor"] is None else f"{summary['profit_factor']:.2f}"
    )
    return f"{table(rows)}\n\nAssumed\n{table(assumed)}"
