import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from bot.research.backtest import backtest
from bot.research.summary import summarise
from kernels.device import open_device
from tests.helpers import fitting, regime_bars, trending, write_bars
from tests.servers import habibot


def test_the_figures_match_quantstats():
    stats, pd = pytest.importorskip("quantstats").stats, pytest.importorskip("pandas")
    result = backtest(fitting(account={"capital": 2000}), regime_bars((3000, 0.2), (3000, 0)), open_device("cpu"))
    summary = summarise(result, "UTC")
    equity = pd.Series(2000 + result.profit, pd.to_datetime(result.times, unit="s"))
    daily = equity.diff()[500:].resample("D").sum() / 2000
    assert summary["sharpe_ratio"] == pytest.approx(stats.sharpe(daily, periods=365.25))
    assert summary["max_drawdown_share"] == pytest.approx(-stats.max_drawdown(equity.pct_change().fillna(0)))
    assert summary["profit_factor"] == pytest.approx(stats.profit_factor(pd.Series(result.trades["profit"] / 2000)))
    assert summary["max_drawdown"] == pytest.approx((equity.cummax() - equity).max())


def test_the_costs_are_what_the_same_trades_would_have_earned_for_free():
    result = backtest(fitting(costs={"slippage": 1}, policy={"stop_atr": None}), trending(3000), open_device("cpu"))
    summary, trades, bars = summarise(result, "UTC"), result.trades, result.symbols[0].bars
    opened, closed = (bars[bars["time"].searchsorted(trades[end])] for end in ("open_time", "close_time"))
    moves = np.where(trades["reason"] == 4, closed["close"], closed["open"]) - opened["open"]
    assert [cost for cost, paid in summary["costs"].items() if not paid > 0] == ["funding"]
    assert summary["net_profit"] + sum(summary["costs"].values()) == pytest.approx(moves @ trades["lots"] * 100_000)


def test_the_page_draws_in_a_browser_without_a_network_and_keeps_a_symbol_as_text(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    file, page = write_bars(tmp_path / "bars.csv", regime_bars((4000, 0.3), (2000, -0.3))), tmp_path / "report.html"
    keys = "--set", "training={window: 2000, every: 10d}", "--symbol", "<b id=mine>&"
    summary = json.loads(habibot("backtest", file, *keys, "--report", page, "--json").stdout)

    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        "--no-first-run",
    ]
    offline = [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    command = [
        browser,
        "--headless",
        "--disable-gpu",
        *quiet,
        *offline,
        "--enable-logging=stderr",
        "--dump-dom",
        page.as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    drawn = re.sub(r"(?s)<script.*?</script>", "", done.stdout)
    assert "Uncaught" not in done.stderr
    assert drawn.count('class="plot-container plotly"') == 7  # too few days for a rolling Sharpe ratio
    assert drawn.count('class="point"') > summary["trades"]
    names = "buy and hold", "fixed rules", "scheduled training", "threshold", "what is left"
    legends = " ".join(re.findall(r'class="legendtext"[^>]*>([^<]*)', drawn))
    assert [name for name in names if name not in legends] == []
    assert ("market change" in legends) == bool(summary["market_changes"])
    assert summary["verdict"] in drawn
    assert "&lt;b id=mine&gt;&amp;" in drawn
    assert 'id="mine"' not in drawn
    assert not re.search(r'(src|href)="?http', drawn)
