import re

import numpy as np
import pytest

from bot.research import metrics
from bot.research.backtest import backtest
from bot.research.comparisons import daily as daily_profits
from bot.research.comparisons import holding_long
from bot.research.report import charts, tables
from bot.research.report.page import render_report
from bot.research.summary import summarise
from bot.research.summary_text import format_summary
from strategies.settings import DAY
from tests.baskets import START, basket, daily, mixed
from tests.helpers import ROOT, scaled

FROM = START + 400 * DAY
BARS = mixed(1, 600) | {"<i>NEW": daily(9, 30, first=500)}
CROSS = str(ROOT / "examples/cross.py")


def run(bars, start=None, **keys):
    return backtest(*basket(bars, **keys), None, start=start)


@pytest.fixture(scope="module")
def result():
    return run(BARS, FROM, policy=CROSS)


@pytest.fixture(scope="module")
def summary(result):
    return summarise(result, "UTC")


def test_the_symbols_add_up_to_the_account_from_the_start_on(result, summary):
    symbols, east = summary["symbols"].values(), result.symbols[2]
    assert summary["net_profit"] == pytest.approx(sum(own["net_profit"] for own in symbols))
    assert summary["trades"] == sum(own["trades"] for own in symbols) > 10
    assert summary["costs"]["funding"] == summary["symbols"]["COIN"]["costs"]["funding"] != 0
    assert (summary["first_bar"][:10], summary["bars"]) == ("2021-02-09", (result.times >= FROM).sum())
    assert summary["symbols"][east.name]["bars"] == (east.bars["time"] >= FROM).sum()
    years = (result.times[-1] - FROM + DAY) / DAY / 365.25
    assert summary["yearly_return"] == pytest.approx(summary["net_profit"] / 1e6 / years, rel=0.005)
    assert summary["sharpe_ratio"] == pytest.approx(summary["yearly_return"] / summary["volatility"])


def test_the_text_names_idle_symbols_the_sizing_and_the_funding(summary):
    text = format_summary(summary)
    assert "never traded    <i>NEW\n" in text
    assert "a volatility of 10% a year" in text
    assert "in place of the default swap (1 of 5)" in text


def test_the_baseline_is_the_rules_own_backtest(result, summary):
    rules = summarise(run(BARS, FROM), "UTC")
    assert summary["baseline"] == {key: rules[key] for key in summary["baseline"]}
    assert summary["baseline"]["net_profit"] not in (0, summary["net_profit"])
    assert (rules["baseline"], summarise(result, "UTC", compare=False)["baseline"]) == (None, None)


def test_days_that_open_on_either_side_of_midnight_but_close_together_count_as_one():
    moves = np.random.default_rng(0).normal(0.1, 1, 500)
    times = (DAY * np.arange(500)[:, None] + [-2 * 3600, 0]).ravel()
    both = metrics.Daily.of(times, moves.repeat(2).cumsum(), DAY)
    assert both.sharpe_ratio == pytest.approx(moves.mean() / moves.std(ddof=1) * 365.25**0.5)
    weekly = metrics.Daily.of(7 * DAY * np.arange(500), moves.cumsum(), 7 * DAY)
    assert weekly.sharpe_ratio == pytest.approx(both.sharpe_ratio / 7**0.5)
    assert both.rolling_sharpe_ratio(500).tolist() == [pytest.approx(both.sharpe_ratio)]


def test_a_small_account_is_told_what_a_backtest_without_lot_steps_makes():
    bars, keys = mixed(2, 500), {"account": {"capital": 2000}, "instrument": {"lot_step": 1}}
    small, fine = run(bars, FROM, **keys), run(bars, FROM, sizing={"whole_lots": False}, **keys)
    figures, exact = summarise(small, "UTC"), summarise(fine, "UTC")
    told = dict(figures["without_lot_steps"])
    gaps = daily_profits(small, small.profit - fine.profit)
    assert told.pop("tracking_error") == pytest.approx(gaps.profits.std(ddof=1) * gaps.days_a_year**0.5 / 2000)
    assert told == pytest.approx({key: exact[key] for key in told})
    assert figures["positions"] < told["positions"]
    assert "any lot size" in format_summary(figures)
    assert (exact["without_lot_steps"], summarise(run(bars, FROM), "UTC")["without_lot_steps"]) == (None, None)


