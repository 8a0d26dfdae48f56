"""Small inputs that many tests share."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from pydantic import create_model

from bot import files
from bot.config.learning import TrainingSettings
from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState
from bot.engine.training import train
from bot.store.identity import Identity
from bot.store.journal import StrategyRow
from kernels.device import open_device
from strategies.market.bars import seconds
from strategies.market.market import Market
from strategies.market.synthetic import synthetic_bars
from strategies.policy import Block
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel
from strategies.settings import merged

ROOT = Path(__file__).parents[1]
FAST = {
    "symbol": "EURUSD",
    "timeframe": "15m",
    "lots": 0.1,
    "policy": {"kind": "mlp", "hidden": [1, 1], "search": {"optimiser": "cla", "population": 12, "evaluations": 120}},
    "training": {"window": 500, "every": "1d", "device": "cpu"},
}
PRICES = "open", "high", "low", "close"
ALWAYS = {"blackouts": {"weekend": "off", "rollover": "off"}}  # a strategy's risk, for tests on the wall clock


def shared(path):
    """Real market data, which may not be redistributed and so lives beside the project."""
    if not (file := ROOT.parent / "shared" / "data" / path).exists():
        pytest.skip(f"needs real data at ../shared/data/{path}")
    return file


def at(text):
    return seconds(datetime.fromisoformat(text))


def fast_keys(**keys):
    return merged(FAST, keys)


def fast_strategy(**keys):
    """A strategy that trains in milliseconds."""
    return StrategySettings.model_validate(fast_keys(**keys))


def fitting_keys(**keys):
    """The same, by gradient."""
    return merged(FAST | {"policy": {"fit": {"steps": 100, "members": 2}}}, keys)


def fitting(**keys):
    return StrategySettings.model_validate(fitting_keys(**keys))


def habi_keys(**keys):
    """The same, with a tiny Habi that trades without having to earn it."""
    offline = {"steps": 60, "batch": 64, "rate": 0.02, "sparsity": 0.0005, "cautious": False}
    policy = {"kind": "habi", "bars": 3, "width": 16, "offline": offline}
    return merged(FAST | {"policy": policy}, merged({"training": {"window": 800, "every": "3d"}}, keys))


def habi(**keys):
    return StrategySettings.model_validate(habi_keys(**keys))


def regime_bars(*stretches, seed=0):
    """A market whose momentum changes: each stretch is its number of bars and its momentum."""
    bars = trending(sum(count for count, _ in stretches))
    first, price = 0, 1.1
    for index, (count, momentum) in enumerate(stretches):
        part = synthetic_bars(count, 900, 0, momentum, seed + 100 * index)
        for name in ("open", "high", "low", "close"):
            bars[name][first : first + count] = (part[name] + price - 1.1).round(5)
        first, price = first + count, bars["close"][first + count - 1]
    return bars


def trending(count, seed=0, timeframe=900, end=None):
    return synthetic_bars(count, timeframe, end or at("2024-04-10"), momentum=0.3, seed=seed)


def scaled(bars, rows, factor, names=PRICES):
    """A copy with these prices of these rows multiplied, and with highs and lows that still hold the rest."""
    bars = bars.copy()
    for name in names:
        bars[name][rows] *= factor
    prices = np.array([bars[name] for name in PRICES])
    bars["high"], bars["low"] = prices.max(axis=0), prices.min(axis=0)
    return bars


def market_of(strategy, bars):
    return Market.observe(strategy, bars[: strategy.policy.lookback])


def block_of(strategy, bars):
    return Block(bars, strategy.policy.rows(bars), market_of(strategy, bars), AccountState())


def model_of(strategy, bars, device=None):
    return models_of(strategy, bars, [len(bars) - 1], device)[0]


def models_of(strategy, bars, ends, device=None):
    spans = [(max(0, end + 1 - strategy.training.window), end + 1) for end in ends]
    return list(
        train(
            strategy,
            [market_of(strategy, bars)],
            Panel.single(strategy.symbol, bars),
            spans,
            device or open_device("cpu"),
        )
    )


def write_bars(path, bars):
    files.write_bars(path, bars)
    return path


def same(a, b):
    return len(a) == len(b) and bool(np.all(a == b))


def store_strategy(journal, name, paused=False, symbol="EURUSD", **state):
    journal.save_strategy(name, StrategyRow(Identity.of(fast_strategy(symbol=symbol)), paused=paused))
    journal.save_engine_state(name, EngineState(**state))


def add_a_setting(strategy):
    """The same config, as a later release with one more key would read it."""
    return _with_training(strategy, new_key=(int, 7))


def change_a_default(strategy):
    return _with_training(strategy, trial=(int, 99))


def _with_training(strategy, **fields):
    section = create_model("TrainingSettings", __base__=TrainingSettings, **fields)
    later = create_model("StrategySettings", __base__=StrategySettings, training=(section, section()))
    keys = {key: getattr(strategy, key) for key in strategy.model_fields_set}
    return later(
        **keys | ({"training": strategy.training.model_dump(exclude_unset=True)} if "training" in keys else {})
    )


def add_trade(journal, name, symbol, trade):
    journal.db.execute("INSERT INTO trades VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (name, *trade, symbol))
