"""How often the evidence gate opens on random walks whose bars show prices that nobody could trade."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.gate import FREE, MARKET
from bot.config.strategy import StrategySettings
from bot.research.backtest import backtest
from kernels.arrays import Floats
from kernels.device import Device
from strategies.market.bars import BAR, Bars

MARKETS, BARS = 50, 6000
_VOLATILITY, _PRICES = 3e-4, ("open", "high", "low", "close")
Rng = np.random.Generator
Flaw = Callable[[Floats, Rng], Bars]  # of a walk's ticks, a line for each bar


class Walk(NamedTuple):
    ticks: int  # in a bar
    is_wild: bool = False  # with fat tails and clusters of volatility


PLAIN = Walk(12)
WALKS = PLAIN, Walk(4), Walk(60, is_wild=True)


def bars_of(ticks: Floats) -> Bars:
    """Make a bar of each line of prices, opening at the close before."""
    bars = np.zeros(len(ticks), BAR)
    bars["time"], bars["volume"] = 1_609_718_400 + 300 * np.arange(len(bars)), 100 + np.arange(len(bars)) % 7
    bars["open"], bars["close"] = np.append(ticks[0, 0], ticks[:-1, -1]), ticks[:, -1]
    bars["high"], bars["low"] = ticks.max(axis=1), ticks.min(axis=1)
    return _whole(bars)


def _whole(bars: Bars) -> Bars:
    prices = np.array([bars[name] for name in _PRICES]).round(5)
    bars["open"], bars["high"], bars["low"], bars["close"] = prices[0], prices.max(0), prices.min(0), prices[3]
    return bars


def _with(ticks: Floats, change: Callable[[Bars], dict[str, Floats]]) -> Bars:
    bars = bars_of(ticks)
    for name, values in change(bars.copy()).items():
        bars[name] = values
    return _whole(bars)


def _mean(values: Floats, period: int) -> Floats:
    return sliding_window_view(np.append([values[0]] * (period - 1), values), period).mean(axis=1)  # type: ignore[no-any-return]


def _ema(values: Floats, rate: float) -> Floats:
    taps = rate * (1 - rate) ** np.arange(int(30 / rate))
    return values[0] + np.convolve(values - values[0], taps)[: len(values)]  # type: ignore[no-any-return]


def _heikin_ashi(bars: Bars) -> dict[str, Floats]:
    close = np.mean([bars[name] for name in _PRICES], axis=0)
    return {"close": close, "open": np.append(close[0], _ema(close, 0.5)[:-1])}


def _renko(ticks: Floats, rng: Rng) -> Bars:
    """Make the bricks of a walk, which needs two bricks' length to turn and one to go on."""
    sides = np.cumprod(np.where(rng.random(len(ticks)) < 2 / 3, 1, -1))
    closes = 1.1 + 2e-4 * np.cumsum(sides * (1 + (sides != np.roll(sides, 1))))
    opens = closes - 2e-4 * sides
    return _with(ticks, lambda _: {"open": opens, "high": opens, "low": opens, "close": closes})


def _stale_opens(share: float) -> Flaw:
    def change(bars: Bars, rng: Rng) -> dict[str, Floats]:
        older = np.append(bars["open"][0], bars["open"][:-1])
        return {"open": np.where(rng.random(len(bars)) < share, older, bars["open"])}

    return lambda ticks, rng: _with(ticks, lambda bars: change(bars, rng))


def _stale_closes(share: float) -> Flaw:
    return _closes(lambda bars, rng: np.where(rng.random(len(bars)) < share, bars["open"], bars["close"]))


def _stale_ticks(ticks: Floats, rng: Rng) -> Bars:
    fresh = np.maximum.accumulate(np.arange(ticks.size) * (rng.random(ticks.size) < 0.05))
    return bars_of(ticks.ravel()[fresh].reshape(ticks.shape))


def _bad_ticks(ticks: Floats, rng: Rng) -> Bars:
    errors = rng.choice([-1, 1], ticks.shape) * rng.uniform(5, 25, ticks.shape) * _VOLATILITY
    return bars_of(ticks + errors * (rng.random(ticks.shape) < 0.01))


def _bad_bars(ticks: Floats, rng: Rng) -> Bars:
    errors = rng.normal(0, 15 * _VOLATILITY, len(ticks)) * (rng.random(len(ticks)) < 0.01)
    return _with(ticks, lambda bars: {name: bars[name] + errors for name in _PRICES})


def _closes(change: Callable[[Bars, Rng], Floats]) -> Flaw:
    """Make a flaw that changes the closes and the opens that copy them, and leaves the true highs and lows."""

    def flaw(ticks: Floats, rng: Rng) -> Bars:
        close = change(bars_of(ticks), rng)
        return _with(ticks, lambda _: {"close": close, "open": np.append(close[0], close[:-1])})

    return flaw


def _smoothed_bars(smooth: Callable[[Floats], Floats]) -> Flaw:
    return lambda ticks, _: _with(ticks, lambda bars: {name: smooth(bars[name]) for name in _PRICES})


def _smoothed_ticks(smooth: Callable[[Floats, int], Floats], part: float) -> Flaw:
    """Make a flaw that smooths the ticks over this part of a bar, or over two of them if that is more."""
    return lambda ticks, _: bars_of(smooth(ticks.ravel(), max(round(part * ticks.shape[1]), 2)).reshape(ticks.shape))


def _ema_over(values: Floats, period: int) -> Floats:
    return _ema(values, 1 / period)


