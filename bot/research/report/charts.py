"""Draws the report's charts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from bot.engine.relevance import PARTS
from bot.research import metrics
from bot.research.backtest import Backtest
from bot.research.comparisons import daily
from kernels.arrays import Float32s, Floats, Integers
from strategies.settings import DAY

MAX_TRADES = 2000
_BUCKETS = 1500
_FEWEST_DAYS = 20  # for a Sharpe ratio
_BLUE, _GREEN, _RED, _GREY, _AMBER, _VIOLET = "#2563eb", "#059669", "#dc2626", "#94a3b8", "#d97706", "#7c3aed"
_DARK = "#334155"
_LAYOUT = {
    "template": "none",
    "margin": {"l": 48, "r": 4, "t": 8, "b": 36},
    "font": {"family": "system-ui, sans-serif", "color": _DARK},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    "yaxis": {"gridcolor": "#e2e8f0", "zerolinecolor": _GREY, "ticksuffix": " "},
}


class Chart(NamedTuple):
    title: str
    note: str
    figure: go.Figure


def _dates(times: Integers) -> list[str]:
    return times.astype("datetime64[s]").astype(str).tolist()  # type: ignore[no-any-return]


def _line(times: Integers, values: Floats | Float32s, name: str, colour: str, **style: object) -> go.Scatter:
    """Draw a line. A long one is thinned to each bucket's highest and lowest values, so no drawdown is lost."""
    size = -(-len(values) // _BUCKETS)
    rows = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    starts = np.arange(len(rows)) * size
    kept = np.unique(np.concatenate([[0, len(values) - 1], starts + rows.argmin(axis=1), starts + rows.argmax(axis=1)]))
    line = {"color": colour, "width": 1.4}
    return go.Scatter(x=_dates(times[kept]), y=values[kept], name=name, mode="lines", line=line, **style)


def _markers(times: Integers, values: Floats, name: str, colour: str, symbol: str, size: int = 7) -> go.Scatter:
    marker = {"color": colour, "symbol": symbol, "size": size, "line": {"color": colour, "width": 1}}
    return go.Scatter(x=_dates(times), y=values, name=name, mode="markers", marker=marker)


def _figure(result: Backtest, traces: Sequence[go.Scatter], height: int, **axis: object) -> go.Figure:
    span = {"type": "date", "range": _dates(result.times[[result.first, -1]]), "gridcolor": "#f1f5f9"}
    return go.Figure(traces, _LAYOUT | {"height": height, "xaxis": span}).update_yaxes(**axis)


def timeline(result: Backtest, holding: Floats) -> list[Chart]:
    """Draw the charts that apply to this result. `holding` is the profit of holding long."""
    charts = [
        _equity(result, holding),
        _drawdown(result),
        _rolling_sharpe(result),
        _exposure(result),
        _evidence(result),
    ]
    charts += [] if result.strategy.is_portfolio else [_prices(result)]
    charts += [_relevance(result)] if result.strategy.policy.learns else []
    return [chart for chart in charts if chart]


def remainder(result: Backtest, holding: Floats, beta: float) -> go.Figure:
    times, explained = result.times[result.first :], beta * holding[result.first :]
    left = _line(times, result.profit[result.first :] - explained, "what is left", _VIOLET)
    return _figure(result, [left, _line(times, explained, "what holding long explains", _GREY)], 260)


def _equity(result: Backtest, holding: Floats) -> Chart:
    strategy, first = result.strategy, result.first
    accounts = [
        ("virtual account", result.profit, _BLUE),
        ("with the gate" if strategy.gate.enabled else "with the limits", result.gated_profit, _GREEN),
        ("fixed rules", result.baseline, _AMBER),
        (f"{'all long' if strategy.is_portfolio else 'buy and hold'}, without costs", holding, _GREY),
    ]
    lines = [
        _line(result.times[first:], strategy.capital + profit[first:], name, colour, zorder=-place)
        for place, (name, profit, colour) in enumerate(accounts)
        if profit is not None
    ]
    note = "Only the green account compounds. " * strategy.compounds + "Drag to zoom, and double-click to go back."
    return Chart("Equity", note, _figure(result, lines, 380))


def _drawdown(result: Backtest) -> Chart:
    below = -metrics.drawdown(result.profit)[result.first :] / result.strategy.capital
    line = _line(result.times[result.first :], below, "drawdown", _RED, fill="tozeroy")
    return Chart("Drawdown", "As a share of the capital.", _figure(result, [line], 170, tickformat=".3~%"))


def _rolling_sharpe(result: Backtest) -> Chart | None:
    own = daily(result, result.profit)
    if (window := min(max(round(own.days_a_year), _FEWEST_DAYS), len(own.days) // 3)) < _FEWEST_DAYS:
        return None
    times, lines = own.days[window - 1 :] * DAY, [("virtual account", own, _BLUE)]
    lines += [] if result.baseline is None else [("fixed rules", daily(result, result.baseline), _AMBER)]
    traces = [_line(times, days.rolling_sharpe_ratio(window), name, colour) for name, days, colour in lines]
    traces[0].update(zorder=1)
    note = f"Over the last {window:,} days with a bar; its standard error is {np.sqrt(own.days_a_year / window):.1f}."
    return Chart("Rolling Sharpe ratio", note, _figure(result, traces, 220))


def exposures(result: Backtest) -> tuple[Floats, Floats]:
    """Return the value of the long and of the short positions at each step, in multiples of the capital."""
    long, short = np.zeros((2, len(result.times)))
    for symbol in result.symbols:
        if symbol.market:
            values = symbol.lots * symbol.bars["close"] * symbol.market.conversions(symbol.bars, "close")
            held = symbol.at(result.times, values) * (result.times <= symbol.steps[-1]) / result.strategy.capital
            long, short = long + np.maximum(held, 0), short + np.minimum(held, 0)
    return long, short


def _exposure(result: Backtest) -> Chart:
    times = result.times[result.first :]
    size = -(-len(times) // (_BUCKETS // 3))  # extremes would fill the chart, where positions turn often
    starts = np.arange(0, len(times), size)
    counts = np.diff(starts, append=len(times))
    long, short = (np.add.reduceat(side[result.first :], starts) / counts for side in exposures(result))
    lines = [
        _line(times[starts], long, "long", _GREEN, fill="tozeroy"),
        _line(times[starts], short, "short", _RED, fill="tozeroy"),
        _line(times[starts], long + short, "net", _DARK),
    ]
    note = "The virtual positions' value, in multiples of the capital" + f"; means of {size:,} bars" * (size > 1)
    return Chart("Exposure", f"{note}.", _figure(result, lines, 240))


def thresholds(result: Backtest) -> Floats:
    """Return the evidence that opens the gate at each step. It doubles when the gate shuts or the market changes."""
    restarts = np.append(False, result.gate[:-1] & (result.e_values[1:] == 1)).astype(float)
    restarts[result.changes] += 1
    levels: Floats = result.strategy.gate.odds * 2 ** restarts.cumsum()
    return levels


def _evidence(result: Backtest) -> Chart:
    times, first = result.times[result.first :], result.first
    needed = _line(times, thresholds(result)[first:], "threshold", _GREY).update(line_dash="dash")
    lines = [_line(times, result.e_values[first:], "evidence", _BLUE), needed]
    if result.gate.any():
        lines.append(_line(times, np.where(result.gate, result.e_values, np.nan)[first:], "gate open", _GREEN))
        lines[-1].update(line_width=4)
    note = "The odds against luck. The gate opens at the threshold, and they rest while it is open."
    return Chart("Evidence", note, _figure(result, lines, 220, type="log", dtick=1))


def _prices(result: Backtest) -> Chart:
    trades, bars = result.trades[-MAX_TRADES:], result.symbols[0].bars[result.first :]
    buys, sells = trades[trades["lots"] > 0], trades[trades["lots"] < 0]
    traces = [
        _line(bars["time"], bars["close"], "close", _GREY),
        _markers(buys["open_time"], buys["open_price"], "buy", _GREEN, "triangle-up", 5),
        _markers(sells["open_time"], sells["open_price"], "sell", _RED, "triangle-down", 5),
        _markers(trades["close_time"], trades["close_price"], "exit", _DARK, "circle", 2),
    ]
    note = f"The last {MAX_TRADES:,}." * (len(result.trades) > MAX_TRADES)
    return Chart("Trades on price", note, _figure(result, traces, 320))


def _relevance(result: Backtest) -> Chart:
    times, first = result.times, result.first
    parts = zip(PARTS, result.relevance[first:].T, (_GREY, _VIOLET, _BLUE), strict=True)
    lines = [_line(times[first:], values, name, colour) for name, values, colour in parts]
    events = [
        ("scheduled training", _DARK, "line-ns", [a.last_bar for a in result.trainings if a.reason == "schedule"]),
        ("early training", _AMBER, "diamond", [a.last_bar for a in result.trainings if a.reason != "schedule"]),
        ("market change", _RED, "x", times[result.changes]),
    ]
    lines += [_markers(np.array(at, int), np.full(len(at), 1.1), *look) for *look, at in events if len(at)]  # type: ignore[arg-type]
    return Chart("Relevance and trainings", "", _figure(result, lines, 240))
