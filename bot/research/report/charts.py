"""Draws the report's charts."""

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from bot.engine.relevance import PARTS
from bot.research import metrics
from bot.research.backtest import Backtest
from bot.research.summary import first_decision
from kernels.arrays import Float32s, Floats, Integers

MAX_TRADES = 2000
_BUCKETS = 1500
_BLUE, _GREEN, _RED, _GREY, _AMBER, _VIOLET = "#2563eb", "#059669", "#dc2626", "#94a3b8", "#d97706", "#7c3aed"
_LEGEND = {"orientation": "h", "x": 1, "xanchor": "right"}
_LAYOUT = {
    "template": "plotly_white",
    "margin": {"l": 60, "r": 10, "t": 60, "b": 30},
    "font": {"family": "system-ui, sans-serif"},
}


def _dates(times: Integers) -> list[str]:
    return times.astype("datetime64[s]").astype(str).tolist()  # type: ignore[no-any-return]


def _line(times: Integers, values: Floats | Float32s, name: str, colour: str, **style: object) -> go.Scatter:
    """Draw a line. A long one is thinned to each bucket's highest and lowest values, so no drawdown is lost."""
    size = -(-len(values) // _BUCKETS)
    rows = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(rows)) * size
    kept = np.unique(np.concatenate([[0, len(values) - 1], starts + rows.argmin(axis=1), starts + rows.argmax(axis=1)]))
    line = {"color": colour, "width": 1.4}
    return go.Scatter(x=_dates(times[kept]), y=values[kept].tolist(), name=name, mode="lines", line=line, **style)


def _markers(times: Integers, values: Floats, name: str, colour: str, symbol: str, size: int = 7) -> go.Scatter:
    marker = {"color": colour, "symbol": symbol, "size": size, "line": {"color": colour, "width": 1}}
    return go.Scatter(x=_dates(times), y=values.tolist(), name=name, mode="markers", marker=marker)


def _accounts(result: Backtest) -> list[tuple[str, Floats, str]]:
    return [("virtual account", result.profit, _BLUE), ("with the gate", result.gated_profit, _GREEN)]


def _equity(result: Backtest, first: int) -> list[go.Scatter]:
    bars = result.bars[first:]
    times = bars["time"]
    capital = result.strategy.capital
    held = (bars["close"] - bars["close"][0]) * result.market.bar_costs(bars, 0).conversion * result.market.lots
    accounts = [_line(times, capital + profit[first:], name, colour) for name, profit, colour in _accounts(result)]
    return [_line(times, capital + held, "buy and hold, without costs", _GREY), *accounts]


def _prices(result: Backtest, first: int) -> list[go.Scatter]:
    trades = result.trades[-MAX_TRADES:]
    buys, sells = trades[trades["lots"] > 0], trades[trades["lots"] < 0]
    return [
        _line(result.bars["time"][first:], result.bars["close"][first:], "close", _GREY),
        _markers(buys["open_time"], buys["open_price"], "buy", _GREEN, "triangle-up", 5),
        _markers(sells["open_time"], sells["open_price"], "sell", _RED, "triangle-down", 5),
        _markers(trades["close_time"], trades["close_price"], "exit", "#334155", "circle", 2),
    ]


def _relevance(result: Backtest, first: int) -> list[go.Scatter]:
    times = result.bars["time"]
    parts = zip(PARTS, result.relevance[first:].T, (_GREY, _VIOLET, _BLUE), strict=True)
    lines = [_line(times[first:], values, name, colour) for name, values, colour in parts]
    events = [
        ("scheduled training", "#334155", "line-ns", [a.last_bar for a in result.trainings if a.reason == "schedule"]),
        ("early training", _AMBER, "diamond", [a.last_bar for a in result.trainings if a.reason != "schedule"]),
        ("market change", _RED, "x", times[result.changes]),
    ]
    return lines + [_markers(np.array(at, int), np.full(len(at), 1.1), *look) for *look, at in events if len(at)]  # type: ignore[arg-type]


def timeline(result: Backtest) -> go.Figure:
    """Draw equity, drawdown, trades and relevance in four panels that zoom together."""
    first = first_decision(result)
    shown = f" (the last {MAX_TRADES:,})" * (len(result.trades) > MAX_TRADES)
    below = -metrics.drawdown(result.profit)[first:]
    panels = {
        "Equity": _equity(result, first),
        "Drawdown": [_line(result.bars["time"][first:], below, "drawdown", _RED, fill="tozeroy", showlegend=False)],
        f"Trades on price{shown}": _prices(result, first),
        "Relevance and trainings": _relevance(result, first),
    }
    figure = make_subplots(
        4, 1, shared_xaxes=True, vertical_spacing=0.07, row_heights=[3, 1.2, 2.6, 1.6], subplot_titles=list(panels)
    )
    for row, traces in enumerate(panels.values(), start=1):
        legend = f"legend{row + 1}"
        figure.add_traces([trace.update(legend=legend) for trace in traces], row, 1)
        top = figure.get_subplot(row, 1).yaxis.domain[1]
        figure.update_layout({legend: _LEGEND | {"y": top, "yanchor": "bottom"}})
    figure.update_annotations(x=0, xanchor="left").update_xaxes(showticklabels=True)
    return figure.update_layout(_LAYOUT, height=1050)


def monthly(result: Backtest) -> go.Figure:
    first = first_decision(result)
    months = result.bars["time"][first:].astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    figure = go.Figure(layout=_LAYOUT | {"height": 280, "legend": _LEGEND | {"y": 1.15}})
    for name, profit, colour in _accounts(result):
        periods, made = metrics.by_period(months, profit[first:])
        labels = periods.astype("datetime64[M]").astype(str).tolist()
        figure.add_bar(x=labels, y=made.tolist(), name=name, marker_color=colour)
    return figure.update_xaxes(type="category", nticks=12)