def _closes_of_ticks(pick: Callable[[Floats], Floats], part: float) -> Flaw:
    """Make a flaw that takes each close from the ticks in this last part of its bar."""

    def flaw(ticks: Floats, rng: Rng) -> Bars:
        return _closes(lambda *_: pick(ticks[:, -max(round(part * ticks.shape[1]), 2) :]))(ticks, rng)

    return flaw


# These leave a correlation of successive moves that a real edge could have, so only the bars' shapes give them away.
MILD: dict[str, Flaw] = {
    "closes, EMA at 0.8": _closes(lambda bars, _: _ema(bars["close"], 0.8)),
    "closes, EMA at 0.9": _closes(lambda bars, _: _ema(bars["close"], 0.9)),
    "closes, 9 to 1": _closes(lambda bars, _: 0.8 * bars["close"] + 0.2 * _mean(bars["close"], 2)),
    "closes, weighted 2": _closes(lambda bars, _: (bars["high"] + bars["low"] + 2 * bars["close"]) / 4),
    "closes, weighted 6": _closes(lambda bars, _: (bars["high"] + bars["low"] + 6 * bars["close"]) / 8),
    "closes, mean of 1/2": _closes_of_ticks(lambda ticks: ticks.mean(axis=1), 1 / 2),
    "closes, late by 1/4": _closes_of_ticks(lambda ticks: ticks[:, 0], 1 / 4),
    "closes, some stale": _stale_closes(0.1),
    "bars, EMA at 0.8": _smoothed_bars(lambda prices: _ema(prices, 0.8)),
    "bars, EMA at 0.9": _smoothed_bars(lambda prices: _ema(prices, 0.9)),
    "bars, 9 to 1": _smoothed_bars(lambda prices: 0.8 * prices + 0.2 * _mean(prices, 2)),
    "bars, 30% a mean": _smoothed_bars(lambda prices: 0.7 * prices + 0.3 * _mean(prices, 10)),
    "bars, an echo": _smoothed_bars(lambda prices: 0.85 * prices + 0.15 * np.append(prices[:2], prices[:-2])),
    "bars, no wicks": lambda ticks, _: bars_of(_ema(ticks[:, -1], 0.9)[:, None]),
    "ticks, EMA of 1/6": _smoothed_ticks(_ema_over, 1 / 6),
    "ticks, EMA of 1/4": _smoothed_ticks(_ema_over, 1 / 4),
    "ticks, EMA of 1/2": _smoothed_ticks(_ema_over, 1 / 2),
    "ticks, mean of 1/3": _smoothed_ticks(_mean, 1 / 3),
    "ticks, mean of 2/3": _smoothed_ticks(_mean, 2 / 3),
}
FLAWS: dict[str, Flaw] = {
    "none": lambda ticks, _: bars_of(ticks),
    "Heikin-Ashi": lambda ticks, _: _with(ticks, _heikin_ashi),
    "Renko": _renko,
    "mean of 2 bars": _smoothed_bars(lambda prices: _mean(prices, 2)),
    "mean of 5 bars": _smoothed_bars(lambda prices: _mean(prices, 5)),
    "EMA of bars": _smoothed_bars(lambda prices: _ema(prices, 0.6)),
    "EMA of ticks": _smoothed_ticks(_ema_over, 1),
    "averaged closes": lambda ticks, _: bars_of(ticks.mean(axis=1, keepdims=True)),
    "typical closes": _closes(lambda bars, _: (bars["high"] + bars["low"] + bars["close"]) / 3),
    "mean of 2 closes": _closes(lambda bars, _: _mean(bars["close"], 2)),
    "EMA of closes": _closes(lambda bars, _: _ema(bars["close"], 0.7)),
    "stale closes": _stale_closes(0.3),
    "stale opens": _stale_opens(1),
    "some stale opens": _stale_opens(0.15),
    "stale ticks": _stale_ticks,
    "bad ticks": _bad_ticks,
    "bad bars": _bad_bars,
    **MILD,
}


def flawed(flaw: str, seed: int, count: int, walk: Walk = PLAIN) -> Bars:
    rng, shape = np.random.default_rng([seed, *flaw.encode()]), (count, walk.ticks)
    if walk.is_wild:
        level = _ema(np.append(0, rng.normal(0, 6, count - 1)), 0.005)
        steps = rng.standard_t(4, shape) / np.sqrt(2) * np.exp(level)[:, None]
    else:
        steps = rng.normal(size=shape)
    return FLAWS[flaw](1.1 + (_VOLATILITY / np.sqrt(walk.ticks) * steps).cumsum().reshape(shape), rng)


def opens(flaw: str, seed: int, count: int, window: int, device: Device, walk: Walk = PLAIN) -> bool:
    """Say whether the gate ever opens, without costs. The bars go to the engine unscreened, as a feed's may."""
    keys = {"training": {"window": window, "every": "20d"}, "policy": {"fit": {"members": 1, "steps": 100}}}
    strategy = StrategySettings.model_validate(MARKET | keys | {"costs": FREE})
    return bool(backtest(strategy, flawed(flaw, seed, count, walk), device).gate.any())


def run(device: Device, _: Path | None) -> None:
    print(f"  openings in {MARKETS} markets each of", ", ".join(map(str, WALKS)))
    for flaw in FLAWS:
        opened = [sum(opens(flaw, seed, BARS, 1000, device, walk) for seed in range(MARKETS)) for walk in WALKS]
        print(f"  {flaw:<22}{opened}", flush=True)
