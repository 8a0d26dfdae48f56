"""Synthetic baskets of daily bars whose expected returns are known, so that a pooled learner can be graded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bot.config.strategy import StrategySettings
from bot.files import write_bars
from kernels.arrays import Floats
from strategies.market.bars import Bars
from strategies.market.settings import MarketSettings
from strategies.market.synthetic import synthetic_basket
from strategies.settings import merged

END = 1_700_000_000
TERMS = {
    "timeframe": "1d",
    "account": {"capital": 1e7},
    "instrument": {"kind": "other", "lot_step": 1e-6},
    "costs": {"spread": 0, "commission": "0.02%", "swap_long": "0.2%", "swap_short": "0.2%"},
}


def _over(past: Floats, days: int) -> Floats:
    return past[-days:].sum(axis=0) / np.sqrt(days)  # type: ignore[no-any-return]


# A rule gives the next day's expected return, in deviations. Alone, a symbol's yearly Sharpe ratio is about 0.5.
RULES: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda past: np.zeros(past.shape[1]),
    "trend": lambda past: 0.03 * _over(past, 120).clip(-2, 2),
    "reversal": lambda past: -0.04 * _over(past, 5).clip(-2, 2),
    "slow reversal": lambda past: -0.035 * _over(past, 60).clip(-2, 2),
    "pullback": lambda past: 0.025 * (_over(past, 250).clip(-2, 2) - _over(past, 20).clip(-2, 2)),
    "breakout": lambda past: 0.06 * np.sign(move := _over(past, 60)) * (np.abs(move) > 1.2),
    "agreement": lambda past: 0.035 * np.sign(_over(past, 20)) * np.sign(_over(past, 250)),
}


def generate(rule: str, seed: int, symbols: int = 40, days: int = 7000) -> tuple[dict[str, Bars], Floats]:
    return synthetic_basket(symbols, days, END, RULES[rule], 1000 * seed + list(RULES).index(rule))


def strategy_for(symbols: list[str], **keys: Any) -> StrategySettings:
    keys = merged(TERMS, keys)
    members = [
        MarketSettings.model_validate({key: keys[key] for key in TERMS} | {"symbol": symbol}) for symbol in symbols
    ]
    return StrategySettings.model_validate(keys | {"symbols": symbols}).with_members(members)


def write_folder(basket: dict[str, Bars], folder: Path) -> Path:
    for symbol, bars in basket.items():
        write_bars(folder / f"{symbol}.csv", bars)
    return folder
