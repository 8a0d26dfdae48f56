"""A frozen MLP on 200,000 bars, beside backtesting.py making the same trades from signals that we compute for it."""

import json
from bisect import bisect_left
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import agree, bars_file, five_minute_bars, python, timed
from bot.config.strategy import StrategySettings
from bot.model_files import save_model
from bot.research.backtest import backtest
from kernels.device import Device
from strategies.market.bars import Bars
from strategies.model import Model, Provenance
from strategies.policy import Block
from strategies.portfolio.account_state import AccountState
from strategies.registry import build_policy

BARS, TRADES = 200_000, 7500
FREE = {"spread": 0, "commission": "0%", "swap_long": "0%", "swap_short": "0%"}  # the peer models costs differently
STRATEGY = StrategySettings.model_validate(
    {
        "symbol": "X",
        "timeframe": "5m",
        "lots": 1000,
        "costs": FREE,
        "policy": {"method": "search", "hidden": [16, 16], "stop_atr": None},
    }
)


def model_trading(bars: Bars, trades: int) -> Model:
    """A random network whose output is scaled until it trades about this often."""
    policy = STRATEGY.policy
    sizes, rng = np.array(policy.sizes), np.random.default_rng(0)
    layers = [rng.normal(0, 1, (after, before + 1)) for before, after in pairwise(sizes)]
    settings = STRATEGY.model_dump(mode="json", include={"timeframe", "hours", "policy"})

    def scaled(per_mille: int) -> Model:
        weights = np.concatenate([*(layer.ravel() for layer in layers[:-1]), layers[-1].ravel() * per_mille / 1000])
        made = Provenance(settings, 0, 0, 0, 0.0, 0.0, {}, "cpu")
        return Model(
            {"sizes": sizes, "weights": weights.astype(np.float32), **policy.inputs.scaling([])._asdict()}, made
        )

    return scaled(
        bisect_left(range(4000), trades, key=lambda scale: len(backtest(STRATEGY, bars, scaled(scale)).trades))
    )


def run(_: Device, __: Path | None) -> None:
    bars = five_minute_bars(BARS)
    bars["spread"] = 0
    model = model_trading(bars, TRADES)
    seconds, result = timed(lambda: backtest(STRATEGY, bars, model))
    with TemporaryDirectory() as name:
        block = Block(bars, STRATEGY.policy.rows(bars), result.symbols[0].market, AccountState())
        folder, targets = Path(name), build_policy(STRATEGY.policy).targets(model.tensors, block)
        np.save(folder / "signals.npy", np.pad(targets["lots"], (len(bars) - len(targets), 0)))
        save_model(model, folder / "model")
        file, keys = bars_file(bars, folder / "X.csv"), ("--set", "lots=1000", "--set", f"costs={json.dumps(FREE)}")
        ours = python("-m", "bot", "backtest", file, "--model", folder / "model", *keys, "--json")
        theirs = python("-m", "benchmarks.peers.backtesting_py", file, folder / "signals.npy", repeats=1)

    peer, summary = json.loads(theirs.output), json.loads(ours.output)
    agree(summary["trades"], len(result.trades), 0, "our own library call")
    agree(result.trades["profit"][:-1], peer["profits"][: len(result.trades) - 1], 1e-6, "backtesting.py")
    print(f"  {len(result.trades):,} trades, each with the same profit")
    print(
        f"  the backtest: habibot {BARS / seconds:,.0f} bars a second, backtesting.py {BARS / peer['seconds']:,.0f}: "
        f"{peer['seconds'] / seconds:.0f}×"
    )
    print(
        f"  whole process: habibot {ours.seconds:.2f} s and {ours.mebibytes:.0f} MiB, "
        f"backtesting.py {theirs.seconds:.2f} s and {theirs.mebibytes:.0f} MiB: {theirs.seconds / ours.seconds:.1f}×"
    )
