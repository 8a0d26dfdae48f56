"""What each policy earns on real bars. `--bars` names a folder with `portfolios/` and `series/`."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import habibot
from benchmarks.measure import in_processes
from benchmarks.scorecard import kept_by_gate
from bot.research.metrics import Daily
from kernels.device import Device

ROOT, SEEDS = Path(__file__).parents[1], (1, 2, 3)
PORTFOLIOS = {"futures": "1990-01-01", "perpetuals": "2021-07-01"}
POLICIES = {
    "rules": "trend",
    "ridge": str(ROOT / "benchmarks/peers/ridge.py"),
    "LightGBM": str(ROOT / "examples/boosted.py"),
    "MLP": "mlp",
    "Habi": "habi",
}
_BROKER = {"timezone": "broker"}
SERIES = {
    **dict.fromkeys(("EURUSD_H1", "EURUSD_M15", "EURUSD_M5", "USDJPY_H1"), _BROKER),
    "DAX_H1": {"instrument": {"kind": "other"}},
    "BTCUSDT_M5": {},
}


def portfolio(folder: Path, policy: str, seed: int, device: str, **keys: Any) -> dict[str, float]:
    keys = {"account": {"capital": 1e6}, "training": {"seed": seed, "device": device} | keys.pop("training", {})} | keys
    result = habibot.backtest(folder, start=PORTFOLIOS[folder.name], policy=policy, **keys)
    details, summary = result.details, result.summary
    days = Daily.of(details.times[details.first :], details.profit[details.first :], details.strategy.timeframe)
    costs = sum(paid for cost, paid in summary["costs"].items() if cost != "funding")
    figures = {"Sharpe ratio": summary["sharpe_ratio"], "standard error": days.years**-0.5}
    figures["at doubled costs"] = summary["sharpe_ratio"] * (1 - costs / summary["net_profit"])
    decades = days.days.astype("datetime64[D]").astype("datetime64[Y]").astype(int) // 10 * 10 + 1970
    parts = {f"{decade}s": days.profits[decades == decade] for decade in np.unique(decades)}
    parts |= dict(zip(("first half", "second half"), np.array_split(days.profits, 2), strict=True))
    figures |= {name: part.mean() / part.std() * days.days_a_year**0.5 for name, part in parts.items()}
    figures |= {"volatility": summary["volatility"], "the gate keeps": kept_by_gate(details)}
    return figures | {"the gated account makes": summary["gate"]["net_profit"] / summary["net_profit"]}


def series(path: Path, policy: str, seed: int, device: str) -> dict[str, float]:
    keys = SERIES[path.name.partition(".")[0]]
    result = habibot.backtest(path, policy=policy, training={"seed": seed, "device": device}, **keys)
    details, summary = result.details, result.summary
    unit = details.strategy.capital / 100 * (details.times[-1] - details.times[details.first]) / (365.25 * 86_400)
    yearly = {
        "costs, % a year": sum(summary["costs"].values()) / unit,
        "profit, % a year": summary["net_profit"] / unit,
    }
    return {"trades": summary["trades"], **yearly, "gate ever open": summary["gate"]["ever_open"]}


def print_means(jobs: dict[str, list[Any]]) -> None:
    found = iter(in_processes([job for seeds in jobs.values() for job in seeds]))
    for name, seeds in jobs.items():
        runs = [next(found) for _ in seeds]
        means = ", ".join(f"{key} {np.mean([run[key] for run in runs]):.2f}" for key in runs[0])
        print(f"  {name}: {means}; by seed {[round(next(iter(run.values())), 2) for run in runs]}", flush=True)


def run(device: Device, data: Path | None) -> None:
    if data is None or not (data / "portfolios").is_dir():
        print("  skipped: it needs real data")
        return
    print_means(
        {
            f"{name}, {label}": [
                partial(portfolio, data / "portfolios" / name, policy, seed, device.name)
                for seed in SEEDS[: 1 if label in ("rules", "ridge") else None]
            ]
            for name in PORTFOLIOS
            for label, policy in POLICIES.items()
        }
    )
    print_means(
        {
            f"{name}, {policy}": [
                partial(series, data / "series" / f"{name}.csv.gz", policy, seed, device.name) for seed in SEEDS
            ]
            for name in SERIES
            for policy in ("mlp", "habi")
        }
    )