@pytest.mark.parametrize("names", [("open", "high", "low", "close"), ("low",)])
def test_a_lost_capital_is_said_first_and_is_no_edge_even_if_it_came_back(names):
    bars = daily(0, 700, volatility=0.001)
    bars = scaled(bars, slice(None), np.exp(0.0004 * np.arange(700)))
    keys = {"lots": 100, "account": {"capital": 1000}, "policy": {"kind": "trend", "stop_atr": None}}
    result = run({"A": scaled(bars, 300, 0.2, names)}, **keys)
    summary, day = summarise(result, "UTC"), str(bars["time"][300].astype("datetime64[s]"))[:10]
    assert (result.gate[-1], summary["edge"], summary["capital_lost"][:10]) == (True, False, day)
    for text in (summary["verdict"], format_summary(summary)):
        assert text.startswith(f"The capital was lost on {day}")
    assert summarise(run({"A": bars}, **keys), "UTC")["edge"]


def test_prices_that_nobody_could_trade_are_named():
    bars = mixed(1, 600)
    bars["EAST"]["open"][2:] = bars["EAST"]["close"][:-2]
    bars["EAST"] = scaled(bars["EAST"], 0, 1)
    summary = summarise(run(bars), "UTC")
    assert [name for name, own in summary["symbols"].items() if own["untradeable"]] == ["EAST"]
    assert "Nobody could trade the prices of EAST" in summary["verdict"]


def test_the_regression_agrees_with_least_squares():
    x, noise = np.random.default_rng(0).normal(0.3, 1, (2, 400))
    own, other = (metrics.Daily(np.arange(400), profits, 2.0) for profits in (0.7 * x + noise, x))
    (beta, alpha), covariance = np.polyfit(x, own.profits, 1, cov=True)
    assert metrics.regress(own, other) == pytest.approx((beta, 200 * alpha, 200 * covariance[1, 1] ** 0.5))


def test_holding_long_weighs_symbols_by_risk():
    calm, wild = daily(1, 600, volatility=0.002), daily(1, 600, volatility=0.02)
    wild["close"] = daily(2, 600, volatility=0.02)["close"]
    result = run({"CALM": calm, "WILD": scaled(wild, 0, 1)})
    held = daily_profits(result, holding_long(result))
    alike = [np.corrcoef(held.profits, np.diff(np.log(own["close"]))[-len(held.days) :])[0, 1] for own in (calm, wild)]
    assert (held.deviation, *alike) == pytest.approx((100_000, 0.5**0.5, 0.5**0.5), rel=0.12)


def numbers(html):
    rows = [re.findall(r"<td[^>]*>([^<]*)", row) for row in html.split("<tr>")[2:]]
    return [[float(cell.replace(",", "") or 0) for cell in row if re.fullmatch(r"-?[0-9,.]*", cell)] for row in rows]


def test_the_reports_tables_add_up(result, summary):
    long, short, both = np.array(numbers(tables.by_side(result)))
    net, costs = summary["net_profit"], [paid for paid in summary["costs"].values() if paid]
    assert both == pytest.approx([net, net + sum(costs), *costs], abs=1)
    assert (long[0], short[0]) == pytest.approx(
        [result.trades["profit"][side * result.trades["lots"] > 0].sum() for side in (1, -1)], abs=1
    )
    years = np.array(numbers(tables.years_and_months(result)))
    assert years[:, 0] == pytest.approx(years[:, 3:].sum(axis=1), abs=0.4)
    assert years[:, 0].sum() == pytest.approx(summary["net_profit"] / 1e4, abs=0.1)
    profits = [row[0] for row in numbers(tables.by_symbol(result, summary))]
    assert profits == sorted((round(own["net_profit"]) for own in summary["symbols"].values()), reverse=True)


def test_exposure_counts_each_symbol_until_it_ends(result):
    last = [own for own in result.symbols if own.steps[-1] == result.times[-1]]
    assert len(last) == 1
    long, short = charts.exposures(result)
    assert long[-1] + short[-1] == pytest.approx(last[0].lots[-1] * last[0].bars["close"][-1] / 1e6)
    assert short.min() < 0 < long.max()


def test_the_threshold_that_is_drawn_is_the_gates():
    bars = scaled(daily(0, 1800, volatility=0.001), slice(None), np.exp(0.0004 * np.minimum(np.arange(1800), 600)))
    result = run({"A": bars}, costs={"commission": "0.01%"})
    assert charts.thresholds(result)[[0, -1]].tolist() == [100, result.last_gate.threshold]
    assert result.last_gate.threshold > 100


def test_a_portfolios_report_keeps_symbols_as_text(result, summary):
    page = render_report(result, summary)
    assert ("&lt;i&gt;NEW" in page, "<i>NEW" in page) == (True, False)
