"""Writes the report's tables. Every cell is escaped."""

import calendar
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from bot.research import metrics
from bot.research.backtest import Backtest
from bot.research.summary import costs_of
from bot.text import plain
from kernels.arrays import Floats, Records
from kernels.records import COSTS


def facts(rows: Mapping[str, Any]) -> str:
    cells = (f"<tr><th>{escape(key)}<td>{escape(plain(value))}" for key, value in rows.items())
    return f'<table class="facts">{"".join(cells)}</table>'


def _grid(heads: Iterable[str], rows: Iterable[tuple[str, Iterable[str]]]) -> str:
    """Lay out rows, each a name and its cells, in a box that scrolls where they do not fit."""
    head = "".join(f"<th>{escape(name)}" for name in heads)
    body = "".join(f"<tr><th>{escape(plain(name))}{''.join(cells)}" for name, cells in rows)
    return f'<div class="grid" tabindex="0"><table><thead><tr>{head}<tbody>{body}</table></div>'


def _cell(value: object) -> str:
    return f"<td>{escape(plain(value))}"


def _amounts(values: Iterable[float], capital: float) -> list[str]:
    digits = 0 if capital >= 1e5 else 6 - int(np.log10(capital))
    return [_cell(f"{value:z,.{digits}f}") for value in values]


def years_and_months(result: Backtest) -> str:
    """Tabulate the virtual account's profit by month, and each account's by year, in percent of the capital."""
    days = metrics.closing_days(result.times[result.first :], result.strategy.timeframe)
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)

    def percents(periods: Any, profit: Floats) -> dict[int, float]:
        found, made = metrics.by_period(periods, profit[result.first :])
        compounds = profit is result.gated_profit and result.strategy.compounds
        base = result.strategy.capital + (made.cumsum() - made) * compounds
        return dict(zip(found.tolist(), (100 * made / np.where(base > 0, base, np.inf)).tolist(), strict=True))

    accounts = {"Year": result.profit, "Gated": result.gated_profit, "Rules": result.baseline}
    yearly = {name: percents(months // 12, profit) for name, profit in accounts.items() if profit is not None}
    monthly = percents(months, result.profit)
    full = float(np.quantile(np.abs(list(monthly.values())), 0.95)) or 1.0

    def shaded(value: float | None) -> str:
        if value is None:
            return "<td>"
        colour = f"{'5 150 105' if value > 0 else '220 38 38'} / {0.45 * min(abs(value) / full, 1):.2f}"
        return f'<td style="background: rgb({colour})">{value:z,.1f}'

    def row(year: int) -> list[str]:
        totals = [f'<td class="total">{own[year]:z,.1f}' for own in yearly.values()]
        return [*totals, *(shaded(monthly.get(12 * year + month)) for month in range(12))]

    return _grid(["", *yearly, *calendar.month_abbr[1:]], ((str(1970 + year), row(year)) for year in yearly["Year"]))


def _profit_and_costs(fills: Sequence[Records]) -> Floats:
    """Return the net profit and each cost, in a row for the long positions and one for the short."""
    sums = np.zeros((2, 1 + len(COSTS)))
    for own in fills:
        for total, side in zip(sums, (own[own["long"]], own[~own["long"]]), strict=True):
            total += side["profit"].sum(), *costs_of(side).values()
    return sums


def by_side(result: Backtest) -> str:
    sums = _profit_and_costs([symbol.fills for symbol in result.symbols])
    paid, capital = np.flatnonzero(sums[:, 1:].any(axis=0)), result.strategy.capital
    rows = zip(("long", "short", "both"), (*sums, sums.sum(axis=0)), strict=True)
    cells = ((name, _amounts([row[0], row.sum(), *row[1 + paid]], capital)) for name, row in rows)
    return _grid(["", "net profit", "before costs", *(COSTS[cost] for cost in paid)], cells)


def by_symbol(result: Backtest, summary: Mapping[str, Any]) -> str:
    """Tabulate the symbols from the best to the worst, with the costs that any paid and the terms that differ."""
    figures, paid = summary["symbols"], [cost for cost in COSTS if summary["costs"][cost]]
    terms = [own["terms"] for own in figures.values() if own["terms"]]
    keys = dict.fromkeys(key for each in terms for key in each)
    differing = [key for key in keys if len({each.get(key) for each in terms}) > 1]
    rows = []
    for symbol in sorted(result.symbols, key=lambda symbol: -figures[symbol.name]["net_profit"]):
        own = figures[symbol.name]
        amounts = own["net_profit"], *_profit_and_costs([symbol.fills])[:, 0], *(own["costs"][cost] for cost in paid)
        cells = [f"{own['trades']:,}", f"{own['fills']:,}", (own["first_bar"] or "")[:10], (own["last_bar"] or "")[:10]]
        cells += [(own["terms"] or {}).get(key, "") for key in differing]
        name = symbol.name + " (untradeable)" * bool(symbol.symptom)
        rows.append((name, [*_amounts(amounts, result.strategy.capital), *map(_cell, cells)]))
    assumed = (f"assumed {key.replace('_', ' ')}" for key in differing)
    return _grid(["", "net profit", "long", "short", *paid, "trades", "fills", "from", "to", *assumed], rows)
