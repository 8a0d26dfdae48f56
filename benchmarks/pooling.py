"""The share of a planted rule's Sharpe ratio that the MLP reaches on baskets, and how often luck opens the gate."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.baskets import RULES, generate, strategy_for
from benchmarks.measure import in_processes
from bot.research.backtest import backtest
from bot.research.comparisons import daily
from kernels.arrays import Floats
from kernels.device import Device, open_device
from strategies.features.rows import Features, Span
from strategies.market.bars import Bars, with_columns
from strategies.policy import Block, ForecastSettings, Policy, Tensors
from strategies.portfolio.panel import Panel
from strategies.settings import DAY

SEEDS, LEARNED_DAYS, LUCKY_BASKETS = (1, 2, 3), 3000, 200


class Knowing(ForecastSettings):
    """Forecasts what the planted rule expects of the next bar, from a further column."""

    kind: str = "knowing"
    features: Features = ("candle",)
    bars: Span = 1
    horizon: int

    @property
    def learns(self) -> bool:
        return False

    @property
    def horizon_bars(self) -> float:
        return self.horizon

    def build(self) -> Policy:
        return KnownRule()


class KnownRule(Policy):
    def forecasts(self, tensors: Tensors, block: Block) -> Floats:
        return block.bars["expected"][-len(block.rows) :]


def sharpe_ratios(rule: str, seed: int, device: str, policy: object = "mlp", **keys: object) -> tuple[float, float]:
    """Return the learner's and the rule's. The rule's is the better of two ways to weigh its costs."""
    basket, expected = generate(rule, seed)
    known = {
        name: with_columns(bars, {"expected": np.roll(own, -1)})
        for (name, bars), own in zip(basket.items(), expected, strict=True)
    }

    def sharpe_ratio(bars: dict[str, Bars], policy: object) -> float:
        panel = Panel.of(bars, DAY)
        result = backtest(
            strategy_for(list(bars), policy=policy, **keys),
            panel,
            open_device(device),
            start=int(panel.times[LEARNED_DAYS]),
        )
        return daily(result, result.profit).sharpe_ratio or 0.0

    best = max(sharpe_ratio(known, Knowing(horizon=horizon)) for horizon in (4, 15))
    return sharpe_ratio(basket, policy), best


def opens_on_luck(seed: int) -> bool:
    """Walk ten years of 16 symbols that have no edge and no costs."""
    basket = generate("none", seed, 16, 3650)[0]
    free = {"commission": 0, "swap_long": 0, "swap_short": 0}
    strategy = strategy_for(list(basket), costs=free, training={"every": "730d"})
    return bool(backtest(strategy, Panel.of(basket, DAY), open_device("cpu")).gate.any())


def run(device: Device, _: Path | None) -> None:
    rules = [rule for rule in RULES if rule != "none"]
    found = in_processes([partial(sharpe_ratios, rule, seed, device.name) for rule in rules for seed in SEEDS])
    for rule, pairs in zip(rules, np.reshape(found, (len(rules), -1, 2)), strict=True):
        ours, best = pairs.mean(axis=0)
        print(f"  {rule:<15}{ours:.2f} of the rule's {best:.2f}: {ours / best:.0%}", flush=True)
    opened = sum(in_processes([partial(opens_on_luck, seed) for seed in range(LUCKY_BASKETS)]))
    print(f"  the gate opens on {opened} of {LUCKY_BASKETS} baskets without an edge")
