"""Writes the report's text and layout. Everything that a user typed is escaped."""

from html import escape
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from bot.research import metrics
from bot.research.backtest import Backtest
from bot.research.comparisons import daily, holding_long
from bot.research.report import charts, tables
from bot.research.summary import baseline
from bot.research.summary_text import format_figures, format_limits
from kernels.arrays import Floats

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #0f172a; max-width: 1100px; margin: 1.5rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.05rem; font-weight: 600; margin: 1.4rem 0 .2rem }
h1, p, .facts td { overflow-wrap: anywhere }
.note { color: #64748b; font-size: .9rem; margin: 0 0 .3rem }
.verdict { padding: .7rem 1rem; border-left: 4px solid #dc2626; background: #fef2f2 }
.verdict.edge { border-color: #059669; background: #ecfdf5 }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 0 2rem }
table { border-collapse: separate; border-spacing: 0; width: 100%; align-self: start }
td, th { padding: .2rem .6rem .2rem 0; border-bottom: 1px solid #e2e8f0 }
th { text-align: left; font-weight: 400; color: #64748b; white-space: nowrap }
.facts th { width: 7rem; vertical-align: top }
.grid { overflow: auto; max-height: 50rem; font-size: .87rem; font-variant-numeric: tabular-nums }
.grid td, .grid thead th { text-align: right; white-space: nowrap; padding: .15rem .5rem }
.grid th { position: sticky; left: 0; background: white } .grid thead th { top: 0; z-index: 1 }
.grid thead th:first-child { z-index: 2 } .total { font-weight: 600 }
"""
# Zooming one chart in time zooms them all. A finger must still scroll the page.
_SCRIPT = """
addEventListener("load", () => {
  const plots = [...document.querySelectorAll(".js-plotly-plot")];
  if (matchMedia("(pointer: coarse)").matches) plots.forEach(plot => Plotly.relayout(plot, {dragmode: false}));
  for (const plot of plots) plot.on("plotly_relayout", () => {
    const range = plot.layout.xaxis.range;
    for (const other of plots)
      if (String(other.layout.xaxis.range) != String(range)) Plotly.update(other, {}, {"xaxis.range": [...range]});
  });
});
"""


def _plot(figure: go.Figure) -> str:
    config = {"displayModeBar": False, "responsive": True}
    return str(figure.to_html(full_html=False, include_plotlyjs=False, config=config))


def _section(title: str, note: str, body: str) -> str:
    return f"<h2>{escape(title)}</h2>" + f'<p class="note">{escape(note)}</p>' * bool(note) + body


def _pair(rows: dict[str, Any]) -> str:
    items = [(key.replace("_", " "), value) for key, value in rows.items()]
    half = -(-len(items) // 2)
    return f'<div class="pair">{tables.facts(dict(items[:half]))}{tables.facts(dict(items[half:]))}</div>'


def _limits(summary: dict[str, Any]) -> str:
    title = "Limits that bound the gated account"
    if limits := format_limits(summary):
        lines = (f"<li><b>{escape(name)}</b> {escape(text)}" for name, text in limits.items())
        return _section(title, "Each key lifts its own.", f"<ul>{''.join(lines)}</ul>")
    return _section(title, "None did." if summary["gate"]["ever_open"] else "None: the gate never opened.", "")


def _beyond_holding(result: Backtest, holding: Floats) -> str:
    if not (fit := metrics.regress(daily(result, result.profit), daily(result, holding))):
        return ""
    held = "every symbol long at equal risk" if result.strategy.is_portfolio else "the symbol"
    left, error = fit.remainder / result.strategy.capital, fit.standard_error / result.strategy.capital
    note = (
        f"Against holding {held}, the daily profits have a beta of {fit.beta:z.2f}. "
        f"That leaves {left:+z,.1%} of the capital a year, with a standard error of {error:,.1%}."
    )
    return _section("What is left after holding long", note, _plot(charts.remainder(result, holding, fit.beta)))


def render_report(result: Backtest, summary: dict[str, Any]) -> str:
    assumed, holding = summary["assumptions"], holding_long(result)
    title = escape(f"{assumed['symbol']} {assumed['timeframe']}, {result.strategy.policy.kind} policy")
    money = f"In {assumed['currency']}; a negative cost was earned."
    columns = "The virtual account's profit, in percent of the capital. Beside its year is the gated account's"
    columns += " (in percent of its own equity)" * result.strategy.compounds
    columns += " and that of the fixed rules" * (result.baseline is not None)
    equity, *others = (_section(name, note, _plot(figure)) for name, note, figure in charts.timeline(result, holding))
    sections = [
        _pair(format_figures(summary | {"baseline": baseline(result)})),
        equity,
        _limits(summary),
        *others,
        _section("Years and months", f"{columns}.", tables.years_and_months(result)),
        _beyond_holding(result, holding),
        _section("Profit and costs by side", money, tables.by_side(result)),
        _section("By symbol", money, tables.by_symbol(result, summary)) if result.strategy.is_portfolio else "",
        _section("Assumptions", "", _pair(assumed)),
    ]
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Backtest of {title}</title><link rel="icon" href="data:,"><style>{_STYLE}</style>
<script>{get_plotlyjs()}</script><script>{_SCRIPT}</script>
<h1>Backtest of {title}</h1>
<p class="verdict{" edge" * summary["edge"]}">{escape(summary["verdict"])}</p>
{"".join(sections)}
</html>
"""
