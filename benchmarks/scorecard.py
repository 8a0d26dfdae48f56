"""The share of a planted edge that each policy's defaults keep, walking forward over 40,000 bars, on seeds 1 to 3."""

import time
from pathlib import Path

import numpy as np

from benchmarks.markets import MARKET, generate, share
from bot.config.strategy import StrategySettings
from bot.research.backtest import Backtest, backtest
from bot.research.gated import follow
from kernels.arrays import Floats
from kernels.device import Device
from kernels.records import STOP, TAKE

BARS, WARM_UP, SEEDS = 40_000, 10_000, (1, 2, 3)
GRADED = "momentum", "faint", "interaction", "stretch", "flip"
RULES = {"mlp": (*GRADED, "wick", "breakout", "regime"), "habi": GRADED}


def kept(result: Backtest, drift: Floats) -> float:
    trades, times = result.trades, result.times
    (opened, closed) = (times.searchsorted(trades[end]) for end in ("open_time", "close_time"))
    size = np.sign(trades["lots"])
    held = (np.bincount(opened, size, BARS) - np.bincount(closed, size, BARS)).cumsum()
    held += np.bincount(closed, size * np.isin(trades["reason"], (STOP, TAKE)) / 2, BARS)  # these end within a bar
    return share(held[WARM_UP:], np.abs(size).sum(), drift[WARM_UP:])


def kept_by_gate(result: Backtest) -> float:
    """Return the share of the profit that the gate alone keeps: without limits, blackouts or compounding."""
    limits = dict.fromkeys(("max_exposure", "max_jump"), 1e9) | {"blackouts": {"weekend": "off", "rollover": "off"}}
    limits |= dict.fromkeys(("max_daily_loss", "max_drawdown", "max_trade_loss"), "100%")
    strategy = StrategySettings.model_validate(MARKET | {"lots": 1, "risk": limits})
    return float(follow(strategy, result.times, result.symbols, result.gate).profit[-1] / result.profit[-1])


def run(device: Device, _: Path | None) -> None:
    for policy, rules in RULES.items():
        strategy, means = StrategySettings.model_validate(MARKET | {"policy": policy}), []
        for rule in rules:
            markets, start = [generate(rule, seed, BARS) for seed in SEEDS], time.perf_counter()
            results = [backtest(strategy, bars, device) for bars, _ in markets]
            shares = [kept(result, drift) for result, (_, drift) in zip(results, markets, strict=True)]
            early = [sum(attempt.reason != "schedule" for attempt in result.trainings) for result in results]
            gated = [f"{kept_by_gate(result):.0%}" for result in results]
            means.append(np.mean(shares))
            print(
                f"  {policy} {rule:<12}{means[-1]:4.0%} ({', '.join(f'{each:.0%}' for each in shares)}), "
                f"{(time.perf_counter() - start) / len(SEEDS):.1f} s a market; "
                f"early trainings {early}; the gate keeps {', '.join(gated)}",
                flush=True,
            )
        print(f"  {policy}, mean of the first five: {np.mean(means[: len(GRADED)]):.1%}")
