"""The share of a planted edge that each policy's defaults keep, walking forward over 40,000 bars, on seeds 1 to 3."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.markets import MARKET, generate, share
from benchmarks.measure import in_processes
from bot.config.strategy import StrategySettings
from bot.research.backtest import Backtest, backtest
from kernels.arrays import Floats
from kernels.device import Device, open_device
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
    """Return the share of the profit that was made while the gate was open."""
    return float(np.diff(result.profit) @ result.gate[:-1] / (result.profit[-1] or np.inf))


def graded(policy: object, rule: str, seed: int, device: str) -> tuple[float, int, float]:
    """Return the share kept, or on `none` the trades in 10,000 bars; the early trainings; and what the gate keeps."""
    bars, drift = generate(rule, seed, BARS)
    result = backtest(StrategySettings.model_validate(MARKET | {"policy": policy}), bars, open_device(device))
    score = len(result.trades) * 10_000 / (BARS - WARM_UP) if rule == "none" else kept(result, drift)
    return score, sum(attempt.reason != "schedule" for attempt in result.trainings), kept_by_gate(result)


def run(device: Device, _: Path | None, policies: Sequence[str] = tuple(RULES)) -> None:
    for policy in policies:
        rules = (*RULES[policy], "none")
        found = in_processes([partial(graded, policy, rule, seed, device.name) for rule in rules for seed in SEEDS])
        table = np.reshape(found, (len(rules), len(SEEDS), -1))
        for rule, (scores, early, gated) in zip(rules, table.swapaxes(1, 2), strict=True):
            form = ".0f" if rule == "none" else ".0%"
            print(
                f"  {policy} {rule:<12}{scores.mean():4{form}} ({', '.join(f'{each:{form}}' for each in scores)}); "
                f"early trainings {early.sum():.0f}; the gate keeps {', '.join(f'{each:.0%}' for each in gated)}"
            )
        print(f"  {policy}, mean of the first five: {table[: len(GRADED), :, 0].mean():.1%}", flush=True)
