"""Ranks trials by evidence, allows for the luck of so many tries, and formats the ranking as text or CSV."""

import csv
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from textwrap import fill
from typing import Any

from bot.errors import UserError
from bot.research.summary_text import format_ratio
from bot.research.sweep.grid import Trial, format_point
from bot.text import escape_formula, printable

_FIGURES = "trades", "net_profit", "max_drawdown", "profit_factor", "sharpe_ratio", "log10_evidence", "edge"


def rank_trials(trials: Sequence[Trial], figures: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Sort the trials by evidence, and mark those with an edge: enough evidence, and a gate that is still open.

    Each of N trials needs N times the gate's evidence. Together they then err no more often than one, however
    they depend on each other.
    """
    needed = max(trial.strategy.gate.odds for trial in trials) * len(trials)
    rows = [{"file": str(trial.path), "settings": trial.point, **figures[trial.cache_key]} for trial in trials]
    measured = [row for row in rows if "failure" not in row]
    failed = [row for row in rows if "failure" in row]
    if not measured:
        raise UserError(f"every backtest failed, the first because {failed[0]['failure']}")
    measured.sort(key=lambda row: -row["log10_evidence"])
    for rank, row in enumerate(measured, 1):
        del row["verdict"]  # it holds for one test alone
        row |= {"rank": rank, "edge": row["edge"] and row["log10_evidence"] >= math.log10(needed)}
    return {
        "backtests": len(rows),
        "evidence_needed": needed,
        "edge": any(row["edge"] for row in measured),
        "verdict": _verdict(measured, len(rows), needed),
        "results": measured,
        "failures": failed,
    }


def format_evidence(row: Mapping[str, Any]) -> str:
    return f"{Decimal(10) ** Decimal(row['log10_evidence']):.3g}"


def _verdict(rows: Sequence[Mapping[str, Any]], tried: int, needed: float) -> str:
    rule = f"{needed:,.0f} is needed where {tried:,} {'was' if tried == 1 else 'were'} tried"
    if edges := [row for row in rows if row["edge"]]:
        best = f"{edges[0]['file']} {format_point(edges[0]['settings'])}".strip()
        return (
            f"There is an edge in {len(edges):,} of them, out of sample and after costs. The strongest, {best}, has "
            f"evidence of {format_evidence(edges[0])}, and {rule}. Earlier sweeps on these bars are not counted, and "
            "picking the best one overstates its profit; confirm it on paper first."
        )
    if rows[0]["log10_evidence"] >= math.log10(needed):
        return "There was an edge, and it has faded: wherever the evidence is enough, the gate is shut at the end."
    return f"No edge shown: the best evidence is {format_evidence(rows[0])}, and {rule}."


def format_ranking(ranking: Mapping[str, Any]) -> str:
    rows = [_cells(row) for row in ranking["results"]]
    lines = [[name for name, _ in rows[0]], *([printable(cell) for _, cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    parts = ["\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)]
    if failures := ranking["failures"]:
        failed = (f"Failed: {row['file']} {format_point(row['settings'])}: {row['failure']}" for row in failures)
        parts.append("\n".join(map(printable, failed)))
    return "\n\n".join([*parts, fill(f"Verdict: {printable(ranking['verdict'])}", 100, break_long_words=False)])


def _cells(row: Mapping[str, Any]) -> list[tuple[str, str]]:
    caveat = " (in sample)" if row["in_sample"] else ""
    return [
        ("rank", str(row["rank"])),
        ("file", row["file"]),
        *row["settings"].items(),
        ("trades", f"{row['trades']:,}"),
        ("net profit", f"{row['net_profit']:+,.2f} {row['assumptions']['currency']}{caveat}"),
        ("drawdown", f"{row['max_drawdown_share']:.1%}" + " (capital lost)" * bool(row["capital_lost"])),
        ("Sharpe", format_ratio(row["sharpe_ratio"])),
        ("evidence", format_evidence(row)),
        ("edge", "yes" if row["edge"] else "no"),
    ]


def write_csv(ranking: Mapping[str, Any], path: Path) -> None:
    lines = [["rank", "file", *ranking["results"][0]["settings"], *_FIGURES, "currency", "in_sample", "failure"]]
    for row in ranking["results"]:
        named = [row["rank"], row["file"], *row["settings"].values()]
        figures = [row[name] for name in _FIGURES]
        lines.append([*named, *figures, row["assumptions"]["currency"], bool(row["in_sample"]), ""])
    for row in ranking["failures"]:
        lines.append(["", row["file"], *row["settings"].values(), *[""] * (len(_FIGURES) + 2), row["failure"]])
    with path.open("w", encoding="utf-8", errors="replace", newline="") as out:
        csv.writer(out).writerows(map(escape_formula, line) for line in lines)
