"""Backtests of folders as bars and symbols grow, a large `train`, and our equity beside vectorbt's on our fills."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import habibot
from benchmarks.baskets import TERMS, generate, write_folder
from benchmarks.measure import python
from kernels.device import Device

_COMMISSION = 0.0002


def against_vectorbt(result: habibot.Result, closes: pd.DataFrame, commission: float | pd.Series) -> float:
    """Return the widest gap between our equity and vectorbt's, which knows no swap and no cost of closing."""
    import vectorbt as vbt

    fills = result.fills[result.fills["reason"] != "end"].groupby(["time", "symbol"])
    orders = fills.agg({"units": "sum", "price": "first", "cost": "sum"}).unstack().reindex(closes.index)
    orders = {name: orders[name].reindex(columns=closes.columns) for name in ("units", "price", "cost")}
    closes, cash = closes.ffill().bfill(), 1e3 * result.details.strategy.capital  # it refuses to borrow
    theirs = vbt.Portfolio.from_orders(
        closes,
        orders["units"],
        price=orders["price"],
        fixed_fees=orders["cost"].fillna(0),
        init_cash=cash,
        cash_sharing=True,
    )
    profit = theirs.value() - cash - (theirs.assets().abs() * closes * commission).sum(axis=1)
    return float(np.abs(profit.to_numpy() - result.profit).max())


def run(device: Device, _: Path | None) -> None:
    keys = [part for key, value in TERMS.items() for part in ("--set", f"{key}={json.dumps(value)}")]
    for symbols in (50, 500):
        for days in (2500, 5000, 10_000):
            with TemporaryDirectory() as name:
                folder = write_folder(generate("trend", 1, symbols, days)[0], Path(name))
                done = python("-m", "bot", "backtest", folder, "--policy", "trend", *keys, repeats=1)
            print(f"  {symbols} symbols × {days:>6,} bars: {done.seconds:.1f} s, {done.mebibytes:.0f} MiB", flush=True)

    with TemporaryDirectory() as name:
        folder = write_folder(generate("trend", 1, 500, 10_200)[0], Path(name))
        whole = "--set", "training.window=10200", "--device", device.name
        done = python("-m", "bot", "train", folder, "--out", folder / "model", "--json", *whole, *keys, repeats=1)
    rows = json.loads(done.output)["diagnostics"]["rows"]
    print(f"  `train` on {rows:,.0f} rows: {done.seconds:.1f} s, {done.mebibytes:.0f} MiB")

    basket = generate("trend", 1, 50, 2500)[0]
    terms = TERMS | {"costs": {"spread": 0, "commission": _COMMISSION, "swap_long": 0, "swap_short": 0}}
    result = habibot.backtest(basket, policy="trend", **terms)
    times = pd.to_datetime(result.details.times, unit="s", utc=True)
    gap = against_vectorbt(
        result, pd.DataFrame({name: bars["close"] for name, bars in basket.items()}, times), _COMMISSION
    )
    print(
        f"  {len(result.fills):,} fills earn {result.profit[-1]:,.2f}; vectorbt differs by at most {gap:.2g} on any day"
    )
