"""Invents bars, for demonstrations and warm-ups."""

import math
from collections.abc import Callable

import numpy as np

from kernels.arrays import Floats
from strategies.market.bars import BAR, Bars
from strategies.settings import DAY

_START, _VOLATILITY, _TICKS = 1.1, 3e-4, 6
_LEAD, _SECTORS = 256, 5


def synthetic_bars(count: int, timeframe: int, end: int, momentum: float = 0.0, seed: int = 0) -> Bars:
    """Return five-digit bars that close by `end`. A share `momentum` of each shock recurs in two more bars."""
    ticks = np.random.default_rng(seed).normal(0, _VOLATILITY / np.sqrt(_TICKS), (count, _TICKS))
    ticks += np.convolve(ticks.mean(axis=1), [0, momentum, momentum])[:count, None]
    path = (_START * np.exp(ticks.cumsum())).round(5).reshape(count, _TICKS)
    bars = np.zeros(count, BAR)
    bars["time"] = (end // timeframe - count + np.arange(count)) * timeframe
    bars["open"], bars["close"] = np.concatenate(([_START], path[:-1, -1])), path[:, -1]
    bars["high"], bars["low"] = np.maximum(bars["open"], path.max(axis=1)), np.minimum(bars["open"], path.min(axis=1))
    bars["volume"], bars["spread"] = 100, 4e-5
    return bars


def synthetic_basket(
    symbols: int, days: int, end: int, rule: Callable[[Floats], Floats], seed: int = 0
) -> tuple[dict[str, Bars], Floats]:
    """Return correlated symbols' daily bars that close by `end`, and each bar's expected return, in deviations.

    `rule` gives the next of those from the last 256 moves, in deviations, as (days, symbols). Tails are fat, and
    volatility differs between symbols and wanders.
    """
    rng = np.random.default_rng(seed)

    def shocks(count: int) -> Floats:
        return rng.standard_t(6, (_LEAD + days, count)) / math.sqrt(1.5)

    moves = 0.4 * shocks(1) + 0.45 * shocks(_SECTORS)[:, np.arange(symbols) % _SECTORS] + 0.8 * shocks(symbols)
    expected, levels = np.zeros_like(moves), rng.normal(0, 0.04, moves.shape)
    for day in range(_LEAD, len(moves)):
        expected[day] = rule(moves[day - _LEAD : day])
        moves[day] += expected[day]
        levels[day] += 0.99 * levels[day - 1]
    deviations = (rng.uniform(0.005, 0.02, symbols) * np.exp(levels))[_LEAD:].T
    basket = {}
    for index, (move, deviation) in enumerate(zip(moves[_LEAD:].T, deviations, strict=True)):
        path = 100 * np.append(1, 1 + move * deviation).cumprod()
        bars = basket[f"SYN{index:0{len(str(symbols - 1))}}"] = np.zeros(days, BAR)
        bars["time"], bars["open"], bars["close"] = (end // DAY - days + np.arange(days)) * DAY, path[:-1], path[1:]
        # The extremes of a Brownian bridge from the open to the close.
        reach = np.sqrt(np.diff(np.log(path)) ** 2 + 2 * deviation**2 * rng.exponential(size=(2, days))) / 2
        bars["high"], bars["low"] = np.sqrt(path[:-1] * path[1:]) * np.exp(reach * [[1], [-1]])
        bars["volume"] = 100
    return basket, expected[_LEAD:].T
