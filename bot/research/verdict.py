"""Says in words whether a backtest shows an edge."""

import numpy as np

from bot.engine.snapshot import wait_text
from bot.research.backtest import Backtest
from bot.text import listing
from strategies.market.bars import iso


def capital_lost(result: Backtest) -> int | None:
    """Return the first step on which the equity stood at zero or below.

    One symbol counts at its worst price in each bar. Several do not reach theirs at once, and count at their closes.
    """
    profit, symbol = result.profit, result.symbols[0]
    if len(result.symbols) == 1 and symbol.market:
        bars, lots = symbol.bars, symbol.lots
        worst = np.where(lots > 0, bars["low"], bars["high"])
        profit = profit + lots * (worst - bars["close"]) * symbol.market.conversions(bars, "open")
    lost = profit <= -result.strategy.capital
    return int(result.times[lost.argmax()]) if lost.any() else None


def lost_text(time: str) -> str:
    return (
        f"The capital was lost on {time[:10]}: no real account could have gone on, "
        "so the later figures, and a drawdown of over 100%, are only notional."
    )


def verdict(result: Backtest, lost: str | None) -> str:
    """Return the verdict. `lost` is when the capital was, if ever."""
    if lost:
        return f"{lost_text(lost)} No edge: trade smaller, or with more account.capital.{_remarks(result)}"
    return _evidence(result) + _remarks(result)


def _evidence(result: Backtest) -> str:
    turns = result.times[np.flatnonzero(np.diff(result.gate, prepend=False))]
    if symptom := _symptom_of_all(result):
        return f"No edge shown, and these figures mean nothing, as nobody could trade these prices: {symptom}."
    if result.gate[-1]:
        return (
            f"There is an edge: out of sample and after costs the result has beaten luck since {iso(turns[-1])[:10]}. "
            "That holds for one test of these settings; if you tried many, confirm it on paper first."
        )
    if len(turns):
        return f"There was an edge, and it has faded: the evidence gate shut on {iso(turns[-1])[:10]}."
    known = result.bars_in_sample
    if known == len(result.times):
        return "No verdict on an edge: no bar is later than those the model learned from."
    profit = result.profit[-1] - (result.profit[known - 1] if known else 0)
    if profit > 0:
        return (
            "No edge shown: the profit is within what luck would give. "
            f"The evidence stands at {result.last_gate.evidence:.2g}, and {result.last_gate.threshold:g} is needed"
            + (f"; {wait}." if (wait := wait_text(result.seconds_to_open)) else ".")
        )
    return "No edge: " + ("it lost money after costs." if profit else "no trade was worth its costs.")


def _symptom_of_all(result: Backtest) -> str | None:
    symptoms = [symbol.symptom for symbol in result.symbols if symbol.market]
    return symptoms[0] if all(symptoms) else None


def _remarks(result: Backtest) -> str:
    remarks, doubtful = "", [symbol.name for symbol in result.symbols if symbol.symptom]
    if doubtful and not _symptom_of_all(result):
        remarks = f" Nobody could trade the prices of {listing(doubtful)}: that profit is in the figures, "
        remarks += "but not in the evidence."
    if (model := result.frozen) and (new := [name for name in result.panel.symbols if model.other_symbols([name])]):
        remarks += f" The model was trained on {model.other_symbols(new)}, not on {listing(new)}."
        if model.tensors_for(new[0]) is None:
            remarks += " Its policy learns each symbol apart, and trades no other."
    return remarks
