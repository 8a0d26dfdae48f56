"""Indicators as MetaTrader defines them.

Each returns values only for the last bars, those that have all the history it needs. A value is therefore a function
of a fixed number of bars, summed in a fixed order, and does not depend on where the series starts.
"""

import numpy as np

from kernels.arrays import Floats
from kernels.jit import cpu_kernel

_CHUNK = 512  # stays in the first-level cache while every tap passes over it


@cpu_kernel
def _weighted_sum(values: Floats, taps: Floats) -> Floats:
    out = np.zeros(max(0, len(values) - len(taps) + 1))
    for start in range(0, len(out), _CHUNK):
        sums = out[start : start + _CHUNK]
        for k in range(len(taps)):
            tap, shifted = taps[k], values[start + k :]
            for i in range(len(sums)):
                sums[i] += tap * shifted[i]
    return out


@cpu_kernel
def _highest(values: Floats, period: int) -> Floats:
    out = values[period - 1 :].copy()
    for k in range(period - 1):
        shifted = values[k:]
        for i in range(len(out)):
            out[i] = max(out[i], shifted[i])
    return out


def highest(values: Floats, period: int) -> Floats:
    return _highest(np.ascontiguousarray(values), period)


def lowest(values: Floats, period: int) -> Floats:
    return -highest(-values, period)


def _total(values: Floats, period: int) -> Floats:
    return _weighted_sum(values, np.ones(period))


def _percent(part: Floats, whole: Floats, otherwise: float) -> Floats:
    return np.divide(100 * part, whole, out=np.full(len(part), otherwise), where=whole != 0)


def rsi(price: Floats, period: int, memory: int) -> Floats:
    """Wilder's smoothing over the last `memory` changes, started from the plain mean of the first `period`."""
    taps = (1 - 1 / period) ** np.minimum(np.arange(memory)[::-1], memory - period) / period
    change = np.diff(price)
    gain, loss = _weighted_sum(np.maximum(change, 0), taps), _weighted_sum(np.maximum(-change, 0), taps)
    return _percent(gain, gain + loss, otherwise=50.0)


def stochastic(high: Floats, low: Floats, close: Floats, period: int, slowing: int) -> Floats:
    """The main line: a ratio of sums, not the textbook's mean of ratios."""
    top, bottom = highest(high, period), lowest(low, period)
    return _percent(_total(close[period - 1 :] - bottom, slowing), _total(top - bottom, slowing), otherwise=100.0)


def atr(high: Floats, low: Floats, close: Floats, period: int) -> Floats:
    """The simple mean of the true range."""
    return _total(np.maximum(high[1:], close[:-1]) - np.minimum(low[1:], close[:-1]), period) / period


def macd(price: Floats, fast: int, slow: int, signal: int, memory: int) -> tuple[Floats, Floats]:
    """The main line, from averages started `memory` bars back, and its simple mean."""

    def average(period: int) -> Floats:
        rate = 2 / (period + 1)
        taps = rate * (1 - rate) ** np.arange(memory + 1)[::-1]
        taps[0] /= rate
        return taps

    main = _weighted_sum(np.ascontiguousarray(price), average(fast) - average(slow))
    return main[signal - 1 :], _total(main, signal) / signal


def mean(values: Floats, period: int) -> Floats:
    return _total(np.ascontiguousarray(values), period) / period


@cpu_kernel
def _mean_deviation(values: Floats, means: Floats, period: int) -> Floats:
    out = np.zeros(len(means))
    for k in range(period):
        shifted = values[k:]
        for i in range(len(out)):
            out[i] += abs(shifted[i] - means[i])
    return out / period


def cci(price: Floats, period: int) -> Floats:
    price, means = np.ascontiguousarray(price), mean(price, period)
    deviation = _mean_deviation(price, means, period)
    moving = deviation > 1e-12 * means  # on flat bars, what is left is the mean's rounding
    return np.divide(price[period - 1 :] - means, 0.015 * deviation, out=np.zeros(len(means)), where=moving)
